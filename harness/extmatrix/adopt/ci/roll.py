"""A result folder that lists the planned cells and holds no result."""

from datetime import UTC, datetime
from pathlib import Path

from extmatrix import __version__
from extmatrix.matrix.plan import Plan
from extmatrix.model import Run
from extmatrix.model.errors import InputError
from extmatrix.records.results import RUN_FILE, read_run, write_run


def write_roll(folder: Path, plan: Plan) -> None:
    """Merged with the jobs' folders, it names the missing cells even if every job was lost."""
    earlier = read_run(folder) if (folder / RUN_FILE).exists() else Run()
    if folder.is_file() or earlier.cells or earlier.backend:
        message = f"{folder} is a file, or holds results that would be written over."
        raise InputError(message, "Give --out a new folder.")
    now = datetime.now(UTC).isoformat(timespec="milliseconds")
    planned = tuple(each.cell.info for each in (*plan.cells, *plan.elsewhere))
    run = Run(version=__version__, started=now, finished=now, phase="build", planned=planned)
    write_run(folder, run)
