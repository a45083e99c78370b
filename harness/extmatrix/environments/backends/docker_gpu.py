"""Handing GPUs to a container. An engine may ignore a request, so the driver is asked inside."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from extmatrix.environments.backends import docker_container as containers
from extmatrix.environments.backends.docker_container import Spec
from extmatrix.environments.images.engine import CAUSE
from extmatrix.model.errors import MachineError
from extmatrix.system.machine import Gpu

# CUDA images ask for every GPU, and get them where NVIDIA's runtime is the engine's default.
NO_GPU = {"NVIDIA_VISIBLE_DEVICES": "void"}

# With CUDA_VISIBLE_DEVICES set to UUIDs, the driver counts only those GPUs.
COUNT = """
import ctypes, os, sys
os.environ["CUDA_VISIBLE_DEVICES"] = sys.argv[1]
driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
error = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
print("CUDA error %d" % error if error else "GPUs: %d" % count.value)
"""

_worked: dict[str, str] = {}  # for each set of GPUs, the kind of request that worked

# What the engine says when it has no way to hand over a GPU.
_NO_TOOLKIT = re.compile(
    r"could not select device driver|unresolvable CDI|CDI device injection|libcuda\.so"
    r"|failed to discover GPU vendor|executable file not found"
)


def _requests(spec: Spec, uuids: list[str]) -> Iterator[tuple[str, Spec]]:
    from docker.types import DeviceRequest

    def asking(variables: dict[str, str], **request: Any) -> Spec:
        host = {**spec.host, "device_requests": [DeviceRequest(**request)]}
        return replace(spec, host=host, options={**spec.options, "environment": variables})

    hook = {
        "NVIDIA_VISIBLE_DEVICES": ",".join(uuids),
        "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
        # A CUDA image refuses any driver older than its toolkit, although its cubins run on every
        # driver of that major version. The cell's own code was judged against the driver already.
        "NVIDIA_DISABLE_REQUIRE": "true",
    }
    yield "--gpus", asking(hook, driver="nvidia", device_ids=uuids, capabilities=[["gpu"]])
    names = [f"nvidia.com/gpu={uuid}" for uuid in uuids]
    yield "CDI", asking(NO_GPU, driver="cdi", device_ids=names)


def with_gpus(spec: Spec, gpus: Sequence[Gpu]) -> Spec:
    """`spec` with the first kind of request by which the driver shows these GPUs inside."""
    uuids = [gpu.uuid for gpu in gpus]
    listed, failures = ",".join(uuids), {}
    for name, asking in sorted(_requests(spec, uuids), key=lambda r: r[0] != _worked.get(listed)):
        try:
            answer = containers.ask(asking, spec.python, "-I", "-S", "-c", COUNT, listed)
        except MachineError as error:
            answer = error.message
        if f"GPUs: {len(gpus)}" in answer.splitlines():
            _worked[listed] = name
            return asking
        failures[name] = answer.strip().rpartition("\n")[2] or "no answer"
    fix = "Install the NVIDIA Container Toolkit and restart Docker, or use --backend local."
    if not all(map(_NO_TOOLKIT.search, failures.values())):
        fix = (
            "The NVIDIA Container Toolkit answered, so compare the driver with the image's CUDA "
            "(`extmatrix doctor`), or use --backend local."
        )
    said = " ".join(f"By {name}: {answer}." for name, answer in failures.items())
    raise MachineError(f"Docker cannot hand the {gpus[0].name} to a container. {said}", fix, CAUSE)
