"""Runs steps one after another, and keeps what they found as a cell's result."""

import errno
import json
import re
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from extmatrix.model import (
    MACHINE_CAUSES,
    PROVISION,
    CellResult,
    Finding,
    Span,
    Status,
    Step,
    first_error,
)
from extmatrix.model.errors import CancelledError, ExtmatrixError, InputError
from extmatrix.run.cell.report import Report, failure
from extmatrix.system.logs import Log, scrub
from extmatrix.system.process import check_cancelled

Progress = Callable[[str, str], None]  # a cell's id, and the step that it begins or "STEP: news"

_DENIED = "(?:Permission denied|Read-only file system|Operation not permitted)"
_STORE_REFUSED = re.compile(rf"{_DENIED}: '(\$STORE/[^']*)|(\$STORE/[^\s:']*)'?: {_DENIED}")
_STOPPED = {Status.FAILED: "failed", Status.ERROR: "error", Status.CANCELLED: "cancelled"}


class Recorder:
    def __init__(self, result: CellResult, out: Path, progress: Progress) -> None:
        self.result = result
        self.private: dict[str, str] = {}  # filled in once the environment is known
        self._out = out
        self._progress = progress

    def step(self, name: str, action: Callable[[Log], Report], log_name: str = "") -> bool:
        """Run one step. Returns whether the next may follow. It raises nothing."""
        self._progress(self.result.id, name)
        started, relative = time.monotonic(), f"cells/{self.result.id}/{log_name or name}.log"
        try:
            with Log(self._out / relative, self.private) as log:
                report, status = _attempt(action, log)
        except OSError as error:  # the log itself cannot be written
            report, status = _from_os_error(error), Status.ERROR
        outcome: Any = _STOPPED[status] if status else "skipped" if report.skipped else "passed"
        seconds = round(time.monotonic() - started, 3)
        span = Span(name, round(time.time() - seconds, 2), seconds)
        report = replace(report, timeline=(span, *report.timeline))
        self._merge(Step(name, outcome, seconds, relative, report.skipped), report, status)
        return status is None

    def skip(self, name: str, why: str) -> None:
        self._merge(Step(name, "skipped", note=why), Report(), None)

    def note(self, *findings: Finding) -> None:
        """Put findings first, where they explain the status."""
        rest = [finding for finding in self.result.findings if finding not in findings]
        self.result = replace(self.result, findings=(*findings, *rest))

    def _merge(self, step: Step, report: Report, status: Status | None) -> None:
        result = self.result
        steps = {each.name: each for each in result.steps}
        if earlier := steps.get(step.name):  # the second job provisions too
            log = step.log if status or step.name != PROVISION.name else earlier.log
            step = replace(step, seconds=round(earlier.seconds + step.seconds, 3), log=log)
        steps[step.name] = step
        new = [self._scrubbed(f, "message", "fix", "evidence") for f in report.findings]
        new = [finding for finding in new if finding not in result.findings]
        self.result = replace(
            result,
            status=status or result.status,
            steps=tuple(steps.values()),
            findings=(*new, *result.findings) if status else (*result.findings, *new),
            observed=result.observed | report.observed,
            metrics=result.metrics | report.metrics,
            audit=json.loads(scrub(json.dumps(report.audit), self.private)) or result.audit,
            tests=tuple(self._scrubbed(c, "message", "detail") for c in report.tests)
            or result.tests,
            timeline=result.timeline + report.timeline,
            bundle_sha256=report.bundle_sha256 or result.bundle_sha256,
            timings=report.timings or result.timings,
        )

    def _scrubbed(self, value: Any, *names: str) -> Any:
        texts = {name: text for name in names if (text := getattr(value, name))}
        return replace(value, **{name: scrub(text, self.private) for name, text in texts.items()})


def _refused(what: str) -> Report:
    message = f"This user cannot use one of extmatrix's own files: {what}."
    fix = (
        "Set EXTMATRIX_CACHE and --out to folders of your own. To share a store, have its owner "
        "run `setfacl -R -m g:GROUP:rwX,d:g:GROUP:rwX` on it."
    )
    return failure("environment-mismatch", message, fix)


def _from_os_error(error: OSError) -> Report:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return failure("disk-full", "The disk is full.", "Free some space: `extmatrix cache`.")
    if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        return _refused(f"{error.filename} ({error.strerror})")
    return failure("internal-error", f"The machine refused an operation: {error}.")


def _attempt(action: Callable[[Log], Report], log: Log) -> tuple[Report, Status | None]:
    try:
        check_cancelled()
        report = action(log)
    except CancelledError:
        return failure("interrupted", "The run was interrupted.", "Use --resume."), Status.CANCELLED
    except ExtmatrixError as error:
        log.say(f"error: {error.message}")
        status = Status.FAILED if isinstance(error, InputError) else Status.ERROR
        return failure(error.cause, error.message, error.fix), status
    except OSError as error:
        log.say(traceback.format_exc())
        return _from_os_error(error), Status.ERROR
    except Exception as error:  # a bug of ours must not stop the other cells
        log.say(traceback.format_exc())
        message = f"extmatrix failed: {type(error).__name__}: {error}"
        return failure("internal-error", message, "Please report it, with the log."), Status.ERROR
    if found := first_error(report.findings):
        if not report.tests and (refused := _STORE_REFUSED.search(log.text())):
            return _refused(refused[1] or refused[2]), Status.ERROR
        return report, Status.ERROR if found.cause in MACHINE_CAUSES else Status.FAILED
    return report, None
