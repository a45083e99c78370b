"""What a bug report says of its author's machine."""

from dataclasses import dataclass, field
from typing import Any

from extmatrix.compat.setups import Setup


@dataclass(frozen=True, kw_only=True)
class Reported(Setup):
    python: str | None = None
    system: str | None = None  # "linux", "windows" or "macos"
    gpu_names: tuple[str, ...] = ()
    driver_cuda: str | None = None  # nvidia-smi's "CUDA Version": the driver's limit
    cuda_is_prose: bool = False  # no tool's output, so it may be that limit
    other_toolkits: tuple[str, ...] = ()  # versions that paths or the log show besides
    lacks: tuple[str, ...] = ()  # what a tool looked for and did not find: torch, nvcc, compiler
    environments: int = 1  # in a whole thread; the first is the one that was read
    evidence: dict[str, str] = field(default_factory=dict)  # the words behind each value
    overruled: dict[str, str] = field(default_factory=dict)  # stated, but the log shows another
    built_for: str | None = None  # the torch that a binary was built for; `torch` is installed
    has_snippet: bool = False
    text: str = field(default="", repr=False)  # flattened, and of bounded length

    @property
    def is_empty(self) -> bool:
        torch = self.torch or self.torch_build or self.built_for
        return not any((torch, self.cuda, self.compiler, self.python))

    def to_json(self) -> dict[str, Any]:
        return {
            "torch": self.torch,
            "torch_cuda": self.torch_cuda,
            "cuda": self.cuda,
            "compiler": self.compiler,
            "python": self.python,
            "gpu_archs": [str(arch) for arch in self.gpus],
            "driver": self.driver,
            "torch_build": self.torch_build,
            "gpus": list(self.gpu_names),
            "arch_list": str(self.arch_list) or None,
            "driver_cuda": self.driver_cuda,
            "system": self.system,
            "glibc": self.glibc,
            "built_for": self.built_for,
            "has_snippet": self.has_snippet,
            "evidence": self.evidence,
        }
