"""Fold missing symbols and libraries, often hundreds of lines, into one finding for each cause."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from extmatrix.analysis import symbols
from extmatrix.analysis.diagnose.facts import torch_cxx11_abi
from extmatrix.analysis.diagnose.scan import Hit
from extmatrix.model import Finding

_MOST_NAMED = 12
_TORCH_LIBRARY = re.compile(r"(lib|-l)?(c10|torch|shm)")
_CUDA_LIBRARY = re.compile(r"(lib|-l)?(cu[a-zA-Z]|nv[a-zA-Z]|nccl|npp)")
_LINKED_TORCH = "torch's libraries"


def findings(hits: Sequence[Hit], facts: Mapping[str, str]) -> Iterator[tuple[Hit, Finding]]:
    """Each finding, with the first hit that shows it."""
    files = {hit.groups["library"]: hit for hit in reversed(hits) if "library" in hit.groups}
    undefined: dict[str, Hit] = {}
    for hit in hits:
        if "library" not in hit.groups:
            undefined.setdefault(next(iter(hit.groups.values()), ""), hit)

    abi = torch_cxx11_abi(facts)
    by_cause: dict[str, list[tuple[Hit, Finding]]] = defaultdict(list)
    libraries = {_file_name(path): hit for path, hit in reversed(files.items())}
    explained = 0
    torch_unlinked = _torch_is_unlinked(undefined)
    for symbol, hit in undefined.items():
        finding = symbols.missing_symbol(symbol, torch_cxx11_abi=abi)
        if torch_unlinked and symbols.is_torch_symbol(symbol):
            libraries.setdefault(_LINKED_TORCH, hit)
        elif "symbol" not in hit.groups and (library := symbols.library_of(symbol)):
            _add_library(libraries, *library, hit)
        elif not (files and finding.cause == "source-error" and _wanted_by_library(hit)):
            by_cause["main" if hit.name == "undefined-main" else finding.cause].append(
                (hit, finding)
            )
            continue
        explained += 1

    if libraries:
        first = min(libraries.values(), key=lambda hit: hit.place)
        yield first, _missing_libraries(list(libraries), first, explained)
    for (hit, finding), *others in by_cause.values():
        more = f" Undefined for the same reason: {len(others)} more." if others else ""
        yield (
            hit,
            replace(
                finding,
                message=finding.message + more,
            ),
        )


def _file_name(path: str) -> str:
    return re.split(r"[\\/]", path)[-1][:100]


def _wanted_by_library(hit: Hit) -> bool:
    return bool(re.search(r"\.so[\d.]{0,20}: undefined reference", hit.evidence))


def _torch_is_unlinked(undefined: Mapping[str, Hit]) -> bool:
    """At link time, a wrong ABI loses only symbols that hold a string; no torch loses all."""
    abis = [
        symbols.string_abi(symbol)
        for symbol, hit in undefined.items()
        if "symbol" not in hit.groups
        and symbols.is_torch_symbol(symbol)
        and not _wanted_by_library(hit)
    ]
    return abis.count(None) >= 3 and abis.count(None) > len(abis) / 2


def _add_library(libraries: dict[str, Hit], title: str, stem: str, hit: Hit) -> None:
    """Name the library once, with the file that the linker asked for if it said so."""
    same = re.compile(rf"(.* \()?(lib|-l)?{re.escape(stem)}\b")
    named = next((name for name in libraries if same.match(name)), None)
    if named is None:
        libraries[f"{title} (lib{stem})"] = hit
    elif not named.startswith(f"{title} ("):
        libraries[f"{title} ({named})"] = libraries.pop(named)


def _missing_libraries(names: list[str], first: Hit, references: int) -> Finding:
    listed = ", ".join(names[:_MOST_NAMED]) + (", ..." if len(names) > _MOST_NAMED else "")
    loading = not references and not re.search(r"\bld\b|LNK|ninja|make", first.evidence)
    who = "The loader" if loading else "The linker"
    counted = f"{len(names)} libraries: " if len(names) > 1 else ""
    message = f"{who} cannot find {counted}{listed}."
    if references > 1:
        message += f" That explains {references} undefined references."
    fixes = dict.fromkeys(_fix(name, loading) for name in names)
    return Finding("library-missing", "error", message, " ".join(fixes))


def _fix(name: str, loading: bool) -> str:
    file = name.rpartition("(")[2].rstrip(")")
    if name == _LINKED_TORCH:
        return "Link ${TORCH_LIBRARIES} (-ltorch -ltorch_cpu -lc10), after the object files."
    if file in ("-lcuda", "libcuda"):
        return "Link -lcuda, from the toolkit's lib64/stubs on a machine with no driver."
    if re.match(r"(lib)?torch_cuda_(cu|cpp)", file):
        return "It was built for torch 1.13 or older, which had that library: rebuild it."
    if re.match(r"(lib|-l)?(c10|torch)_cuda", file):
        return "Only a CUDA build of torch has it: install one, and import torch first."
    if loading and _TORCH_LIBRARY.match(file):
        return "Import torch before the extension, or put torch/lib on the search path."
    if file.endswith(".dll"):
        return (
            "Install the Visual C++ Redistributable, and put the folder with that DLL on PATH. "
            "CUDA's and cuDNN's must be of the version that the file name shows."
        )
    if loading and (cuda := re.match(r"lib(?:cudart|cublas|nvrtc)\w*\.so\.(\d+)", file)):
        return (
            f"The binary was built for CUDA {cuda[1]}: rebuild it, or install the build for your "
            "torch's CUDA. If that CUDA is installed, add its lib64 to LD_LIBRARY_PATH."
        )
    where = "LD_LIBRARY_PATH" if loading else "the link path (-L, -Wl,-rpath-link, LD_LIBRARY_PATH)"
    if _CUDA_LIBRARY.match(file):
        return (
            f"NVIDIA's libraries may be installed but off the search path: add their folders to "
            f"{where}. Look in site-packages/nvidia/*/lib and in the toolkit's lib64, lib and "
            "extras/CUPTI/lib64."
        )
    return f"Install the library, or add its folder to {where}."
