"""Handing one GPU to a container. An engine may accept a request and ignore it, so we look."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from extmatrix.environments.backends import docker_container as containers
from extmatrix.environments.backends.docker_container import Spec
from extmatrix.environments.images.engine import CAUSE
from extmatrix.model.errors import MachineError
from extmatrix.system.machine import Gpu

# CUDA images ask for every GPU, and get them where NVIDIA's runtime is the engine's default.
NO_GPU = {"NVIDIA_VISIBLE_DEVICES": "void"}

# With CUDA_VISIBLE_DEVICES set to a UUID, the driver counts that GPU or none.
COUNT = """
import ctypes, os, sys
os.environ["CUDA_VISIBLE_DEVICES"] = sys.argv[1]
driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
error = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
print("CUDA error %d" % error if error else "GPUs: %d" % count.value)
"""

_worked: dict[str, str] = {}  # for each GPU, the kind of request that worked


def _requests(spec: Spec, gpu: Gpu) -> Iterator[tuple[str, Spec]]:
    from docker.types import DeviceRequest

    def asking(variables: dict[str, str], **request: Any) -> Spec:
        host = {**spec.host, "device_requests": [DeviceRequest(**request)]}
        return replace(spec, host=host, options={**spec.options, "environment": variables})

    hook = {"NVIDIA_VISIBLE_DEVICES": gpu.uuid, "NVIDIA_DRIVER_CAPABILITIES": "compute,utility"}
    yield "--gpus", asking(hook, driver="nvidia", device_ids=[gpu.uuid], capabilities=[["gpu"]])
    yield "CDI", asking(NO_GPU, driver="cdi", device_ids=[f"nvidia.com/gpu={gpu.uuid}"])


def with_gpu(spec: Spec, gpu: Gpu) -> Spec:
    """`spec` with the first kind of request by which the driver shows this GPU inside."""
    failures = []
    for name, asking in sorted(_requests(spec, gpu), key=lambda r: r[0] != _worked.get(gpu.uuid)):
        try:
            answer = containers.ask(asking, spec.python, "-I", "-S", "-c", COUNT, gpu.uuid)
        except MachineError as error:
            answer = error.message
        if "GPUs: 1" in answer.splitlines():
            _worked[gpu.uuid] = name
            return asking
        failures.append(f"By {name}: {answer.splitlines()[-1] if answer else 'no answer'}.")
    raise MachineError(
        f"Docker cannot hand the {gpu.name} to a container. {' '.join(failures)}",
        "Install the NVIDIA Container Toolkit and restart Docker, or use --backend local.",
        CAUSE,
    )
