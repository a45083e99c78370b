"""The noxfile that a maintainer would write: for each cell, a uv environment, a build, the tests.

against_nox.py copies it into a project, and gives it the toolchains in cells.json.
"""

import json
import shutil
from pathlib import Path

import nox

CELLS = json.loads(Path("cells.json").read_text())


def add_session(name: str, cell: dict) -> None:
    @nox.session(name=name, venv_backend="uv", python=cell["python"])
    def build_and_test(session: nox.Session) -> None:
        session.install("--offline", *cell["packages"])
        source = Path(session.create_tmp(), "source")
        shutil.copytree("lltm", source)
        tools = cell["compiler"]
        env = {"CUDA_HOME": cell["toolkit"], "TORCH_CUDA_ARCH_LIST": cell["arch"]}
        env |= {"CC": f"{tools}/gcc", "CXX": f"{tools}/g++", "OMP_WAIT_POLICY": "PASSIVE"}
        session.install("--offline", "--no-build-isolation", "--no-deps", str(source), env=env)
        session.run("pytest", "-q", str(source / "tests"), env=env)


for number, cell in enumerate(CELLS):
    add_session(f"cell{number}", cell)
