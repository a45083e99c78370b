"""What a project's build scripts give away, read as text: running them needs torch."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from extmatrix.model import Arch
from extmatrix.system.files import decode

SCRIPT_NAMES = ("setup.py", "CMakeLists.txt", "pyproject.toml", "build.py", "meson.build")
BUILDS_AHEAD = r"ext.modules|Extension\b|(?i:cmake|meson)|scikit.build"
GPU_QUESTION = r"cuda\.(is_available|device_count|get_device_capability|get_device_properties)\("
_MOST_BYTES = 1 << 20

_VARIABLE = re.compile(
    r"""(?:getenv|environ\.get|environ)\s*[(\[]\s*["'](\w+)["']|\$ENV\{(\w+)\}"""
)
# The rest of that call, and then what its result is compared with.
_COMPARED = re.compile(
    r"""[^)\]}]{0,80}[)\]}][^\n]{0,80}?(?:==|!=|\bin)\s*[(\[{]?\s*["'](1|true|on|yes|y)["']""",
    re.IGNORECASE,
)
CUDA_SWITCH = (
    r"(\w+_)?((FORCE(_ONLY)?|WITH|USE|BUILD(_[A-Z]+)?|ENABLE)_CUDA(_EXT\w*|_OPS)?|CUDA_EXT)"
)
SOURCE_SWITCH = r"(\w+_)?(FORCE_BUILD|FORCE_COMPILE|FROM_SOURCE|SKIP_DOWNLOAD)"
_NEGATED = re.compile(r"(^|_)(NO|NOT|SKIP|DISABLE)_(?!DOWNLOAD)")

_SETS_ARCHS = (
    r"""-gencode|--generate-code|--gpu-architecture|-arch["',=\s]+(sm_|compute_|native|all)"""
    r"""|TORCH_CUDA_ARCH_LIST["']\]\s*=[^=]|set\s*\(\s*(TORCH_CUDA_ARCH_LIST|CMAKE_CUDA_ARCH)"""
)
_READS_ARCHS = (
    r"""(get|getenv)\s*\(\s*["']TORCH_CUDA_ARCH_LIST|TORCH_CUDA_ARCH_LIST["']\s+(not\s+)?in\b"""
    r"""|ENV\{TORCH_CUDA_ARCH_LIST|_get_cuda_arch_flags"""
)
_STANDARD = r"-std[= ](?:c|gnu)\+\+([12]\d)|CMAKE_CXX_STANDARD\s+([12]\d)"


def text_of(path: Path) -> str:
    """The start of a file, or nothing if it cannot be read."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return decode(file.read(_MOST_BYTES))
    return ""


@dataclass(frozen=True)
class Line:
    where: str  # "setup.py:12"
    text: str

    def __str__(self) -> str:
        return f"{self.where}: {self.text.strip()[:200]}"


@dataclass(frozen=True)
class Switch:
    name: str
    value: str
    where: str


@dataclass(frozen=True)
class Scripts:
    texts: dict[str, str]  # by path in the project

    @classmethod
    def read(cls, project: Path) -> "Scripts":
        return cls({name: text for name in SCRIPT_NAMES if (text := text_of(project / name))})

    def lines(self, pattern: str | re.Pattern[str]) -> Iterator[tuple[Line, re.Match[str]]]:
        for name, text in self.texts.items():
            for number, line in enumerate(text.split("\n"), 1):
                code = line.partition("#")[0][:2000]
                for match in re.finditer(pattern, code):
                    yield Line(f"{name}:{number}", code), match

    def quote(self, pattern: str) -> str | None:
        return next((str(line) for line, _ in self.lines(pattern)), None)

    def find(self, pattern: str) -> str | None:
        return next((line.where for line, _ in self.lines(pattern)), None)

    def switch(self, names: str) -> Switch | None:
        return next(iter(self.switches(names)), None)

    def switches(self, names: str) -> list[Switch]:
        """The variables that the scripts read, best first, with the value that turns each on."""
        found = []
        for script, text in self.texts.items():
            code = re.sub("#.*", "", text)  # as a whole, since a formatter may split the call
            for match in _VARIABLE.finditer(code):
                name = match[1] or match[2]
                if re.fullmatch(names, name) and not _NEGATED.search(name):
                    compared = _COMPARED.match(code, match.end())
                    number = code.count("\n", 0, match.start()) + 1
                    found.append(
                        Switch(name, compared[1] if compared else "1", f"{script}:{number}")
                    )
        # FORCE_CUDA builds what users get; FORCE_ONLY_CUDA leaves the CPU's half out.
        return sorted(found, key=lambda s: ("FORCE" not in s.name, "ONLY" in s.name))

    def own_archs(self) -> tuple[str | None, tuple[Arch, ...]]:
        """Where the scripts override the arch list whatever it is, and the targets named there."""
        where = None if self.find(_READS_ARCHS) else self.find(_SETS_ARCHS)
        named = [match[1] for _, match in self.lines(r"\b(?:sm|compute)_(\d{2,3}[af]?)\b")]
        for line, _ in self.lines("TORCH_CUDA_ARCH_LIST|CMAKE_CUDA_ARCHITECTURES"):
            named += re.findall(r"(?<![\w.])(\d{1,2}\.?\d[af]?)(?![\w.])", line.text)
        return where, tuple(sorted(set(map(Arch.parse, named)))) if where else ()

    def standard(self) -> tuple[int, str] | None:
        """The newest C++ that they ask for: one that names two chooses by torch's version."""
        asked = [(int(match[1] or match[2]), line.where) for line, match in self.lines(_STANDARD)]
        return max(asked, key=lambda pair: pair[0], default=None)
