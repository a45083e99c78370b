"""Which torch releases an extension compiles against, from their headers and Python files alone."""

from extmatrix.run.forecast.forecaster import Ask, Forecaster, first_break
from extmatrix.run.forecast.releases import Wanted, parse_wanted

__all__ = ["Ask", "Forecaster", "Wanted", "first_break", "parse_wanted"]
