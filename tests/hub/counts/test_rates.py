"""Rates and their confidence intervals."""

import numpy as np
import pytest
from scipy.stats import chi2

from arud.domain.time import HOUR_S
from arud.hub.counts.effort import Effort, compute_effort
from arud.hub.counts.rates import (
    BLOCK_S,
    MIN_RATED_S,
    compute_combined_rate,
    compute_count_interval,
    estimate_rate,
)
from arud.hub.sensitivity.probabilities import MIN_USABLE_PROBABILITY


def test_combined_rate_uses_effective_time_of_each_band():
    calls = {"low": 1, "high": 2}
    efforts = {"low": Effort(3600, 3600), "high": Effort(MIN_RATED_S, 300)}
    assert compute_combined_rate(calls, efforts) == 1 + 24
    assert compute_combined_rate(calls, efforts | {"high": Effort(MIN_RATED_S - 1, 300)}) is None


def test_interval_of_zero_calls_is_exact_poisson():
    assert compute_count_interval([], HOUR_S) == (0, round(chi2.ppf(0.975, 2) / 2, 3))


@pytest.mark.parametrize(("burst_count", "calls_per_burst"), [(20, 1), (20, 5), (100, 10)])
def test_interval_covers_true_mean_of_bursty_calls(burst_count, calls_per_burst):
    rng = np.random.default_rng(0)
    trial_count, duration_s = 500, 8 * HOUR_S
    covered_count = 0
    for _ in range(trial_count):
        burst_sizes = rng.geometric(1 / calls_per_burst, rng.poisson(burst_count))
        times_s = np.repeat(rng.uniform(0, duration_s, len(burst_sizes)), burst_sizes)
        times_s += rng.normal(0, 10, len(times_s))
        block_counts = np.unique(times_s // BLOCK_S, return_counts=True)[1].tolist()
        low, high = compute_count_interval(block_counts, duration_s)
        covered_count += low <= burst_count * calls_per_burst <= high
    assert 0.93 < covered_count / trial_count < 0.99


def test_interval_widens_with_the_correction_and_the_error_of_probes():
    def get_ratio(probability, error, reference_error=0):
        usable_s = np.full((8, 60), 60.0)
        errors = np.full(8, error), np.full(8, reference_error)
        effort = compute_effort(usable_s, np.full((8, 60), probability), *errors)
        rate = estimate_rate(10_000, 9_999.9, 10_000.1, effort)
        return rate.high / rate.value

    assert get_ratio(1, 0) == pytest.approx(1, abs=1e-4)
    assert get_ratio(1, 0.1) == pytest.approx(np.exp(1.96 * 0.1 / np.sqrt(8)))
    assert get_ratio(1, 0, reference_error=0.1) == pytest.approx(np.exp(1.96 * 0.1))
    assert get_ratio(0.5, 0) == pytest.approx(np.exp(1.96 * 0.2 * np.log(2)))


@pytest.mark.slow
@pytest.mark.parametrize(("burst_rate", "calls_per_burst"), [(2, 1), (10, 5), (300, 1), (100, 4)])
def test_interval_covers_true_rate_of_nights_with_varying_probability(burst_rate, calls_per_burst):
    """`burst_rate` is per hour. The estimated probabilities have both kinds of error."""
    rng = np.random.default_rng(0)
    night_count, hour_count = 250, 8
    minute_count = 60 * hour_count
    covered_count = 0
    for _ in range(night_count):
        losses = np.abs(rng.uniform(0, 1) + rng.normal(0, 0.02, minute_count).cumsum())
        burst_minutes = rng.integers(0, minute_count, rng.poisson(burst_rate * hour_count))
        minutes = np.repeat(burst_minutes, rng.geometric(1 / calls_per_burst, len(burst_minutes)))
        is_detected = rng.random(len(minutes)) < np.exp(-losses[minutes])

        errors = rng.uniform(0.02, 0.15, hour_count)
        probabilities = np.exp(-losses * rng.normal(1, 0.2)).reshape(hour_count, 60)
        probabilities = np.minimum(1, probabilities * rng.lognormal(0, errors)[:, np.newaxis])
        is_usable = probabilities >= MIN_USABLE_PROBABILITY
        effort = compute_effort(60.0 * is_usable, probabilities, errors, np.zeros(hour_count))
        if not effort.usable_s:
            night_count -= 1
            continue

        minutes = minutes[is_detected & is_usable.ravel()[minutes]]
        block_counts = np.unique(60 * minutes // BLOCK_S, return_counts=True)[1].tolist()
        interval = compute_count_interval(block_counts, effort.usable_s)
        rate = estimate_rate(len(minutes), *interval, effort)
        covered_count += rate.low <= burst_rate * calls_per_burst <= rate.high
    assert 0.9 <= covered_count / night_count < 0.995
