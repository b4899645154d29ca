"""Call rates, and confidence intervals that allow for bursts and for the error of the effort."""

import math
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import NamedTuple

from arud.domain.bands import BANDS, Band
from arud.domain.time import HOUR_S
from arud.hub.counts.effort import BandScope, Effort, ModelEffort, sum_scope_effort

BLOCK_S = 300  # dispersion is estimated from the counts in blocks of this length
# Pages show no rate for less usable time: two calls in three seconds would dominate every chart.
MIN_RATED_S = 600
# The result of `compute_count_interval` for no calls, which needs no SciPy.
ZERO_COUNT_INTERVAL = (0.0, 3.689)  # the exact Poisson interval of a count of zero
_NORMAL_QUANTILE = 1.96  # of a two-sided 95 % interval

UNNAMEABLE_REASON = "the models in use are not known to name it"


class Rate(NamedTuple):
    """Calls per effective hour, with the bounds of the 95 % confidence interval."""

    value: float
    low: float
    high: float


def compute_rate(call_count: float, effective_s: float) -> float:
    """Return calls per hour. `effective_s` must be positive."""
    # Multiplying first is exact, which matters when a rate equals an alert's threshold.
    return call_count * HOUR_S / effective_s


def compute_combined_rate(
    usable_calls: Mapping[Band, int], efforts: Mapping[Band, Effort]
) -> float | None:
    """Return the sum of the bands' rates, or None if a band has less than `MIN_RATED_S`."""
    if any(efforts[band].usable_s < MIN_RATED_S for band in BANDS):
        return None
    return sum(compute_rate(usable_calls[band], efforts[band].effective_s) for band in BANDS)


def estimate_rate(call_count: int, low_count: float, high_count: float, effort: Effort) -> Rate:
    """Return the rate, and an interval that adds the error of `effort` to that of the count.

    Args:
        low_count: The lower bound of the 95 % interval of `call_count`.
        high_count: Its upper bound.
        effort: Its `effective_s` must be positive. Its error is taken to be log-normal.
    """
    effective_s = effort.effective_s
    variance = effort.variance + effort.systematic_error_s**2
    if call_count and variance > 0:
        log_margin = _NORMAL_QUANTILE * math.sqrt(variance) / effective_s
        high_count = call_count * math.exp(
            math.hypot(math.log(high_count / call_count), log_margin)
        )
        if low_count > 0:
            low_log_margin = math.hypot(math.log(low_count / call_count), log_margin)
            low_count = call_count * math.exp(-low_log_margin)
    return Rate(
        compute_rate(call_count, effective_s),
        compute_rate(low_count, effective_s),
        compute_rate(high_count, effective_s),
    )


def explain_missing_effort(
    models: Collection[ModelEffort], label: str, scope: BandScope, min_usable_s: float
) -> str:
    """Return why `label` has less than `min_usable_s` of usable time, for pages and exports."""
    naming_models = [model for model in models if label in model.labels]
    if sum_scope_effort(naming_models, scope).usable_s >= min_usable_s:
        return "noise hid its pitch"
    if models and not naming_models:
        return UNNAMEABLE_REASON
    return "too little usable time"


def compute_count_interval(block_counts: Collection[int], usable_s: float) -> tuple[float, float]:
    """Return the 95 % confidence interval of the total of `block_counts`.

    It is the exact Poisson interval, widened by the overdispersion of the blocks.

    Args:
        block_counts: The number of calls in each block of `BLOCK_S` that has any.
        usable_s: The usable time of all blocks, including the empty ones.
    """
    total = sum(block_counts)
    if not total:
        return ZERO_COUNT_INTERVAL
    block_count = max(usable_s / BLOCK_S, len(block_counts), 2)
    squared_deviations = sum(count * count for count in block_counts) - total * total / block_count
    total_variance = squared_deviations * block_count / (block_count - 1)
    return _compute_quasi_poisson_interval(total, round(max(1, total_variance / total), 2))


@lru_cache(maxsize=100_000)
def _compute_quasi_poisson_interval(total: int, dispersion: float) -> tuple[float, float]:
    from scipy.special import gammaincinv  # slow to import, and most commands do not need it

    burst_count = total / dispersion
    lower_bound = float(gammaincinv(burst_count, 0.025))
    upper_bound = float(gammaincinv(burst_count + 1, 0.975))
    return round(dispersion * lower_bound, 3), round(dispersion * upper_bound, 3)
