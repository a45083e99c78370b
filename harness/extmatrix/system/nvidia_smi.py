"""The cards that nvidia-smi lists, or its error with the fix."""

import re
import shutil
import subprocess
from dataclasses import dataclass, replace

from extmatrix.model import Arch, Finding

_SECONDS = 120
_ROW = re.compile(r"(?m)^(GPU-[^,\s]+), (.+?)(?:, (\d+\.\d+)|, \[.*\])?, (\d{3}\.[\d.]+)\s*$")
_SLICE = re.compile(r"(?m)^\s+(MIG \S+)\s+Device\s+\d+: \(UUID: (MIG-[^)]+)\)")
# The first pattern that matches what nvidia-smi printed gives the fix.
_FIXES = (
    (
        "version mismatch",
        "The driver was upgraded, and its old kernel module is still loaded. Reboot.",
    ),
    (
        "couldn't communicate|Driver Not Loaded",
        "The driver's kernel module is not loaded. Run `modprobe nvidia`. If that fails, as after "
        "a kernel upgrade or under Secure Boot, install the driver again.",
    ),
    (
        "couldn't find libnvidia-ml|error while loading shared",
        "Install the driver's libraries. In a container, start it with `--gpus all`.",
    ),
    (
        "Insufficient Permissions|blocked by the operating system",
        "Give this user access to /dev/nvidia*, usually through the group `video`.",
    ),
    (
        "device handle|fallen off the bus|GPU is lost|GPU requires reset",
        "A card has stopped answering. Reboot, and look for Xid errors in `dmesg`.",
    ),
    (
        "initialize NVML: Unknown Error",
        "A container has probably lost access to its GPU. Restart the container.",
    ),
    (
        "No devices were found",
        "The driver found no card. Look for NVRM errors in `dmesg`, or give this job a GPU.",
    ),
    ("", "Reboot if the driver was just upgraded; otherwise install it again."),
)


@dataclass(frozen=True)
class Card:
    uuid: str
    name: str
    arch: Arch | None  # drivers before 510 do not give it
    driver: str
    slices: tuple["Card", ...] = ()  # its MIG devices


def cards() -> tuple[list[Card], Finding | None]:
    """Both can be there at once: one card may be broken while the others work."""
    if not (program := shutil.which("nvidia-smi")):
        return [], None
    for fields in ("uuid,name,compute_cap,driver_version", "uuid,name,driver_version"):
        printed = _output(program, f"--query-gpu={fields}", "--format=csv,noheader")
        if "not a valid field" not in printed:
            break
    found = [
        Card(uuid, name, Arch.parse(arch) if arch else None, driver)
        for uuid, name, arch, driver in _ROW.findall(printed)
    ]
    said = " ".join(_ROW.sub("", printed).split())[:300]
    if not found:
        return [], _failure(said or "It printed nothing.")
    layout = _output(program, "-L")
    problem = _failure(said) if said and not said.upper().startswith("WARNING") else None
    return [_with_slices(card, layout) for card in found], problem


def _output(*argv: str) -> str:
    """Both streams: nvidia-smi prints its own errors on standard output."""
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        return f"It did not answer in {_SECONDS} s."
    except OSError as error:
        return f"It cannot be started: {error.strerror}."
    return (done.stdout + done.stderr).decode(errors="replace")


def _failure(said: str) -> Finding:
    fix = next(fix for pattern, fix in _FIXES if re.search(pattern, said))
    return Finding("no-gpu", "warning", f"nvidia-smi fails: {said.rstrip('.')}.", fix, said)


def _with_slices(card: Card, layout: str) -> Card:
    """`nvidia-smi -L` lists a card's slices, indented, under the card."""
    below = layout.partition(f"(UUID: {card.uuid})")[2].partition("\nGPU ")[0]
    slices = (
        replace(card, uuid=uuid, name=f"{card.name} {profile}")  # the name that CUDA gives it
        for profile, uuid in _SLICE.findall(below)
    )
    return replace(card, slices=tuple(slices))
