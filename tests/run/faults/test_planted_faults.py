"""Faults that once gave a false pass, planted in a small project: none may be green in silence."""

import itertools
import random
from dataclasses import dataclass, field

import pytest

from support import cells
from support.checkouts import plain

pytestmark = pytest.mark.real

FALLBACK = "try:\n    from {} import answer\nexcept ImportError:\n    def answer(): return 42\n"
WRONG = "#define ANSWER 41\n"
FAILING = "def test_it():\n    assert False\n"


@dataclass(frozen=True)
class Fault:
    cause: str  # of the finding that it gives when it is alone
    status: str
    files: dict[str, str] = field(default_factory=dict)  # text to add to each
    setup: str = ""


FAULTS = {
    "tests-in-the-package": Fault(
        "test-failed",
        "failed",
        {
            "include/answer.h": f"#undef ANSWER\n{WRONG}",
            "tiny/ops.py": FALLBACK.format("._C"),
            "tiny/test_ops.py": "from .ops import answer\ndef test_it(): assert answer() == 42\n",
        },
    ),
    "package-not-in-the-wheel": Fault(
        "requirement-missing",
        "failed",
        {
            "conftest.py": "",
            "tiny/extra/twice.py": "",
            "tests/test_extra.py": "def test_it():\n    import tiny.extra.twice\n",
        },
    ),
    "module-not-in-the-wheel": Fault(
        "source-imported",
        "passed",
        {"conftest.py": "", "ops.py": "", "tests/test_ops.py": "def test_it():\n    import ops\n"},
    ),
    "compile-error-swallowed": Fault(
        "source-error",
        "failed",
        {"fast.cpp": "this is not C++\n", "tiny/fast_ops.py": FALLBACK.format(".fast")},
        'modules.append(Extension("tiny.fast", ["fast.cpp"], optional=True))',
    ),
    "testpaths": Fault(
        "test-failed",
        "failed",
        {"pytest.ini": "[pytest]\ntestpaths = tests tiny test deep\n", "deep/test_d.py": FAILING},
    ),
    "test-beside-tests": Fault("test-failed", "failed", {"test/test_beside.py": FAILING}),
    "script-of-asserts": Fault("test-failed", "failed", {"tests/test_script.py": "assert False\n"}),
    "generated-header": Fault(
        "test-failed",
        "failed",
        setup=f'import os; os.makedirs("generated", exist_ok=True)\n'
        f'open("generated/answer.h", "w").write({WRONG!r})',
    ),
    "pytest-ends-early": Fault(
        "tests-not-run",
        "built",
        {
            "tests/test_zz.py": "import pytest\ndef test_a():\n    pytest.exit('', returncode=0)\n"
            + FAILING
        },
    ),
    "older-torch-declared": Fault(
        "requirement-unmet", "passed", setup='settings["install_requires"] = ["torch<2"]'
    ),
    "undeclared-import": Fault(
        "requirement-undeclared", "passed", {"tiny/__init__.py": "import pytest\n"}
    ),
}
ALONE = [(name,) for name in FAULTS]
PAIRS = list(itertools.combinations(FAULTS, 2))
random.Random(12).shuffle(PAIRS)
_QUICK_PAIRS = 3


def plant(folder, names):
    plain(folder, more="\n".join(FAULTS[name].setup for name in names))
    for name in names:
        for file, text in FAULTS[name].files.items():
            before = (folder / file).read_text() if (folder / file).exists() else ""
            cells.write(folder, {file: before + text})


def run_planted(folder, combinations):
    for number, names in enumerate(combinations):
        plant(folder / f"p{number}", names)
    cells.project(folder, {f"p{number}": {} for number in range(len(combinations))}, cells.CPU)
    found = cells.run(folder).by_extension
    return {names: found[f"p{number}"] for number, names in enumerate(combinations)}


def causes(cell):
    return [finding["cause"] for finding in cell["findings"] if finding["severity"] != "info"]


def check_pair(names, cell):
    """One fault may hide the other, but only behind a verdict that is as bad."""
    faults = [FAULTS[name] for name in names]
    assert cell["status"] in {fault.status for fault in faults}, names
    assert any(fault.cause in causes(cell) for fault in faults), names
    if cell["status"] == "passed":
        assert all(fault.cause in causes(cell) for fault in faults), names


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    # The sound project comes first, so that its object file is in the cache for the others.
    combinations = [(), *ALONE, *PAIRS[:_QUICK_PAIRS]]
    return run_planted(tmp_path_factory.mktemp("planted"), combinations)


def test_the_project_without_a_fault_passes_with_no_finding(results):
    assert (results[()]["status"], causes(results[()])) == ("passed", [])


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_alone_gets_its_verdict(results, name):
    cell, fault = results[name,], FAULTS[name]
    assert (cell["status"], causes(cell)[:1]) == (fault.status, [fault.cause])


@pytest.mark.parametrize("names", PAIRS[:_QUICK_PAIRS], ids="+".join)
def test_two_faults_do_not_cancel_out(results, names):
    check_pair(names, results[names])


@pytest.mark.slow
def test_no_pair_of_faults_cancels_out(tmp_path):
    for names, cell in run_planted(tmp_path, PAIRS[_QUICK_PAIRS:]).items():
        check_pair(names, cell)
