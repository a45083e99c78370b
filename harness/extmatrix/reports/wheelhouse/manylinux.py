"""The platform tag that a wheel's binaries earn, by auditwheel's policy."""

import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from extmatrix import compat
from extmatrix.reports.wheelhouse.torch_fit import Target

# `import torch` loads these, so a wheel may need them, and must never carry its own.
_TORCH = (
    *("libc10.so", "libc10_cuda.so", "libcaffe2_nvrtc.so", "libshm.so", "libtorch.so"),
    *(f"libtorch_{part}.so" for part in ("cpu", "cuda", "cuda_cpp", "cuda_cu", "python")),
    *(f"libtorch_{part}.so" for part in ("cuda_linalg", "global_deps", "nvshmem")),
)
_DRIVER = ("libcuda.so.1", "libnvidia-ml.so.1")
_WITH_CUDA_TORCH = (
    *("cudart", "cublas", "cublasLt", "cudnn", "cudnn_*", "cufft", "cupti", "curand"),
    *("cufile", "cusolver", "cusparse", "cusparseLt", "nccl", "nvJitLink", "nvrtc", "nvshmem_host"),
)
_OPENMP_FROM = (2, 8)  # before it, torch's copy has a hash in its name


@dataclass(frozen=True)
class Platform:
    tag: str
    machine: str
    reach: int  # higher for a tag that more systems accept
    lacking: tuple[str, ...]  # needed libraries that users will not have
    copied: tuple[str, ...]  # torch's or the driver's libraries that the wheel holds


def supplied_libraries(target: Target) -> list[str]:
    """Globs for the libraries that a user of this torch has, beyond manylinux's own."""
    globs = list(_TORCH)
    if compat.minor(target.torch) >= _OPENMP_FROM:
        globs.append("libgomp.so.1")
    if target.build != "cpu":
        globs += [*_DRIVER, *(f"lib{name}.so.*" for name in _WITH_CUDA_TORCH)]
    return globs


def platform_of(wheel: Path, supplied: Iterable[str]) -> Platform:
    """Raises ValueError for a wheel that auditwheel does not take."""
    from auditwheel.error import AuditwheelError  # type: ignore[import-untyped]
    from auditwheel.libc import Libc  # type: ignore[import-untyped]
    from auditwheel.wheel_abi import analyze_wheel_abi  # type: ignore[import-untyped]

    with zipfile.ZipFile(wheel) as archive:
        # One library of a wheel may be loaded by its Python code before another needs it.
        own = {name.rpartition("/")[2] for name in archive.namelist() if ".so" in name}
    try:
        found = analyze_wheel_abi(
            Libc.GLIBC,
            None,
            wheel.resolve(),
            frozenset({*supplied, *own}),
            disable_isa_ext_check=False,
            allow_graft=False,
            args_ldpaths="",  # what this machine happens to have must not matter
        )
    except (AuditwheelError, RuntimeError, FileNotFoundError) as error:
        raise ValueError(str(error)) from error
    policy, policies = found.overall_policy, found.policies
    lacking = sorted(found.external_refs[policies.lowest.name].libs)
    copied = sorted(own.intersection((*_TORCH, *_DRIVER)))
    machine = policies.architecture.value
    return Platform(policy.name, machine, policy.priority, tuple(lacking), tuple(copied))
