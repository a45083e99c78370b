import pytest

from extmatrix.run.cell.compiles import describe


@pytest.mark.parametrize(
    ("done", "running", "total", "said"),
    [
        (1, 2, 0, "1 done, 2 compiling"),
        (0, 2, 8, "0 of 8 files done"),
        (2, 0, 8, "2 of 8 files done, about 3 min left"),
        (1, 6, 8, "1 of 8 files done, about 60 s left"),
    ],
)
def test_the_time_left_counts_the_compiles_under_way(done, running, total, said):
    assert describe(done, running, total, 60) == said
