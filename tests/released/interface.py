"""Describes the installed extmatrix's public interface, as lines that later releases must keep.

`python tests/released/interface.py > tests/data/released/COMMIT/interface.txt` records a release.
"""

import inspect
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import typer

import extmatrix
from extmatrix import cli

DATA = Path(__file__).parents[1] / "data"
STORED = DATA / "released/74b0478"
GPU_RUN = DATA / "gpu-run"

# Each runs beside a copy of the stored matrix and lock, and needs no network.
JSON_COMMANDS = {
    "plan": ["plan", "--tier", "all", "--json"],
    "plan github": ["plan", "--tier", "nightly", "--format", "github"],
    "lock": ["lock", "--check", "--json"],
    "images": ["images", "--tier", "quick", "--json"],
    "compare": ["compare", GPU_RUN / "slowdown/before", GPU_RUN / "slowdown/after", "--json"],
    "compare cells": ["compare", GPU_RUN / "from-bundles", GPU_RUN / "host", "--json"],
    "audit": ["audit", DATA / "binaries/cu13.so", "--arch", "7.5", "--torch", "2.11", "--json"],
    "diagnose": ["diagnose", DATA / "reports/windows-without-cl.txt", "--json"],
    "repro": ["repro", DATA / "reports/collect-env-gcc14.txt", "--dry-run", "--json"],
    "doctor": ["doctor", "--python", sys.executable, "--json"],
    "cache": ["cache", "--json"],
    "cache prune": ["cache", "prune", "--older-than", "30d", "--json"],
}
# The keys below these are data, such as cell ids, or differ from one machine to the next.
OPEN_TABLES = ("definitions", "packages", "sources", "resolved", "floating", "files")
MACHINE_DEPENDENT = ("doctor: .findings[]", "doctor: .facts.")


def api():
    for name in extmatrix.__all__:
        yield f"api: {name}"
        if callable(value := getattr(extmatrix, name)):
            for at, each in enumerate(inspect.signature(value).parameters.values()):
                yield f"api: {name} argument {at} {each.name}={each.default!r}"


def flags():
    root = typer.main.get_command(cli._application([]))
    for name, command in {"extmatrix": root, **root.commands}.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        for each in command.params:
            is_argument = each in arguments
            for spelling in [f"argument {arguments.index(each)}"] if is_argument else each.opts:
                start = f"{name} {spelling}"
                yield start + " (takes no value)" * getattr(each, "is_flag", False)
                yield from (f"{start} accepts {c}" for c in getattr(each.type, "choices", ()))
                if each.multiple or each.nargs == -1:
                    yield f"{start} repeats"
                if not each.required:
                    yield f"{start} is optional"
                if each.envvar:
                    yield f"{start} reads {each.envvar}"


def key_paths(value, path):
    """The path and the JSON type of every value, with all the items of a list under one path."""
    kinds = {dict: "object", list: "array", str: "string", bool: "boolean"}
    yield path
    if value is not None:
        yield f"{path} {kinds.get(type(value), 'number')}"
    if isinstance(value, list):
        for item in value:
            yield from key_paths(item, f"{path}[]")
    elif isinstance(value, dict) and path.rpartition(".")[2] not in OPEN_TABLES:
        for key, item in value.items():
            yield from key_paths(item, f"{path}.{key}")


def _stable(line):
    name, _, path = line.partition(": ")
    is_top_fact = name == "doctor" and path.count(".") == 2 and path[7:].isidentifier()
    return (is_top_fact and path.startswith(".facts.")) or not line.startswith(MACHINE_DEPENDENT)


def json_keys(folder):
    for name in ("matrix.yaml", "matrix.lock"):
        shutil.copy(STORED / name, folder)
    shutil.copytree(DATA.parents[1] / "extensions", folder / "extensions")

    def output(*arguments):
        argv = [sys.executable, "-m", "extmatrix", *map(str, arguments)]
        env = {**os.environ, "EXTMATRIX_CACHE": str(folder / "store")}
        return subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True).stdout

    for name, arguments in JSON_COMMANDS.items():
        yield from filter(_stable, key_paths(json.loads(output(*arguments)), f"{name}: "))
    output("report", GPU_RUN / "host", "--out", "merged")
    yield from (f"report writes {path.name}" for path in (folder / "merged").iterdir())
    yield from key_paths(json.loads((folder / "merged/run.json").read_text()), "run.json: ")


def describe(folder):
    return {line.strip() for line in (*api(), *flags(), *json_keys(folder))}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print("\n".join(sorted(describe(Path(scratch)))))
