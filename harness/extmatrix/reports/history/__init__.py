"""Each cell's results over the runs. Every report and comparison learns from here what is new."""

from extmatrix.reports.history.cells import CellHistory, Failure, Night, SavedRun, histories
from extmatrix.reports.history.folders import MOST_RUNS, earlier_runs, folders_beside, read_history
