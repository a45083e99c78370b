"""The names of C++ symbols: how they read, and whose they are."""

import math
import re
from collections import Counter

# Each back-reference can double the demangled name, and the demangler recurses natively.
_LONGEST_SYMBOL = 2000
_LONGEST_READABLE = 20_000
_MOST_COPIES = 1 << 20
_BACK_REFERENCE = re.compile(r"[ST][0-9A-Z]{0,2}_")

STABLE_PREFIXES = ("aoti_torch_", "torch_")  # of torch's C interface

_TORCH = re.compile(
    r"(c10|c10d|at|torch|caffe2)::|aoti_torch_|torch_(call|library|get|list|parallel)_"
    r"|THP[A-Z]|THC[A-Z]|TH(Cuda|Float|Double|Long)|pybind11::detail::type_caster<.*(at|c10)::"
)
_TORCH_HINT = re.compile(r"3c10|4c10d|2at|5torch|6caffe2|TH")
_DECORATION = re.compile(
    r"__declspec\(dllimport\) |__imp_|\b(public|private|protected): |\b(class|struct|enum) "
    r"|^(typeinfo( name)?|vtable|VTT|guard variable|TLS init function) for |^.*thunk to "
)
_NEW_STRING = re.compile(r"__cxx11|abi:cxx11|B5cxx11")
_OLD_STRING = re.compile(r"std::(string\b|basic_string<|ostringstream\b|basic_ostringstream<)")
_SPELLINGS = {
    "std::basic_string<char,std::char_traits<char>,std::allocator<char>>": "std::string",
    "std::basic_ostream<char,std::char_traits<char>>": "std::ostream",
    "std::basic_istream<char,std::char_traits<char>>": "std::istream",
    "decltype(nullptr)": "std::nullptr_t",
    "(std::nullptr_t)0": "nullptr",
    "thread-localinitializationroutinefor": "TLSinitfunctionfor",
}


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


def is_needed_from_torch(name: str) -> bool:
    """The same for an entry of a symbol table, where most names can be spared the demangling."""
    return name.startswith(STABLE_PREFIXES) or bool(
        _TORCH_HINT.search(name) and is_torch_symbol(name)
    )


def string_abi(symbol: str) -> bool | None:
    """The value of _GLIBCXX_USE_CXX11_ABI that a symbol shows, if it shows one."""
    readable = demangle(symbol)
    if _NEW_STRING.search(readable):
        return True
    if "__cdecl" in readable or "class std::" in readable:  # MSVC has one std::string
        return None
    return False if _OLD_STRING.search(readable) else None


def without_abi(symbol: str) -> str:
    """One spelling for a symbol, whichever std::string it has and whichever tool demangled it."""
    plain = re.sub(r"__cxx11::|\[abi:cxx11\]| ", "", demangle(symbol))
    for spelling, common in _SPELLINGS.items():
        plain = plain.replace(spelling, common)
    return plain


def has_clang_18_mangling(symbol: str) -> bool:
    """From 18 on, clang puts the type of an enable_if parameter into the name; gcc does not."""
    return "TnNSt9enable_if" in symbol


def is_whole_linux_symbol(symbol: str) -> bool:
    """False for a name that was cut short, and for those of MSVC and libc++."""
    readable = demangle(symbol)
    if readable.startswith(("_Z", "__Z", "?")) or re.search(r"__cdecl|std::__1::", readable):
        return False
    return readable.count("(") == readable.count(")") and "..." not in readable


def shown(symbol: str) -> str:
    """The readable name for a message: without its parameters if they are very long."""
    readable = demangle(symbol)
    return readable if len(readable) <= 300 else f"{qualified_name(symbol)[:300]}(...)"
