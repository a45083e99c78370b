"""Whose a file is: torch's, CUDA's, the system's, a dependency's or the extension's own."""

import re

_OWNERS = {
    "torch": r"torch/include/|(?:^|include/)(?:ATen|c10|torch/csrc)/",
    "CUDA": (
        r"^/(?:usr/local|opt)/cuda[\d.-]*/|/cuda-\d[\d.]*/|/targets/\w+-linux/|Toolkit/CUDA/"
        r"|include/(?:crt|cub|thrust|cccl|cuda/std)/|include/cuda_(?:fp|bf|runtime)\w+\.h"
        r"|-packages/nvidia/|^/opt/rocm[\d.-]*/"
    ),
    "the system": (
        r"^/usr/include/|include/c\+\+/|/lib/(?:gcc|clang)/|/sysroot/|/MSVC/|/Windows Kits/"
        r"|\.sdk/usr/include/|include/python3"
    ),
}
# Only a path with a drive letter may hold spaces.
_PATH_AT_END = re.compile(r"(?:\b[A-Za-z]:[\\/][^:\"\n]{0,300})?[^\s:\"]{0,300}$")
_OWN_HEADER = re.compile(
    r"^(?:unistd\.h|dlfcn\.h|pthread\.h|sys/)|"  # the code is not portable
    r"\.(?:cu|cpp|cc|c|inl)$|^\.|^(?:cpu|cuda|src|csrc|include|kernels?|utils?|common)/"
    r"|^(?:\w+\.cuh|(?:\w+_)?(?:utils?|common|kernels?|cuda|gpu|cpu|ops|compat|helpers?)\.h(?:pp)?)$"
)


def owner(path: str) -> str | None:
    plain = re.sub(r"[\\/]+", "/", path)
    return next((name for name, mark in _OWNERS.items() if re.search(mark, plain)), None)


def path_in(evidence: str, file: str) -> str:
    """The whole path of a diagnostic's file, of which a pattern sees only the last word."""
    before = evidence[: max(evidence.find(file), 0)]
    start = _PATH_AT_END.search(before[-300:])
    return (start[0] if start else "") + file


def is_own(header: str, evidence: str, *, in_quotes: bool) -> bool:
    """Whether a missing header looks like the project's, and not like a library's."""
    stem = header.rpartition("/")[2].partition(".")[0]
    named_after_its_source = re.search(rf"\b{re.escape(stem)}\.(?:cu|cpp|cc|c)[:(]", evidence)
    return bool(
        _OWN_HEADER.search(header) or ("/" not in header and (in_quotes or named_after_its_source))
    )
