"""Find where the rules match, in one pass, in bounded memory and linear time.

RE2 tests all patterns against a block at once; only those that occur in it are then located.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple

import re2

from extmatrix.analysis.diagnose.rulebook import ERROR_ROLES, rulebook
from extmatrix.analysis.log_text import Block

Kind = Literal["rule", "fact", "outcome"]

_LONGEST_LINE = 8000
_OVERLAP = 1000  # repeated at each cut, so that a cut hides no match
_LONGEST_TEXT = 600
_MOST_TRIES = 200  # a pattern that has matched this often is only sampled from then on
_MOST_SYMBOLS = 2000
_SAMPLE = 20
_TAIL = 4000

# Source code that a compiler, a traceback, pytest or a shell quotes says nothing of what happened.
_QUOTED = (
    rb'"""|.*".*;\s*$|'
    rb"(?:-+>\s*|\S+\s)?\d+\s+(?:\xe2\x94\x82|raise\s|f?\")|@\w"
    rb"|(?:raise|assert|with|if|elif|except|return|def|echo|print|grep)[\s(]"
    rb"|#\s|//|\+\s[a-z]+\s|TORCH_\w+\(|[\w.]+\s=\s|(?:self|pytest|warnings|logger)\.\w+\("
    rb"""|[fr]?"[^":]*"[,)]*$|(?:SKIPPED|XFAIL|PASSED)\s"""
    rb"|\S+::.* (?:SKIPPED|XFAIL|PASSED)\b|\[gw\d+\] .*(?:SKIPPED|XFAIL|PASSED)\s|.* \.\.\. ok$"
)
_EXCERPT = re.compile(rb"\n\d*+ *+\| .*")
_WARNING = (
    rb"(?:\bwarning|Warning|\bnote|\bremark|\xe8\xad\xa6\xe5\x91\x8a)(?:\s[\w#-]+)?\s*[:\]]"
    rb"|\bWARN(?:ING)?\b|^\[?W\d{3,4}\s|^\[W\s|(?:^|\d:\s)W\s"
    rb"|\b(?:INFO|DEBUG)\b.*(?i:could not|cannot|failed to|unable to|skip)"
)


class Place(NamedTuple):
    """Sorts in reading order, also among the many lines of a log that was flattened to one."""

    line: int
    block: int
    part: int


@dataclass(frozen=True)
class Hit:
    kind: Kind
    name: str
    pattern: int  # which of that name's patterns matched
    place: Place
    groups: Mapping[str, str]  # "" is the first group of a pattern that names none
    evidence: str


@dataclass(frozen=True)
class _Probe:
    kind: Kind
    name: str
    index: int
    pattern: bytes
    unless: bytes = b""
    errors_only: bool = False
    most: int = _MOST_TRIES


def scan(blocks: Iterable[Block]) -> list[Hit]:
    probes, everything = _probes()
    hits: list[Hit] = []
    tries: dict[int, int] = defaultdict(int)
    carried = Block("", [])
    for count, fresh in enumerate(blocks):
        block = _folded(fresh)
        data = _encoded(carried.text)
        seen = len(data)
        data += _encoded(block.text)
        block = Block(carried.text + block.text, [*carried.numbers, *block.numbers])
        for index in everything.Match(data) or ():
            allowed = max(probes[index].most - tries[index], _SAMPLE)
            matches = list(_matches(probes[index], data, seen, allowed))
            tries[index] += len(matches)
            found = list(_hits(probes[index], matches, data, block, count))
            hits += found if allowed > _SAMPLE else found[:2] + found[2:][-2:]
        carried = _tail(block)
    return sorted(hits, key=lambda hit: hit.place)


def _encoded(text: str) -> bytes:
    """Without the source that gcc and clang show under a diagnostic, which can fill a log."""
    return _EXCERPT.sub(b"\n|", b"\n" + text.encode(errors="replace"))[1:]


def _options() -> Any:
    options: Any = re2.Options()
    options.encoding = options.Encoding.LATIN1
    options.max_mem = 48 << 20
    options.log_errors = False
    return options


@cache
def _compiled(pattern: bytes) -> Any:
    return re2.compile(b"(?m)" + pattern, _options())


@cache
def _probes() -> tuple[list[_Probe], Any]:
    book = rulebook()
    probes = [
        _Probe(
            "rule",
            name,
            index,
            text.encode(),
            rule.unless.encode(),
            rule.role in ERROR_ROLES,
            _MOST_TRIES if rule.message else _MOST_SYMBOLS,
        )
        for name, rule in book.rules.items()
        for index, text in enumerate(rule.match)
    ]
    sections: dict[Kind, Any] = {"fact": book.facts, "outcome": book.outcomes}
    probes += [
        _Probe(kind, name, index, text.encode())
        for kind, section in sections.items()
        for name, patterns in section.items()
        for index, text in enumerate(patterns)
    ]
    everything = re2.Set.SearchSet(_options())
    for probe in probes:
        everything.Add(b"(?m)" + probe.pattern)
    everything.Compile()
    return probes, everything


def _folded(block: Block) -> Block:
    """Cut very long lines into overlapping pieces, which bounds the work for one match."""
    text, step = block.text, _LONGEST_LINE // 2
    if all(text.find("\n", at, at + step) >= 0 for at in range(0, len(text) - step, step)):
        return block
    lines = text.split("\n")
    pieces = [
        (number, ("..." if start else "") + line[start : start + _LONGEST_LINE])
        for number, line in zip(block.numbers, lines, strict=True)
        for start in range(0, max(len(line) - _OVERLAP, 1), _LONGEST_LINE - _OVERLAP)
    ]
    return Block("\n".join(piece for _, piece in pieces), [number for number, _ in pieces])


def _tail(block: Block) -> Block:
    """The last lines, each with its line end, for patterns that span two blocks."""
    lines = block.text.rsplit("\n", 4)[-4:]
    return Block("".join(f"{line}\n" for line in lines), block.numbers[-len(lines) :])


def _matches(probe: _Probe, data: bytes, seen: int, allowed: int) -> Iterator[Any]:
    """At most one match a line: the first `allowed`, then some from the end of the block."""
    pattern = _compiled(probe.pattern)
    position = 0
    for count in range(allowed + _SAMPLE):
        if count == allowed:
            position = max(position, len(data) - _TAIL)
        match = pattern.search(data, position)
        if match is None:
            return
        if match.end() >= seen:
            yield match
        # A command line holds many flags, and each is a fact.
        position = match.end() if probe.kind == "fact" else data.find(b"\n", match.start() + 1) + 1
        if not 0 < position < len(data):
            return


def _hits(
    probe: _Probe, matches: list[Any], data: bytes, block: Block, count: int
) -> Iterator[Hit]:
    names = _compiled(probe.pattern).groupindex
    names = {_text(name): number for name, number in names.items()}
    row = counted = 0
    for match in matches:
        # A match belongs to the line of its `text`, or else of its first word.
        at = match.start(names["text"]) if "text" in names else match.start()
        at += data[at : at + 1] == b"\n"
        start = data.rfind(b"\n", 0, at) + 1
        end = data.find(b"\n", max(match.end() - 1, at))
        end = len(data) if end < 0 else end
        # In a flattened log, only what stands near the match speaks of it.
        near = start if at - start < _LONGEST_TEXT else at - _LONGEST_TEXT // 3
        if probe.kind == "rule" and _is_vetoed(probe, data[near:at], data[near:end]):
            continue
        row += data.count(b"\n", counted, start) - data.count(b"\n", start, counted)
        counted = start
        line = block.numbers[row]
        place = Place(line, count, row - bisect_left(block.numbers, line))
        wanted = names or ({"": 1} if match.re.groups else {})
        groups = {name: _text(match[n]) for name, n in wanted.items() if match[n] is not None}
        evidence = data[near:end][:4000].decode(errors="replace").strip()
        if len(evidence) > _LONGEST_TEXT:
            evidence = f"{evidence[:_LONGEST_TEXT]}..."
        yield Hit(probe.kind, probe.name, probe.index, place, groups, evidence)


def _is_vetoed(probe: _Probe, before: bytes, lines: bytes) -> bool:
    if probe.unless and _compiled(probe.unless).search(lines):
        return True
    if not probe.errors_only:
        return False
    return bool(
        _compiled(_QUOTED).match(lines)
        or _compiled(_WARNING).search(before + lines[len(before) :][:2])
    )


def _text(data: bytes | str) -> str:
    text = data if isinstance(data, str) else data[:4000].decode(errors="replace")
    return " ".join(text.split())
