"""From a good cell and a bad one to the axis that matters, and its first bad value."""

from extmatrix.triage.bisect.ends import read_ends
from extmatrix.triage.bisect.search import Conclusion, Trial, search
