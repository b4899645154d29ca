"""A bat's aliased pulses are not calls, and real calls in a row are not a pulse train."""

import numpy as np
import pytest

import arud
from arud.detection.pulse_trains import PulseTrainDetector
from tests.support.scenes import build_warbler_scene

RATE_HZ = 24_000
DURATION_S = 8


def generate_bat(start_hz, end_hz, pulse_s, interval_s, amplitude):
    """Return noise with downward sweeps, sampled without an anti-aliasing filter."""
    rng = np.random.default_rng(0)
    times_s = np.arange(round(pulse_s * RATE_HZ)) / RATE_HZ
    frequencies_hz = end_hz + (start_hz - end_hz) * np.exp(-times_s / 0.003)
    pulse = (
        np.sin(2 * np.pi * np.cumsum(frequencies_hz) / RATE_HZ) * np.hanning(len(times_s)) ** 0.5
    )
    echoes = rng.normal(0, 0.03, 1200) * np.exp(-np.arange(1200) / 240)
    echoes[0] = 1
    pulse = amplitude * np.convolve(pulse, echoes)
    samples = rng.normal(0, 0.0007, DURATION_S * RATE_HZ)
    for onset_s in np.arange(1, DURATION_S - 1, interval_s):
        start = round((onset_s + rng.normal(0, 0.08 * interval_s)) * RATE_HZ)
        samples[start : start + len(pulse)] += pulse
    return samples


def count_calls(samples, second_stage=None):
    return len(arud.detect_array(samples, RATE_HZ, second_stage=second_stage))


def disable_rejection(monkeypatch):
    monkeypatch.setattr(PulseTrainDetector, "is_in_train", lambda *arguments: False)


@pytest.mark.parametrize(
    "bat",
    [
        (24_000, 17_000, 0.016, 0.3, 0.002),
        (20_000, 17_000, 0.02, 0.8, 0.01),
        (37_000, 30_500, 0.02, 0.5, 0.002),
    ],
)
def test_rejects_aliased_pulses(monkeypatch, bat):
    samples = generate_bat(*bat)
    assert count_calls(samples) == 0
    disable_rejection(monkeypatch)
    assert count_calls(samples) > 1


def test_rejects_aliased_pulses_with_two_stages(monkeypatch, nighthawk):
    samples = generate_bat(24_000, 17_000, 0.016, 0.6, 0.002)
    assert count_calls(samples, "nighthawk") == 0
    disable_rejection(monkeypatch)
    assert count_calls(samples, "nighthawk") > 1


@pytest.mark.slow
def test_keeps_real_calls_in_a_row(monkeypatch, data):
    # One of these calls is as short as a pulse, so its exact copies are at the limit.
    calls = build_warbler_scene(data).reshape(-1, 2 * RATE_HZ)[:, 18_000:30_000]
    samples = np.repeat(calls, 4, axis=0).ravel()
    call_count = count_calls(samples)
    disable_rejection(monkeypatch)
    assert call_count >= 0.95 * count_calls(samples) > 3 * len(calls)
