"""What is changed in torch and its cpp_extension as they are imported."""

from __future__ import annotations

import gc
import importlib.machinery
import os
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

CPP_EXTENSION = "torch.utils.cpp_extension"

_changes: dict[str, list[Callable[[Any], None]]] = defaultdict(list)


def after_import(name: str, change: Callable[[Any], None]) -> None:
    """Call `change` with that module, if it is ever imported."""
    _changes[name].append(change)


def _without_collecting(execute: Callable[[Any], None], module: Any) -> None:
    """torch's objects last as long as the process, and scanning them is a quarter of the import."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        execute(module)
    finally:
        gc.freeze()
        if collecting:
            gc.enable()


def _cpp_extension(module: Any) -> None:
    # torch would guess /usr/local/cuda, and turn a C++-only cell into a CUDA build.
    if "CUDA_HOME" not in os.environ:
        module.CUDA_HOME = None
    compile_library = module._write_ninja_file_and_build_library

    # load() must give the tests the library that was built and audited, not compile another.
    def reuse(**arguments: Any) -> None:
        folder = Path(arguments["build_directory"])
        built = Path(os.environ["EXTMATRIX_JIT_BUILT"], f"{arguments['name']}.so")
        if built.exists():
            (folder / built.name).write_bytes(built.read_bytes())
        else:
            compile_library(**arguments)

    if "EXTMATRIX_JIT_BUILT" in os.environ:
        module._write_ninja_file_and_build_library = reuse


def _execute(name: str, execute: Callable[[Any], None], module: Any) -> None:
    if name == "torch":
        _without_collecting(execute, module)
    else:
        execute(module)
    for change in _changes.get(name, ()):
        change(module)


class _Finder:
    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        hooked = name == "torch" or name in _changes
        spec: Any = hooked and importlib.machinery.PathFinder.find_spec(name, path)
        if not (spec and spec.origin):  # a bare folder of that name is not the module
            return None
        spec.loader.exec_module = partial(_execute, name, spec.loader.exec_module)
        return spec


def install() -> None:
    after_import(CPP_EXTENSION, _cpp_extension)
    sys.meta_path.insert(0, _Finder())
