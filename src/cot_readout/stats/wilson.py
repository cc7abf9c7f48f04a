"""95% confidence intervals for proportions of independent outcomes. They need no numpy, which is slow to import."""

from dataclasses import dataclass
from math import sqrt
from statistics import NormalDist


@dataclass(frozen=True)
class Interval:
    """A point estimate and its confidence bounds."""

    estimate: float
    low: float
    high: float


def compute_wilson_interval(proportion: float, sample_size: float, comparison_count: float = 1) -> Interval:
    """Return the Wilson score interval for a proportion of independent outcomes."""
    z_critical = compute_z_critical(comparison_count)
    shrinkage = 1 + z_critical**2 / sample_size
    center = (proportion + z_critical**2 / (2 * sample_size)) / shrinkage
    variance = proportion * (1 - proportion) / sample_size + z_critical**2 / (4 * sample_size**2)
    half_width = z_critical * sqrt(variance) / shrinkage
    low = 0.0 if proportion == 0 else center - half_width
    high = 1.0 if proportion == 1 else center + half_width
    return Interval(proportion, low, high)


def subtract_intervals(first: Interval, second: Interval, correlation: float = 0) -> Interval:
    """Return Newcombe's interval for `first - second`, from two proportions' intervals and their correlation."""

    def combine_margins(first_margin: float, second_margin: float) -> float:
        return sqrt(max(0.0, first_margin**2 - 2 * correlation * first_margin * second_margin + second_margin**2))

    estimate = first.estimate - second.estimate
    lower_margin = combine_margins(first.estimate - first.low, second.high - second.estimate)
    upper_margin = combine_margins(first.high - first.estimate, second.estimate - second.low)
    return Interval(estimate, max(-1.0, estimate - lower_margin), min(1.0, estimate + upper_margin))


def compute_z_critical(comparison_count: float) -> float:
    """Return the two-sided normal critical value at level `0.05 / comparison_count`."""
    return NormalDist().inv_cdf(get_upper_quantile(comparison_count))


def get_upper_quantile(comparison_count: float) -> float:
    """Return the quantile of a two-sided critical value at level `0.05 / comparison_count`."""
    return 1 - 0.025 / comparison_count
