"""Naming what real projects do to a build, from their scripts and the commands that they ran."""

import re
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from extmatrix import compat
from extmatrix.analysis.audit import Facts
from extmatrix.environments.sources import modules
from extmatrix.environments.sources.scripts import (
    BUILDS_AHEAD,
    CUDA_SWITCH,
    GPU_QUESTION,
    SOURCE_SWITCH,
    Scripts,
    Switch,
)
from extmatrix.model import Finding, first_error
from extmatrix.run.cell import toolchain
from extmatrix.run.cell.workspace import Workspace

_ASSUME_GPU = "Add `assume_gpu: true` to the extension, or make the script follow CUDA_HOME."
_VAGUE = ("source-error", "unrecognised", "cpu-only-build")
_ARCH_FLAG = re.compile(r"--?(gencode|generate-code|arch|gpu-architecture)(=|$)")


def _set(switch: Switch) -> str:
    return f'Add `env: {{{switch.name}: "{switch.value}"}}` to the extension.'


def _gpu_question(space: Workspace, scripts: Scripts) -> str | None:
    """Where the scripts ask for a GPU, if that gets them a no."""
    denied = space.cell.uses_cuda and not space.cell.extension.assume_gpu
    return scripts.quote(GPU_QUESTION) if denied else None


def _unset_switch(space: Workspace, scripts: Scripts) -> Switch | None:
    env = space.cell.extension.env
    return next((s for s in scripts.switches(CUDA_SWITCH) if env.get(s.name) != s.value), None)


def _without_gpu(space: Workspace, scripts: Scripts) -> str:
    switch = _unset_switch(space, scripts)
    return _set(switch) if switch else _ASSUME_GPU


def _holds_binary(product: Path) -> bool:
    for wheel in product.glob("*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            return any(re.search(r"\.so(\.|$)", name) for name in archive.namelist())
    return False


def after_build(
    space: Workspace, findings: tuple[Finding, ...], project: Path, product: Path
) -> tuple[Finding, ...]:
    error, scripts = first_error(findings), Scripts.read(project)
    standard = scripts.quote(r"std[=:]c\+\+1[147]\b")
    if error and error.cause == "cxx-standard" and standard:
        return (replace(error, message=f"{error.message} See {standard}"), *findings[1:])
    ran = toolchain.events(space, "asked") or toolchain.events(space, "linked")
    if error and error.cause == "no-gpu":
        fix = _ASSUME_GPU
        if space.cell.extension.assume_gpu or not scripts.find(GPU_QUESTION):
            fix = "Make the script follow TORCH_CUDA_ARCH_LIST. Builds never see a GPU."
        return (replace(error, message="The build script needs a GPU to run.", fix=fix),)
    if error and not ran and error.cause in _VAGUE and (asks := _gpu_question(space, scripts)):
        fix = f"It looks for a GPU ({asks}), and builds see none. {_without_gpu(space, scripts)}"
        return (replace(error, fix=f"{fix} Otherwise: {error.fix}"), *findings[1:])
    switch = scripts.switch(SOURCE_SWITCH)
    if error and error.cause == "prebuilt-download" and switch:
        return (replace(error, fix=_set(switch)), *findings[1:])
    if not error and not ran and _holds_binary(product):
        fix = _set(switch) if switch else "Set its build-from-source switch in `env`."
        message = (
            "The wheel holds a binary, but none of the cell's compilers ran: the project "
            "downloaded or copied a ready one, or called a compiler by its full path."
        )
        fix += " To test a ready wheel, use the source `wheel`."
        return (Finding("prebuilt-download", "error", message, fix), *findings)
    return findings


def compiles_on_use(finding: Finding, project: Path, scripts: Scripts) -> Finding:
    """A wheel with no binary is as it should be if the package calls load()."""
    files = (path.relative_to(project) for path in project.rglob("*.py"))
    if scripts.find(BUILDS_AHEAD) or not (jit := modules.jit_loader(project, files)):
        return finding
    entry, path = jit
    message = f"Installing it compiles nothing: {path} calls load() when it is used."
    folder = ", `subdirectory: src`" if path.startswith("src/") else ""
    fix = f'Add `route: jit`{folder} and `import: "{entry}"` to the extension.'
    return replace(finding, message=message, fix=fix)


def other_tools(space: Workspace, facts: Facts) -> Iterator[Finding]:
    """A project can name its own nvcc or host compiler, and then the cell is not what it claims."""
    cell = space.cell
    cubins = (i for binary in facts.binaries for i in binary.images if i.cuda and not i.is_ptx)
    used = {compat.minor(str(image.cuda)) for image in cubins}
    if cell.uses_cuda and used and compat.minor(cell.cuda) not in used:
        message = "The kernels were compiled by CUDA {}.{}, not the cell's".format(*max(used))
        fix = "Make the build take nvcc from CUDA_HOME, and compile rather than fetch its kernels."
        yield Finding("nvcc-shadowed", "error", f"{message} {cell.cuda}.", fix)
    commands = (" ".join(event.args) for event in toolchain.events(space, "asked"))
    named = (re.findall(r"(?:-ccbin|--compiler-bindir)[= ](/\S+)", each) for each in commands)
    if foreign := [paths[-1] for paths in named if paths and paths[-1] not in _own_tools(space)]:
        message = f"The project gives nvcc the host compiler {foreign[0]}, not {cell.compiler}."
        yield Finding("toolchain-clash", "error", message, "Drop its -ccbin; torch passes CC.")


def _own_tools(space: Workspace) -> set[str | None]:
    return {space.tools.cc, space.tools.cxx, *map(str, (space.work / "bin").iterdir())}


def explain_audit(space: Workspace, finding: Finding, scripts: Scripts) -> Finding:
    """The audit sees what is wrong with a binary. The build can often say how it came to be."""
    if finding.cause == "cpu-only-build":
        asks = _gpu_question(space, scripts)
        if switch := _unset_switch(space, scripts):
            message = (
                f"{finding.message} With no GPU, it compiles CUDA only if {switch.name} is set."
            )
            return replace(finding, message=message, fix=_set(switch), evidence=asks)
        if probe := asks or scripts.quote("nvidia-smi"):
            message = f"{finding.message} It compiles CUDA only when it sees a GPU."
            fix = _ASSUME_GPU if asks else "Make the script follow CUDA_HOME: builds see no GPU."
            return replace(finding, message=message, fix=fix, evidence=probe)
    elif finding.cause in ("arch-missing", "arch-overridden") and finding.severity != "info":
        for event in toolchain.events(space, "asked"):
            flags = [arg for arg in event.args if "arch" in arg and not arg.endswith((".cu", ".o"))]
            own = any(_ARCH_FLAG.match(arg) for arg in event.args)
            if event.role == "nvcc" and flags and not own:
                message = (
                    f'{finding.message} The nvcc flag {flags[-1]} contains "arch", so torch '
                    "ignored the arch list."
                )
                fix = "Pass that flag some other way, such as by NVCC_APPEND_FLAGS or include_dirs."
                return replace(finding, message=message, fix=fix)
        if where := scripts.quote(r"-gencode|-arch[= ]|ARCH_LIST.*="):
            message = f"{finding.message} The project sets its own architectures."
            return replace(finding, message=message, evidence=where)
    return finding
