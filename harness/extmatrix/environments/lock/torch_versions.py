"""Which torch wheel a cell means, and which index holds it."""

from datetime import date

from packaging.requirements import Requirement
from packaging.version import Version

from extmatrix import compat
from extmatrix.environments.packages import index
from extmatrix.model import Cell, Package
from extmatrix.model.errors import MachineError

_CHANNELS = {"rc": "test/", "nightly": "nightly/"}
# One build's nightlies may fail for some days while the others go on.
NIGHTLY_DAYS_BEHIND = 7


def torch_origin(cell: Cell) -> str:
    """The wheel's folder in PyTorch's index, or "" for PyPI."""
    channel = cell.torch_channel
    if not channel and cell.torch[0].isdigit() and (version := Version(cell.torch)).is_prerelease:
        channel = "nightly" if version.is_devrelease else "rc"
    if channel in _CHANNELS:
        return _CHANNELS[channel] + cell.torch_build
    return "" if cell.torch_on_pypi else cell.torch_build


def torch_requirement(cell: Cell) -> Requirement:
    version = cell.torch.partition("+")[0]
    return Requirement(f"torch=={version}.*" if version.count(".") == 1 else f"torch=={version}")


def torch_wheel(cell: Cell, platform: str, wanted: Requirement) -> Package:
    origin = torch_origin(cell)
    try:
        return index.newest(wanted, index.wheel_ranks(cell.python, platform), origin)
    except MachineError as error:
        fixes = {
            "test": "PyTorch publishes each candidate under the release's own number, in place of "
            "the last one. Write `torch: rc` for the current one.",
            "nightly": "PyTorch lists only its recent nightlies. Name a later one, or write "
            "`torch: nightly`.",
        }
        fix = fixes.get(origin.partition("/")[0]) if error.cause == "unresolvable" else None
        raise MachineError(error.message, fix or error.fix, error.cause) from None


def _is_behind(version: Version, newest: Version) -> bool:
    try:
        day, newest_day = (date.fromisoformat(str(each.dev)) for each in (version, newest))
    except ValueError:
        return version.release < newest.release
    return (newest_day - day).days > NIGHTLY_DAYS_BEHIND


def _newest_wheel(cell: Cell, platform: str, origin: str = "") -> Version:
    ranks = index.wheel_ranks(cell.python, platform)
    return Version(index.newest(Requirement("torch"), ranks, origin).version)


def resolve_floating(cell: Cell, platform: str) -> str:
    """The version that `latest`, `rc` or `nightly` stands for today. It is never an old one."""
    released = [v for v in index.versions("torch") if not (v.is_prerelease or v.local)]
    if cell.torch in _CHANNELS:
        return str(_in_channel(cell, platform, released))
    found = _newest_wheel(cell, platform)
    if found.release[:2] < max(released, default=found).release[:2]:
        raise MachineError(
            f"torch {max(released)} has no wheel for Python {cell.python} on {platform}, "
            f"so `latest` would mean {found}.",
            f"Change the row's `python`, or write `torch: {found}`.",
            "unresolvable",
        )
    return str(found)


def _in_channel(cell: Cell, platform: str, released: list[Version]) -> Version:
    """A folder stays in the index, with its last wheels, after PyTorch has dropped that CUDA."""
    channel = _CHANNELS[cell.torch]
    # The channel's own page lists every build. A mirror may have only the folders.
    listed = index.versions("torch", channel.rstrip("/")) or index.versions(
        "torch", f"{channel}cpu"
    )
    newest = max([*listed, *released], default=Version("0"))
    live = {str(version.local) for version in listed if not _is_behind(version, newest)}
    builds = sorted(build for build in live if compat.cuda_of_build(build) != "none")
    build = compat.build_of_cuda(cell.cuda)
    if cell.cuda in ("auto", "none"):
        usual = compat.pypi_build(compat.TORCH_VERSIONS[-1], platform) or "cpu"
        build = usual if usual in live or not builds else builds[-1]
    advice = f"Set the row's `cuda` to one of {', '.join(map(compat.cuda_of_build, builds))}."
    fix = advice if builds and build not in live else "Change the row's `cuda` or `python`."
    try:
        found = _newest_wheel(cell, platform, channel + build)
    except MachineError as error:
        fix = fix if error.cause == "unresolvable" else error.fix
        raise MachineError(error.message, fix, error.cause) from None
    if _is_behind(found, newest) or (
        found.is_devrelease and found.base_version in map(str, released)
    ):
        raise MachineError(
            f"PyTorch no longer builds {channel}{build} for Python {cell.python}: its last wheel "
            f"is {found}, and torch is at {newest.public}.",
            fix,
            "unresolvable",
        )
    return found
