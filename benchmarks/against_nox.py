"""extmatrix against a hand-written noxfile, on the same cores and the same toolchains.

python benchmarks/against_nox.py    It needs the machine to itself, for about 12 minutes.
"""

import json
import os
import shutil
import subprocess
import sys
import time
import uuid
from pathlib import Path

from subjects import extmatrix, lltm

from extmatrix.environments.backends.parts import entry_name
from extmatrix.environments.store import Store
from extmatrix.records.bundle import verify
from extmatrix.system import machine

TOOLKITS, ARCHS = ["13.0", "13.2"], ["8.0", "9.0"]


def install_everything(folder: Path) -> dict[str, object]:
    """Have extmatrix fill the store, and describe the same tools for the noxfile."""
    project = lltm(folder, cuda=TOOLKITS)
    built = extmatrix(project, "build")
    entries, toolkits = Store.default().entries, {}
    for cell in built.cells:
        parts = verify(project / "out" / cell["bundle"], cell["bundle_sha256"]).consumers[0].parts
        toolkits[cell["cuda"]] = str(entries / entry_name("toolkit", parts.toolkit))
    return {
        "python": str(entries / entry_name("runtime", parts.runtime) / "bin/python"),
        "packages": [f"{p.name}=={p.version}" for p in parts.runtime if p.kind == "wheel"],
        "compiler": str(entries / entry_name("compiler", parts.compiler) / "tools"),
        "toolkits": toolkits,
        "archs": ARCHS,
    }


def nox(project: Path, *options: str) -> float:
    env = {**os.environ, "UV_CACHE_DIR": str(Store.default().downloads / "uv")}
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    shutil.rmtree(project / ".nox", ignore_errors=True)
    started = time.monotonic()
    argv = [sys.executable, "-m", "nox", *options]
    done = subprocess.run(argv, cwd=project, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return time.monotonic() - started


def edit(file: Path) -> None:
    """Make the file one that the compile cache has never seen."""
    file.write_text(f"{file.read_text()}// {uuid.uuid4()}\n")


def line(label: str, value: float, target: float) -> None:
    verdict = "met" if value <= target else "MISSED"
    print(f"{label:<44} {value:7.2f}  target {target:g}: {verdict}", flush=True)


def main(folder: Path) -> None:
    tools = install_everything(folder / "light")
    project = lltm(folder / "heavy", heavy=True, cuda=TOOLKITS, arch=ARCHS)
    (project / "cells.json").write_text(json.dumps(tools))
    shutil.copy(Path(__file__).with_name("handwritten_noxfile.py"), project / "noxfile.py")
    edit(project / "lltm/csrc/gates.h")

    cold = extmatrix(project, "run", "--no-timing")
    compiling = cold.metric("compile_cpu_seconds")
    floor = compiling / machine.cores()
    print(f"cold {cold.seconds:.0f} s, {cold.metric('compiles'):.0f} compiles, floor {floor:.0f} s")
    rest = cold.cpu_seconds - compiling
    idle = cold.seconds * machine.cores() - cold.cpu_seconds
    print(f"core-seconds: compiling {compiling:.0f}, other {rest:.0f}, idle {idle:.0f}")
    line("cold / floor", cold.seconds / floor, 1.15)
    warm = extmatrix(project, "run", "--no-timing")
    spent = ", ".join(f"{name} {warm.steps(name):.1f}" for name in ("build", "load", "test"))
    print(f"warm {warm.seconds:.1f} s; summed over the cells: {spent}")
    line("nothing changed / cold", warm.seconds / cold.seconds, 0.15)
    alone = extmatrix(project, "run", "--no-timing", "-k", warm.cells[0]["id"])
    line("seconds of overhead for a cell", alone.steps("provision", "audit"), 1)
    once = alone.seconds - alone.steps("provision", "build", "audit", "load", "test")
    print(f"and once for a run: {once:.2f} s")
    line("coordinator's peak, MB", cold.peak_bytes / 1e6, 200)
    edit(project / "lltm/csrc/lltm.cpp")
    edited = extmatrix(project, "run", "--no-timing")
    label = f"compiles after a .cpp edit ({edited.seconds:.0f} s)"
    line(label, edited.metric("compiles"), len(TOOLKITS))  # it includes the toolkit's headers

    parallel = nox(project, "--allow-parallel", "--parallel", "auto")
    line(f"cold / parallel nox ({parallel:.0f} s)", cold.seconds / parallel, 0.9)
    serial = nox(project)
    line(f"cold / serial nox ({serial:.0f} s)", cold.seconds / serial, 0.6)


if __name__ == "__main__":
    with Store.default().scratch() as scratch:  # on the store's disk, so that uv can hard-link
        main(scratch)
