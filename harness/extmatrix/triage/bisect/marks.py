"""Whether a result is good, bad or of no use, held against the result of the bad end."""

from typing import Literal

from extmatrix.model import STEPS, CellResult, Finding, Status, first_error
from extmatrix.model.errors import CancelledError, InputError, MachineError

Mark = Literal["good", "bad", "skipped"]

_UNEXPLAINED = Finding("unrecognised", "error", "It gave no reason.")


def reason_of(result: CellResult) -> Finding:
    return first_error(result.findings) or next(iter(result.findings), _UNEXPLAINED)


def mark_of(result: CellResult, bad: CellResult | None) -> Mark:
    """`bad` is None while the bad end itself is tried."""
    if result.status is Status.CANCELLED:
        raise CancelledError
    if result.status is Status.FAILED:
        same = bad is None or reason_of(result).cause == reason_of(bad).cause
        return "bad" if same else "skipped"
    # A cell whose kernels never ran says nothing about a failure on the GPU.
    if result.status is Status.BUILT and not (bad and _failed_on_gpu(bad)):
        return "good"
    return "good" if result.status is Status.PASSED else "skipped"


def _failed_on_gpu(result: CellResult) -> bool:
    step = result.stopped_at
    on_gpu = bool(result.observed.get("gpu")) or result.gpu not in (None, "none")
    return on_gpu and bool(step and STEPS[step.name].uses_gpu)


def check_end(wanted: Mark, name: str, mark: Mark, result: CellResult) -> None:
    """Raise unless an end is what the user called it."""
    if mark == wanted:
        return
    name, reason = f"{wanted.upper()}, {name},", reason_of(result)
    if result.status is Status.ERROR:
        raise MachineError(f"{name} could not be tried: {reason.message}", reason.fix)
    if wanted == "bad":
        fix = "Check the order: GOOD comes first. A failure on a GPU shows only with one."
        raise InputError(f"{name} does not fail here.", fix)
    raise InputError(f"{name} is not good: {reason.message}", reason.fix)
