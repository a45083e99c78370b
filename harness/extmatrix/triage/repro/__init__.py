"""From a user's bug report to what is wrong in it, and to the nearest cell."""

from extmatrix.triage.repro.attempt import Attempt, is_reported
from extmatrix.triage.repro.case import Case
from extmatrix.triage.repro.differences import differences
from extmatrix.triage.repro.nearest import Supply, nearest
from extmatrix.triage.repro.problems import known_versions, problems
from extmatrix.triage.repro.reading import read_stream, read_text
from extmatrix.triage.repro.reply import matrix_row, reply
from extmatrix.triage.repro.reported import Reported
