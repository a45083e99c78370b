"""What this machine has to offer: cores, memory and GPUs."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from extmatrix.model import Arch, Finding
from extmatrix.model.gpu_names import gpu_arch
from extmatrix.system import cuda_driver, nvidia_smi

BYTES_PER_SLOT = 1 << 30  # the least that a slot needs; the pool counts what a compile really takes
_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


@dataclass(frozen=True)
class Gpu:
    uuid: str
    name: str
    arch: Arch
    driver: str  # the kernel module's version
    # The newest CUDA that the driver's library supports. With cuda-compat it is newer than
    # `driver` suggests. None if the library could not be asked.
    cuda: str | None = None


@dataclass(frozen=True)
class GpuListing:
    gpus: tuple[Gpu, ...] = ()  # those that the caller may use, in CUDA's order
    driver: str | None = None
    # Why GPUs are missing from `gpus`, with the fix. None on a machine that simply has none.
    problem: Finding | None = None


def _cgroup_limits(name: str, controller: str = "") -> list[list[int]]:
    """The numbers in this file of our cgroup and of those above it. `controller` is for v1."""
    found = []
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        for folder in (own, *own.parents) if controller in controllers.split(",") else ():
            with suppress(OSError, ValueError):  # not mounted here, or "max"
                words = (_CGROUPS / controller / folder / name).read_text().split()
                found.append([int(word) for word in words])
    return found


def cores() -> int:
    quotas = [max(1, quota // period) for quota, period in _cgroup_limits("cpu.max")]
    return min([len(os.sched_getaffinity(0)), *quotas])


def memory() -> int:
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limits = _cgroup_limits("memory.max") + _cgroup_limits("memory.limit_in_bytes", "memory")
    return min([physical, *(limit for (limit,) in limits)])


def compile_slots() -> int:
    asked = os.environ.get("EXTMATRIX_JOBS", "")
    return max(1, int(asked) if asked.isdecimal() else min(cores(), memory() // BYTES_PER_SLOT))


def gpus() -> tuple[Gpu, ...]:
    return gpu_listing().gpus


def gpu_listing() -> GpuListing:
    """The cards that nvidia-smi lists, as the driver's library will offer them to a cell."""
    cards, problem = nvidia_smi.cards()
    if not cards:
        return GpuListing(problem=problem)
    driver, library = cards[0].driver, cuda_driver.ask()
    if library.problem:
        return GpuListing((), driver, library.problem)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    found = []
    for card in _visible(cards, visible, library):
        if arch := _arch(card, library):
            found.append(Gpu(card.uuid, card.name, arch, driver, library.cuda))
        else:
            message = f"Driver {driver} does not give the capability of the {card.name}."
            problem = Finding("no-gpu", "warning", message, "Install driver 510 or newer.")
    if not found and not problem:
        message = f"CUDA_VISIBLE_DEVICES is {visible!r}, which hides every GPU."
        problem = Finding("no-gpu", "warning", message, "Unset it, or name a GPU in it.")
    return GpuListing(tuple(found), driver, problem)


def _arch(card: nvidia_smi.Card, library: cuda_driver.Library) -> Arch | None:
    return card.arch or (library.devices or {}).get(card.uuid) or gpu_arch(card.name)


def _visible(
    cards: list[nvidia_smi.Card], visible: str | None, library: cuda_driver.Library
) -> list[nvidia_smi.Card]:
    """A card that is divided by MIG stands for its slices."""
    by_uuid = {card.uuid: card for card in cards}
    if visible is None:
        chosen = cards
    elif "MIG-" in visible or library.devices is None or library.devices.keys() - by_uuid.keys():
        chosen = _named(cards, visible)  # the library shows only one slice, however many are named
    else:
        chosen = [by_uuid[uuid] for uuid in library.devices]
    return [each for card in chosen for each in card.slices or (card,)]


def _named(cards: list[nvidia_smi.Card], visible: str) -> list[nvidia_smi.Card]:
    numbered = list(cards)  # nvidia-smi's order is that of the PCI bus
    if os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":  # CUDA puts the fastest first
        numbered.sort(key=lambda c: c.arch or gpu_arch(c.name) or Arch(0, 0), reverse=True)
    everything = [*cards, *(each for card in cards for each in card.slices)]
    chosen = []
    for word in (word.strip() for word in visible.split(",")):
        if word.isdecimal():
            matches = numbered[int(word) : int(word) + 1]
        elif word.startswith("MIG-GPU-"):  # the older name of a slice: its card, then two numbers
            parents = [card for card in cards if word.startswith(f"MIG-{card.uuid}/")]
            matches = [each for each in everything if each.uuid == word]
            matches = matches or [replace(card, uuid=word, slices=()) for card in parents]
        else:
            matches = [each for each in everything if len(word) > 4 and each.uuid.startswith(word)]
        if len(matches) != 1:
            break  # as CUDA does, stop at the first entry that does not name one device
        chosen += matches
    return list(dict.fromkeys(chosen))
