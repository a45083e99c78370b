"""How the patterns for reports are written.

A pattern's last group is the value. Every repeat is bounded, so no input is slow.
"""

import re
from typing import NamedTuple

Patterns = tuple[re.Pattern[str], ...]

_PIECES = {
    # Between a label and its value: in a list, a table, a dict or a tuple.
    "<:>": r"""[ :='",|]{1,8}""",
    # The start of a word that is no part of a path, an option or a longer name.
    "<word>": r"(?<![\w\\/.$@])(?<![\w]-)",
    # The same gap as people type it.
    "<is>": (
        r"""(?:[ :='"|(\u2192\u7248\u672c\u662f\u4e3a_@-]|->|=>|\bis\b|versions?\b|ver\b\.?"""
        r"|\bat\b|\bused\b|\binstalled\b|\bof\b|\([^()]{0,60}\)(?= ?[:|-])|\)){0,14}v?"
    ),
    "<torch>": r"([0-2]\.\d{1,2}(?:\.\d{1,2})?(?:(?:a|b|rc)\d{1,2})?(?:\.dev\d{1,8})?)(?!\d)",
    "<cuda>": r"((?:[7-9]|1\d)\.\d)(?!\d)",
    "<python>": r"((?:2\.7|3\.\d{1,2}))(?!\d)",
    "<major>": r"([1-9]\d?)(?!\d)",
    "<vendor>": r"(?:\((?:[^()]|\([^()]{0,40}\)){0,80}\) )",
    "<driver>": r"([3-9]\d\d(?:\.\d{1,3}){0,2})(?!\d)",
}


def each(*patterns: str) -> Patterns:
    def spelt(pattern: str) -> str:
        return re.sub(r"(?<!\?P)<[\w:]+>", lambda name: _PIECES[name[0]], pattern)

    return tuple(re.compile(spelt(pattern), re.ASCII) for pattern in patterns)


class Places(NamedTuple):
    output: Patterns  # what a tool printed about the machine
    prose: Patterns = ()  # what a person wrote; read once the decoys are gone
    traces: Patterns = ()  # what names and paths suggest
    used: Patterns = ()  # what a log shows in use; it outranks all others
    form: Patterns = ()  # a field of an issue template, which is typed but has a tool's label
