"""Which errors in a log were overcome.

Builds that succeed print errors too: feature probes, optional parts, a first attempt. A later sign
of success forgives them. A finished build forgives all but the errors of a package that pip gave
up on; a weaker sign, such as an install, forgives only where nothing had stopped.
"""

import re
from collections.abc import Sequence

from extmatrix.analysis.diagnose.scan import Hit, Place

_START = Place(0, 0, 0)


def standing(errors: Sequence[Hit], hits: Sequence[Hit]) -> list[Hit]:
    """The errors that no later success forgives. Both lists are in reading order."""
    marks = [hit for hit in hits if hit.kind == "outcome"]
    lost = _last_lost_package(marks)
    kept: list[Hit] = []
    pending: list[Hit] = []
    forgiven: list[Hit] = []
    stopped = False
    for hit in sorted([*errors, *marks], key=lambda hit: hit.place):
        if hit.kind == "rule":
            (kept if hit.place <= lost else pending).append(hit)
        elif hit.name == "stopped":
            stopped = True
        elif hit.name == "built" or (hit.name == "installed" and not stopped):
            forgiven = pending if stopped or hit.name == "built" else []
            pending, stopped = [], False
    # A parallel make or a sanitizer reports its failure after something else has succeeded.
    if pending and all(hit.name == "something-failed" for hit in pending):
        kept += forgiven
    return kept + pending


def _last_lost_package(marks: Sequence[Hit]) -> Place:
    succeeded: set[str] = set()
    for mark in reversed(marks):
        names = {_project(word) for word in mark.groups.get("", "").split()}
        if mark.name != "package_failed":
            succeeded |= names
        elif not names <= succeeded:
            return mark.place
    return _START


def _project(word: str) -> str:
    return re.sub(r"[-_.]", "", re.split(r"-\d", word, maxsplit=1)[0]).lower()
