"""What a driver can do when its library is newer than its kernel module."""

from extmatrix.compat.toolkits import min_driver, ptx_driver
from extmatrix.compat.versions import numbers


def effective_driver(driver: str, supported_cuda: str | None) -> str:
    """The version to hold against a CUDA's least driver.

    NVIDIA's cuda-compat package puts a newer driver's library on an old kernel module. nvidia-smi
    still gives the module's version, so go by the CUDA that the library says it supports.
    """
    shipped_with = supported_cuda and (ptx_driver(supported_cuda) or min_driver(supported_cuda))
    return max(driver, shipped_with or driver, key=numbers)
