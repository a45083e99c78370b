"""What the NVIDIA driver's library supports, and which devices it shows in which order."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from extmatrix.model import Arch, Finding

_PROBE = Path(__file__).with_name("cuda_driver_probe.py")
_STUB = 34
_NONE_VISIBLE = (100, 101)  # CUDA_VISIBLE_DEVICES names no device, or one of them twice
_WITHOUT_COMPAT = "Take the cuda-compat folder out of LD_LIBRARY_PATH and ld.so.conf."
# By cuInit's status: what it means, and the fix.
_ERRORS = {
    802: ("the system is not ready", "Start nvidia-fabricmanager, at the driver's version."),
    803: (
        "the driver's library does not fit its kernel module",
        f"Reboot if the driver was just upgraded. {_WITHOUT_COMPAT}",
    ),
    804: ("this GPU does not support forward compatibility", _WITHOUT_COMPAT),
}
_OTHER_ERROR = ("an error in the driver", "Load the kernel module nvidia_uvm again, or reboot.")


@dataclass(frozen=True)
class Library:
    cuda: str | None = None  # the newest that it supports
    devices: dict[str, Arch] | None = None  # by UUID, in its order; None if it did not answer
    problem: Finding | None = None


def ask() -> Library:
    folders = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    # A toolkit's stub library is kept from cells too.
    path = ":".join(folder for folder in folders if "stubs" not in folder)
    try:
        done = subprocess.run(
            [sys.executable, "-I", "-S", _PROBE],
            env={**os.environ, "LD_LIBRARY_PATH": path},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=120,
        )
        answer = json.loads(done.stdout)
    except (ValueError, subprocess.TimeoutExpired):
        return Library()
    status, version = answer["status"], answer["version"]
    if status == _STUB:
        return Library()
    if status and not (status in _NONE_VISIBLE and "CUDA_VISIBLE_DEVICES" in os.environ):
        meaning, fix = _ERRORS.get(status, _OTHER_ERROR)
        message = f"nvidia-smi lists a GPU, but CUDA cannot start: {meaning} (error {status})."
        said = f"cuInit returned {status}"
        return Library(problem=Finding("no-gpu", "warning", message, fix, said))
    devices = {uuid: Arch(*capability) for uuid, capability in answer["devices"].items()}
    return Library(f"{version // 1000}.{version % 1000 // 10}" if version else None, devices)
