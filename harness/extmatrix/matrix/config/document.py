"""YAML as a tree of text with line numbers.

`yaml.safe_load` would read `2.10` as 2.1, keep only the last of two equal keys, and follow
aliases and nesting without bound. This builds the tree from the parser's events instead.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from extmatrix.matrix.config.problems import Problems, quoted
from extmatrix.model.errors import InputError
from extmatrix.system.files import decode

MAX_BYTES = 2 * 1024 * 1024
MAX_NODES = 500_000  # with every alias expanded
MAX_DEPTH = 20

_TOO_DEEP = f"Nesting is over the limit of {MAX_DEPTH} levels."
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "seq", "map")}
_NULLS = ("", "~", "null", "Null", "NULL")
_HINTS = (
    (r"\$\{\{", "Inside { } or [ ], put quotes around a value that holds a placeholder."),
    (r"^ *```", "Remove the Markdown fence."),
    (r"^ *\t", "Indent with spaces, not tabs."),
    (r"[:,\[-]\s*[>*!@%`|]", "Put quotes around a value that starts with > * ! @ % or |."),
    (r'"[^"]*\\', "Inside double quotes a backslash is an escape: use / or single quotes."),
    (r"^(<{7}|={7}|>{7})", "Resolve the merge conflict."),
    (r"^[\s-]*\w+:\S", "Put a space after the colon."),
)


@dataclass(slots=True)
class Scalar:
    line: int
    text: str
    null: bool = False


@dataclass(slots=True)
class Sequence:
    line: int
    items: list["Node"]


@dataclass(slots=True)
class Mapping:
    line: int
    pairs: list[tuple[Scalar, "Node"]]


Node = Scalar | Sequence | Mapping


def read_document(path: Path, problems: Problems) -> Node | None:
    text = _read(path)
    try:
        return _Composer(problems).compose(text)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, problems) from None
    except yaml.YAMLError:
        bad = re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]", text)
        line = text.count("\n", 0, bad.start() if bad else 0) + 1
        raise problems.fatal(line, "This is not text: it holds a control character.") from None


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        other = path.parent / f"{path.stem}.{'yaml' if path.suffix == '.yml' else 'yml'}"
        fix = "Name the file with -f, or write one with `extmatrix init`."
        raise InputError(
            f"There is no {path}.", f"Did you mean -f {other}?" if other.is_file() else fix
        ) from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Name a file with -f.") from None
    if len(data) > MAX_BYTES:
        raise InputError(
            f"{path} is over the limit of {MAX_BYTES >> 20} MiB for a matrix file.",
            "Give an axis a list of values instead of writing a row for each cell.",
        )
    # Text pasted from a web page or an old editor: no-break spaces, stray marks, Ctrl-Z.
    text = re.sub("[\u200b\ufeff]", "", decode(data)).rstrip("\x1a")
    return re.sub("[\u00a0\u2007\u202f]", " ", text)


def _syntax_error(error: yaml.MarkedYAMLError, text: str, problems: Problems) -> InputError:
    lines = text.rstrip("\n").split("\n")
    marks = [mark for mark in (error.problem_mark, error.context_mark) if mark]
    at = [min(mark.line, len(lines) - 1) for mark in marks] or [0]
    if "nesting depth" in str(error.problem):  # libyaml reads ahead, and has a limit of its own
        return problems.fatal(at[0] + 1, _TOO_DEEP)
    context = f", {error.context} from line {at[-1] + 1}" if error.context else ""
    hints = (hint for n in at for pattern, hint in _HINTS if re.search(pattern, lines[n][:500]))
    hint = next(hints, "Check the indentation, brackets and quotes there.")
    return problems.fatal(at[0] + 1, f"This is not valid YAML: {error.problem}{context}. {hint}")


class _Composer:
    def __init__(self, problems: Problems) -> None:
        self.problems = problems
        self.anchors: dict[str, tuple[Node, int]] = {}  # each with its expanded size
        self.size = 0

    def compose(self, text: str) -> Node | None:
        self.events = yaml.parse(text, Loader=_LOADER)
        root = None
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                node = self._node(event, 1)
                if isinstance(node, Scalar) and node.null:
                    continue
                if root is not None:
                    message = "A second YAML document starts here. Remove the `---` above it."
                    raise self.problems.fatal(node.line, message)
                root = node
        return root

    def _node(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), line)
        if event.tag is not None and event.tag not in _TAGS:
            message = f"YAML reads {quoted(event.tag)} as a tag. Remove it, or put it in quotes."
            self.problems.add(line, message)
        before = self.size
        node: Node
        if isinstance(event, yaml.ScalarEvent):
            self._grow(1 + len(event.value) // 32, line)
            node = Scalar(line, event.value, not event.style and event.value in _NULLS)
        else:
            node = self._collection(event, line, depth)
        if event.anchor:
            self.anchors[event.anchor] = node, self.size - before
        return node

    def _alias(self, name: str, line: int) -> Node:
        if name not in self.anchors:
            message = f"The alias {quoted('*' + name)} has no complete anchor before it."
            raise self.problems.fatal(line, message)
        node, size = self.anchors[name]
        self._grow(size, line)
        return node

    def _grow(self, size: int, line: int) -> None:
        self.size += size
        if self.size > MAX_NODES:
            message = (
                f"With its aliases expanded, the file is over the limit of {MAX_NODES:,} values."
            )
            raise self.problems.fatal(line, message)

    def _collection(self, start: Any, line: int, depth: int) -> Node:
        if depth > MAX_DEPTH:
            raise self.problems.fatal(line, _TOO_DEEP)
        self._grow(1, line)
        items = []
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            items.append(self._node(event, depth + 1))
        if isinstance(start, yaml.SequenceStartEvent):
            return Sequence(line, items)
        return self._mapping(line, items)

    def _mapping(self, line: int, items: list[Node]) -> Mapping:
        own: dict[str, tuple[Scalar, Node]] = {}
        merged: list[tuple[Scalar, Node]] = []
        for key, value in zip(items[::2], items[1::2], strict=True):
            if not isinstance(key, Scalar):
                self.problems.add(key.line, "A key must be text, not a list or a mapping.")
            elif key.text == "<<":
                merged += self._merged(value)
            elif key.text in own:
                self.problems.add(key.line, repeated(key, own[key.text][0]))
            else:
                own[key.text] = key, value
        taken = {name.lower() for name in own} if merged else set()
        for key, value in merged:
            if key.text.lower() not in taken:
                own.setdefault(key.text, (key, value))
        return Mapping(line, list(own.values()))

    def _merged(self, value: Node) -> list[tuple[Scalar, Node]]:
        sources = value.items if isinstance(value, Sequence) else [value]
        mappings = [source for source in sources if isinstance(source, Mapping)]
        if len(mappings) < len(sources):
            self.problems.add(value.line, "`<<` takes a mapping or a list of mappings.")
        return [pair for mapping in mappings for pair in mapping.pairs]


def repeated(key: Scalar, first: Scalar) -> str:
    return (
        f"The key {quoted(key.text)} is repeated (first on line {first.line}). "
        "Keep one; several values go in a list."
    )
