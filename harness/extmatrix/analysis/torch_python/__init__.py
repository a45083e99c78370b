"""The Python side: which of torch's names a project uses, and whether a release has them."""

from extmatrix.analysis.torch_python.names import Names
from extmatrix.analysis.torch_python.uses import Use, When, find_uses

__all__ = ["Names", "Use", "When", "find_uses"]
