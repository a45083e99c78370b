"""Checks of this machine and a Python on it: facts are gathered, then judged by pure functions."""

from extmatrix.triage.doctor.facts import Facts
from extmatrix.triage.doctor.gathering import gather
from extmatrix.triage.doctor.verdict import judge
