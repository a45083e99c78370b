"""A torch release's headers and Python files in the store, without its libraries."""

import re
from contextlib import AbstractContextManager
from pathlib import Path

from packaging.tags import Tag
from packaging.version import Version

from extmatrix.environments.packages import index, wheel_members
from extmatrix.environments.packages.failures import Say
from extmatrix.environments.store import Store
from extmatrix.model import Package
from extmatrix.model.errors import MachineError
from extmatrix.system.files import sha256_json

is_wanted = re.compile(r"torch/(?:include/.*[^/]|.*\.pyi?)").fullmatch
_STORED = re.compile(r"headers-(\d+\.\d+\.\d+)-([0-9a-f]{12})")


def any_python(platform: str) -> dict[Tag, int]:
    """Every Python's wheel has the same headers. The newest ranks best."""
    pythons = (f"3.{minor}" for minor in range(20, 6, -1))
    tags = dict.fromkeys(tag for python in pythons for tag in index.wheel_ranks(python, platform))
    return {tag: rank for rank, tag in enumerate(tags)}


def releases(platform: str) -> list[Package]:
    """One wheel of each release on the package index, oldest first."""
    found: dict[Version, Package] = {}
    for file in sorted(index.files("torch", any_python(platform)), key=lambda file: file.rank):
        version, is_wheel = Version(file.package.version), file.package.kind == "wheel"
        if is_wheel and not (file.yanked or version.is_prerelease or version.local):
            found.setdefault(version, file.package)
    return [found[version] for version in sorted(found)]


def stored_releases(store: Store) -> list[Package]:
    """Stand-ins for the wheels whose headers need no download. They name no file."""
    names = (_STORED.fullmatch(path.name) for path in store.entries.glob("headers-*"))
    found = [Package("wheel", "torch", m[1], "", m[2]) for m in names if m and store.has(m[0])]
    return sorted(found, key=lambda package: Version(package.version))


def entry_name(wheel: Package) -> str:
    digest = wheel.sha256 or sha256_json([wheel.origin, wheel.file])
    return f"headers-{Version(wheel.version).public}-{digest[:12]}"


def stored(store: Store, wheel: Package, say: Say) -> AbstractContextManager[Path]:
    """A folder that holds `torch`, as site-packages would."""

    def install(folder: Path, fresh: bool) -> None:
        fetched = wheel_members.unpack(wheel, is_wanted, folder, say)
        if not (folder / "torch/include").is_dir():
            message = f"{wheel.file} holds no headers."
            raise MachineError(message, "Use another mirror.", "download-failed")
        say(f"Fetched the headers of torch {wheel.version}: {fetched / 1e6:.1f} MB")

    return store.entry(entry_name(wheel), install)
