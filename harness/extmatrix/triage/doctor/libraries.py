"""The libraries that torch's own need and the linker would not find, and where they lie."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from glob import escape
from pathlib import Path

from extmatrix.triage.doctor.facts import Missing, Nvcc, Python
from extmatrix.triage.doctor.programs import output
from extmatrix.triage.doctor.toolkits import folder_with, matching

_SYSTEM = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/lib/*-linux-gnu", "/usr/lib/*-linux-gnu")
# NVIDIA's packages put NVSHMEM and cuSPARSELt in folders such as nvshmem/13.
_ASIDE = ("/usr/lib/*-linux-gnu/*/[0-9]*", "/usr/lib64/*/[0-9]*", "/usr/local/lib", "/opt/*/lib")
_IN_A_TOOLKIT = ("lib64", "lib", "extras/CUPTI/lib64", "targets/*/lib")
_DRIVER = ("libcuda.so.1", "libnvidia-ml.so.1")  # absent without a GPU, and that is no fault


def missing_libraries(folder: Path, python: Python, nvccs: Sequence[Nvcc]) -> Iterator[Missing]:
    """`folder` holds libtorch.so. No library is loaded: their dynamic sections are read."""
    searched = [*filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")), str(folder)]
    searched += matching(_SYSTEM)
    ldconfig = shutil.which("ldconfig") or "/sbin/ldconfig"
    known = {*re.findall(r"(?m)^\s+(\S+) \(", output(ldconfig, "-p")), *_DRIVER}
    absent: dict[str, None] = {}
    for library in sorted(folder.glob("lib*.so")):
        if library.name.startswith(("libtorch", "libc10")):
            needed, own = _dynamic_section(library)
            unknown = (name for name in needed if name not in known)
            absent |= dict.fromkeys(n for n in unknown if not folder_with(n, [*own, *searched]))
    prefixes = (os.environ.get("CONDA_PREFIX"), str(Path(python.executable).parent.parent))
    patterns = [f"{escape(site)}/{end}/lib" for site in python.site for end in ("nvidia/*", "*")]
    patterns += [f"{escape(nvcc.home)}/{end}" for nvcc in nvccs for end in _IN_A_TOOLKIT]
    patterns += [f"{escape(prefix)}/lib" for prefix in prefixes if prefix]
    elsewhere = matching([*patterns, *_ASIDE]) if absent else []
    for name in absent:
        yield Missing(name=name, found_in=folder_with(name, elsewhere))


def _dynamic_section(library: Path) -> tuple[list[str], list[str]]:
    """The libraries that it needs, and the folders that it names for them."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.dynamic import DynamicSection
    from elftools.elf.elffile import ELFFile

    try:
        with library.open("rb") as file:
            section = ELFFile(file).get_section_by_name(".dynamic")
            tags = [*map(vars, section.iter_tags())] if isinstance(section, DynamicSection) else []
    except (OSError, ELFError):
        return [], []
    paths = ":".join(tag.get("runpath") or tag.get("rpath") or "" for tag in tags)
    paths = re.sub(r"\$\{?ORIGIN\}?", lambda _: str(library.parent), paths)
    return [tag["needed"] for tag in tags if "needed" in tag], [*filter(None, paths.split(":"))]
