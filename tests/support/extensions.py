"""An environment with a stand-in for torch, and small C libraries that are installed beside it."""

import json
import os
import shutil
import subprocess
import sys
import venv

from support import require
from support.cells import write

GCC, PATH = shutil.which("gcc"), os.environ["PATH"]
# The first is in every torch. torch 2.7 and later have the second only with the other std::string.
PRESENT = "_ZN3c1019UndefinedTensorImpl10_singletonE"
GONE = "_ZN3c106detail14torchCheckFailEPKcS2_jRKSs"
# The stand-in does not load this one for all to see, as the real torch loads none of its own.
HIDDEN = "aoti_torch_get_current_cuda_stream"
_TORCH = """
import ctypes, os
from . import version
__version__ = version.__version__
ctypes.CDLL(os.path.join(__path__[0], "lib", "libtorch_cpu.so"), mode=ctypes.RTLD_GLOBAL)
"""
_MODULE = """
void *PyModule_Create2(void *, int);
static struct { long head[5]; const char *name, *doc; long size, rest[5]; } def =
    {{1L << 30}, "NAME", 0, -1};
void *PyInit_NAME(void) { return PyModule_Create2(&def, 1013); }
"""


def library(file, needs=PRESENT, code="", links=(), module=False):
    """A shared object that needs one symbol, and the libraries in `links` by their names."""
    file.parent.mkdir(parents=True, exist_ok=True)
    code += f"\nextern char {needs}; static void *use __attribute__((used)) = &{needs};" * bool(
        needs
    )
    code += _MODULE.replace("NAME", file.name.partition(".")[0]) * module
    flags = ["-shared", "-fPIC", "-w", f"-Wl,--no-as-needed,-soname,{file.name}", *links]
    command = [require(GCC, "gcc"), *flags, "-o", file, "-x", "c", "-"]
    subprocess.run(command, input=code, text=True, check=True, env={"PATH": PATH})
    return file


def environment(folder):
    """Its site-packages."""
    venv.create(folder, symlinks=True)
    site = folder / "lib/python{}.{}/site-packages".format(*sys.version_info)
    version = "__version__ = '2.11.0+cu130'\ncuda = '13.0'\nhip = None\n"
    write(site / "torch", {"__init__.py": _TORCH, "version.py": version})
    library(
        site / "torch/lib/libtorch_cpu.so",
        needs=None,
        code=f"char {PRESENT}, aoti_torch_device_type_cpu;",
    )
    library(site / "torch/lib/libtorch_cuda.so", needs=None, code=f"char {HIDDEN};")
    record(site, "torch", version="2.11.0")
    return site


def record(site, name, version="1.0", requires="torch", info=None):
    """Note the files of `site` whose paths start with `name` as an installed distribution."""
    files = (path for top in site.glob(f"{name}*") for path in (top, *top.rglob("*")))
    listed = "".join(f"{path.relative_to(site)},,\n" for path in files if path.is_file())
    more = {k: v if isinstance(v, str) else json.dumps(v) for k, v in (info or {}).items()}
    metadata = f"Name: {name}\nVersion: {version}\nRequires-Dist: {requires}\n"
    usual = {"METADATA": metadata, "RECORD": listed, "INSTALLER": "pip\n"}
    write(site / f"{name}-{version}.dist-info", usual | more)
