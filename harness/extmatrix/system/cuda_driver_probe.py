"""Prints, as JSON, what the NVIDIA driver's library offers. Prints nothing if there is none.

It is a process of its own because the library reads CUDA_VISIBLE_DEVICES only once, and cannot be
used after a fork.
"""

import ctypes
import json
import sys
import uuid

_CAPABILITY = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR


def _number(function: "ctypes._NamedFuncPointer", *arguments: int) -> int:
    answer = ctypes.c_int()
    function(ctypes.byref(answer), *arguments)
    return answer.value


def main() -> None:
    library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    status, devices = library.cuInit(0), {}
    for ordinal in range(0 if status else _number(library.cuDeviceGetCount)):
        device, raw = _number(library.cuDeviceGet, ordinal), ctypes.create_string_buffer(16)
        library.cuDeviceGetUuid(raw, device)  # unlike _v2, it names the card of a MIG slice
        capability = [_number(library.cuDeviceGetAttribute, each, device) for each in _CAPABILITY]
        devices[f"GPU-{uuid.UUID(bytes=raw.raw)}"] = capability
    version = _number(library.cuDriverGetVersion)
    json.dump({"status": status, "version": version, "devices": devices}, sys.stdout)


if __name__ == "__main__":
    main()
