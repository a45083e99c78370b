"""What a lock pins. There are no URLs here, so a lock works through any mirror."""

import re
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Package:
    kind: Literal["conda", "wheel", "sdist"]
    name: str
    version: str
    file: str
    sha256: str
    size: int = 0
    # conda: the channel's subdir. A wheel: its folder in PyTorch's index, or "" for PyPI.
    origin: str = ""

    def __post_init__(self) -> None:
        # These reach requirement files, URLs and Dockerfiles, from a file that anyone may edit.
        for text in (self.name, self.version, self.file, self.sha256, self.origin):
            if not re.fullmatch(r"(?!-)[\w.+!/-]*", text) or ".." in text:
                raise ValueError(f"{text!r} cannot be part of a package's name, version or hash")


Part = tuple[Package, ...]


@dataclass(frozen=True)
class Parts:
    """One cell's environment. Each part is stored by itself; an empty one is not needed."""

    platform: str
    runtime: Part = ()  # Python, torch, pytest, ninja and setuptools
    toolkit: Part = ()
    compiler: Part = ()
    ccache: Part = ()
    sanitizer: Part = ()
    extras: Part = ()  # the extension's own requirements, laid over the runtime
    native: Part = ()  # the extension's `conda` packages

    def by_kind(self) -> dict[str, Part]:
        return {kind: part for kind, part in vars(self).items() if kind != "platform" and part}

    def versions(self) -> dict[str, str]:
        return {
            f"{kind}/{package.name}": package.version
            for kind, part in self.by_kind().items()
            for package in part
        }


@dataclass(frozen=True)
class SourcePin:
    commit: str | None = None
    package: Package | None = None
