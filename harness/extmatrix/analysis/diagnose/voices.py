"""Whether a line reports an error, warns of one, mentions one or only quotes source code."""

import re
from typing import Literal

Voice = Literal[
    "printed",  # a tool or Python printed it as an error
    "mentioned",  # a report's title, or an exception's text without the exception
    "inferred",  # an error in a project's own words, read by meanings.py
    "warned",  # inside a warning or a logger's aside
    "hinted",  # a warning or a sentence, read by meanings.py
]

_TITLE_LINES = 6
# What a logger, srun or docker compose puts before each line of a traceback.
_PREFIX = re.compile(rb"(?:[^\]\n]{0,100}\] +|[\w.-]{1,60}-\d +\| +|\d{1,4}: +){0,3}")
_SOURCE = re.compile(
    rb'"""|[^"]*+".*;\s*$|'
    rb"(?:-+>\s*|\S+\s)?\d+\s+(?:\xe2\x94\x82|raise\s|f?\")|@[\w.]+(?:\(|$)"
    rb"|(?:raise|assert|return|echo|print|grep)[\s(]"
    rb"|(?:with|if|elif|except|def)[\s(].*(?:[:(,]|then)$"
    rb"|#\s|//|\+\s[a-z]+\s|TORCH_\w+\(|[\w.]+\s=\s|(?:self|pytest|warnings|logger)\.\w+\("
    rb'|[fr]"|"[^":]*"[,)]+$|(?:SKIPPED|XFAIL|PASSED)\s'
    rb"|\S+::.* (?:SKIPPED|XFAIL|PASSED)\b|\[gw\d+\] .*(?:SKIPPED|XFAIL|PASSED)\s|.* \.\.\. ok$"
)
_STRING = re.compile(rb'"[^":]*"$')
_BEFORE_A_STRING = re.compile(rb'[(,"]$|File "')
_WARNING = re.compile(
    rb"(?:\bwarning|Warning|\bnote|\bremark|\xe8\xad\xa6\xe5\x91\x8a)(?:\s[\w#-]+)?\s*[:\]]"
    rb"|\bWARN(?:ING)?\b|^\[?W\d{3,4}\s|^\[W\s|(?:^|\d:\s)W\s"
    rb"|\b(?:INFO|DEBUG)\b.*(?i:could not|cannot|failed to|unable to|skip)"
)
_FATAL = re.compile(rb"(?:nvcc|ptxas|nvlink) fatal")
_EXCEPTION = re.compile(rb"Error|Exception|python[\d.]*(?:\.exe)?: ")


def voice(
    text: bytes, at: int, previous: bytes, line: int, *, needs_exception: bool = False
) -> Voice | None:
    """How the match at `at` in a line speaks, or None if it is quoted source code."""
    first = text.partition(b"\n")[0]
    is_title = line <= _TITLE_LINES and first.startswith((b"# ", b"## ", b"Title: "))
    if not is_title and _is_source(first, previous):
        return None
    warning = _WARNING.search(text, 0, at + 2)
    # A warning printed with no line end runs into the next tool's own verdict.
    if warning and not _FATAL.search(text, warning.end(), at + 20):
        return "warned"
    if is_title or (needs_exception and not _EXCEPTION.search(text, 0, at + 1)):
        return "mentioned"
    return "printed"


def _is_source(line: bytes, previous: bytes) -> bool:
    prefix = _PREFIX.match(line)
    bare = line[prefix.end() :] if prefix else line
    if _SOURCE.match(line) or (bare != line and _SOURCE.match(bare)):
        return True
    # Quotation marks alone may be a person's, so the line before must lead up to a string.
    return bool(_STRING.match(bare) and _BEFORE_A_STRING.search(previous))
