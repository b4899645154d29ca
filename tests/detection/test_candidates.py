"""Tests of the frequency that a candidate gets."""

import numpy as np
import pytest

from arud import detect_file
from arud.detection.candidates import FrequencyEstimator
from arud.features.stream import compute_feature_steps, count_lead_frames
from arud.synthesis.signals import (
    RATE_HZ,
    generate_envelope,
    generate_noise,
    generate_ramp,
    generate_tone,
    mix_into,
)


@pytest.mark.parametrize("neighbour_offset_s", [-0.5, 0.35])
def test_estimates_frequency_of_faint_call_beside_loud_one(model, neighbour_offset_s):
    front_end = model.card.front_end
    tone = generate_tone(2800 + 200 * generate_ramp(0.2))
    tone *= generate_envelope(len(tone), 0.2, 0.2)
    for seed in range(10):
        samples = generate_noise(np.random.default_rng(seed), 3 * RATE_HZ)
        mix_into(samples, 0.35 * tone, round(1.9 * RATE_HZ))
        mix_into(samples, 5 * tone, round((1.9 + neighbour_offset_s) * RATE_HZ))
        estimator = FrequencyEstimator(front_end.mel, 1000, -count_lead_frames(front_end))
        for step in compute_feature_steps([samples / 100], RATE_HZ, front_end):
            estimator.push(step.features)
        freq_hz = estimator.estimate_frequency_hz(round(2 * front_end.mel.frames_per_s), "low")
        assert freq_hz == pytest.approx(2900, abs=150)


@pytest.mark.parametrize("time_s", [6.89, 25.02])
def test_estimates_frequency_of_faint_thrush_in_real_night(data, time_s):
    peaks = detect_file(data / "birdvox/unit03-30s.wav", threshold=0.04)
    (peak,) = (peak for peak in peaks if abs(peak.time_s - time_s) < 0.05)
    assert peak.freq_hz == pytest.approx(2900, abs=100)
