"""What this machine has to offer: cores, memory and GPUs."""

import os
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from extmatrix.model import Arch

BYTES_PER_COMPILE = 3 << 30


@dataclass(frozen=True)
class Gpu:
    uuid: str
    name: str
    arch: Arch
    driver: str


def _cgroup_numbers(name: str) -> list[int]:
    with suppress(OSError, ValueError):
        return [int(word) for word in Path("/sys/fs/cgroup", name).read_text().split()]
    return []


def cores() -> int:
    count = len(os.sched_getaffinity(0))
    quota = _cgroup_numbers("cpu.max")
    return min(count, max(1, quota[0] // quota[1])) if quota else count


def memory() -> int:
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limits = _cgroup_numbers("memory.max") + _cgroup_numbers("memory/memory.limit_in_bytes")
    return min([physical, *limits])


def compile_slots() -> int:
    asked = os.environ.get("EXTMATRIX_JOBS", "")
    return max(1, int(asked) if asked.isdecimal() else min(cores(), memory() // BYTES_PER_COMPILE))


def gpus() -> tuple[Gpu, ...]:
    """The GPUs that the caller may use, by nvidia-smi and CUDA_VISIBLE_DEVICES."""
    if not (smi := shutil.which("nvidia-smi")):
        return ()
    query = ["--query-gpu=uuid,name,compute_cap,driver_version", "--format=csv,noheader"]
    try:
        listing = subprocess.run([smi, *query], capture_output=True, text=True, timeout=120).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ()
    return parse_gpus(listing, os.environ.get("CUDA_VISIBLE_DEVICES"))


def parse_gpus(listing: str, visible: str | None) -> tuple[Gpu, ...]:
    found = []
    for line in listing.splitlines():
        with suppress(ValueError):  # nvidia-smi reports its own errors on standard output
            uuid, name, arch, driver = line.split(", ")
            found.append(Gpu(uuid, name, Arch.parse(arch), driver))
    if visible is None:
        return tuple(found)
    chosen = []
    for word in (word.strip() for word in visible.split(",")):
        if word.startswith("MIG-") and found:  # a slice has its card's capability
            matches = [Gpu(word, found[0].name, found[0].arch, found[0].driver)]
        else:
            matches = [
                gpu
                for index, gpu in enumerate(found)
                if word == str(index) or (word.startswith("GPU-") and gpu.uuid.startswith(word))
            ]
        if not matches:
            break  # as CUDA does, stop at the first entry that names no device
        chosen.append(matches[0])
    return tuple(chosen)
