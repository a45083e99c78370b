from extmatrix.reports.folders import read_as_one

__all__ = ["read_as_one"]
