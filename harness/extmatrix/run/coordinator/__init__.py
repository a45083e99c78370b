"""A whole run: from planned cells to jobs, and from their results to a result folder."""

from extmatrix.run.coordinator.locking import check_lock, update_lock
from extmatrix.run.coordinator.options import Observer, RunOptions
from extmatrix.run.coordinator.prepare import Prepared, prepare
from extmatrix.run.coordinator.runs import run_plan, test_folder
