"""Wheels and loose binaries to Facts."""

import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from email.parser import HeaderParser
from pathlib import Path
from typing import IO

from extmatrix.analysis.audit import elf
from extmatrix.analysis.audit.facts import Binary, Facts
from extmatrix.model.errors import InputError

_LARGEST_MEMBER = 16 << 30
_IN_MEMORY = 16 << 20  # a larger member is unpacked to a temporary file
_CHUNK = 1 << 20
_SHARED_OBJECT = re.compile(r"\.so(\.\d+)*$")
_SITE_PACKAGES = re.compile(r"^[^/]+\.data/(platlib|purelib)/")
_BAD_ZIP = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError)


def read(paths: Sequence[Path]) -> Facts:
    """What these wheels, shared objects and programs hold, taken together."""
    parts = [_read_file(path) for path in paths]
    sizes = [part.wheel_bytes for part in parts if part.wheel_bytes is not None]
    return Facts(
        binaries=tuple(binary for part in parts for binary in part.binaries),
        requires_dist=tuple(line for part in parts for line in part.requires_dist),
        top_level=tuple(name for part in parts for name in part.top_level),
        platforms=tuple(tag for part in parts for tag in part.platforms),
        wheel_bytes=sum(sizes) if sizes else None,
    )


def mentions(binary: Binary, texts: Sequence[str]) -> list[str]:
    """Those of the texts that occur in a binary that `read` found."""
    wanted = {text: os.fsencode(text) for text in texts if text}
    if not wanted:
        return []
    overlap = max(map(len, wanted.values()))
    found: set[str] = set()
    window = b""
    with _reopen(binary) as stream:
        while chunk := stream.read(_CHUNK):
            window = window[-overlap:] + chunk
            found.update(text for text, encoded in wanted.items() if encoded in window)
    return [text for text in wanted if text in found]


@contextmanager
def _reopen(binary: Binary) -> Iterator[IO[bytes]]:
    if binary.wheel:
        with zipfile.ZipFile(binary.wheel) as wheel, wheel.open(binary.path) as member:
            yield member
    else:
        with (binary.file or Path(binary.path)).open("rb") as file:
            yield file


def _read_file(path: Path) -> Facts:
    if not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}.", "Name a wheel, a shared object or a program.")
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    with file:
        head = file.read(64)
        if head.startswith(elf.MAGIC):
            return Facts((replace(elf.read_binary(file, path.name, str(path)), file=path),))
        if not head.startswith(b"PK"):
            raise elf.not_elf(head, str(path))
        try:
            with zipfile.ZipFile(file) as wheel:
                return _read_wheel(wheel, path)
        except _BAD_ZIP as error:
            raise elf.damaged(str(path), f"it is cut short or corrupt ({error})") from error


def _read_wheel(wheel: zipfile.ZipFile, path: Path) -> Facts:
    for member in wheel.infolist():
        if member.flag_bits & 1:
            raise InputError(f"{path} is encrypted, which a wheel never is.", elf.ONLY_LINUX)
        if member.header_offset < 0 or member.compress_type not in (0, zipfile.ZIP_DEFLATED):
            raise elf.damaged(str(path), f"{member.filename} is not stored as a wheel's files are")
    names = wheel.namelist()
    info = next((n[:-5] for n in names if re.fullmatch(r"[^/]+\.dist-info/WHEEL", n)), None)
    if info is None:
        fix = "If it is a download that holds a wheel, unzip it first."
        raise InputError(f"{path} is a zip file but not a wheel: it has no .dist-info/WHEEL.", fix)
    tags = _headers(wheel, f"{info}WHEEL", "Tag")
    platforms = sorted({name for tag in tags for name in tag.rpartition("-")[2].split(".")})
    if platforms and not any("linux" in name or name == "any" for name in platforms):
        raise InputError(f"{path} is a wheel for {platforms[0]}.", elf.ONLY_LINUX)
    binaries = (_read_member(wheel, member, path) for member in wheel.infolist())
    return Facts(
        binaries=tuple(sorted(filter(None, binaries), key=lambda binary: binary.path)),
        requires_dist=_headers(wheel, f"{info}METADATA", "Requires-Dist"),
        top_level=_top_level(names),
        platforms=tuple(platforms),
        wheel_bytes=path.stat().st_size,
    )


def _headers(wheel: zipfile.ZipFile, name: str, key: str) -> tuple[str, ...]:
    if name not in wheel.namelist():
        return ()
    with wheel.open(name) as file:
        text = file.read(_IN_MEMORY).decode("utf-8-sig", errors="replace")
    return tuple(
        " ".join(value.split()) for value in HeaderParser().parsestr(text).get_all(key, [])
    )


def _top_level(names: list[str]) -> tuple[str, ...]:
    """From the files themselves: only setuptools writes a top_level.txt."""
    found = set()
    for name in names:
        if name.endswith((".py", ".so")):
            first, slash, _ = _SITE_PACKAGES.sub("", name).partition("/")
            found.add(first if slash else first.partition(".")[0])
    return tuple(sorted(filter(str.isidentifier, found)))


def _read_member(wheel: zipfile.ZipFile, member: zipfile.ZipInfo, path: Path) -> Binary | None:
    name = member.filename.rpartition("/")[2]
    is_library = bool(_SHARED_OBJECT.search(name))
    if not is_library and ("." in name or not name or not member.file_size):
        return None
    shown = f"{member.filename} in {path}"
    with wheel.open(member) as packed:
        head = packed.read(64)
        if not head.startswith(elf.MAGIC):
            # A link or a linker script that was packed under a library's name is a line of text.
            is_text = 0 < member.file_size < 1024 and head.isascii() and b"\0" not in head
            if is_library and not is_text:
                raise elf.not_elf(head, shown)
            return None
        if not is_library and not (elf.is_loadable(head) and head[4:6] == b"\x02\x01"):
            return None
        if member.file_size > _LARGEST_MEMBER:
            raise InputError(f"{shown} is over 16 GiB, the most that the audit unpacks.")
        with tempfile.SpooledTemporaryFile(_IN_MEMORY) as copy:
            copy.write(head)
            shutil.copyfileobj(packed, copy, _CHUNK)
            return replace(elf.read_binary(copy, member.filename, shown), wheel=path)
