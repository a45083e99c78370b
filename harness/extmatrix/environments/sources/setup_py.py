"""The requirements in a setup.py, read without running it: running it needs torch."""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from extmatrix.system.files import decode

TEST_GROUPS = ("test", "tests", "testing")
_KEYWORDS = ("install_requires", "setup_requires", "tests_require")


def requirement_lines(path: Path) -> list[str]:
    lines = decode(path.read_bytes()).splitlines() if path.is_file() else []
    return [re.sub(r"(^|\s)#.*", "", line).strip() for line in lines]


def by_name(lines: Iterable[object]) -> list[str]:
    """Test requirements, but for those given by URL: a build must not depend on such a host."""
    return [line for line in lines if isinstance(line, str) and "://" not in line]


def read_requirements(project: Path) -> list[str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse((project / "setup.py").read_bytes())
    except (OSError, SyntaxError, ValueError):
        return []  # the build will say what is wrong with it
    found: list[str] = []
    for node in ast.walk(module):
        if isinstance(node, ast.keyword) and node.arg in _KEYWORDS:
            listed = list(_strings(node.value, module, project, set()))
            computed = not listed and not isinstance(node.value, ast.List | ast.Tuple)
            guess = computed and node.arg == "install_requires"
            found += requirement_lines(project / "requirements.txt") if guess else listed
        elif isinstance(node, ast.keyword) and node.arg == "extras_require":
            for group in _test_groups(node.value, module):
                found += by_name(_strings(group, module, project, set()))
    return found


def _assigned(name: str, module: ast.Module) -> Iterator[ast.expr]:
    # Top level only: what is added under an `if` may be meant for another platform.
    for node in module.body:
        if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign) and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            if any(isinstance(target, ast.Name) and target.id == name for target in targets):
                yield node.value


def _test_groups(node: ast.expr, module: ast.Module) -> Iterator[ast.expr]:
    for table in _assigned(node.id, module) if isinstance(node, ast.Name) else [node]:
        if isinstance(table, ast.Dict):
            for key, value in zip(table.keys, table.values, strict=True):
                if isinstance(key, ast.Constant) and key.value in TEST_GROUPS:
                    yield value


def _strings(node: ast.expr, module: ast.Module, project: Path, seen: set[str]) -> Iterator[str]:
    children: list[ast.expr] = []
    match node:
        case ast.Constant(value=str(text)):
            yield text
        case ast.List(elts=children) | ast.Tuple(elts=children):
            pass
        case ast.BinOp(left=left, right=right, op=ast.Add()):
            children = [left, right]
        case ast.Starred(value=value):
            children = [value]
        case ast.Name(id=name) if name not in seen:
            children, seen = list(_assigned(name, module)), seen | {name}
        case ast.Call() | ast.ListComp():  # such as parse_requirements("requirements/run.txt")
            for inner in ast.walk(node):
                if isinstance(inner, ast.Constant) and str(inner.value).endswith(".txt"):
                    yield from requirement_lines(project / str(inner.value))
    for child in children:
        yield from _strings(child, module, project, seen)
