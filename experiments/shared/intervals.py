"""Writes a mean over seeds with Student's interval."""

from collections.abc import Sequence
from statistics import mean, stdev

from scipy import stats


def interval(values: Sequence[float]) -> tuple[float, float]:
    """Returns the ends of the 95% interval for the mean of two or more values."""
    reach = stats.t.ppf(0.975, len(values) - 1) * stdev(values) / len(values) ** 0.5
    return mean(values) - reach, mean(values) + reach


def mean_and_interval(values: Sequence[float], spec: str) -> list[str]:
    """Returns two cells: the mean, and its 95% interval. Each is empty without enough values."""
    if len(values) < 2:
        return [format(values[0], spec) if values else "", ""]
    low, high = interval(values)
    return [format(mean(values), spec), f"{low:{spec}} to {high:{spec}}"]
