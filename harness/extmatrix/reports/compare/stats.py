"""Student's t-test and Holm's correction.

A rank test cannot serve here: with five processes a side its smallest p-value is 1/252, which
no correction for hundreds of comparisons would let through.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import count, islice
from statistics import median

# Past this ratio of variances the two sides are not taken to share one.
_UNEQUAL_VARIANCE = 25
# Past this one, over all their timings, one run is taken to have been on a noisier machine.
_NOISIER_RUN = 3


@dataclass(frozen=True)
class Sample:
    count: int
    mean: float
    variance: float


@dataclass(frozen=True)
class Difference:
    """Of two means: the new one less the old."""

    mean: float
    error: float
    freedom: int

    @property
    def p_value(self) -> float:
        """One-sided, in the direction that was observed."""
        return t_tail(abs(self.mean) / self.error, self.freedom)

    @property
    def margin(self) -> float:
        """Half the width of the 95% confidence interval."""
        return self.error * t_quantile(0.025, self.freedom)


def difference(old: Sample, new: Sample) -> Difference:
    """Each side needs two values or more, and a variance above zero."""
    freedom = old.count + new.count - 2
    pooled = ((old.count - 1) * old.variance + (new.count - 1) * new.variance) / freedom
    of_old, of_new = old.variance / old.count, new.variance / new.count
    # The larger of Student's and Welch's errors: they differ only when the counts do.
    error = math.sqrt(max(pooled * (1 / old.count + 1 / new.count), of_old + of_new))
    if max(old.variance, new.variance) > _UNEQUAL_VARIANCE * min(old.variance, new.variance):
        welch = (of_old + of_new) ** 2 / (of_old**2 / (old.count - 1) + of_new**2 / (new.count - 1))
        freedom = max(1, round(welch))
    return Difference(new.mean - old.mean, error, freedom)


def differences(pairs: Sequence[tuple[Sample, Sample]]) -> list[Difference]:
    """Of timings that were taken alike in two runs.

    When one run is noisier throughout, a few of its timings will look steady by luck and be
    far off. None is believed to be steadier than the others make likely.
    """
    ratio = median(new.variance / old.variance for old, new in pairs)
    if ratio > _NOISIER_RUN:
        pairs = [(old, _at_least(new, old.variance * ratio)) for old, new in pairs]
    elif ratio < 1 / _NOISIER_RUN:
        pairs = [(_at_least(old, new.variance / ratio), new) for old, new in pairs]
    return [difference(old, new) for old, new in pairs]


def _at_least(sample: Sample, variance: float) -> Sample:
    return replace(sample, variance=max(sample.variance, variance))


def _series(cosine: float, odd: int) -> Iterator[float]:
    term = cosine if odd else 1.0
    for power in count(odd, 2):
        yield term
        term *= cosine**2 * (power + 1) / (power + 2)


def t_tail(t: float, freedom: int) -> float:
    """P(T > t) for t >= 0, by the finite series that whole degrees of freedom allow."""
    angle = math.atan(t / math.sqrt(freedom))
    odd = freedom % 2
    terms = _series(math.cos(angle), odd)
    within = math.sin(angle) * sum(islice(terms, freedom // 2))
    if odd:
        within = (angle + within) * 2 / math.pi
    if 1 - within > 1e-6:
        return (1 - within) / 2
    # That subtraction loses a far tail's digits. The rest of the series is the tail itself.
    rest = 0.0
    while rest + (term := next(terms)) > rest:
        rest += term
    return math.sin(angle) * rest / (math.pi if odd else 2)


@cache
def t_quantile(tail: float, freedom: int) -> float:
    """The t that leaves `tail` above it."""
    low, high = 0.0, 1e6
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if t_tail(middle, freedom) > tail else (low, middle)
    return high


def holm(p_values: Sequence[float]) -> list[float]:
    """The p-values adjusted so that a limit on them bounds the chance of any false alarm."""
    adjusted = [1.0] * len(p_values)
    highest = 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, min(1.0, p_values[index] * (len(p_values) - rank)))
        adjusted[index] = highest
    return adjusted
