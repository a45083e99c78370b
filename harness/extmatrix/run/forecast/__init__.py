"""Which torch releases an extension compiles against, from their headers and Python files alone."""

from extmatrix.run.forecast.forecaster import Forecaster
from extmatrix.run.forecast.releases import Wanted, parse_wanted

__all__ = ["Forecaster", "Wanted", "parse_wanted"]
