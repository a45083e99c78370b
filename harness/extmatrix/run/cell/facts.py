"""What the probe found inside a cell."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Torch:
    version: str
    cuda: str | None
    folder: str
    library_dirs: tuple[str, ...]
    distribution: str | None = None  # the version that pip sees; PyPI's has no +cu130
    # What its wheels hold and the toolkit lacks, from "include/cudnn.h" to the file.
    beyond_toolkit: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Compiler:
    family: str
    version: str
    identity: str  # changes when the program does

    def __str__(self) -> str:
        return f"{self.family} {self.version}"


@dataclass(frozen=True)
class Nvcc:
    version: str
    identity: str
    random_seed: bool  # whether it takes --frandom-seed


@dataclass(frozen=True)
class Facts:
    python: str
    free_threaded: bool
    python_headers: bool
    prefixes: tuple[str, ...]  # Python's installation, then its virtual environment
    torch: Torch | None
    compiler: Compiler | None
    nvcc: Nvcc | None
    ninja: str | None
    packages: dict[str, str | None]  # the version of each that was asked about
    gpu: str | None
    bundled_pip: str | None = None  # the wheel in ensurepip, if no pip is installed
