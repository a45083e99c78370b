"""C++ symbols: their readable names, and what it means when one is missing."""

import math
import re
from collections import Counter
from collections.abc import Iterable

from extmatrix.model import Finding

# Each back-reference can double the demangled name, and the demangler recurses natively.
_LONGEST_SYMBOL = 2000
_LONGEST_READABLE = 20_000
_MOST_COPIES = 1 << 20
_BACK_REFERENCE = re.compile(r"[ST][0-9A-Z]{0,2}_")

# The first pattern that matches the start of a name gives its library: (title, -l name).
_LIBRARIES = {
    r"cudnn[A-Z:]": ("cuDNN", "cudnn"),
    r"p?nccl[A-Z]": ("NCCL", "nccl"),
    r"cupti[A-Z]": ("CUPTI", "cupti"),
    r"cusparseLt[A-Z]": ("cuSPARSELt", "cusparseLt"),
    r"nvshmem": ("NVSHMEM", "nvshmem_host"),
    r"cublasLt": ("cuBLASLt", "cublasLt"),
    r"cublas[A-Z]": ("cuBLAS", "cublas"),
    r"cusparse[A-Z]": ("cuSPARSE", "cusparse"),
    r"cusolver[A-Z]": ("cuSOLVER", "cusolver"),
    r"cufft[A-Z]": ("cuFFT", "cufft"),
    r"curand[A-Z]": ("cuRAND", "curand"),
    r"cudss[A-Z]": ("cuDSS", "cudss"),
    r"cuFile[A-Z]": ("cuFile", "cufile"),
    r"nvrtc[A-Z]": ("NVRTC", "nvrtc"),
    r"(__)?nvJitLink": ("nvJitLink", "nvJitLink"),
    r"nvjpeg[A-Z]": ("nvJPEG", "nvjpeg"),
    r"nvml[A-Z]": ("NVML", "nvidia-ml"),
    r"nvtx[A-Z]": ("NVTX", "nvToolsExt"),
    r"(__)?cuda[A-Z]\w*$": ("the CUDA runtime", "cudart"),
    r"cu[A-Z][a-z]\w*$": ("the CUDA driver API", "cuda"),
    r"GOMP_|omp_[gs]et_": ("OpenMP", "gomp"),
    r"__kmpc_": ("LLVM's OpenMP", "omp"),
    r"iJIT_|__itt_": ("Intel ITT, which MKL 2024.1 dropped", "ittnotify"),
    r"mkl_|MKL_|Dfti[A-Z]": ("MKL", "mkl_rt"),
    r"cblas_|[sdcz]gemm_$": ("BLAS", "openblas"),
    r"P?MPI_|ompi_": ("MPI", "mpi"),
    r"ibv_": ("InfiniBand verbs", "ibverbs"),
    r"io_(setup|submit|p?getevents|queue_\w+)$": ("libaio", "aio"),
    r"cv::": ("OpenCV", "opencv_core"),
    r"google::protobuf::": ("Protocol Buffers", "protobuf"),
    r"pthread_": ("POSIX threads", "pthread"),
    r"dl(open|sym|close|error)$": ("libdl", "dl"),
    r"__gxx_personality|__cxxabiv1::|std::ios_base::Init": ("the C++ runtime", "stdc++"),
}
_TORCH = re.compile(
    r"(c10|c10d|at|torch|caffe2)::|aoti_torch_|torch_(call|library|get|list|parallel)_"
    r"|THP[A-Z]|THC[A-Z]|TH(Cuda|Float|Double|Long)|pybind11::detail::type_caster<.*(at|c10)::"
)
_DECORATION = re.compile(
    r"__declspec\(dllimport\) |__imp_|\b(public|private|protected): |\b(class|struct|enum) "
    r"|^(typeinfo( name)?|vtable|VTT|guard variable|TLS init function) for |^.*thunk to "
)
_NEW_STRING = re.compile(r"__cxx11|abi:cxx11|B5cxx11")
_OLD_STRING = re.compile(r"std::(string\b|basic_string<|ostringstream\b|basic_ostringstream<)")


def demangle(name: str) -> str:
    """The readable form of an Itanium or MSVC symbol; anything else comes back as it is."""
    if not name.startswith(("_Z", "__Z", "?")) or not name.isascii():
        return name
    uses = Counter(_BACK_REFERENCE.findall(name[:_LONGEST_SYMBOL])).values()
    if len(name) > _LONGEST_SYMBOL or math.prod(count + 1 for count in uses) > _MOST_COPIES:
        return name
    import pycxxfilt

    # `@` starts a symbol version in ELF, but is part of the name for MSVC.
    bare, at, version = (name, "", "") if name.startswith("?") else name.partition("@")
    try:
        readable = pycxxfilt.demangle(bare)
    except ValueError:
        return name
    return f"{readable}{at}{version}" if readable and len(readable) <= _LONGEST_READABLE else name


def qualified_name(symbol: str) -> str:
    """`c10::Error::Error` for a symbol, mangled or not: no return type, no parameters."""
    readable = demangle(symbol[: 2 * _LONGEST_SYMBOL])
    if readable.startswith(("_Z", "__Z")):
        return _leading_names(readable)
    readable = _DECORATION.sub("", readable).replace("(anonymous namespace)", "{anonymous}")
    depth = start = 0
    for index, char in enumerate(readable):
        depth += (char == "<") - (char == ">")
        if char == " " and depth == 0:
            start = index + 1
        elif char in "(@" and depth == 0:
            return readable[start:index]
        elif readable.startswith("::operator", index):
            return readable[start:].partition("(")[0]
    return readable[start:]


def _leading_names(mangled: str) -> str:
    """What can still be read of a symbol that was cut short or is too large to demangle."""
    rest = mangled.lstrip("_ZNKTVIS")
    names = []
    while size := re.match(r"\d{1,3}", rest, re.ASCII):
        end = size.end() + int(size[0])
        names.append(rest[size.end() : end])
        rest = rest[end:]
    return "::".join(names) or mangled


def is_torch_symbol(symbol: str) -> bool:
    return bool(_TORCH.match(qualified_name(symbol)))


def library_of(symbol: str) -> tuple[str, str] | None:
    """The well-known library that defines a symbol, as its title and its `-l` name."""
    name = qualified_name(symbol)
    if "::" not in name and "(" in demangle(symbol):  # these libraries' plain names are C's
        return None
    return next((found for start, found in _LIBRARIES.items() if re.match(start, name)), None)


def string_abi(symbol: str) -> bool | None:
    """The value of _GLIBCXX_USE_CXX11_ABI that a symbol shows, if it shows one."""
    readable = demangle(symbol)
    if _NEW_STRING.search(readable):
        return True
    if "__cdecl" in readable or "class std::" in readable:  # MSVC has one std::string
        return None
    return False if _OLD_STRING.search(readable) else None


def missing_symbol(
    name: str, *, torch_cxx11_abi: bool | None = None, exported: Iterable[str] | None = None
) -> Finding:
    """Why an undefined symbol, mangled or not, is undefined.

    A `std::string` in a torch symbol is taken for an ABI mismatch unless torch's own ABI, or the
    mangled names that its libraries export, show that the symbol is absent in both ABIs.
    """
    readable = demangle(name)
    shown = readable if len(readable) <= 300 else f"{qualified_name(name)[:300]}(...)"
    if not is_torch_symbol(name):
        cause, message, fix = _outside_torch(name, shown)
        return Finding(cause, "error", message, fix, evidence=name)

    abi = string_abi(name)
    if abi is None and torch_cxx11_abi and exported is not None and _has_twin(name, exported, True):
        # Only the return type is a string, which the old ABI does not put in the name.
        abi, exported = False, None
    differs = abi is not None and abi != torch_cxx11_abi
    if differs and (exported is None or _has_twin(name, exported, not abi)):
        ours, theirs = int(bool(abi)), int(not abi)
        message = (
            f"The binary was compiled with _GLIBCXX_USE_CXX11_ABI={ours}, but this torch with "
            f"{theirs}: it needs {shown}."
        )
        fix = (
            f"Rebuild it against this torch with -D_GLIBCXX_USE_CXX11_ABI={theirs} and no flag "
            f"that sets {ours}, or install its cxx11abi{str(not abi).upper()} wheel. torch's Linux "
            "wheels use 0 up to 2.5, either in 2.6, and 1 from 2.7."
        )
        return Finding("cxx11-abi-mismatch", "error", message, fix, evidence=name)
    message = f"The binary needs {shown}, which this torch does not export."
    fix = (
        "Rebuild it against the torch that loads it (delete build/, then pip install "
        "--no-build-isolation --no-cache-dir --force-reinstall --no-deps), or install the torch "
        "that it was built for."
    )
    if "type_caster" in readable or readable.startswith("THP"):
        fix = f"Link libtorch_python, which defines it. If that is linked: {fix}"
    return Finding("torch-abi-mismatch", "error", message, fix, evidence=name)


def _has_twin(name: str, exported: Iterable[str], abi: bool) -> bool:
    """Whether the same function is exported with the other std::string."""
    wanted = _without_abi(demangle(name))
    last = qualified_name(name).partition("<")[0].partition("[")[0].rpartition("::")[2]
    stem = "" if last.startswith("operator") else last.lstrip("~")
    return any(
        stem in other and string_abi(other) is abi and _without_abi(demangle(other)) == wanted
        for other in exported
    )


def _without_abi(readable: str) -> str:
    plain = re.sub(r"__cxx11::|\[abi:cxx11\]| ", "", readable)
    spelt_out = "std::basic_string<char,std::char_traits<char>,std::allocator<char>>"
    return plain.replace(spelt_out, "std::string")


def _outside_torch(symbol: str, shown: str) -> tuple[str, str, str]:
    name = qualified_name(symbol)
    if name.startswith("__cudaRegisterLinkedBinary"):
        message = f"Relocatable device code was not device-linked: {shown} is undefined."
        return "source-error", message, "Pass dlink=True to CUDAExtension, or drop -rdc=true."
    if re.search(r"@+GLIBC_|^__isoc23_|^__libc_single_threaded", symbol):
        message = f"The binary needs {shown}, which this glibc lacks."
        return "glibc-too-old", message, "Build on a system no newer than the one that runs it."
    if library := library_of(symbol):
        title, stem = library
        message = f"{shown} is undefined: it comes from {title} (lib{stem})."
        fix = f"Link with -l{stem}. If it is linked, an older lib{stem} is found first."
        return "library-missing", message, fix
    if re.search(r"@+(GLIBCXX|CXXABI)_", symbol) or name.startswith(("std::", "__cxa_")):
        message = f"The binary needs {shown}, which the libstdc++ in use lacks."
        fix = "Use a libstdc++ as new as the compiler (in conda, update libstdcxx-ng)."
        return "libstdcxx-too-old", message, fix
    if re.match(r"_?Py[A-Z_]", name):
        message = f"The binary needs {shown}, which this Python does not export."
        fix = "Rebuild it with the Python that loads it. A program must link libpython itself."
        return "python-abi-mismatch", message, fix
    if name in ("main", "_main", "WinMain"):
        fix = "Define main(), or build a library (add_library, -shared) instead of a program."
        return "source-error", "A program is being linked, but no source defines `main`.", fix
    fix = (
        "Add the file that defines it to the sources, and check that the declaration and the "
        'definition agree (parameter types, extern "C", template instantiations).'
    )
    return "source-error", f"{shown} is declared and used, but defined nowhere.", fix
