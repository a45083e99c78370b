"""Earlier result folders: when a cell first failed, and whether it is flaky."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import pairwise
from pathlib import Path

from extmatrix.model import CellResult, Run, Status
from extmatrix.model.errors import InputError
from extmatrix.records.results import RUN_FILE, read_run
from extmatrix.reports.render.text import moment

MOST_RUNS = 20
_MOST_BYTES = 64 << 20  # of run.json, beyond the latest: history must not make a run's end slow
_STARTED = re.compile(rb'"started":\s*"([^"]+)"')
_FAILING = (Status.FAILED, Status.XFAILED)
_JUDGED = (Status.PASSED, Status.BUILT, *_FAILING)


@dataclass(frozen=True)
class Trail:
    """One cell over the runs."""

    results: tuple[CellResult | None, ...]  # one for each earlier run, oldest first
    failing_since: str | None = None  # the start of the run that began the present failure
    always_failed: bool = False  # no run on record shows it working
    new: bool = False  # it fails, and did not when it was last judged
    flaky: bool = False


def _started(folder: Path) -> datetime | None:
    try:
        with (folder / RUN_FILE).open("rb") as file:
            match = _STARTED.search(file.read(512))
        return moment(match[1].decode("latin-1") if match else read_run(folder).started)
    except (OSError, InputError):
        return None


def earlier_runs(folder: Path) -> list[Path]:
    """The latest result folders beside this one that started before it, oldest first."""
    folder = folder.resolve()
    now = _started(folder)
    try:
        siblings = {path.resolve() for path in folder.parent.iterdir()} - {folder}
    except (OSError, RuntimeError):
        return []
    dated = [(time, path) for path in siblings if now and (time := _started(path)) and time < now]
    return [path for _, path in sorted(dated)[-MOST_RUNS:]]


def read_history(run: Run, folders: Iterable[Path]) -> list[Run]:
    """The readable runs that came before `run` and share a cell with it, oldest first."""
    ids, now = {cell.id for cell in (*run.planned, *run.cells)}, moment(run.started)
    dated = {(time, path.resolve()) for path in folders if (time := _started(path))}
    runs: list[Run] = []
    size = 0
    for time, folder in sorted(dated, reverse=True):
        if len(runs) == MOST_RUNS or size > _MOST_BYTES:
            break
        if run.started and time >= now:
            continue
        try:
            earlier = read_run(folder)
            size += (folder / RUN_FILE).stat().st_size
        except (OSError, InputError):
            continue
        cells = tuple(cell for cell in earlier.cells if cell.id in ids)
        # A cell that awaits its test has not dropped to `built`.
        if cells and (earlier.phase == "build") == (run.phase == "build"):
            runs.append(replace(earlier, cells=cells))
    return runs[::-1]


def previous_results(runs: Sequence[Run]) -> Run:
    """Each cell's last real result as one run, since any one run may have covered only a few."""
    latest = {cell.id: cell for run in runs for cell in run.cells}
    latest |= {cell.id: cell for run in runs for cell in run.cells if cell.status in _JUDGED}
    return replace(runs[-1], planned=(), cells=tuple(latest.values()))


def _is_flaky(results: list[CellResult]) -> bool:
    """Whether it went from working to failing and back, or the reverse, with nothing changed."""
    by_inputs = defaultdict(list)
    for cell in results:
        by_inputs[cell.source, frozenset(cell.packages.items())].append(cell)
    # One flip may be an edit to the matrix, which is not hashed: it takes there and back.
    return any(
        sum(_contradict(*pair) and _same_gpu(*pair) for pair in pairwise(alike)) >= 2
        for alike in by_inputs.values()
    )


def _same_gpu(one: CellResult, other: CellResult) -> bool:
    gpus = [[cell.observed.get(key) for key in ("gpu", "driver")] for cell in (one, other)]
    return gpus[0] == gpus[1] or not (gpus[0][0] and gpus[1][0])


def _contradict(one: CellResult, other: CellResult) -> bool:
    bad, good = (one, other) if one.status in _FAILING else (other, one)
    if bad.status not in _FAILING or good.status in _FAILING:
        return False
    # A cell that was only built says nothing against a failure on a GPU.
    return good.status is Status.PASSED or not bad.observed.get("gpu")


def trails(run: Run, cells: Iterable[CellResult], runs: Sequence[Run]) -> dict[str, Trail]:
    by_id = [{cell.id: cell for cell in earlier.cells} for earlier in runs]
    found = {}
    for cell in cells:
        results = tuple(earlier.get(cell.id) for earlier in by_id)
        dated = zip((*runs, run), (*results, cell), strict=True)
        judged = [(r.started, c) for r, c in dated if c and c.status in _JUDGED]
        trail = Trail(results, flaky=_is_flaky([result for _, result in judged]))
        if cell.status in _FAILING and len(judged) > 1:
            worked = [i for i, (_, result) in enumerate(judged) if _contradict(cell, result)]
            since = judged[worked[-1] + 1 if worked else 0 :]
            streak = [started for started, result in since if result.status in _FAILING]
            new = len(streak) == 1
            trail = replace(trail, failing_since=streak[0], new=new, always_failed=not worked)
        found[cell.id] = trail
    return found
