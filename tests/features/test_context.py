"""Tests of the rolling context."""

import tracemalloc

import numpy as np
import pytest

from arud.audio.reader import read_audio
from arud.features.context import LONG_GAP_S, QUANTILES_PERCENT, ContextTracker
from arud.features.stream import compute_feature_steps, create_context_tracker
from arud.training.recipe import FRONT_ENDS
from tests.support.scenes import split_randomly

RATE_HZ = 24_000
FRAMES_PER_S = 20
FRAMES_PER_MINUTE = 60 * FRAMES_PER_S


@pytest.fixture
def tracker():
    return ContextTracker(band_count=64, frames_per_s=FRAMES_PER_S, max_value=4)


def generate_drifting_features(rng, minutes):
    frame_count = minutes * FRAMES_PER_MINUTE
    levels = np.linspace(0.05, 0.25, frame_count)[:, None] * rng.uniform(0.5, 1, 64)
    return (rng.gamma(2, 1, (frame_count, 64)) * levels).clip(0, 4).astype(np.float32)


def average_to_32_bands(values):
    return values.reshape(*values.shape[:-1], 32, -1).mean(axis=-1)


def assert_matches_percentiles(context, features):
    expected = average_to_32_bands(np.percentile(features, QUANTILES_PERCENT, axis=0))
    tolerance = 0.01 * average_to_32_bands(np.ptp(features, axis=0))
    assert (np.abs(context - expected) <= tolerance).all()


def compute_contexts(samples):
    steps = compute_feature_steps([samples], RATE_HZ, FRONT_ENDS["streaming"])
    return [step.context for step in steps]


@pytest.mark.parametrize("minutes", [1, 7, 30, 31, 75])
def test_matches_percentiles_of_last_30_minutes(tracker, minutes):
    rng = np.random.default_rng(minutes)
    features = generate_drifting_features(rng, minutes)
    for block in split_randomly(rng, features, 50):
        tracker.push(block)
    assert_matches_percentiles(tracker.context, features[-30 * FRAMES_PER_MINUTE :])


@pytest.mark.parametrize("profile", FRONT_ENDS)
@pytest.mark.parametrize("gain", [0.1, 1])
def test_matches_percentiles_of_real_audio(data, profile, gain):
    front_end = FRONT_ENDS[profile]
    samples = np.tile(read_audio(data / "birdvox/unit03-30s.wav", RATE_HZ), 3) * np.float32(gain)
    tracker = create_context_tracker(front_end)
    steps = compute_feature_steps([samples], RATE_HZ, front_end, tracker)
    features = np.concatenate([step.features for step in steps])
    first_minute = features[features.any(axis=1)][: round(60 * front_end.mel.frames_per_s)]
    assert_matches_percentiles(tracker.context, first_minute)


def test_starts_as_zeros(tracker):
    assert not tracker.context.any()


def test_updates_at_warm_up_times_and_each_minute(tracker):
    update_times_s = []
    features = generate_drifting_features(np.random.default_rng(0), 3)
    for frame_count, frame in enumerate(features, 1):
        previous_context = tracker.context
        tracker.push(frame[None])
        if not np.array_equal(previous_context, tracker.context):
            update_times_s.append(frame_count / FRAMES_PER_S)
    assert update_times_s == [2, 4, 8, 16, 32, 60, 120, 180]


def test_is_causal(night):
    modified = night.copy()
    modified[10 * RATE_HZ :] *= np.float32(30) ** (np.arange(20 * RATE_HZ) // 5000 % 2)
    original_contexts, modified_contexts = compute_contexts(night), compute_contexts(modified)
    assert np.array_equal(original_contexts[:11], modified_contexts[:11])
    assert not np.array_equal(original_contexts[-1], modified_contexts[-1])


def test_ignores_dead_audio(night):
    silence = np.zeros(100 * RATE_HZ, np.float32)
    with_silence = np.concatenate([night[: 10 * RATE_HZ], silence, night[10 * RATE_HZ :]])
    actual, expected = compute_contexts(with_silence)[-1], compute_contexts(night)[-1]
    np.testing.assert_allclose(actual[1:-1], expected[1:-1], atol=0.02)


def test_resets_only_after_long_gap(tracker):
    features = generate_drifting_features(np.random.default_rng(0), 2)
    tracker.push(features)
    tracker.skip_gap(LONG_GAP_S - 1)
    assert tracker.context.any()
    tracker.skip_gap(1)
    assert not tracker.context.any()
    tracker.push(features[-FRAMES_PER_MINUTE:])
    assert_matches_percentiles(tracker.context, features[-FRAMES_PER_MINUTE:])


@pytest.mark.slow
def test_memory_is_bounded_once_window_is_full(tracker):
    features = generate_drifting_features(np.random.default_rng(0), 31)
    tracemalloc.start()
    tracker.push(features)
    full_window_bytes, _ = tracemalloc.get_traced_memory()
    for _ in range(5):
        tracker.push(features)
    final_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert final_bytes < 1.02 * full_window_bytes
