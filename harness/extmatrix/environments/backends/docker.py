"""The environment from the lock, in an image. Each command gets a container of its own."""

import os
import re
import socket
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from extmatrix.environments import images
from extmatrix.environments.backends import docker_container as containers
from extmatrix.environments.backends import docker_gpu, docker_ready, docker_terminal
from extmatrix.environments.backends import parts as store_parts
from extmatrix.environments.backends.docker_container import Spec
from extmatrix.environments.backends.interface import Environment, Request, Settings
from extmatrix.environments.backends.local import tools_in
from extmatrix.environments.images import supply
from extmatrix.environments.images.context import reference
from extmatrix.environments.images.engine import CAUSE, Engine, connect, explained
from extmatrix.environments.store import Store, locked
from extmatrix.model import Parts
from extmatrix.model.errors import InputError, MachineError
from extmatrix.system.logs import Log

STORE_LABEL = "org.extmatrix.store"
OWNER_LABEL = "org.extmatrix.owner"  # names a lock in that store, held while its owner lives
CELL_LABEL = "org.extmatrix.cell"

LEAST_MEMORY = 32 << 20
# They vary by extension, so they are mounted from the store and cells still share an image.
_MOUNTED = ("extras", "sanitizer")


def memory_bytes(text: str) -> int:
    match = re.fullmatch(r"(\d{1,15}(?:\.\d{1,9})?)\s*(?:([kmgt])i?)?b?", text.strip().lower())
    size = int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")) if match else 0
    if not LEAST_MEMORY <= size < 1 << 60:
        problem = f"--memory {text} is not a size of at least {LEAST_MEMORY >> 20}m."
        raise InputError(problem, "Write it with a unit, as in 16g.")
    return size


def _store_label(store: Store) -> str:
    return f"{socket.gethostname()}:{store.root}"


def _sweep(engine: Engine, store: Store) -> None:
    """Remove containers whose owner was killed after creating them and before starting them."""
    ours = {"label": [f"{STORE_LABEL}={_store_label(store)}", OWNER_LABEL]}
    for container in engine.containers(all=True, filters=ours):
        lock = store.lock_file(Path(container["Labels"][OWNER_LABEL]).name)
        with locked(lock, wait=False) as abandoned:
            if abandoned:
                containers.remove(engine, container["Id"])
                lock.unlink(missing_ok=True)


def check(settings: Settings, store: Store, parts: Sequence[Parts]) -> None:
    if settings.memory:
        memory_bytes(settings.memory)
    if settings.base_image:
        reference(settings.base_image)
    if settings.registry:
        reference(settings.registry, versioned=False)
    with connect() as engine, explained("list its containers"):
        if settings.memory and not engine.info().get("MemoryLimit"):
            fix = "Enable the kernel's memory cgroup, or leave out --memory."
            raise MachineError("This Docker engine cannot limit memory.", fix, CAUSE)
        _sweep(engine, store)


def _identity(security: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """The user whose files are the caller's, and what the container needs for that to hold."""
    names = {option.split(",")[0].removeprefix("name=") for option in security}
    host: dict[str, Any] = {"security_opt": ["label=disable"]} if "selinux" in names else {}
    if "rootless" in names:  # root in there is the caller out here
        return "0:0", host
    host |= {"userns_mode": "host"} if "userns" in names else {}
    return f"{os.getuid()}:{os.getgid()}", host | {"group_add": os.getgroups()}


def _spec(
    engine: Engine, image: str, request: Request, read_only: Sequence[Path], owner: str
) -> Spec:
    from docker.types import Mount

    store = request.store
    store.compiles.mkdir(parents=True, exist_ok=True)
    with explained("describe itself"):
        user, host = _identity(engine.info().get("SecurityOptions") or ())
    host["mounts"] = [
        Mount(str(folder), str(folder), "bind", read_only=folder in read_only)
        for folder in (request.work, store.compiles, *read_only)
    ]
    host["network_mode"] = supply.network() if request.building else "none"
    host["shm_size"] = 8 << 30  # only a ceiling; the default, 64 MB, breaks DataLoader's workers
    if request.settings.memory:
        host["mem_limit"] = host["memswap_limit"] = memory_bytes(request.settings.memory)
    labels = {STORE_LABEL: _store_label(store), OWNER_LABEL: owner, CELL_LABEL: request.cell.id}
    options = {"user": user, "labels": labels, "environment": docker_gpu.NO_GPU}
    if not request.building:  # torch.distributed looks its own host name up
        options["hostname"] = "localhost"
    return Spec(engine, image, "", options, host)


@contextmanager
def _owner(store: Store) -> Iterator[str]:
    lock = store.lock_file(f"container-{uuid.uuid4().hex}")
    try:
        with locked(lock):
            yield lock.name
    finally:
        lock.unlink(missing_ok=True)


@contextmanager
def provide(request: Request, log: Log) -> Iterator[Environment]:
    cell, parts, settings, store = request.cell, request.parts, request.settings, request.store
    if parts is None:
        fix = "It was built by --backend host: use that."
        raise MachineError("This cell has no lock.", fix, "environment-mismatch")
    context = images.render(parts, settings.base_image, cell.image)
    with ExitStack() as stack:
        engine = stack.enter_context(connect())
        image = supply.ensure(engine, context, store, settings.registry, log.say)
        mounted = {
            kind: stack.enter_context(store_parts.installed(store, kind, parts, cell, log.say))
            for kind in _MOUNTED
            if kind in parts.by_kind()
        }
        owner = stack.enter_context(_owner(store))
        spec = _spec(engine, image.id, request, list(mounted.values()), owner)
        folders = {kind: images.ROOT / kind for kind in context.parts} | mounted
        system = docker_ready.own_path(image) if cell.image_provides else ["/usr/bin", "/bin"]
        tools = tools_in(folders, cell.compiler, system, {})
        if cell.image_provides:
            tools = docker_ready.completed(tools, spec, image, cell)
        spec = replace(spec, python=tools.python)
        if request.gpus:
            spec = docker_gpu.with_gpus(spec, request.gpus)
        observed = {"image": image.name, "image_id": image.id, "base_image": image.base}
        yield Environment(
            replace(tools, readable=False, observed=observed),
            partial(containers.run, spec),
            partial(docker_terminal.attach, spec),
        )
