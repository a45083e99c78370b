"""What a build on Windows needs besides. No back end installs anything there."""

import re
from collections.abc import Iterator

from extmatrix.compat import minor
from extmatrix.model import Finding, Severity
from extmatrix.triage.doctor.facts import Facts

_PROMPT = 'Build from the "x64 Native Tools Command Prompt", with DISTUTILS_USE_SDK=1 set.'
_ENOUGH_COMMIT = 32 << 30
# cuDNN 9 installs its files by CUDA version, as in CUDNN\v9.5\bin\12.6; its archives say _cuda12.
_CUDA_OF_FOLDER = re.compile(
    r"(?i)(?:[\\/](?:bin|lib|include)[\\/]|[\\/]CUDA[\\/]v|_cuda)(1\d)(?:\.\d)?(?![\d.])"
)


def compiler(facts: Facts) -> Iterator[Finding]:
    assert facts.windows
    severity: Severity = "error" if facts.python.torch else "warning"
    studio, variables = facts.windows.visual_studio, facts.variables
    if not facts.cxx.path:
        message = f"The compiler `{facts.cxx.command}` is not on the PATH"
        if studio:
            message, fix = f"{message}, although MSVC is installed in {studio}.", _PROMPT
        else:
            message += ", and no MSVC is installed."
            fix = (
                f'Install Visual Studio Build Tools with "Desktop development with C++". {_PROMPT}'
            )
        yield Finding("compiler-missing", severity, message, fix)
    elif facts.cxx.target == "x86":
        message = f"{facts.cxx.path} makes 32-bit code, and torch is 64-bit."
        yield Finding("compiler-missing", severity, message, _PROMPT)
    elif "VSCMD_ARG_TGT_ARCH" in variables and "DISTUTILS_USE_SDK" not in variables:
        message = "torch refuses to build in a Visual Studio prompt without DISTUTILS_USE_SDK."
        yield Finding("environment-mismatch", severity, message, "Run `set DISTUTILS_USE_SDK=1`.")


def system(facts: Facts) -> Iterator[Finding]:
    if not facts.windows:
        return
    yield from _cudnn(facts, facts.windows.cudnn_folders)
    if facts.windows.long_paths is False:
        message = "Long paths are off, and build folders easily pass 260 characters."
        fix = r"Set LongPathsEnabled to 1 in HKLM\SYSTEM\CurrentControlSet\Control\FileSystem."
        yield Finding("path-too-long", "warning", message, fix)
    if (limit := facts.windows.commit_limit) and limit < _ENOUGH_COMMIT:
        message = (
            f"Memory and paging file come to {limit / 2**30:.0f} GiB. Each process that loads "
            "torch's CUDA libraries commits several, and each compile about 3."
        )
        fix = "Let the paging file grow until the two come to 32 GiB, or set MAX_JOBS=1."
        yield Finding("out-of-memory", "warning", message, fix)


def _cudnn(facts: Facts, on_path: tuple[str, ...]) -> Iterator[Finding]:
    cuda = facts.nvcc.version if facts.nvcc else None
    named = [value for name, value in facts.variables.items() if name.startswith("CUDNN_")]
    for folder in (*on_path[:1], *named):
        match = _CUDA_OF_FOLDER.search(folder)
        if cuda and match and int(match[1]) != minor(cuda)[0]:
            message = f"The cuDNN in {folder} is for CUDA {match[1]}, but the toolkit is {cuda}."
            fix = f"Use cuDNN's folders for CUDA {minor(cuda)[0]}, in the PATH and in CUDNN_*."
            yield Finding("cuda-version-mismatch", "warning", message, fix)
            return
