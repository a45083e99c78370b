"""Which nvcc wins, whether its toolkit is whole, and whether a GPU is there."""

from collections.abc import Iterator

from extmatrix.compat import minor
from extmatrix.compat.setups import Setup, toolkit_fits
from extmatrix.model import Finding, Severity
from extmatrix.triage.doctor.facts import Facts, Nvcc


def which_nvcc(facts: Facts, setup: Setup) -> Iterator[Finding]:
    if facts.system == "macos" or setup.torch_build == "rocm":
        return
    working = [nvcc for nvcc in facts.nvccs if nvcc.version]
    best = max(working, key=lambda nvcc: _merit(nvcc, setup), default=None)
    if facts.nvcc and facts.nvcc.version and best:
        yield from _shadowing(facts, setup, facts.nvcc, best)
        yield from _outside_the_shell(facts, facts.nvcc)
    else:
        yield _no_nvcc(facts, setup, best)


def _fits(nvcc: Nvcc, setup: Setup) -> bool:
    return toolkit_fits(setup, nvcc.version or "")


def _merit(nvcc: Nvcc, setup: Setup) -> tuple[bool, bool, tuple[int, int]]:
    return _fits(nvcc, setup), nvcc.version == setup.torch_cuda, minor(nvcc.version or "")


def _home_variable(facts: Facts) -> str | None:
    return next((name for name in ("CUDA_HOME", "CUDA_PATH") if facts.variables.get(name)), None)


def _select(facts: Facts, nvcc: Nvcc) -> str:
    name = _home_variable(facts) or ("CUDA_PATH" if facts.windows else "CUDA_HOME")
    return f"Set {name} to {nvcc.home}, and put its bin folder first on the PATH."


def _no_nvcc(facts: Facts, setup: Setup, best: Nvcc | None) -> Finding:
    wanted = f"the CUDA {setup.torch_cuda}" if setup.torch_cuda else "a CUDA"
    fix = _select(facts, best) if best else f"To build kernels here, install {wanted} toolkit."
    variable = _home_variable(facts)
    severity: Severity = "warning" if setup.torch_cuda or best else "info"
    if facts.nvcc:
        return Finding("nvcc-missing", "error", f"{facts.nvcc.path} does not run.", fix)
    if variable:
        lacks = "is no folder" if variable in facts.dead_variables else "has no bin/nvcc"
        message = f"{variable} is {facts.cuda_home}, which {lacks}. torch looks nowhere else."
        return Finding("nvcc-missing", "error" if setup.torch_cuda else "warning", message, fix)
    if best:
        message = f"nvcc {best.version} is in {best.home}, where torch does not look."
        if facts.shell_files:
            message += (
                f" Only {facts.shell_files[0]} puts CUDA on the PATH, which IDEs do not read."
            )
        return Finding("nvcc-missing", severity, message, fix)
    message = "There is no nvcc." + " Cells install their own." * (facts.system == "linux")
    return Finding("nvcc-missing", severity, message, fix)


def _shadowing(facts: Facts, setup: Setup, winner: Nvcc, best: Nvcc) -> Iterator[Finding]:
    variable = _home_variable(facts)
    first = next((nvcc for nvcc in facts.nvccs if nvcc.on_path), None)
    message = (
        f"nvcc {winner.version} at {winner.path} wins{f' by {variable}' if variable else ''} "
        f"over nvcc {best.version} at {best.path}"
    )
    if _fits(best, setup) and not _fits(winner, setup):
        message += ", although only that one fits torch and the GPU."
        yield Finding("nvcc-shadowed", "error", message, _select(facts, best))
    elif variable and first and first.version != winner.version:
        message = (
            f"torch takes nvcc {winner.version} from {variable}, but CMake and the shell take "
            f"nvcc {first.version} at {first.path}."
        )
        yield Finding("nvcc-shadowed", "warning", message, _select(facts, best))
    elif not variable and winner.version != best.version:
        yield Finding("nvcc-shadowed", "warning", f"{message}.", _select(facts, best))


def _outside_the_shell(facts: Facts, winner: Nvcc) -> Iterator[Finding]:
    """An IDE that is started from the desktop reads no interactive shell's file."""
    if facts.windows:
        return
    where = "in ~/.profile or the IDE's run configuration"
    fix = f"Put {winner.home}/bin on the PATH {where}, and set CUDA_HOME there."
    if not any(nvcc.on_path for nvcc in facts.nvccs):
        message = f"torch finds {winner.path}, but it is not on the PATH, where CMake looks."
        yield Finding("nvcc-missing", "warning", message, fix)
    elif facts.shell_files and not winner.path.startswith("/usr/bin/"):
        message = f"{facts.shell_files[0]} puts CUDA on the PATH. An IDE or a service may lack it."
        yield Finding("nvcc-missing", "info", message, fix)


def headers(facts: Facts) -> Iterator[Finding]:
    if not facts.headers or not facts.nvcc:
        return
    names = ", ".join(header.name for header in facts.headers)
    message = f"The toolkit in {facts.nvcc.home} lacks {names}, which torch's CUDA headers include."
    fixes = []
    folders = dict.fromkeys(header.found_in for header in facts.headers if header.found_in)
    twins = (nvcc for nvcc in facts.nvccs if nvcc.version == facts.nvcc.version)
    if whole := next((n for n in twins if [*folders] == [f"{n.home}/include"]), None):
        fixes.append(f"{whole.home} has them: set CUDA_HOME to it.")
    elif folders:
        variable, gap = ("INCLUDE", ";") if facts.windows else ("CPATH", ":")
        fixes.append(f"They lie off the search path: add {gap.join(folders)} to {variable}.")
    if not all(header.found_in for header in facts.headers):
        fixes.append(
            f"Install the whole CUDA {facts.nvcc.version} toolkit, with the development packages "
            "of cudart, cuBLAS, cuSPARSE and cuSOLVER."
        )
    severity: Severity = "error" if facts.python.torch or facts.libtorch else "warning"
    yield Finding("cuda-header-missing", severity, message, " ".join(fixes))


def gpus(facts: Facts) -> Iterator[Finding]:
    if facts.gpu_problem:
        yield facts.gpu_problem
    if facts.gpus:
        return
    if not facts.gpu_problem:
        yield Finding("no-gpu", "info", "There is no NVIDIA GPU: kernels can be built, not run.")
    torch = facts.python.torch
    builds = facts.nvcc and torch and torch.build.startswith("cu")
    if builds and not facts.variables.get("TORCH_CUDA_ARCH_LIST"):
        message = "With no GPU, torch cannot tell which architectures to build for."
        fix = 'Set TORCH_CUDA_ARCH_LIST, as to "8.0;9.0+PTX".'
        yield Finding("arch-list-empty", "warning", message, fix)
