"""Calls a PEP 517 back end, or imports a module that compiles itself."""

from __future__ import annotations

import importlib
import os
import sys
from functools import reduce
from pathlib import Path
from typing import Any

from . import assumed_gpu, hooks


def main(request: dict[str, Any]) -> bool:
    hooks.install()
    if request["assumed_gpu"]:
        assumed_gpu.assume(*request["assumed_gpu"])
    os.chdir(request["project"])
    sys.path[:0] = [str(Path(folder).resolve()) for folder in request["path"]]
    module, _, attributes = request["entry"].partition(":")
    entry: Any = reduce(
        getattr, filter(None, attributes.split(".")), importlib.import_module(module)
    )
    if request["hook"]:
        getattr(entry, request["hook"])(request["out"])
    elif attributes:
        entry()
    return True
