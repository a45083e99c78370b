"""Judging the facts. An error is what will stop a build or a kernel in this very environment.

On Linux, what the local back end installs by itself is never an error by its mere absence.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from extmatrix.compat.drivers import effective_driver
from extmatrix.compat.setups import Setup, check_setup
from extmatrix.model import Arch, ArchList, Finding, Severity
from extmatrix.triage.doctor import cuda_checks, machine_checks, windows_checks
from extmatrix.triage.doctor.facts import Facts

_SEVERITIES = ("error", "warning", "info")
_CELLS_HAVE_IT = " Cells install their own."


def judge(facts: Facts) -> list[Finding]:
    """Errors first; among equals, a cause comes before what follows from it."""
    setup = _setup(facts)
    found = [
        *(windows_checks.compiler(facts) if facts.windows else _compiler(facts)),
        *cuda_checks.which_nvcc(facts, setup),
        *_libraries(facts),
        *_python(facts),
        *_combination(facts, setup),
        *cuda_checks.headers(facts),
        *cuda_checks.gpus(facts),
        *_ninja(facts),
        *windows_checks.system(facts),
        *machine_checks.check(facts),
    ]
    return sorted(found, key=lambda finding: _SEVERITIES.index(finding.severity))


def _archs(words: list[str]) -> tuple[Arch, ...]:
    found = set()
    for word in words:
        with suppress(ValueError):
            found.add(Arch.parse(word))
    return tuple(sorted(found))


def _setup(facts: Facts) -> Setup:
    torch = facts.python.torch
    own = list(torch.archs) if torch else []
    asked = facts.variables.get("TORCH_CUDA_ARCH_LIST", "").replace(";", " ").split()
    return Setup(
        torch=torch.version.partition("+")[0] if torch and torch.version != "?" else None,
        torch_build=torch.build if torch and torch.version != "?" else None,
        cuda=facts.nvcc.version if facts.nvcc else None,
        compiler=facts.cxx.name,
        gpus=_archs([gpu.arch for gpu in facts.gpus if gpu.arch]),
        arch_list=ArchList(
            _archs([word.removesuffix("+PTX") for word in asked]),
            _archs([word[:-4] for word in asked if word.endswith("+PTX")]),
        ),
        torch_code=ArchList(
            _archs([word for word in own if word.startswith("sm_")]),
            _archs([word for word in own if word.startswith("compute_")]),
        ),
        driver=facts.driver and effective_driver(facts.driver, facts.driver_cuda),
        glibc=facts.glibc,
        numpy=facts.python.numpy,
        platform=facts.platform,
    )


def _combination(facts: Facts, setup: Setup) -> Iterator[Finding]:
    found = check_setup(setup)
    yield from found
    # nvcc's host compiler comes from CC, which need not be CXX's twin.
    host = facts.host_compiler
    if host and host.name != setup.compiler and "compiler-too-new" not in {f.cause for f in found}:
        for finding in check_setup(replace(setup, compiler=host.name)):
            if finding.cause == "compiler-too-new":
                yield replace(finding, evidence=f"nvcc's host compiler is {host.path}")


def _absent(facts: Facts, cause: str, message: str, fix: str) -> Finding:
    """Something that only a build in this very Python would miss."""
    severity: Severity = "warning" if facts.python.torch else "info"
    return Finding(cause, severity, message + _CELLS_HAVE_IT * (facts.system == "linux"), fix)


def _compiler(facts: Facts) -> Iterator[Finding]:
    fix = "Run `xcode-select --install`." if facts.system == "macos" else "Install g++."
    for variable, compiler in (("CXX", facts.cxx), ("CC", facts.host_compiler)):
        if compiler and not compiler.path and facts.variables.get(variable):
            message = f"{variable} is {compiler.command}, and there is no such program."
            yield Finding("compiler-missing", "error", message, f"Correct {variable}, or unset it.")
    if not facts.cxx.name and not facts.variables.get("CXX"):
        yield _absent(facts, "compiler-missing", "No working C++ compiler is on the PATH.", fix)


def _python(facts: Facts) -> Iterator[Finding]:
    python, torch = facts.python, facts.python.torch
    if not torch:
        fix = "To check another environment, name it with --python."
        yield _absent(facts, "torch-missing", f"{python.executable} has no torch.", fix)
    elif torch.import_error:
        lost = "shared object" in torch.import_error or "WinError 126" in torch.import_error
        cause = "library-missing" if lost else "torch-missing"
        fix = "`extmatrix diagnose` reads the whole traceback of `import torch`."
        message = f"torch {torch.version} is installed, but cannot be imported."
        yield Finding(cause, "error", message, fix, torch.import_error)
    if not python.header:
        short = python.version.rpartition(".")[0]
        fix = f"Install Python's headers, as with the package python{short}-dev."
        yield _absent(facts, "python-header-missing", f"Python {short} has no Python.h.", fix)
    if torch and not python.setuptools:
        message = "setuptools is absent, and torch.utils.cpp_extension imports it."
        yield _absent(facts, "requirement-missing", message, "Run `pip install setuptools`.")


def _libraries(facts: Facts) -> Iterator[Finding]:
    if not facts.libraries:
        return
    torch = facts.python.torch
    # torch loads some libraries by hand, so it may import while a link against it fails.
    severity: Severity = "error" if facts.libtorch or (torch and torch.import_error) else "warning"
    names = ", ".join(library.name for library in facts.libraries)
    message = f"{facts.libtorch or 'torch'} needs libraries that the linker will not find: {names}."
    folders = dict.fromkeys(each.found_in for each in facts.libraries if each.found_in)
    fixes = []
    if folders:
        fixes.append(
            f"Installed, but off the search path: put {':'.join(folders)} in LD_LIBRARY_PATH."
        )
    if nowhere := [library.name for library in facts.libraries if not library.found_in]:
        fixes.append(f"Install {', '.join(nowhere)}.")
    yield Finding("library-missing", severity, message, " ".join(fixes))


def _ninja(facts: Facts) -> Iterator[Finding]:
    if not facts.ninja:
        message = "ninja is not on the PATH: builds are serial, and JIT builds fail."
        fix = "Run `pip install ninja`, and activate the environment."
        yield _absent(facts, "ninja-missing", message, fix)
