"""Synthetic flight calls, with random pitch contours of the main types."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from arud.arrays import Array, Samples
from arud.synthesis.signals import (
    RATE_HZ,
    add_reverberation,
    db_to_amplitude,
    draw_log_uniform,
    generate_drift,
    generate_envelope,
    generate_ramp,
    generate_tone,
)


@dataclass(frozen=True)
class Sound:
    """A short sound, with the time of its centre from its first sample, and its mean pitch."""

    samples: Samples
    centre_s: float
    freq_hz: float


def synthesize_thrush_call(rng: Generator, rising_probability: float = 0.58) -> Sound:
    """Return a call in the low band. With `rising_probability`, it is a Swainson's Thrush's."""
    if rng.random() < rising_probability:
        family = "rising"
        ramp = generate_ramp(rng.triangular(0.09, 0.2, 0.33))
    else:
        family = str(rng.choice(["arched", "falling", "buzzy"]))
        ramp = generate_ramp(rng.uniform(0.15, 0.32))
    buzz_hz: Array = ramp ** rng.uniform(1, 4) * rng.uniform(0, 220) * (rng.random() < 0.55)
    if family == "rising":  # Swainson's Thrush: a quick rise that levels off
        onset = np.exp(-ramp / rng.uniform(0.04, 0.3)) * rng.uniform(50, 500)
        droop = np.maximum(ramp - rng.uniform(0.5, 1), 0) ** 2 * rng.uniform(0, 1500)
        pitch_hz = rng.triangular(2250, 2750, 3700) + ramp * rng.uniform(50, 520) - onset - droop
    elif family == "arched":  # Gray-cheeked Thrush: up steeply, then a long fall
        apex = rng.uniform(0.15, 0.45)
        rise = (np.maximum(apex - ramp, 0) / apex) ** 2 * rng.uniform(400, 1400)
        fall = (np.maximum(ramp - apex, 0) / (1 - apex)) ** rng.uniform(1, 2) * rng.uniform(
            400, 1400
        )
        pitch_hz = rng.uniform(3300, 4800) - rise - fall
    elif family == "falling":  # Hermit Thrush and Veery
        onset = np.exp(-ramp / 0.06) * rng.uniform(0, 500)
        pitch_hz = (
            rng.uniform(2700, 4100) - ramp ** rng.uniform(0.7, 2) * rng.uniform(250, 800) - onset
        )
    else:  # Wood Thrush: level, and rough throughout
        pitch_hz = rng.uniform(2700, 3900) + (ramp - 0.5) * rng.uniform(-500, 500)
        buzz_hz = np.full_like(ramp, rng.uniform(130, 320))
    pitch_hz += generate_drift(rng, len(ramp), 25) * rng.uniform(3, 30)
    tone = generate_tone(pitch_hz + buzz_hz * _generate_vibrato(len(ramp), rng.uniform(45, 170)))
    return _apply_outdoor_acoustics(rng, tone, pitch_hz)


def synthesize_warbler_call(rng: Generator) -> Sound:
    """Return a call in the high band: a sweep, an arch or a zigzag, of one or two tones."""
    is_long = rng.random() < 0.35
    ramp = generate_ramp(rng.uniform(0.12, 0.33) if is_long else rng.uniform(0.045, 0.12))
    slope_hz = rng.choice([-1, 1]) * rng.uniform(400, 2200)
    pitch_hz = rng.uniform(5900, 8800) + (ramp - 0.5) * slope_hz
    pitch_hz += ((2 * ramp - 1) ** 2 - 0.33) * rng.uniform(-900, 900)
    pitch_hz += generate_drift(rng, len(ramp), 30) * rng.uniform(10, 110)
    ripple_hz = _generate_vibrato(len(ramp), draw_log_uniform(rng, 35, 160)) * rng.uniform(80, 550)
    contour_hz = pitch_hz + ripple_hz * (rng.random() < 0.65)
    if not is_long and rng.random() < 0.35:  # a buzz, or a deep zigzag, about a level pitch
        pitch_hz = rng.uniform(5800, 8200) + (ramp - 0.5) * rng.uniform(-700, 700)
        contour_hz = pitch_hz + _generate_vibrato(
            len(ramp), draw_log_uniform(rng, 45, 220)
        ) * rng.uniform(350, 1000)
    tone = generate_tone(contour_hz)
    if rng.random() < 0.45:
        tone += generate_tone(contour_hz + rng.uniform(450, 1100)) * db_to_amplitude(
            rng.uniform(-10, 0)
        )
    return _apply_outdoor_acoustics(rng, tone, pitch_hz)


def synthesize_buzz_call(rng: Generator) -> Sound:
    """Return a short, deeply modulated call like a Common Yellowthroat's, which resembles noise."""
    ramp = generate_ramp(rng.uniform(0.045, 0.1))
    pitch_hz = rng.uniform(5700, 7200) + (ramp - 0.5) * rng.uniform(-700, 500)
    depth_hz = rng.uniform(600, 1400) * np.exp(generate_drift(rng, len(ramp), 40) * 0.15)
    tone = generate_tone(pitch_hz + depth_hz * _generate_vibrato(len(ramp), rng.uniform(110, 260)))
    return _apply_outdoor_acoustics(rng, tone, pitch_hz)


def _generate_vibrato(sample_count: int, rate_hz: float) -> Samples:
    radians_per_sample = np.float32(2 * np.pi * rate_hz / RATE_HZ)
    return np.sin(np.arange(sample_count, dtype=np.float32) * radians_per_sample)


def _apply_outdoor_acoustics(rng: Generator, tone: Samples, pitch_hz: Array) -> Sound:
    """Give `tone` a fluctuating envelope and, sometimes, reverberation."""
    amplitude = generate_envelope(len(tone), rng.uniform(0.1, 0.5), rng.uniform(0.15, 0.6))
    amplitude *= np.exp(generate_drift(rng, len(tone), 30) * rng.uniform(0.05, 0.35))
    samples = tone * amplitude
    if rng.random() < 0.6:
        samples = add_reverberation(rng, samples, rng.uniform(0.03, 0.3), rng.uniform(-22, -3))
    centre_s = np.average(np.arange(len(tone)), weights=amplitude) / RATE_HZ
    return Sound(samples, float(centre_s), float(np.average(pitch_hz, weights=amplitude)))
