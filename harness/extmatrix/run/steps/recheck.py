"""The second look: tests that launched kernels, again with guards, a poison and another stream.

One process runs them within a time budget. Only what looks wrong there gets more processes, which
either prove that the extension is to blame or leave the test as not checked. The kernels of such a
test get one more process, with other tests.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from extmatrix.analysis.symbols import demangle, qualified_name
from extmatrix.incell.testing.protocol import Launch, Look, Overrun
from extmatrix.model import Finding
from extmatrix.run.cell import debugger, witness
from extmatrix.run.cell.report import Report
from extmatrix.run.steps import test
from extmatrix.run.steps.state import Testing
from extmatrix.run.testing.session import Conditions, Session
from extmatrix.system.logs import Log

SHARE, LEAST_SECONDS = 0.25, 4.0  # of the first run, with a margin for the process to end
_MORE_SECONDS, _MOST_TESTS = 1.0, 100  # for further tests, once each kernel has one
_MOST_SUSPECTS = 3
_LATE = "the time was up"
# What torch says of the conditions themselves.
_CANNOT_RUN = re.compile(r"(?i)pluggable ?allocator|does not yet support|re-initialize CUDA")
_STREAM_FIX = (
    "Launch on torch's stream, from <ATen/cuda/CUDAContext.h>: "
    "`kernel<<<grid, block, 0, at::cuda::getCurrentCUDAStream()>>>(...)`. "
    "Otherwise it races with other work, and CUDA graphs miss it."
)
_OVERRUN_FIX = "Check that kernel's bounds. `sanitize: true` names the line."
_POISON_FIX = (
    "Look for an output that is not written in full, for a sum into `empty` where `zeros` is "
    "needed, and for a read past the end of a tensor. The test's own `torch.empty` counts too."
)


@dataclass(frozen=True)
class Looked:
    launches: dict[str, tuple[Launch, ...]]  # by test
    why_not: dict[str, str]  # for each test that was chosen; empty if it was checked
    ended: frozenset[str]  # the tests that came to an outcome, good or bad
    error: Finding | None = None

    @property
    def guarded(self) -> set[str]:
        checked = (each for name, each in self.launches.items() if not self.why_not.get(name))
        return {launch.kernel for each in checked for launch in each if launch.guarded}

    def then(self, later: "Looked") -> "Looked":
        launches, why_not = self.launches | later.launches, self.why_not | later.why_not
        return Looked(launches, why_not, self.ended | later.ended, later.error)


def needs_gpu(state: Testing) -> bool:
    return True


def why_skipped(state: Testing) -> str | None:
    wanted = state.space.cell.extension.kernel_checks and state.result.observed.get("kernels_seen")
    debugged = debugger.is_asked_for(state.space.request.settings.pytest_args)
    return None if wanted and not debugged else "There is nothing to look at again."


def chosen(first: Session, seconds: float) -> list[str]:
    """The quickest tests that cover each kernel, and then others, which may have other sizes."""
    took = {case.name: case.seconds for case in first.cases if case.name in first.launched}
    left, cover = set().union(*(first.launched[name] for name in took)), set()
    while left:
        best = max(
            (name for name in took if first.launched[name] & left),
            key=lambda name: (
                name not in first.captures,
                len(first.launched[name] & left) / (took[name] + 0.01),
            ),
        )
        cover.add(best)
        left -= first.launched[best]
    others = [name for name in took if name not in cover]
    spare, more = max(_MORE_SECONDS, seconds / 4), []
    for name in others[:: len(others) // _MOST_TESTS + 1]:
        if took[name] <= spare:
            more.append(name)
            spare -= took[name]
    # The suite's own order is the safest. A slow test must not use up the time of the quick ones.
    order = [*(name for name in took if name in cover), *more]
    if sum(took[name] for name in order) <= _MORE_SECONDS:
        return [name for name in took if name in order]
    return sorted(order, key=lambda name: took[name] > seconds / 4 and took[name])


def substitutes(first: Session, looked: Looked, seconds: float) -> list[str]:
    """Other tests for the kernels whose own could not be checked. Lack of time earns no more."""
    hindered = (name for name, why in looked.why_not.items() if why not in ("", _LATE))
    left = {kernel for name in hindered for kernel in first.launched[name]} - looked.guarded
    untried = (name for name in first.launched if name not in looked.ended)
    kernels = {name: own for name in untried if (own := first.launched[name] & left)}
    return chosen(replace(first, kernels=kernels), seconds)


def run(state: Testing, log: Log) -> Report:
    first = state.first.session
    if not first.launched:
        return _unchecked(state, "only tests that pytest runs can be run again one by one")
    if not witness.is_current(state.space, state.watch.witness):
        return _unchecked(state, "an older extmatrix built the bundle, and there is no C compiler")
    seconds = max(LEAST_SECONDS, SHARE * first.seconds)
    looked = _look(state, log, chosen(first, seconds), seconds)
    if not looked.error and (others := substitutes(first, looked, seconds)):
        looked = looked.then(_look(state, log, others, seconds))
    report = _coverage(state, looked)
    errors = [looked.error] if looked.error else []
    return replace(report, findings=(*errors, *_strays(looked), *report.findings))


def _look(state: Testing, log: Log, tests: Sequence[str], seconds: float) -> Looked:
    look = Look(str(state.watch.witness.library), other_stream=True, seconds=seconds)
    session = _run(state, log, tests, look)
    outcomes = {name: _outcome(session, name) for name in tests}
    why_not = {name: _why_not(session, name, outcome) for name, outcome in outcomes.items()}
    errors: list[tuple[str, Finding]] = []
    if broken := [name for name in tests if session.overruns.get(name)]:
        errors += _overruns(state, log, broken[:_MOST_SUSPECTS])
    failed = {n: o for n, o in outcomes.items() if o and not _CANNOT_RUN.search(o)}
    if failed and not errors:
        errors += _poisoned(state, log, dict(list(failed.items())[:_MOST_SUSPECTS]))
    why_not |= {name: "" for name, _ in errors}
    for name in tests:
        log.say(f"{name}: {f'not checked: {why_not[name]}' if why_not[name] else 'checked'}")
    ended = frozenset(case.name for case in session.cases).union(session.died)
    return Looked(dict(session.launches), why_not, ended, errors[0][1] if errors else None)


def _run(state: Testing, log: Log, tests: Sequence[str], look: Look) -> Session:
    memory = "guarded and poisoned" if look.poison else "guarded and zeroed"
    log.say(f"\nNew GPU memory is {memory if look.library else 'as torch leaves it'} in this run.")
    limit = min(state.space.deadline("recheck"), 60 + 2 * state.first.session.seconds)
    return test.watched_session(state, log, Conditions(limit, only=tests, look=look))[0]


def _outcome(session: Session, name: str) -> str | None:
    """Empty for a pass, how it failed for a failure, and None if it did not run to an end."""
    if (problem := session.problems.get(name)) and problem.fails:
        return problem.error
    if died := session.died.get(name):
        ended_by_us = died.timed_out or session.interrupted
        return None if ended_by_us else f"its process ended with status {died.returncode}"
    case = next((case for case in session.cases if case.name == name), None)
    if case is None or case.outcome in ("skipped", "xfailed"):
        return None
    return "" if case.outcome == "passed" else re.sub(r"0x[0-9a-f]+", "", case.message) or "failed"


def _why_not(looked: Session, name: str, outcome: str | None) -> str:
    if outcome is None:
        late = looked.interrupted or looked.outcome.timed_out
        return _LATE if late else "its test did not run again"
    if outcome:
        return f"its test cannot run under these conditions: {outcome.splitlines()[0][:200]}"
    if looked.overruns.get(name):
        return "a guard was broken in its test, but not by one of the extension's kernels"
    return ""


def _names(kernels: Iterable[str]) -> str:
    names = sorted({qualified_name(kernel).partition("<")[0][:100] for kernel in kernels})
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if names[5:] else "")


def _overruns(state: Testing, log: Log, tests: Sequence[str]) -> Iterator[tuple[str, Finding]]:
    """The proof is a guard that was whole before a kernel of the extension, and broken after."""
    look = Look(str(state.watch.witness.library), narrow=True, pinpoint=True)
    for name, overruns in _run(state, log, tests, look).overruns.items():
        if own := next((each for each in overruns if each.kernel), None):
            launched = _names(state.first.session.launched[name])
            message = f"{_names([own.kernel])} wrote {_place(own)}, in {name}."
            evidence = f"The test launched {launched}."
            yield name, Finding("illegal-memory-access", "error", message, _OVERRUN_FIX, evidence)


def _place(overrun: Overrun) -> str:
    side = "before the start" if overrun.offset < 0 else "past the end"
    return f"{side} of a tensor of {overrun.size} bytes, at byte {overrun.offset}"


def _poisoned(state: Testing, log: Log, failed: Mapping[str, str]) -> Iterator[tuple[str, Finding]]:
    """The proof is an outcome that follows what new memory holds, each time that it is tried.

    The order of the runs is such that a test which fails every other time does not pass for that.
    """
    poison = Look(str(state.watch.witness.library), narrow=True)

    def outcomes(tests: Iterable[str], look: Look) -> dict[str, str | None]:
        names = list(tests)
        session = _run(state, log, names, look) if names else None
        return {name: _outcome(session, name) for name in names} if session else {}

    zeros = replace(poison, poison=False)
    clean = {n: o for n, o in outcomes(failed, zeros).items() if o not in (None, failed[n])}
    wrong = {n: o for n, o in outcomes(clean, poison).items() if o and o != clean[n]}
    tests = [name for name, outcome in outcomes(wrong, poison).items() if outcome]
    tests = [name for name, outcome in outcomes(tests, zeros).items() if outcome == clean[name]]
    # One that fails with zeros too may have passed on values that an earlier tensor left behind.
    lucky = outcomes((name for name in tests if clean[name]), Look(""))
    for name in tests:
        if lucky.get(name, "") == "":
            message = (
                f"{name} fails when new GPU memory holds a poison, and passes without it. It "
                f"launched {_names(state.first.session.launched[name])}."
            )
            evidence = wrong[name].partition("\n")[0][:500]
            yield name, Finding("uninitialized-memory", "error", message, _POISON_FIX, evidence)


def _strays(looked: Looked) -> Iterator[Finding]:
    found = {n: [k.kernel for k in each if k.strayed] for n, each in looked.launches.items()}
    if name := next((name for name, kernels in found.items() if kernels), None):
        kernels = _names(kernel for each in found.values() for kernel in each)
        message = f"{kernels} ran on the default stream while another stream was current."
        yield Finding("default-stream", "warning", message, _STREAM_FIX, f"First in {name}.")


def _coverage(state: Testing, looked: Looked) -> Report:
    guarded, why_not = looked.guarded, looked.why_not
    launches = (each for own in looked.launches.values() for each in own)
    streamed = {each.kernel for each in launches if each.strayed is not None}
    elsewhere = "it runs in another process, or on memory that is not torch's"
    reasons: dict[str, str] = {}
    for name, kernels in state.first.session.launched.items():
        for kernel in kernels - guarded if name in why_not else ():
            reasons.setdefault(demangle(kernel), why_not[name] or elsewhere)
    checked = {"guards": guarded, "poison": guarded, "stream": streamed}
    observed = test.checked_by(state, checked) | {"kernels_not_checked": reasons}
    return Report(tuple(_not_checked(reasons)), observed=observed)


def _unchecked(state: Testing, why: str) -> Report:
    reasons = dict.fromkeys(state.result.observed.get("kernels_ran", ()), why)
    observed = {"kernels_not_checked": reasons}
    return Report(tuple(_not_checked(reasons)), skipped=f"Not checked: {why}.", observed=observed)


def _not_checked(reasons: Mapping[str, str]) -> Iterator[Finding]:
    if reasons:
        kernel, why = next(iter(reasons.items()))
        more = f" and {len(reasons) - 1} more" if len(reasons) > 1 else ""
        message = f"The memory of {_names([kernel])}{more} was not checked: {why.rstrip('.')}."
        yield Finding("kernels-not-checked", "info", message, "`sanitize: true` may check it.")
