"""Complaints that a program printed and then went on from, to fail later for another reason.

An application's log is full of them: optional packages that are absent, and probes of the linker.
"""

import re
from collections.abc import Sequence

from extmatrix.analysis.diagnose.scan import Hit

_LINKER = re.compile(r"\bld(?:\.\w+)?: |^collect2: ")
_BUILD_FAILED = re.compile(r"CalledProcessError|(?i:link|compil|build)")
# Going on without the compiled module is what a later failure is likely to come from.
_COMPILED = re.compile(r"undefined symbol|\b_C\b|\w_(?:cuda|ext)\b|kernels?\b")
_TRACEBACK_LINES = 12


def without_asides(matched: Sequence[Hit], errors: Sequence[Hit], hits: Sequence[Hit]) -> list[Hit]:
    """`matched` less what was survived. `errors` are those of them that a tool printed as such."""
    marks = [hit for hit in hits if hit.kind == "outcome"]
    went_on = [mark for mark in marks if mark.name == "went_on"]
    asides = {hit.place for hit in matched if any(_excuses(mark, hit) for mark in went_on)}
    failures = [hit for hit in errors if hit.place not in asides and not _is_linker(hit)]
    if not failures:
        return list(matched)
    last = failures[-1].place
    stops = [hit for hit in marks if hit.name == "stopped" and not _is_linker(hit)]
    stops += [hit for hit in failures if _BUILD_FAILED.search(hit.evidence)]
    stopped = max((hit.place for hit in stops), default=None)
    if any(hit.name != "something-failed" for hit in failures):
        probes = [hit for hit in matched if _is_linker(hit)]
        asides |= {hit.place for hit in probes if stopped is None or hit.place > stopped}
    return [hit for hit in matched if hit.place not in asides or hit.place > last]


def _is_linker(hit: Hit) -> bool:
    return bool(_LINKER.search(hit.evidence))


def _excuses(mark: Hit, hit: Hit) -> bool:
    """Whether the hit is on the line that says so, or is the missing module which that names."""
    if hit.place == mark.place:
        return not hit.evidence.startswith("#") and not _COMPILED.search(hit.evidence)
    return (
        hit.name == "module-missing"
        and 0 < hit.place.line - mark.place.line <= _TRACEBACK_LINES
        and hit.groups["module"].lower() in re.findall(r"\w+", mark.evidence.lower())
    )
