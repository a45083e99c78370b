"""What one result of a cell proves about a failure in another. Often it proves nothing."""

from extmatrix.model import CellResult, Status, first_error
from extmatrix.model.steps import STEPS

WORKING = (Status.PASSED, Status.BUILT)
FAILING = (Status.FAILED, Status.XFAILED)


def has_verdict(cell: CellResult) -> bool:
    """A machine fault has none, and a few chosen tests that pass give none either."""
    return cell.status in FAILING or (cell.status in WORKING and not cell.narrowed)


def cause_of(cell: CellResult) -> str:
    if cell.status is Status.PASSED or not cell.findings:
        return ""
    error = first_error(cell.findings) if cell.status in FAILING else None
    return (error or cell.findings[0]).cause


def _tests(cell: CellResult, *outcomes: str) -> set[str]:
    return {test.name for test in cell.tests if test.outcome in outcomes}


def shows(result: CellResult, failure: CellResult) -> bool:
    """Whether `result` has the same failure: the same cause, and passes none of its tests."""
    same_cause = result.status in FAILING and cause_of(result) == cause_of(failure)
    return same_cause and not _tests(failure, "failed", "error") & _tests(result, "passed")


def rules_out(result: CellResult, failure: CellResult) -> bool:
    """Whether `result` ran the step and the tests that showed `failure`, and did not have it."""
    if result.status not in (*WORKING, *FAILING) or shows(result, failure):
        return False
    step = failure.stopped_at.name if failure.stopped_at else None
    if step not in STEPS or STEPS[step].job == "run":
        failed = _tests(failure, "failed", "error")
        if result.narrowed and not (failed and failed <= _tests(result, "passed")):
            return False
        if failed and failed <= _tests(result, "skipped"):
            return False
        used_gpu = result.status is not Status.BUILT and result.observed.get("gpu")
        if failure.observed.get("gpu") and not (used_gpu or result.status is Status.PASSED):
            return False
    statuses = {each.name: each.status for each in result.steps}
    if step in statuses:
        return statuses[step] != "skipped"
    return result.status is Status.PASSED or step is None
