"""The facts that only Windows has."""

import ctypes
import os
from importlib import import_module
from pathlib import Path

from extmatrix.triage.doctor.facts import Windows
from extmatrix.triage.doctor.programs import output

_CXX_TOOLS = "Microsoft.VisualStudio.Component.VC.Tools.x86.x64"


class _MemoryStatus(ctypes.Structure):
    """The start of MEMORYSTATUSEX, and room for its other fields."""

    _fields_ = (
        ("dwLength", ctypes.c_uint32),
        ("dwMemoryLoad", ctypes.c_uint32),
        ("ullTotalPhys", ctypes.c_uint64),
        ("ullAvailPhys", ctypes.c_uint64),
        ("ullTotalPageFile", ctypes.c_uint64),
        ("rest", ctypes.c_uint64 * 4),
    )


def memory() -> tuple[int | None, int | None]:
    """Physical memory, and the commit limit."""
    status = _MemoryStatus(dwLength=ctypes.sizeof(_MemoryStatus))
    libraries = getattr(ctypes, "windll", None)
    if libraries and libraries.kernel32.GlobalMemoryStatusEx(ctypes.pointer(status)):
        return status.ullTotalPhys, status.ullTotalPageFile
    return None, None


def inspect_windows() -> Windows:
    cudnn = (f for f in os.get_exec_path() if f and any(Path(f).glob("cudnn64_*.dll")))
    return Windows(
        visual_studio=_visual_studio(),
        long_paths=_long_paths(),
        commit_limit=memory()[1],
        cudnn_folders=tuple(dict.fromkeys(cudnn)),
    )


def _visual_studio() -> str | None:
    programs = os.environ.get("PROGRAMFILES(X86)", r"C:\Program Files (x86)")
    vswhere = Path(programs, "Microsoft Visual Studio", "Installer", "vswhere.exe")
    question = ("-latest", "-utf8", "-products", "*", "-requires", _CXX_TOOLS)
    return output(str(vswhere), *question, "-property", "installationPath").strip() or None


def _long_paths() -> bool | None:
    try:
        registry = import_module("winreg")
        name = r"SYSTEM\CurrentControlSet\Control\FileSystem"
        with registry.OpenKey(registry.HKEY_LOCAL_MACHINE, name) as key:
            return bool(registry.QueryValueEx(key, "LongPathsEnabled")[0])
    except FileNotFoundError:
        return False
    except (ImportError, OSError):
        return None
