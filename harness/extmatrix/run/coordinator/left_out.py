"""A failure for want of a file that extmatrix left out is not the extension's."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace

from extmatrix.model import CellResult, Finding, Status
from extmatrix.model.result import HeldBack

_MISSING = re.compile(
    r"(?i)no such file|not ?found|not exist|cannot (open|find)|can't open|\.(exists|is_file|is_dir)"
    r"|missing and no known rule|No module named"
)
_ADVICE: dict[HeldBack, tuple[str, str]] = {
    "ignored": (
        "git ignores it or does not track it",
        "Track it with `git add -f`, or make it in `before_build` or a fixture.",
    ),
    "credential": (
        "git does not track it, and it looks like a key or a password",
        "If it is no secret, track it with `git add`.",
    ),
    "unnamed": (
        "git does not track it, and no file of the project names it",
        "Track it with `git add`, or move it under tests/.",
    ),
    "vendored": (
        "it is other people's C++, and no test names its folder",
        "Name that folder in a string in the test.",
    ),
    "log": ("it seems to hold extmatrix's own output", "Track it with `git add`."),
}


def _missing_paths(text: str) -> set[str]:
    found = set()
    for line in filter(_MISSING.search, text.splitlines()):
        if module := re.search(r"No module named '([\w.]+)'", line):
            found |= {module[1].replace(".", "/") + end for end in (".py", "/__init__.py")}
            continue
        words = re.findall(r"'([^']+)'", line) + re.findall(r"[^\s'\":,()]+", line)
        paths = (os.path.normpath(word.rstrip(".") or ".") for word in words if {*"./"} & {*word})
        found |= {re.sub(r"^(\.\./)+", "", path) for path in paths}
    return found


def _wanted(text: str, held_back: Mapping[str, HeldBack]) -> str | None:
    """The file that was left out, and that this error says is missing."""
    for path in sorted(_missing_paths(text)):
        # A full path ends in the name. One that is relative, as in #include, is the name's end.
        inner = re.sub(r"^\$WORK/(src|bundle/checks)/", "", path)
        for name in held_back:
            if f"/{name}".endswith(f"/{inner}") or inner.startswith(f"{name}/"):
                return inner if inner.startswith(f"{name}/") else name
    return None


def explained(result: CellResult, held_back: Mapping[str, HeldBack]) -> CellResult:
    """With a finding that says so. It is an `error` if that accounts for every failure."""
    if result.status is not Status.FAILED or not held_back:
        return result
    first = result.findings[0]
    texts = [f"{t.message}\n{t.detail}" for t in result.tests if t.outcome in ("failed", "error")]
    names = [_wanted(text, held_back) for text in texts or [first.evidence or first.message]]
    if not (name := next(filter(None, names), None)):
        return result
    why, fix = _ADVICE[next(v for k, v in held_back.items() if f"{name}/".startswith(f"{k}/"))]
    step = result.stopped_at
    what = "A test" if texts else f"The {step.name if step else 'last'} step"
    message = f"{what} needs {name}, which extmatrix left out because {why}."
    finding = Finding("environment-mismatch", "warning", message, fix, first.evidence, first.line)
    if not all(names):
        return replace(result, findings=(*result.findings, finding))
    return replace(
        result,
        status=Status.ERROR,
        findings=(replace(finding, severity="error"), *result.findings),
        steps=tuple(replace(s, status="error") if s is step else s for s in result.steps),
    )
