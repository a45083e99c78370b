"""Put faults in order: what a tool printed comes before what was said, inferred or warned of."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from extmatrix.analysis.diagnose.rulebook import Rule, rulebook
from extmatrix.analysis.diagnose.scan import Hit
from extmatrix.model import Finding

COMPILE_ERRORS = (
    "compile-error",
    "library-header-error",
    "header-missing",
    "dependency-header",
    "half-operators",
)
# These say only that Python code raised, which is also how a script reports a missing tool.
_SCRIPT_ERRORS = ("setup-script", "python-bug")
# A guess from a missing name, which any cause that the writer names outweighs.
_OTHER_RELEASE = ("submodule-absent", "member-absent")
_MISSING_TOOLS = ("compiler-missing", "nvcc-missing")
_UNEXPLAINED_EXCEPTIONS = (
    "exception",
    "script-exception",
    "other-python-signature",
    *_SCRIPT_ERRORS,
)
_ABSENCE = re.compile(r"NoneType|is not defined")  # how code fails after an import was skipped
_LOGGED = re.compile(r"^(?!.*\w(?:Error|Exception)\b).*\bERROR\b.*\.py:\d+\]")


@dataclass(frozen=True)
class Fault:
    hit: Hit
    rule: Rule
    finding: Finding


def ranked(faults: Sequence[Fault], notes: Sequence[Fault], *, build_failed: bool) -> list[Fault]:
    """The errors to report, the root cause first. One of `notes` may become that cause."""
    faults = [fault for fault in faults if not _is_hidden(fault, faults)]
    named = _printed(faults)
    if all(fault.rule.name in _SCRIPT_ERRORS for fault in named):
        weaker = _best_of_the_rest(faults, notes, named, build_failed)
        places = {fault.hit.place for fault in weaker}
        named = weaker + [fault for fault in named if fault.hit.place not in places]
    elif all(fault.rule.name in _OTHER_RELEASE for fault in named):
        said = [f for f in faults if f.hit.voice == "mentioned" and f.rule.role == "cause"]
        named = said[:1] + named
    elif all(fault.rule.name == "compiled-module-absent" for fault in named):
        # A missing tool is why the module was never built, however weakly the text shows it.
        suspects = [note for note in notes if note.rule.role == "suspect"]
        said = [fault for fault in faults if fault.hit.voice == "mentioned"]
        named = [f for f in said + suspects if f.finding.cause in _MISSING_TOOLS][:1] + named
    told = {fault.finding.cause for fault in named}
    return named + [f for f in faults if f.rule.role == "latent" and f.finding.cause not in told]


def _printed(faults: Sequence[Fault]) -> list[Fault]:
    named = [f for f in faults if f.hit.voice == "printed" and f.rule.role in ("cause", "plain")]
    causes = [fault for fault in named if fault.rule.role == "cause"]
    if causes or any(fault.rule.name in COMPILE_ERRORS for fault in named):
        named = [fault for fault in named if fault.rule.name != "setup-script"]
    named = [fault for fault in named if not _is_piece_of(fault, causes)]
    # The sort is stable: compile errors keep their place among the causes. A module that was
    # never built follows from whatever stopped its build, though people show the import first.
    return sorted(
        named,
        key=lambda fault: (
            fault.rule.role == "plain" and fault.rule.name not in COMPILE_ERRORS,
            fault.rule.name == "compiled-module-absent",
        ),
    )


def _best_of_the_rest(
    faults: Sequence[Fault], notes: Sequence[Fault], scripts: Sequence[Fault], build_failed: bool
) -> list[Fault]:
    order = list(rulebook().rules)
    symptoms = sorted(
        (f for f in faults if f.rule.role == "symptom" and f.hit.voice != "inferred"),
        key=lambda fault: order.index(fault.rule.name),
    )
    mentioned = [f for f in faults if f.hit.voice == "mentioned" and f.rule.role != "symptom"]
    suspects = [
        note for note in notes if note.rule.role == "suspect" and note.hit.voice == "printed"
    ]
    # A library that did not load explains neither a failed build nor just any exception.
    unexplained = any(
        fault.rule.name in _UNEXPLAINED_EXCEPTIONS and not _ABSENCE.search(fault.hit.evidence)
        for fault in [*scripts, *symptoms[:1]]
    )
    warned = [] if build_failed or unexplained else [f for f in notes if f.hit.voice == "warned"]
    hinted = [] if unexplained else [note for note in notes if note.hit.voice == "hinted"]
    # A program that logged an error and went on to raise another one was not stopped by the first.
    inferred = [
        fault
        for fault in faults
        if fault.hit.voice == "inferred" and not _was_survived(fault, symptoms)
    ]
    specific = [
        fault
        for fault in symptoms
        if fault.finding.cause != "unrecognised" and fault.rule.name != "script-exception"
    ]
    # The title, which comes first, is the writer's summary: anything in the body beats it.
    inferred.sort(key=lambda fault: fault.hit.evidence.startswith("#"))
    mentioned.sort(key=lambda fault: (fault.rule.role == "plain", fault.hit.evidence[:1] == "#"))
    best = [*mentioned, *suspects, *warned, *inferred]
    return ([*best, *hinted] if scripts else [*best, *specific, *hinted, *symptoms])[:1]


def _was_survived(fault: Fault, symptoms: Sequence[Fault]) -> bool:
    return bool(_LOGGED.search(fault.hit.evidence)) and any(
        other.rule.name == "exception" and other.hit.place > fault.hit.place for other in symptoms
    )


def _is_piece_of(fault: Fault, causes: Sequence[Fault]) -> bool:
    """Where a line was cut in two, a plain rule and a cause may each start in one half."""
    return fault.rule.role == "plain" and any(
        abs(cause.hit.place.line - fault.hit.place.line) <= 1
        and (
            fault.hit.evidence[-30:] in cause.hit.evidence
            or cause.hit.evidence[:30] in fault.hit.evidence.partition("\n")[2]
        )
        for cause in causes
    )


def _is_hidden(fault: Fault, faults: Sequence[Fault]) -> bool:
    return any(
        fault.finding.cause in other.rule.hides and other.hit.voice in ("printed", fault.hit.voice)
        for other in faults
        if other.rule.hides
    )
