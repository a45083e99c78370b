"""Running the tests, and deciding what each failure means."""

import re
from dataclasses import replace

from extmatrix.model import CaseResult, Finding, first_error
from extmatrix.records.bundle import Manifest
from extmatrix.run.cell.report import Report, abrupt_end, failure
from extmatrix.run.cell.workspace import Workspace
from extmatrix.run.routes import route
from extmatrix.run.routes.pytest_runner import Session
from extmatrix.run.steps import load
from extmatrix.run.steps.state import Testing
from extmatrix.system.logs import Log

_NO_TESTS_COLLECTED = 5
_VAGUE = ("unrecognised", "source-error", "test-failed")
_ASSERTS_GPU = re.compile(r"assert (torch\.)?cuda\.(is_available\(\)|device_count\(\))")
_DIAGNOSED = 200  # distinct failures; more say nothing new


def why_skipped(state: Testing) -> str | None:
    return state.result.steps[-1].note or None  # it could not even be loaded


def run(state: Testing, log: Log) -> Report:
    space, manifest = state.space, state.manifest
    run_session = route(manifest.route).run_tests
    if not manifest.checks.tests and route(manifest.route).NEEDS_TEST_FILES:
        reason = "The extension has no tests."
        fix = "Add a tests/ folder to the source, or name pytest files under `test`."
        return Report((Finding("no-tests", "warning", reason, fix),), skipped=reason)
    session = run_session(space, log, manifest, "test", space.request.gpu is not None, [])
    if session.gpu_error:
        message = f"torch itself cannot use the GPU: {session.gpu_error.splitlines()[0]}"
        found = first_error(space.diagnose(f"RuntimeError: {session.gpu_error}"))
        forced = found and space.request.settings.force and found.cause not in _VAGUE
        cause = found.cause if found and forced else "environment-mismatch"
        return failure(cause, message, found.fix if found else "")
    red = {case.name for case in session.cases if case.outcome in ("failed", "error")}
    crashed = session.exit is None and not session.outcome.timed_out
    if red & session.watched or (crashed and session.last in session.watched):
        log.restart("A test failed under the profiler. Running again without it, to be fair.")
        session = replace(
            run_session(space, log, manifest, "test", False, []), kernels=session.kernels
        )
    return _judge(space, log, manifest, session)


def _judge(space: Workspace, log: Log, manifest: Manifest, session: Session) -> Report:
    cases, lacking = _without_helpers(manifest, session.cases)
    cases, causes = _with_causes(space, cases)
    observed = {"kernels_seen": session.kernels} if space.request.gpu else {}
    red = [case for case in cases if case.outcome in ("failed", "error")]
    findings: tuple[Finding, ...] = ()
    if session.exit is None or not session.outcome.ok:
        running = session.last if session.exit is None else None
        what = f"The test {running}" if running else "The test run"
        findings = (abrupt_end(session.outcome, what, space.deadline("test")),)
        if running:
            cases = [case for case in cases if case.name != running]
            cases.append(CaseResult(running, "error", message=findings[0].message))
    elif red:
        findings = _failures(red, causes, len(cases), log.text())
    elif session.exit not in (0, 1, _NO_TESTS_COLLECTED) or (
        session.exit == 1 and not (causes or lacking)
    ):
        findings = space.explain(replace(session.outcome, returncode=1), log, "test", "pytest")
        if findings[0].cause == "no-gpu" and not space.request.gpu:  # in a conftest.py
            reason = "The tests cannot start without a GPU."
            return Report((Finding("no-tests", "info", reason),), skipped=reason)
        if helper := _missing_helper(manifest, log.text()):
            return Report((_lacking([helper]),), skipped=f"The tests need {helper}.")
    elif lacking:
        findings = (_lacking(lacking),)
    elif not any(case.outcome == "passed" for case in cases):
        reason = f"None of the {len(cases)} tests ran." if cases else "No test was found."
        why = cases[0].message if cases else None
        fix = (
            "" if cases else "pytest finds only test_*.py and *_test.py: name others under `test`."
        )
        findings = (Finding("no-tests", "warning", reason, fix, why),)
    if first_error(findings):
        findings = load.own_fault(space, log, manifest, findings)
    return Report(findings, observed=observed, tests=tuple(cases))


def _missing_helper(manifest: Manifest, traceback: str) -> str | None:
    """A package that the tests themselves import, and that is no part of the extension."""
    match = re.search(r"(?m)^E +ModuleNotFoundError: No module named '(\w+)'$", traceback)
    frames = re.findall(r"(?m)^(\S+):\d+: in ", traceback)
    own = {*manifest.checks.withheld, *(name.partition(".")[0] for name in manifest.imports)}
    in_extension = any("/site/" in frame and "test" not in frame for frame in frames[-1:])
    return match[1] if match and match[1] not in own and not in_extension else None


def _without_helpers(
    manifest: Manifest, cases: list[CaseResult]
) -> tuple[list[CaseResult], list[str]]:
    """Tests that lack such a package could not run. That is the matrix's doing, not the code's."""
    judged, lacking = [], set()
    for case in cases:
        if helper := _missing_helper(manifest, case.detail):
            lacking.add(helper)
            case = CaseResult(case.name, "skipped", case.seconds, f"It needs {helper}.")
        judged.append(case)
    return judged, sorted(lacking)


def _lacking(names: list[str]) -> Finding:
    message = f"Tests could not run, because they import {', '.join(names)}, which the cell lacks."
    return Finding("requirement-missing", "warning", message, "List it under `requires`.")


def _with_causes(
    space: Workspace, cases: list[CaseResult]
) -> tuple[list[CaseResult], dict[str, Finding | None]]:
    """The cases, those that only lacked a GPU as skips, and each failure's cause by test."""
    by_message: dict[str, Finding | None] = {}
    judged, causes = [], {}
    for case in cases:
        if case.outcome in ("failed", "error"):
            if case.message not in by_message and len(by_message) < _DIAGNOSED:
                text = f"{case.detail}\n{case.message}"
                by_message[case.message] = first_error(space.diagnose(text))
            cause = causes[case.name] = by_message.get(case.message)
            wanted_gpu = (cause and cause.cause == "no-gpu") or _ASSERTS_GPU.search(case.detail)
            if wanted_gpu and not space.request.gpu:
                case = CaseResult(case.name, "skipped", case.seconds, "It needs a GPU.")
        judged.append(case)
    return judged, causes


def _failures(
    red: list[CaseResult], causes: dict[str, Finding | None], total: int, log: str
) -> tuple[Finding, ...]:
    """One finding for each cause, in the order of the tests."""
    by_cause: dict[str, Finding] = {}
    for case in red:
        headline = case.message.partition("\n")[0]
        at = log.find(headline) if headline else -1
        line = log.count("\n", 0, at) + 1 if at >= 0 else None
        found = causes[case.name]
        if found and found.cause not in _VAGUE:
            finding = replace(found, message=f"{found.message} In {case.name}.", line=line)
        else:
            message = f"{len(red)} of {total} tests failed, first {case.name}."
            finding = Finding("test-failed", "error", message, "", headline[:500], line)
        by_cause.setdefault(finding.cause, finding)
    return tuple(by_cause.values())
