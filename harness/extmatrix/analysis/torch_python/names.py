"""Whether a torch release has a Python name, from its files alone. In doubt, it has."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from extmatrix.analysis.torch_python.uses import absolute, parse

# `torch` copies these compiled modules' names as it is imported.
_COMPILED = ("torch._C", "torch._C._VariableFunctions")
_IN_STUB = re.compile(r"(?m)^(?:def |class |from \S+ import |    (?=\w+(?: as \w+)?,$))?(\w+)")
_COMPUTES_NAMES = re.compile(rb"def __getattr__|globals\(\)|sys\.modules|setattr\(")


@dataclass
class _Module:
    names: dict[str, ast.AST | str | None] = field(default_factory=dict)  # a text says where from
    starred: list[str] = field(default_factory=list)
    is_open: bool = False  # it may have any name


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """All that runs in a module's own scope."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield from _statements(child)


def _read(text: bytes, file: str) -> _Module:
    if not (tree := parse(text)):
        return _Module(is_open=True)
    module, computes = _Module(), _COMPUTES_NAMES.search(text)
    # A module that swaps itself for an object has that object's attributes.
    module.is_open = bool(
        re.search(rb"sys\.modules\[__name__\](\.__class__)? =|install_config", text)
    )
    for node in _statements(tree):
        bound: dict[str, ast.AST | str | None] = {}
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                bound = {name: node}
            case ast.Name(name, ast.Store()):
                bound = {name: None}
            case ast.Import(names):
                bound = {each.asname or each.name.partition(".")[0]: None for each in names}
            case ast.ImportFrom(names=[ast.alias("*")]):
                module.starred.append(absolute(node, file))
            case ast.ImportFrom(names=names):
                bound = {n.asname or n.name: f"{absolute(node, file)}.{n.name}" for n in names}
        for name, what in bound.items():  # of two bindings, either may hold
            module.names[name] = None if name in module.names else what
    for node in ast.walk(tree) if computes else ():
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            module.names.setdefault(node.value, None)
    return module


class Names:
    def __init__(self, folder: Path) -> None:
        """`folder` holds `torch`."""
        self._folder = folder
        self._module = cache(self._load)

    def lacks(self, name: str) -> str | None:
        """The part of a dotted name that is missing, such as `torch._six` of `torch._six.inf`."""
        module, *parts = name.split(".")
        for part in parts:
            inner = f"{module}.{part}"
            if not self.has_module(inner):
                return None if self._binds(module, part, set()) else inner
            module = inner
        return None

    def has_module(self, name: str) -> bool:
        path = self._folder / name.replace(".", "/")
        return path.is_dir() or any(path.with_suffix(end).is_file() for end in (".py", ".pyi"))

    def refuses(self, name: str, keyword: str) -> bool | None:
        """Whether a plain function takes no such keyword. None for anything else."""
        found: ast.AST | str | None = name
        for _ in range(9):
            if isinstance(found, str):
                module, _, member = found.rpartition(".")
                found = self._module(module).names.get(member)
        if not isinstance(found, ast.FunctionDef) or found.decorator_list:
            return None
        named = [each.arg for each in (*found.args.args, *found.args.kwonlyargs)]
        return not (found.args.kwarg or keyword in named)

    def _binds(self, name: str, member: str, seen: set[str]) -> bool:
        module = self._module(name)
        if module.is_open or member in module.names or member.startswith("__"):
            return True
        seen.add(name)
        others = [*module.starred, *(_COMPILED if name == "torch" else ())]
        return any(self._binds(other, member, seen) for other in others if other not in seen)

    def _load(self, name: str) -> _Module:
        stem = name.replace(".", "/")
        for file in (f"{stem}/__init__.py", f"{stem}.py"):
            if (self._folder / file).is_file():
                return _read((self._folder / file).read_bytes(), file)
        for file in (f"{stem}/__init__.pyi", f"{stem}.pyi"):
            if (self._folder / file).is_file():  # too large to parse
                text = (self._folder / file).read_text(errors="replace")
                return _Module(dict.fromkeys(_IN_STUB.findall(text)))
        return _Module(is_open=not (self._folder / stem).is_dir())
