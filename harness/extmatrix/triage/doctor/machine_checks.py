"""Caches, Docker, memory and disk."""

from collections.abc import Iterator

from extmatrix.model import Finding
from extmatrix.triage.doctor.facts import Facts

_ONE_CELL = 15 * 10**9  # a torch, a toolkit and a compiler, with their downloads
_ONE_BUILD = 10**9

_BYTES_PER_COMPILE = 3 << 30  # a .cu file with torch's headers


def check(facts: Facts) -> Iterator[Finding]:
    for name in facts.dead_variables:
        if name.startswith("CUDNN_"):
            message = f"{name} is {facts.variables[name]}, which is no folder."
            yield Finding("library-missing", "warning", message, f"Correct {name}, or unset it.")
    for cache in facts.stale_caches:
        message = f"{cache} holds kernels from before this torch was installed."
        fix = "If Triton or torch.compile fails to load them, delete that folder."
        yield Finding("stale-cache", "warning" if facts.windows else "info", message, fix)
    yield from _docker(facts)
    yield from _memory(facts)
    if facts.disk_free is not None and facts.disk_free < (
        _ONE_CELL if facts.system == "linux" else _ONE_BUILD
    ):
        message = f"{facts.disk_free / 1e9:.1f} GB is free at {facts.store}."
        if facts.system == "linux":
            message += f" A first cell takes up to {_ONE_CELL // 10**9}."
        fix = "Free some, prune with `extmatrix cache`, or move the store with EXTMATRIX_CACHE."
        yield Finding(
            "disk-full", "error" if facts.disk_free < _ONE_BUILD else "warning", message, fix
        )


def _docker(facts: Facts) -> Iterator[Finding]:
    docker, fix = facts.docker, "Only --backend docker needs it."
    if docker.problem and docker.address:
        message = f"The Docker daemon at {docker.address} does not answer."
        yield Finding("docker-unavailable", "warning", message, fix, docker.problem)
    elif docker.problem:
        yield Finding(
            "docker-unavailable", "info", f"Docker cannot be used: {docker.problem}.", fix
        )
    elif docker.version and facts.gpus and "nvidia" not in docker.runtimes:
        message = "Docker lists no nvidia runtime, so containers may not get the GPU."
        yield Finding("docker-unavailable", "info", message, "Install NVIDIA's Container Toolkit.")


def _memory(facts: Facts) -> Iterator[Finding]:
    if not facts.memory:
        return
    asked = facts.variables.get("MAX_JOBS", "")
    is_set = asked.isdecimal() and len(asked) < 9
    jobs = int(asked) if is_set else facts.cores + 2  # ninja's default
    room, size = facts.memory // _BYTES_PER_COMPILE, f"{facts.memory / 2**30:.1f} GiB"
    if not room:
        message = f"There are {size} of memory, and compiling one .cu file can take 3."
        yield Finding("out-of-memory", "warning", message, "Add memory or swap.")
    elif facts.python.torch and jobs > room:
        message = f"A build runs up to {jobs} compiles at once, and {size} of memory hold {room}."
        yield Finding(
            "out-of-memory", "warning" if is_set else "info", message, f"Set MAX_JOBS={room}."
        )
