"""pip for the scripts that import or call it. What it installs stays in the job's folder."""

import shlex
import shutil
from pathlib import Path

from extmatrix.environments.packages import settings
from extmatrix.model import Finding
from extmatrix.run.cell.workspace import INCELL, Workspace
from extmatrix.system.logs import scrub


def _packages(space: Workspace) -> Path:
    python = space.facts.python.rpartition(".")[0] + "t" * space.facts.free_threaded
    return space.work / f"pip/environment/lib/python{python}/site-packages"


def _configuration(space: Workspace) -> str:
    folder = space.work / "pip"
    (folder / "constraints.txt").write_text(f"torch==={space.torch.distribution}\n")
    options = ["disable-pip-version-check = true", "root-user-action = ignore"]
    options += [f"constraint = {folder}/constraints.txt"] if space.torch.distribution else []
    if settings.configured_index():
        index = settings.index()
        # Credentials reach no cell, and PyPI is no substitute for a private mirror.
        options.append(f"index-url = {index}" if scrub(index) == index else "no-index = true")
    if bundle := settings.ca_bundle():
        options.append(f"cert = {shutil.copyfile(bundle, folder / 'ca-bundle.crt')}")
    return "\n".join(["[global]", *options, ""])


def install(space: Workspace) -> None:
    folder, packages = space.work / "pip", _packages(space)
    packages.mkdir(parents=True)
    shutil.copyfile(space.work / "tools" / INCELL / "pip_guard.py", folder / "pip.py")
    (folder / "environment/pip.conf").write_text(_configuration(space))
    command = shlex.join([space.tools.python, str(folder / "pip.py")])
    for name in ("pip", "pip3", f"pip{space.facts.python.rpartition('.')[0]}"):
        (space.work / "bin" / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (space.work / "bin" / name).chmod(0o755)
    space.prepend("PYTHONPATH", folder, packages)
    space.append("PYTHONPATH", *filter(None, [space.facts.bundled_pip]))
    space.append("PATH", folder / "environment/bin")


def unlocked(space: Workspace) -> tuple[Finding, ...]:
    """A warning about whatever the job's commands have installed with pip."""
    found = sorted(path.stem.replace("-", "==") for path in _packages(space).glob("*.dist-info"))
    if not found:
        return ()
    message = f"The build ran pip to install {', '.join(found)}. The lock and the tests lack that."
    return (Finding("environment-mismatch", "warning", message, "List it under `requires`."),)
