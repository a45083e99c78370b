"""One ELF file to a Binary."""

import re
from typing import IO, Any

from extmatrix.analysis.audit import fatbin
from extmatrix.analysis.audit.facts import Binary, Fatbin
from extmatrix.analysis.audit.symtab import DamagedError, dynamic_symbols, read_at
from extmatrix.model.errors import InputError

MAGIC = b"\x7fELF"
ONLY_LINUX = "The audit reads Linux wheels, shared objects and programs."

_MACHINES = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64", "EM_PPC64": "ppc64le"}
_FOREIGN = {
    b"MZ": "a Windows binary",
    b"\xcf\xfa\xed\xfe": "a macOS binary",
    b"\xca\xfe\xba\xbe": "a macOS binary",
    b"\x1f\x8b": "a gzip archive (an sdist holds no binary)",
    b"!<arch>": "a static library",
    b"version https://git-lfs": "a Git LFS pointer",
}
_COMPILERS = {
    "gcc": re.compile(r"GCC: \([^\0]*\) (\d+(?:\.\d+)+)"),
    "clang": re.compile(r"clang version (\d+(?:\.\d+)+)"),
    "rustc": re.compile(r"rustc version (\d+(?:\.\d+)+)"),
}


def not_elf(head: bytes, shown: str) -> InputError:
    """The error for a file that starts with `head`, naming what it is where that can be told."""
    kinds = (kind for magic, kind in _FOREIGN.items() if head.startswith(magic))
    kind = next(kinds, "neither a wheel nor an ELF binary") if head else "empty"
    return InputError(f"{shown} is {kind}.", ONLY_LINUX)


def damaged(shown: str, why: object) -> InputError:
    return InputError(f"{shown} is damaged: {why}.", "Download or build it again.")


def is_loadable(head: bytes) -> bool:
    """Whether an ELF file is a host program or shared object, not an object file or GPU code."""
    kind, machine = (int.from_bytes(head[at : at + 2], "little") for at in (16, 18))
    executable, shared, cuda, amdgpu = 2, 3, 190, 224
    return kind in (executable, shared) and machine not in (cuda, amdgpu)


def read_binary(stream: IO[bytes], path: str, shown: str) -> Binary:
    from elftools.common.exceptions import ELFError
    from elftools.construct import ConstructError

    try:
        head = read_at(stream, 0, 64)
        if head[4:6] != b"\x02\x01":
            raise InputError(f"{shown} is not a 64-bit little-endian binary.", ONLY_LINUX)
        if not is_loadable(head):
            raise InputError(f"{shown} is not a shared object or a program.", ONLY_LINUX)
        return _read(stream, path, shown)
    except DamagedError as error:
        raise damaged(shown, error) from error
    # pyelftools trusts offsets and links, so a bad one can surface as nearly anything.
    except (
        ELFError,
        ConstructError,
        ValueError,
        OverflowError,
        AssertionError,
        AttributeError,
        TypeError,
        LookupError,
        RecursionError,
        OSError,  # from seeking to an impossible offset
    ) as error:
        raise damaged(shown, "its ELF headers are malformed") from error


def _read(stream: IO[bytes], path: str, shown: str) -> Binary:
    from elftools.elf.elffile import ELFFile

    defined, undefined = dynamic_symbols(stream)  # first, as it is what notices a file cut short
    elf: Any = ELFFile(stream)
    if not elf.num_sections():
        fix = "Audit it before sstrip or a packer is run on it."
        raise InputError(f"{shown} has no section headers, so its contents cannot be found.", fix)
    sections = {section.name: section for section in elf.iter_sections()}
    for section in sections.values():
        if section["sh_type"] != "SHT_NOBITS":
            read_at(stream, section["sh_offset"] + section["sh_size"], 0)
    tags = list(sections[".dynamic"].iter_tags()) if ".dynamic" in sections else []
    soname = next(iter(_values(tags, "soname")), None)
    # The loader ignores RPATH where there is a RUNPATH.
    search = _values(tags, "runpath") or _values(tags, "rpath")
    return Binary(
        path=path,
        machine=_MACHINES.get(elf["e_machine"], str(elf["e_machine"])),
        is_program=elf["e_type"] == "ET_EXEC" or (".interp" in sections and not soname),
        soname=soname,
        needed=_values(tags, "needed"),
        rpaths=tuple(folder for value in search if value for folder in value.split(":")),
        defined=defined,
        undefined=undefined,
        symbol_versions=_needed_versions(sections.get(".gnu.version_r")),
        compilers=_compilers(stream, sections.get(".comment")),
        fatbins=tuple(
            fatbin.with_relocatable(
                _fatbins(stream, sections.get(".nv_fatbin")),
                _fatbins(stream, sections.get("__nv_relfatbin")),
            )
        ),
    )


def _values(tags: list[Any], name: str) -> tuple[str, ...]:
    return tuple(getattr(tag, name) for tag in tags if hasattr(tag, name))


def _needed_versions(section: Any) -> frozenset[str]:
    if section is None:
        return frozenset()
    most = section["sh_size"] // 16  # a count beyond this would have pyelftools loop in place
    names: set[str] = set()
    if section.num_versions() > most:
        raise DamagedError("its table of symbol versions is malformed")
    for library, versions in section.iter_versions():
        if library["vn_cnt"] > most:
            raise DamagedError("its table of symbol versions is malformed")
        names.update(version.name for version in versions)
    return frozenset(names)


def _compilers(stream: IO[bytes], section: Any) -> tuple[str, ...]:
    if section is None:
        return ()
    text = read_at(stream, section["sh_offset"], section["sh_size"]).decode("latin-1")
    found = (f"{name} {v}" for name, pattern in _COMPILERS.items() for v in pattern.findall(text))
    return tuple(dict.fromkeys(found))


def _fatbins(stream: IO[bytes], section: Any) -> list[Fatbin]:
    if section is None or section["sh_type"] == "SHT_NOBITS":
        return []
    return list(fatbin.read_section(stream, section["sh_offset"], section["sh_size"]))
