"""What a cell needs: its source, the requirements found in it, and the locked environment."""

from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement

from extmatrix.environments.lock import Locker
from extmatrix.environments.sources import Tree, fetch, git_source, read_project
from extmatrix.environments.store import Store
from extmatrix.model import WHEEL, Cell, Extension, Matrix, Parts, Source, SourcePin
from extmatrix.run.jobs import Buildable


@dataclass(frozen=True)
class Needs:
    source: Buildable
    parts: Parts | None
    requirements: dict[str, Buildable]  # those that the cell builds, each after its own


class Gatherer:
    """Fetches each source once. They stay in place until `stack` closes."""

    def __init__(
        self,
        matrix: Matrix,
        store: Store,
        locker: Locker,
        stack: ExitStack,
        skip: Collection[Path] = (),
    ) -> None:
        self._root = matrix.root
        self._skip = [path.resolve() for path in (matrix.path, matrix.lock_path, *skip)]
        self._store = store
        self._locker = locker
        self._stack = stack
        self._trees: dict[tuple[Source, SourcePin | None], Tree] = {}
        self._buildables: dict[str, Buildable] = {}

    def needs(self, cell: Cell, platform: str, scratch: bool, locked: bool = True) -> Needs:
        """Without `locked`, the machine is taken to have every requirement already."""

        def pinned(extension: Extension) -> Buildable:
            pin = self._locker.source(extension.source, self._root, cell.python, platform, scratch)
            return self._buildable(extension, pin, cell.python, platform)

        source = pinned(cell.extension)
        if not locked:
            return Needs(source, None, {})
        built: dict[str, Buildable] = {}
        named: set[str] = set()
        waiting = list(source.project.requirements)
        while waiting:
            requirement = Requirement(waiting.pop())
            if not requirement.url:
                named.add(str(requirement))
            elif requirement.name not in built:
                required = Extension(requirement.name, git_source(requirement), route=WHEEL.name)
                built[requirement.name] = pinned(required)
                waiting += built[requirement.name].project.requirements
        wanted = sorted(each for each in named if Requirement(each).name not in built)
        parts = self._locker.parts(cell, platform, wanted, sorted(built), scratch)
        sdists: dict[str, Buildable] = {}
        # An sdist's own requirements show only once it is fetched, and may bring more sdists.
        while new := [p for p in parts.extras if p.kind == "sdist" and p.name not in sdists]:
            for package in new:
                required = Extension(package.name, Source("pypi", package.name), route=WHEEL.name)
                pin = SourcePin(package=package)
                sdists[package.name] = self._buildable(required, pin, cell.python, platform)
                wanted = sorted({*wanted, *sdists[package.name].project.requirements})
            parts = self._locker.parts(cell, platform, wanted, sorted(built), scratch)
        return Needs(source, parts, dict(reversed((built | sdists).items())))

    def _buildable(
        self, extension: Extension, pin: SourcePin | None, python: str, platform: str
    ) -> Buildable:
        source = extension.source
        if (source, pin) not in self._trees:
            fetching = fetch(source, pin, self._root, self._store, self._skip)
            self._trees[source, pin] = self._stack.enter_context(fetching)
        tree = self._trees[source, pin]
        key = repr((tree.folder, replace(extension, env={}), python, platform))
        if key not in self._buildables:
            project = read_project(tree.project, extension, python, platform)
            self._buildables[key] = Buildable(tree, project)
        return self._buildables[key]
