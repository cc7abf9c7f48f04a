"""Sequential tests: the sample sizes at which a run checks whether it can stop, and a permutation test that stops.

A run that may stop at any planned size passes the number of sizes as `comparison_count` to every estimate. This
Bonferroni correction keeps the 95% coverage wherever the run stops.
"""

from collections.abc import Sequence

_FINAL_EXCEEDANCE_COUNT = 5
_FIRST_SAMPLE_SIZE = 16
_MIN_FINAL_GROWTH_FACTOR = 1.25


def plan_sample_sizes(max_size: int) -> list[int]:
    """Return the sample sizes for early-stopping checks: 16, 32, 64, ... up to 80% of `max_size`, then `max_size`."""
    sizes = []
    size = _FIRST_SAMPLE_SIZE
    while _MIN_FINAL_GROWTH_FACTOR * size <= max_size:
        sizes.append(size)
        size *= 2
    return [*sizes, max_size]


def compute_permutation_p_value(exceedances: Sequence[bool]) -> tuple[float, bool]:
    """Return the sequential Monte Carlo p-value of Besag and Clifford (1991), and whether it is final.

    `exceedances` says, for each random draw in order, whether it is at least as extreme as the observation. The test
    ends at the fifth exceedance. Before that, the result is the largest p-value that further draws could give, so it is
    valid to stop as soon as it is small enough.
    """
    draw_numbers = [number for number, is_exceeded in enumerate(exceedances, start=1) if is_exceeded]
    if len(draw_numbers) >= _FINAL_EXCEEDANCE_COUNT:
        return _FINAL_EXCEEDANCE_COUNT / draw_numbers[_FINAL_EXCEEDANCE_COUNT - 1], True
    return _FINAL_EXCEEDANCE_COUNT / (len(exceedances) + _FINAL_EXCEEDANCE_COUNT - len(draw_numbers)), False
