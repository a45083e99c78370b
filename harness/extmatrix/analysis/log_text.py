"""Text as people paste it, made plain again, with the line numbers of the original."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import BinaryIO

from extmatrix.system.files import decoder

BLOCK_SIZE = 1 << 20

# Colour codes: raw, as a program or a terminal escapes them, and with the escape byte lost.
_COLOUR = re.compile(r"\x1b(?:\[[0-?]{0,40}[ -/]?[@-~]|\][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\)|\(B)")
_SPELT_ESCAPES = ("\\x1b[", "\\u001b[", "\\033[", "\\e[", "^[[", "\u241b[", "\ufffd[", "\u2190[")
_BARE_COLOUR = re.compile(r"\[(?:\d{1,3}(?:;\d{1,3}){0,5}m(?:\[K)?|m\[K|m(?![a-z]))")
_LOOKALIKES = {
    **dict.fromkeys(("\u2018", "\u2019", "\u00e2\u20ac\u02dc", "\u00e2\u20ac\u2122"), "'"),
    **dict.fromkeys("\u201c\u201d\u201e", '"'),
    **dict.fromkeys("\u00a0\u202f\u3000", " "),
    **dict.fromkeys("\ufeff\u200b\0", ""),
    "\uff1a": ": ",
}
_ESCAPED_QUOTE = re.compile(r"\\(?:xe2\\x80\\x9[89cd]|u201[89cd])")  # in a repr or in JSON
_ENTITIES = {"&quot;": '"', "&#39;": "'", "&#x27;": "'", "&lt;": "<", "&gt;": ">", "&amp;": "&"}
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_STAMP = rf"(?:\d{{4}}-\d\d-\d\d[T ])?{_CLOCK}(?:Z|[+-]\d\d:?\d\d)?"
_PREFIXES = (
    r"[ \t>\u2502\u00d7]+",  # indentation, quoting, and the frames of pip and uv
    r"[\u2570\u251c]\u2500[>\u25b6]",
    rf"{_STAMP}(?: \d\d[OE][ +]|(?=\s))",  # GitHub, GitLab, Azure, Jenkins
    rf"\[{_STAMP}\]",
    r"(?:#\d{1,4} )?(?:\d\.\d{3}|\d\d\.\d\d|\d{3,6}\.\d)(?=\s)|#\d{1,4} \d{1,6}\.\d+ ",  # BuildKit
    r"\d{1,3}>",  # MSBuild
    r"##\[(?:group|section|command|debug)\]",
    r"\[rank\d{1,5}\]:",
    r"\(\w{1,40} pid=\d{1,9}\)",  # Ray and vLLM workers
)
# The look-ahead lets most lines pass without trying each prefix.
_PREFIX = re.compile(
    rf"\n(?=[ \t>\u2502\u00d7\u2570\u251c\[#(]|\d++[-:.>])(?:{'|'.join(_PREFIXES)}){{1,8}}+"
)
_JOB_AND_STEP = re.compile(rf"\n[^\t\n]{{1,80}}+\t[^\t\n]{{1,80}}+\t(?={_STAMP})")  # gh run view
_ESCAPE = re.compile(r"\\(?:r\\n|[\\nt'\"])")
_UNESCAPED = {"\\r\\n": "\r", "\\n": "\r", "\\t": "\t", "\\'": "'", '\\"': '"', "\\\\": "\\"}
_WINDOWS_PATH = re.compile(r"(?<!\\)\\[^\\nrtux'\"\s]")
# In a Windows path, \n starts a name such as nvcc.exe, numpy\ or nn\.
_BREAK_AMONG_PATHS = re.compile(
    r"(?:\\r)?\\n(?!vcc|inja|vidia|umpy|[a-z0-9_-]{1,30}(?:\\(?!n|r\\n)|\.(?:exe|dll|h|py|lib)\b))"
)
_SURE_BREAK = re.compile(r"\\n(?![a-z])")
_SOURCE_EXCERPT = re.compile(r"[ \t>]*\d+ \| |.{0,200}\b(?:f?printf|print|write)\(")
_MARGIN = re.compile(rf"(?:> ?)+|\[?{_STAMP}\]? |#\d+ [\d.]+ ")
_MOVED = "\0"  # cleaning has removed every other NUL
_USUAL_WIDTHS = (60, 64, 70, 72, 76, 78, 79, 80, 100, 119, 120, 132, 160)
_COMPLETE = re.compile(r"(?:  |===|___|---|\*\*\*|%\]|, line \d+, in <\w+>)$")
_WORD_BREAK = re.compile(r"(?:[a-z]\n'\w|\w[,:]\n[a-z]|\W(?:a|of|No|not|is|in|to|has)\n[a-z])")
_NEW_RECORD = re.compile(
    r'[\w.]+(?:Error|Exception): |Traceback \(|File "|E  |FAILED|Successfully |Killed$|\[ *\d+[/%]'
    r"|(?:ninja|make|make\[\d\]|collect2|ERROR|WARNING): |-- [A-Z]|\d* +\| |===|raise "
    r"|(?:/|\w:\\|\w+\.)\S*(?::\d+|\(\d+\)): (?:fatal )?(?:error|warning|note)|nvcc (?:fatal|error)"
    r"|/usr/bin/ld: |error: command|CMake (?:Error|Warning)|Segmentation fault|Finished processing"
    r"|CreateProcess|copying\b|adding\b|running build|Built |\d+ passed"
)


@dataclass(frozen=True)
class Block:
    """Some whole lines of clean text. `numbers[i]` is where line `i` stood in the original."""

    text: str
    numbers: Sequence[int]


def clean(text: str) -> str:
    """The text without colour codes, timestamps, quoting, indentation and escaped line ends."""
    return "\n".join(block.text for block in text_blocks(text))


def lines(text: str) -> Iterator[tuple[int, str]]:
    """Each clean line, with its number (from 1) in the original."""
    for block in text_blocks(text):
        yield from zip(block.numbers, block.text.split("\n"), strict=True)


def text_blocks(text: str, *, rejoin: bool = False) -> Iterator[Block]:
    """`rejoin` also undoes the wrapping of a terminal or an editor, in a text of one block."""
    return _blocks((text[at : at + BLOCK_SIZE] for at in range(0, len(text), BLOCK_SIZE)), rejoin)


def stream_blocks(file: BinaryIO, *, rejoin: bool = False) -> Iterator[Block]:
    """Clean a file of any size and usual encoding in constant memory."""
    return _blocks(_decoded(file), rejoin)


def _decoded(file: BinaryIO) -> Iterator[str]:
    data = file.read(BLOCK_SIZE)
    decode = decoder(data).decode
    while data:
        yield decode(data)
        data = file.read(BLOCK_SIZE)


def _blocks(chunks: Iterable[str], rejoin: bool) -> Iterator[Block]:
    number, pending = 1, ""
    newline = None
    for chunk in chunks:
        if newline is None:
            newline = "\r" if "\n" not in chunk and "\r" in chunk else "\n"
        if len(pending) >= BLOCK_SIZE:
            whole, found, rest = pending.rpartition("\n")
            if not found:  # a line longer than a block is cut, between words if it can be
                cut = pending.rfind(" ", -4096) + 1 or len(pending) - 1024
                whole, rest = pending[:cut], pending[cut:]
            rejoin = False
            yield _cleaned(whole, number, rejoin)
            number += whole.count("\n") + len(found)
            pending = rest
        pending += chunk.replace(newline, "\n")
    if pending:
        yield _cleaned(pending.removesuffix("\n"), number, rejoin)


def _cleaned(text: str, first: int, rejoin: bool) -> Block:
    text = _plain_characters(text)
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").removesuffix("\r")
    if "\t" in text:
        text = _JOB_AND_STEP.sub("\n", f"\n{text}")[1:]
    if rejoin:
        text = _rejoined(text)
    if "\\" in text and "\\n" in text:
        text = "\n".join(_unescaped(line) if "\\n" in line else line for line in text.split("\n"))
    numbers: Sequence[int] = range(first, first + text.count("\n") + 1)
    if "\r" in text:  # a progress bar or an escaped line end: a new line with the same number
        numbers = [
            number
            for number, line in enumerate(text.split("\n"), first)
            for _ in range(line.count("\r") + 1)
        ]
        text = text.replace("\r", "\n")
    if _MOVED in text:
        rows = [row for row in zip(numbers, text.split("\n"), strict=True) if row[1] != _MOVED]
        numbers, text = [number for number, _ in rows], "\n".join(row for _, row in rows)
    if " \n" in text or text.endswith(" "):
        text = "\n".join(map(str.rstrip, text.split("\n")))
    return Block(_PREFIX.sub("\n", f"\n{text}")[1:], numbers)


def _plain_characters(text: str) -> str:
    for spelling in _SPELT_ESCAPES:
        if spelling[0] in text:  # far quicker than looking for all of it
            text = text.replace(spelling, "\x1b[")
    if "\x1b" in text:
        text = _COLOUR.sub("", text)
    if "[0m" in text or "[m[K" in text:
        text = _BARE_COLOUR.sub("", text)
    if not text.isascii() or "\0" in text:
        for odd, plain in _LOOKALIKES.items():
            text = text.replace(odd, plain)
    if "&" in text and any(entity in text for entity in ("&quot;", "&#39;", "&#x27;", "&gt;")):
        for entity, plain in _ENTITIES.items():
            text = text.replace(entity, plain)
    return _ESCAPED_QUOTE.sub("'", text) if "\\" in text else text


def _unescaped(line: str) -> str:
    """Turn a literal `\\n` into `\\r`, unless it is part of a Windows path or of quoted code."""
    if len(line) < 400 and _SOURCE_EXCERPT.match(line):
        return line
    if _WINDOWS_PATH.search(line):
        return _BREAK_AMONG_PATHS.sub("\r", line) if _SURE_BREAK.search(line) else line
    return _ESCAPE.sub(lambda escape: _UNESCAPED[escape[0]], line)


def _rejoined(text: str) -> str:
    """Move each wrapped piece up to the line that it continues, leaving a mark in its place."""
    rows = text.split("\n")
    if all(_MARGIN.match(row) for row in rows if row.strip()):
        rows = [_MARGIN.sub("", row, count=1) for row in rows]
    glue = _cut_by_terminal(rows) or _wrapped_by_words(rows)
    if not glue:
        return text
    pieces: list[str] = []
    moved = 0
    for index, row in enumerate(rows):
        pieces.append(row.lstrip() if glue.get(index - 1) else row)
        if index in glue:
            pieces.append(glue[index])
            moved += 1
        else:
            pieces.append(f"\n{_MOVED}" * moved + "\n")
            moved = 0
    return "".join(pieces)[:-1]


def _full_rows(rows: Sequence[str], width: int) -> dict[int, str]:
    """The rows with no room for the next row's first word, and that word."""
    return {
        index: word
        for index, (row, rest) in enumerate(pairwise(rows))
        if row.strip()
        and rest.strip()
        and len(row) + 1 + len(word := rest.split(maxsplit=1)[0]) > width
        and not _COMPLETE.search(row[-40:])
        and not _NEW_RECORD.match(_PREFIX.sub("\n", f"\n{rest[:300]}"), 1)
    }


def _cut_by_terminal(rows: Sequence[str]) -> dict[int, str]:
    """The rows that go on in the next one, and what stood between the two."""
    width = max(map(len, rows))
    # If only single words reach the edge, they ran past the edge of an editor.
    if not 40 <= width <= 240 or not any(len(r) >= width - 1 and " " in r.strip() for r in rows):
        return {}
    sizes = {index: len(rows[index]) for index in _full_rows(rows, width)}
    exact = sum(size == width for size in sizes.values())
    near = sum(width - 12 < size < width - 1 for size in sizes.values())
    if exact <= 2 * near or (exact <= 2 and width not in _USUAL_WIDTHS):
        return {}
    # A row that is one short lost the space at its end.
    return {
        index: " " if size < width or _is_between_words(rows[index], rows[index + 1], exact) else ""
        for index, size in sizes.items()
        if size >= width - 1
    }


def _is_between_words(row: str, rest: str, full_rows: int) -> bool:
    """With few full rows, an editor may have wrapped them, and dropped a space at the very edge."""
    return full_rows <= 3 and bool(_WORD_BREAK.search(f"{row[-20:]}\n{rest[:2]}"))


def _wrapped_by_words(rows: Sequence[str]) -> dict[int, str]:
    """The same for an editor or uv, which may let one long word run past the edge."""
    width = max((len(row) for row in rows if " " in row.strip()), default=0)
    if not 60 <= width <= (240 if any(row.strip() == "[stderr]" for row in rows) else 132):
        return {}
    full = _full_rows(rows, width)
    if len(full) < (2 if width <= 100 else 4):
        return {}
    return {index: "" if _is_cut_word(rows[index], w, width) else " " for index, w in full.items()}


def _is_cut_word(row: str, rest: str, width: int) -> bool:
    too_long = len(row) == width and len(row.rpartition(" ")[2] + rest) > width
    return too_long or (row.endswith("-") and row[-2:-1].isalpha())
