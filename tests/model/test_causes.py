import pytest

from extmatrix.model.causes import cause_matches


@pytest.mark.parametrize(
    ("expected", "found", "matches"),
    [
        ("torch-too-old", "torch-too-old", True),
        ("torch-api-removed", "torch-too-old", True),
        ("source-error", "dependency-header-missing", True),
        ("nvcc-missing", "toolkit-path-malformed", True),
        ("torch-too-old", "torch-api-removed", False),
        ("source-error", "torch-too-old", False),
    ],
)
def test_a_broader_cause_covers_a_narrower_one_but_not_the_reverse(expected, found, matches):
    assert cause_matches(expected, found) is matches
