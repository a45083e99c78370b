import shlex

import pytest

from extmatrix.cli.nox_session import separated


@pytest.mark.parametrize(
    ("given", "passed_on"),
    [
        ("", ""),
        ("--out out --force -j2", "--out out --force -j2"),
        ("-k name -x --pdb", "-- -k name -x --pdb"),
        ("-x --out=a --no-timing tests/a.py -j 2", "--out=a --no-timing -j 2 -- -x tests/a.py"),
        ("--out -x", "--out -x"),
        ("--force -- --json", "--force -- --json"),
    ],
)
def test_what_run_does_not_know_goes_to_pytest(given, passed_on):
    assert separated(shlex.split(given)) == shlex.split(passed_on)
