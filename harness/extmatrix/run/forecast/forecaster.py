"""Forecasts for an extension: in which cell it is surveyed, and for which releases."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from extmatrix import compat
from extmatrix.environments.backends import Settings
from extmatrix.environments.store import Store
from extmatrix.model import Cell, Extension
from extmatrix.model.errors import InputError
from extmatrix.model.forecast import Forecast
from extmatrix.run.coordinator.probing import probing
from extmatrix.run.forecast.releases import Catalog, Release, Wanted
from extmatrix.run.forecast.subject import Subject

Ask = Callable[..., list[Forecast]]  # takes versions


def first_break(ask: Ask, versions: Sequence[str]) -> int:
    """By halving, so those that break must come last. It is len(versions) if the last does not."""

    def breaks(version: str) -> bool:
        return ask(version)[0].verdict == "breaks"

    if not (versions and breaks(versions[-1])):
        return len(versions)
    return bisect_left(versions, True, hi=len(versions) - 1, key=breaks)


class Forecaster:
    def __init__(
        self, matrix: Path, settings: Settings, say: Callable[[str], None], whole: bool = False
    ) -> None:
        """`matrix` need not exist. With `whole`, torch's headers are not skimmed."""
        self._matrix, self._settings, self._say, self._whole = matrix, settings, say, whole
        self._catalog = Catalog(Store.default(), say)

    def __call__(
        self, cell: Cell, wanted: Wanted | None = None, others: Sequence[Cell] = ()
    ) -> list[Forecast]:
        """Survey in `cell`. `others` are the extension's cells, whose rows may override it."""
        releases = self._catalog.named(wanted, cell) if wanted else []
        with self._subject(cell) as subject:
            listed = [each.torch for each in (cell, *others)]
            releases = releases or self._catalog.usual(subject.limit, listed, cell)
            settings = {release: _settings_for(release, cell, others) for release in releases}
            found = subject.forecast([r for r in releases if settings[r] is cell.extension])
        for extension in settings.values():
            if group := [r for r in releases if settings[r] == extension and r not in found]:
                with self._subject(replace(cell, extension=extension)) as subject:
                    found |= subject.forecast(group)
        return [found[release] for release in releases]

    @contextmanager
    def asking(self, cell: Cell) -> Iterator[Ask]:
        """For a search: a function that forecasts the versions that it is called with."""
        known: dict[Release, Forecast] = {}
        with self._subject(cell) as subject:

            def ask(*versions: str) -> list[Forecast]:
                named = [self._catalog.named((v.partition("+")[0],), cell)[0] for v in versions]
                known.update(subject.forecast([each for each in named if each not in known]))
                return [known[release] for release in named]

            yield ask

    @contextmanager
    def _subject(self, cell: Cell) -> Iterator[Subject]:
        if cell.extension.source.kind == "wheel":
            message = f"{cell.extension.name} is a ready wheel, so it has no source to check."
            raise InputError(message, "`extmatrix audit` lists the torch versions that it fits.")
        with probing(self._matrix, cell, self._settings, self._say) as surveys:
            yield Subject(surveys, self._whole)


def _settings_for(release: Release, cell: Cell, others: Sequence[Cell]) -> Extension:
    """A row for that torch may have settings of its own, such as a patch that ports the code."""

    def of_build(each: Extension) -> object:
        return each.source, each.env, each.patches, each.before_build, each.conda, each.requires

    rows = [
        other.extension
        for other in others
        if other.uses_cuda == cell.uses_cuda
        and not other.built_with
        and compat.minor(other.torch) == compat.minor(release.version)
    ]
    alike = not rows or of_build(cell.extension) in map(of_build, rows)
    return cell.extension if alike else rows[0]
