"""Where a project's Python files use `torch.*`, and whether an import would get there."""

import ast
import re
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntEnum

# A test that looks as if it chose by what torch offers, or that is false in an import.
_GUARD = re.compile(r"(?i)version|hasattr|getattr|find_spec|torch_?[\d_]|has_|support|TYPE_CHECK")
_CATCHES = re.compile(r"(?:Import|ModuleNotFound|Attribute|Type)Error|Exception")


class When(IntEnum):
    IMPORT = 0  # surely, as the module is imported
    PERHAPS = 1  # in the import, under a condition
    CALL = 2  # in a function, or in a module that the import does not reach
    GUARDED = 3  # the project seems ready for a torch that lacks it


@dataclass(frozen=True)
class Use:
    name: str  # "torch.jit.script"
    file: str
    line: int
    when: When
    keywords: tuple[str, ...] = ()  # those that it is called with
    is_module: bool = False


def parse(text: bytes) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return None


def absolute(node: ast.ImportFrom, file: str) -> str:
    """The module that a `from` in this file names."""
    package = file.split("/")[: -node.level] if node.level else []
    return ".".join(filter(None, [*package, node.module]))


class _Reader:
    """Reads one file from top to bottom, as an import runs it."""

    def __init__(self, file: str, tree: ast.Module, is_script: bool) -> None:
        self.uses: list[Use] = []
        self.imports: list[tuple[str, When]] = []
        self.provided: set[str] = set()  # names that it tests for or supplies
        self._file, self._is_script = file, is_script
        self._aliases: dict[str, str] = {}
        self._functions: dict[str, ast.FunctionDef] = {}
        self._bodies: list[ast.FunctionDef | ast.AsyncFunctionDef] = []
        self._lazy_annotations = False
        self._block(tree.body, When.IMPORT)
        while self._bodies:
            self._call(self._bodies.pop(), When.CALL)

    def _block(self, nodes: Iterable[ast.AST | None], when: When) -> None:
        for node in filter(None, nodes):
            getattr(self, f"visit_{type(node).__name__}", self._children)(node, when)
            leaves = (ast.Return, ast.Continue, ast.Break)
            if isinstance(node, ast.If | ast.Try | ast.For | ast.While) and any(
                isinstance(each, leaves) for each in ast.walk(node)
            ):
                when = (
                    self._under(node.test, when)
                    if isinstance(node, ast.If)
                    else max(when, When.PERHAPS)
                )

    def _children(self, node: ast.AST, when: When) -> None:
        branches = isinstance(node, ast.For | ast.While | ast.Match | ast.comprehension)
        self._block(ast.iter_child_nodes(node), max(when, When.PERHAPS) if branches else when)

    def _under(self, test: ast.expr, when: When) -> When:
        text = ast.unparse(test)
        if "__main__" in text:
            return when if self._is_script else When.GUARDED
        return When.GUARDED if _GUARD.search(text) else max(when, When.PERHAPS)

    def _dotted(self, node: ast.AST) -> str | None:
        if isinstance(node, ast.Attribute):
            return (owner := self._dotted(node.value)) and f"{owner}.{node.attr}"
        return self._aliases.get(node.id) if isinstance(node, ast.Name) else None

    def _use(self, name: str, node: ast.stmt | ast.expr, when: When, **more: object) -> None:
        if name.startswith("torch."):
            self.uses.append(Use(name, self._file, node.lineno, when, **more))  # type: ignore[arg-type]

    def _bind(self, alias: str, name: str, when: When) -> None:
        self._aliases.pop(alias, None)
        # After a choice between imports, the alias may stand for either.
        if name == "torch" or (name.startswith("torch.") and when in (When.IMPORT, When.CALL)):
            self._aliases[alias] = name

    def visit_Import(self, node: ast.Import, when: When) -> None:
        for each in node.names:
            self.imports.append((each.name, when))
            self._use(each.name, node, when, is_module=True)
            top = each.name.partition(".")[0]
            self._bind(each.asname or top, each.name if each.asname else top, when)

    def visit_ImportFrom(self, node: ast.ImportFrom, when: When) -> None:
        module = absolute(node, self._file)
        self._use(module, node, when, is_module=True)
        for each in node.names:
            name = f"{module}.{each.name}"
            self._lazy_annotations |= name == "__future__.annotations"
            self.imports.append((name, when))
            if each.name != "*":
                self._use(name, node, when)
                self._bind(each.asname or each.name, name, when)

    def visit_Name(self, node: ast.Name, when: When) -> None:
        if isinstance(node.ctx, ast.Store) and node.id != "torch":
            self._aliases.pop(node.id, None)

    def visit_Attribute(self, node: ast.Attribute, when: When) -> None:
        if not (name := self._dotted(node)):
            self._children(node, when)
        elif isinstance(node.ctx, ast.Store):
            self.provided.add(name)
        else:
            self._use(name, node, when)

    def visit_Assign(self, node: ast.Assign, when: When) -> None:
        self._block([node.value, *node.targets], when)

    def visit_AnnAssign(self, node: ast.AnnAssign, when: When) -> None:
        self._block([node.value, node.target], when)
        self._block([node.annotation], When.GUARDED if self._lazy_annotations else when)

    def visit_Call(self, node: ast.Call, when: When) -> None:
        called = node.func.id if isinstance(node.func, ast.Name) else ""
        match called, node.args:
            case (("hasattr" | "getattr" | "setattr"), [owner, ast.Constant(value=str(name)), *_]):
                if dotted := self._dotted(owner):
                    self.provided.add(f"{dotted}.{name}")
                    self._use(f"{dotted}.{name}", node, When.GUARDED)
        if dotted := self._dotted(node.func):
            self._use(dotted, node, when, keywords=tuple(k.arg for k in node.keywords if k.arg))
            self._block([*node.args, *node.keywords], when)
        else:
            self._children(node, when)
        if when < When.CALL and (function := self._functions.pop(called, None)):
            self._call(function, when)

    def _call(self, function: ast.FunctionDef | ast.AsyncFunctionDef, when: When) -> None:
        outer = self._aliases
        own = {each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg)}
        self._aliases = {alias: name for alias, name in outer.items() if alias not in own}
        self._block(function.body, when)
        self._aliases = outer

    def visit_FunctionDef(self, node: ast.FunctionDef, when: When) -> None:
        self._block([*node.decorator_list, *node.args.defaults, *node.args.kw_defaults], when)
        hints = [each.annotation for each in ast.walk(node.args) if isinstance(each, ast.arg)]
        self._block([*hints, node.returns], When.GUARDED if self._lazy_annotations else when)
        if node.col_offset == 0:
            self._aliases.pop(node.name, None)
            is_lazy = any(isinstance(each, ast.Yield | ast.YieldFrom) for each in ast.walk(node))
            if isinstance(node, ast.FunctionDef) and not (is_lazy or node.decorator_list):
                self._functions[node.name] = node
        if when < When.GUARDED:
            self._bodies.append(node)

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_Lambda(self, node: ast.Lambda, when: When) -> None:
        self._block([node.body], max(when, When.CALL))

    def visit_If(self, node: ast.If, when: When) -> None:
        self._block([node.test], when)
        self._block(node.body, self._under(node.test, when))
        self._block(node.orelse, max(self._under(node.test, when), When.PERHAPS))

    def visit_IfExp(self, node: ast.IfExp, when: When) -> None:
        self._block([node.test], when)
        self._block([node.body, node.orelse], self._under(node.test, when))

    def visit_BoolOp(self, node: ast.BoolOp, when: When) -> None:
        for value in node.values:
            self._block([value], when)
            when = self._under(value, when)

    def visit_Try(self, node: ast.Try, when: When) -> None:
        handlers = [h for h in node.handlers if not isinstance(h.body[-1], ast.Raise)]
        caught = any(not h.type or _CATCHES.search(ast.unparse(h.type)) for h in handlers)
        self._block([*node.body, *node.orelse], When.GUARDED if caught else when)
        self._block(node.handlers, When.GUARDED)
        self._block(node.finalbody, when)

    def visit_With(self, node: ast.With, when: When) -> None:
        suppressed = any("suppress" in ast.unparse(item) for item in node.items)
        self._children(node, When.GUARDED if suppressed else when)


def find_uses(
    files: Mapping[str, bytes], roots: Iterable[str], is_script: bool = False
) -> list[Use]:
    """`files` are named from the folder on the module path. `roots` are the imported modules."""
    readers = {}
    for file, text in files.items():
        if tree := parse(text):
            module = file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
            with suppress(RecursionError):
                readers[module] = _Reader(file, tree, is_script)
    reached: dict[str, When] = {}
    waiting = [(root, When.IMPORT) for root in roots]
    while waiting:
        module, when = waiting.pop()
        if module and when < reached.get(module, When.GUARDED + 1):
            reached[module] = when
            imports = readers[module].imports if module in readers else []
            waiting += [(name, max(when, own)) for name, own in imports]
            waiting.append((module.rpartition(".")[0], when))
    provided = {name for reader in readers.values() for name in reader.provided}

    def level(use: Use, module: str) -> When:
        tested = any(f"{use.name}.".startswith(f"{name}.") for name in provided)
        return When.GUARDED if tested else max(use.when, reached.get(module, When.CALL))

    found = (
        replace(use, when=level(use, module))
        for module, reader in readers.items()
        for use in reader.uses
    )
    return sorted(dict.fromkeys(found), key=lambda use: use.when)
