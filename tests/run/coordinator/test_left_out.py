import pytest

from extmatrix.model import CaseResult, CellResult, Finding, Status, Step
from extmatrix.run.coordinator.left_out import explained

HELD_BACK = {"data/x.npy": "ignored", "gen/config.h": "ignored", "big": "ignored"}
HELD_BACK |= {"my notes.txt": "unnamed", "tests/server.pem": "credential"}
MISSING = "FileNotFoundError: [Errno 2] No such file or directory: "


def failed(*messages, evidence=None):
    axes = ("id", "extension", "python", "torch", "torch_build", "cuda", "compiler", "arch")
    return CellResult(
        **dict.fromkeys(axes, ""),
        status=Status.FAILED,
        findings=(Finding("source-error", "error", "It failed.", evidence=evidence),),
        steps=(Step("test" if messages else "build", "failed"),),
        tests=tuple(CaseResult("test_it", "failed", message=each) for each in messages),
    )


@pytest.mark.parametrize(
    ("result", "name"),
    [
        (failed(f"{MISSING}'$WORK/bundle/checks/tests/../data/x.npy'"), "data/x.npy"),
        (failed(f"{MISSING}'my notes.txt'"), "my notes.txt"),
        (failed(f"{MISSING}'big/7.bin'"), "big/7.bin"),
        (failed("where exists = PosixPath('tests/server.pem').exists"), "tests/server.pem"),
        (failed(evidence="a.cu:1:10: fatal error: config.h: No such file"), "gen/config.h"),
    ],
)
def test_a_file_that_was_left_out_is_our_fault(result, name):
    found = explained(result, HELD_BACK)
    assert (found.status, found.stopped_at.status) == (Status.ERROR, "error")
    assert f"needs {name}, which extmatrix left out because git" in found.findings[0].message


@pytest.mark.parametrize("message", [f"{MISSING}'data/y.npy'", "data/x.npy differs: 1 != 2"])
def test_another_failure_stays_the_extensions(message):
    assert explained(failed(message), HELD_BACK) == failed(message)


def test_one_real_failure_keeps_the_cell_failed():
    found = explained(failed(f"{MISSING}'data/x.npy'", "assert 1 == 2"), HELD_BACK)
    assert (found.status, found.findings[-1].severity) == (Status.FAILED, "warning")
