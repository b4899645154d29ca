"""Tests of the streaming front end."""

import numpy as np
import pytest

from arud.features.stream import compute_feature_steps
from arud.training.recipe import FRONT_ENDS
from tests.support.scenes import split_randomly


def compute_features(blocks, rate_hz, profile="streaming"):
    steps = compute_feature_steps(blocks, rate_hz, FRONT_ENDS[profile])
    return np.concatenate([step.features for step in steps])


@pytest.mark.parametrize("profile", FRONT_ENDS)
@pytest.mark.parametrize("rate_hz", [24_000, 44_100, 48_000, 88_200, 192_000])
@pytest.mark.parametrize("seed", range(3))
def test_is_bit_identical_for_any_block_boundaries(profile, rate_hz, seed):
    rng = np.random.default_rng(seed)
    samples = rng.standard_normal(rng.integers(100, 5 * rate_hz), np.float32) / 100
    expected = compute_features([samples], rate_hz, profile)
    assert expected.any()
    actual = compute_features(split_randomly(rng, samples, 30), rate_hz, profile)
    assert np.array_equal(actual, expected)


def test_is_independent_of_gain(night):
    loud = compute_features([night * 10], 24_000)
    quiet = compute_features([night * 0.1], 24_000)
    assert np.abs(loud - quiet).mean() < 0.005


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, 1e30])
def test_recovers_from_invalid_sample(night, invalid_value):
    corrupt = night.copy()
    corrupt[1000] = invalid_value
    actual, expected = compute_features([corrupt], 48_000), compute_features([night], 48_000)
    np.testing.assert_allclose(actual[-1000:], expected[-1000:], atol=1e-4)
