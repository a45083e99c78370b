"""Reading a project for all that its matrix file must say."""

import configparser
import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from extmatrix.environments.sources import modules, read_project
from extmatrix.environments.sources.project import declared_requirements, read_pyproject
from extmatrix.environments.sources.scripts import BUILDS_AHEAD, Scripts, text_of
from extmatrix.model import Extension, Source
from extmatrix.model.errors import InputError

MOST_FILES = 50_000
_NATIVE = (".cu", ".cpp", ".cc", ".cxx", ".c")
_OUTPUT = ("build", "dist", "_skbuild", "results", "node_modules", "__pycache__", "site-packages")
_NOT_ITS_OWN = {"third_party", "thirdparty", "3rdparty", "external", "extern", "vendor", "examples"}
# A script that only evaluates a model is often called test_*.py too.
_HAS_TESTS = re.compile(r"(?m)^(?:def test_|class \w*Test|class \w+\(.*Test)")


@dataclass(frozen=True)
class Traits:
    name: str
    route: str
    route_is_found: bool  # by a run, with no `route` key
    entry: str | None  # what compiles a JIT extension
    subdirectory: str  # the folder that `entry` is imported from
    cuda: bool
    kernels: bool
    scripts: Scripts
    python: SpecifierSet
    torch: tuple[Requirement, ...]
    tests: tuple[str, ...] | None  # None: in the usual place
    requires: tuple[str, ...]  # needed by the tests, and not found by a run
    foreign_bench: bool  # its bench.py is not one of ours


def _walk(project: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(project):
        here = Path(parent)
        folders[:] = sorted(
            name
            for name in folders
            if not (name.startswith(".") or name in _OUTPUT)
            and not any(
                os.path.lexists(here / name / mark) for mark in ("pyvenv.cfg", "conda-meta")
            )
        )
        yield from ((here / name).relative_to(project) for name in sorted(names))


def _metadata(project: Path, key: str, setup_key: str) -> str:
    """A field of the package, from wherever the project states it."""
    config = configparser.RawConfigParser(strict=False)
    with suppress(configparser.Error):
        config.read_string(text_of(project / "setup.cfg"))
    header = re.search(rf"(?im)^{key}: (.*)", text_of(project / "PKG-INFO").partition("\n\n")[0])
    places = (
        read_pyproject(project).get("project", {}).get(key),
        modules.setup_keyword(modules.parse(project / "setup.py"), setup_key),
        *(config.get(section, setup_key, fallback="") for section in ("metadata", "options")),
        header and header[1],
    )
    return str(next(filter(None, places), ""))


def _torch(project: Path) -> Iterator[Requirement]:
    for line in declared_requirements(project, read_pyproject(project)):
        with suppress(InvalidRequirement):
            # A build's label, as in 2.4.0+cu121, is no limit on the version.
            requirement = Requirement(re.sub(r"(?<=\d)\+\w+", "", line.strip()))
            if requirement.name.lower() == "torch" and requirement.specifier:
                yield requirement


def _tests(project: Path, found: list[Path], named: bool) -> tuple[str, ...] | None:
    if not named and any((project / usual).is_dir() for usual in ("tests", "test")):
        return None

    def gathered(path: Path) -> Path:
        return next((p for p in reversed(path.parents) if p.name.startswith("test")), path)

    return tuple(dict.fromkeys(gathered(path).as_posix() for path in found))


def _no_extension(project: Path, files: list[Path], why: str) -> InputError:
    inner = {
        str(project / f.parent) for f in files if f.name == "setup.py" and 1 < len(f.parts) < 4
    }
    fix = "Name the folder with its setup.py, pyproject.toml, CMakeLists.txt or call of load()."
    hint = f" These have a setup.py: {', '.join(sorted(inner)[:5])}." if inner else ""
    return InputError(f"{project.resolve()} holds no extension: {why}.", fix + hint)


def read_traits(project: Path) -> Traits:
    every = list(islice(_walk(project), MOST_FILES))
    files = [path for path in every if _NOT_ITS_OWN.isdisjoint(path.parts)]
    try:
        # The limits in a broken file would else be missed in silence.
        tomllib.loads(text_of(project / "pyproject.toml"))
        found = read_project(project, Extension("", Source("path", ".")), "3.12", "linux-64")
        name = _metadata(project, "name", "name") or project.resolve().name
    except tomllib.TOMLDecodeError as error:
        message = f"{project / 'pyproject.toml'} is not valid TOML: {error}."
        raise InputError(message, "Correct it; no build would get past it.") from error
    except (AttributeError, TypeError) as error:
        message = f"{project / 'pyproject.toml'} has a table or a list of the wrong type."
        raise InputError(message, "Check that `pip install` accepts the project.") from error
    declared = {Requirement(each).name for each in found.requirements}
    texts = Scripts.read(project).texts
    if found.route == "wheel" and "cmake" not in declared:  # it is there for C++ users
        texts.pop("CMakeLists.txt", None)
    builds_ahead = Scripts(texts).find(BUILDS_AHEAD)
    jit = modules.jit_loader(project, files) if found.route == "jit" or not builds_ahead else None
    entry, loader = jit or (None, "")
    if loader:
        texts[loader] = text_of(project / loader)
    scripts = Scripts(texts)
    if not entry and found.route == "jit":
        raise _no_extension(project, every, "it has no build script, and nothing calls load()")
    if not (entry or builds_ahead or any(path.suffix in _NATIVE for path in files)):
        raise _no_extension(project, every, "it has no C++ or CUDA source")

    cpp_only = scripts.find(r"CppExtension\(") and not scripts.find(r"(?i)cuda|\.cu\b")
    kernels = not cpp_only and bool(
        any(path.suffix == ".cu" for path in files) or scripts.find(r"\.cu\b|cuda_sources\s*=")
    )
    python = SpecifierSet()
    with suppress(InvalidSpecifier):
        python = SpecifierSet(_metadata(project, "requires-python", "python_requires"))
    tests = [p for p in files if modules.is_test(p) and _HAS_TESTS.search(text_of(project / p))]
    requires = modules.known_imports(project / test for test in tests) - declared
    # A run then sees nothing above src/, so the tests and the requirements must be named.
    in_src = loader.startswith("src/")
    bench = text_of(project / "bench.py")
    return Traits(
        name=re.sub(r"[^A-Za-z0-9_.-]+", "_", name).strip("_.-")[:64] or "extension",
        route="jit" if entry else found.route,
        route_is_found=not entry or found.route == "jit",
        entry=entry,
        subdirectory="src" if in_src else "",
        cuda=kernels or bool(scripts.find(r"CUDAExtension\(|with_cuda\s*=\s*True|CUDAToolkit")),
        kernels=kernels,
        scripts=scripts,
        python=python,
        torch=tuple(_torch(project)),
        tests=_tests(project, tests, named=in_src),
        requires=tuple(sorted({*requires, *(found.requirements if in_src else ())})),
        foreign_bench=bool(bench) and not re.search(r"(?m)^def bench_", bench),
    )
