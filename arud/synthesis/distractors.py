"""Distractors: synthetic sounds that are not flight calls, but can be mistaken for them.

Each function that takes `sample_count` returns a track of that length, at an arbitrary level.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from arud.arrays import Array, Samples
from arud.synthesis.calls import Sound
from arud.synthesis.signals import (
    RATE_HZ,
    add_reverberation,
    apply_band_pass,
    count_samples,
    db_to_amplitude,
    draw_log_uniform,
    generate_drift,
    generate_envelope,
    generate_noise,
    generate_ramp,
    generate_tone,
    mix_into,
)

# Ranges of duration (s), pitch (Hz) and sweep (log ratio) that no flight call falls within.
_WHISTLE_RANGES = np.array(
    [
        (0.015, 0.06, 2000, 4800, 0, 0.5),
        (0.01, 0.05, 5000, 10_000, 0, 0.03),
        (0.5, 1.2, 1800, 8000, 0, 0.5),
        (0.05, 0.4, 1400, 2000, 0, 0.3),
        (0.05, 0.3, 2300, 4600, 0.5, 1.0),
    ]
)


def synthesize_peepers(rng: Generator, sample_count: int) -> Samples:
    """Return spring peepers, which resemble a Swainson's Thrush but each repeat one note."""
    track = np.zeros(sample_count, np.float32)
    for _ in range(round(draw_log_uniform(rng, 1, 12))):
        ramp = generate_ramp(rng.uniform(0.07, 0.19))
        pitch = rng.uniform(2400, 3100) + ramp ** rng.uniform(0.5, 1.2) * rng.uniform(120, 480)
        tone = generate_tone(pitch) + generate_tone(2 * pitch) * db_to_amplitude(
            rng.uniform(-45, -15)
        )
        peep = tone * generate_envelope(len(ramp), rng.uniform(0.1, 0.7), rng.uniform(0.05, 0.25))
        peep = add_reverberation(rng, peep, rng.uniform(0.1, 0.7), rng.uniform(-15, 4))
        _mix_repeatedly(
            rng, track, peep * db_to_amplitude(rng.uniform(-20, 0)), rng.uniform(0.45, 1.15), 0.08
        )
    return track


def synthesize_crickets(rng: Generator, sample_count: int) -> Samples:
    """Return a few crickets of one species: regular chirps, each a train of pulses."""
    track = np.zeros(sample_count, np.float32)
    carrier_hz = draw_log_uniform(rng, 2000, 9000)
    pulse_s = draw_log_uniform(rng, 0.008, 0.05)
    pulse_count = round(draw_log_uniform(rng, 2, 30))
    for _ in range(rng.integers(1, 4)):
        ramp = generate_ramp(pulse_s * rng.uniform(0.45, 0.85))
        pitch = carrier_hz * rng.uniform(0.94, 1.06) * (1 - ramp * rng.uniform(0, 0.1))
        pulse = np.pad(
            generate_tone(pitch) * generate_envelope(len(ramp), 0.4, 0.4),
            (0, count_samples(pulse_s) - len(ramp)),
        )
        chirp = np.tile(pulse, pulse_count) * generate_envelope(
            len(pulse) * pulse_count, rng.uniform(0.05, 0.5), 0.05
        )
        period_s = pulse_s * pulse_count + draw_log_uniform(rng, 0.08, 1.0)
        _mix_repeatedly(
            rng,
            track,
            chirp * db_to_amplitude(rng.uniform(-12, 0)),
            period_s,
            rng.uniform(0.01, 0.2),
        )
    return track


def synthesize_rasps(rng: Generator, sample_count: int) -> Samples:
    """Return bursts of band-limited noise, like katydids, rustles and hisses."""
    track = np.zeros(sample_count, np.float32)
    centre_hz, width_hz = draw_log_uniform(rng, 2000, 10_500), draw_log_uniform(rng, 900, 6000)
    size = count_samples(draw_log_uniform(rng, 0.02, 0.5))
    modulation = 1 + rng.random() * generate_tone(np.full(size, draw_log_uniform(rng, 15, 250)))
    shape = generate_envelope(size, rng.uniform(0.05, 0.5), rng.uniform(0.1, 0.6)) * modulation
    for _ in range(3):
        burst = apply_band_pass(generate_noise(rng, size), centre_hz, width_hz) * shape
        _mix_repeatedly(rng, track, burst, draw_log_uniform(rng, 0.6, 8), rng.uniform(0.02, 0.4))
    return track


def synthesize_drops(rng: Generator, sample_count: int) -> Samples:
    """Return resonant impulses, like rain on a housing, drips and ticks."""
    track = np.zeros(sample_count, np.float32)
    drops_per_s = draw_log_uniform(rng, 0.5, 40)
    for _ in range(8):
        ramp = generate_ramp(draw_log_uniform(rng, 0.004, 0.1))
        pitch = draw_log_uniform(rng, 1500, 10_000) * (
            1 + ramp * rng.uniform(0, 0.25) * rng.integers(2)
        )
        ring = generate_tone(pitch) + generate_tone(pitch * rng.uniform(0.4, 2.5)) * rng.random()
        drop = ring * np.exp(-5 * ramp) + generate_noise(rng, len(ramp)) * np.exp(
            -25 * ramp
        ) * rng.uniform(0, 2)
        for start in rng.integers(
            0, sample_count, rng.poisson(drops_per_s / 8 * sample_count / RATE_HZ)
        ).tolist():
            mix_into(track, drop * db_to_amplitude(rng.normal(0, 7)), start)
    return track


def synthesize_beeps(rng: Generator, sample_count: int) -> Samples:
    """Return steady tones with abrupt onsets, like recorders, alarms and reversing lorries."""
    track = np.zeros(sample_count, np.float32)
    for _ in range(rng.integers(1, 3)):
        size = count_samples(draw_log_uniform(rng, 0.03, 0.8))
        pitch = np.full(size, draw_log_uniform(rng, 900, 9500))
        tone = _generate_harmonics(pitch, rng.random(rng.choice([1, 1, 3, 6])) ** 2 + 0.05)
        edge = min(0.4, count_samples(draw_log_uniform(rng, 0.001, 0.03)) / size)
        period_s = size / RATE_HZ + draw_log_uniform(rng, 0.08, 5)
        _mix_repeatedly(rng, track, tone * generate_envelope(size, edge, edge), period_s, 0)
    return track


def synthesize_codec_artifact(rng: Generator) -> Sound:
    """Return what a lossy codec leaves of faint noise: a pure tone, one or two frames long."""
    size, pitch_hz = (
        count_samples(rng.triangular(0.02, 0.05, 0.09)),
        draw_log_uniform(rng, 2500, 10_500),
    )
    edge = rng.uniform(0.25, 0.5)
    tone = generate_tone(np.full(size, pitch_hz)) * generate_envelope(size, edge, edge)
    return Sound(tone, size / RATE_HZ / 2, pitch_hz)


def synthesize_sirens(rng: Generator, sample_count: int) -> Samples:
    """Return a harmonic tone whose pitch sweeps or alternates periodically."""
    cycle: Array = np.arange(sample_count) / RATE_HZ * draw_log_uniform(rng, 0.12, 6) % 1
    apex = rng.uniform(0.1, 0.9)
    sweep: Array = np.interp(cycle, [0, apex, 1], [0, 1, 0]) ** rng.uniform(0.4, 1.2)
    if rng.random() < 0.2:
        sweep = (cycle > 0.5) * 0.3
    pitch = rng.uniform(400, 1000) * (1 + sweep * rng.uniform(0.5, 1.6))
    sound = _generate_harmonics(
        pitch, rng.uniform(0.2, 1, 6) * rng.uniform(0.3, 0.9) ** np.arange(6)
    )
    return sound * np.exp(generate_drift(rng, sample_count, 5) * rng.uniform(0, 0.6))


def synthesize_whines(rng: Generator, sample_count: int) -> Samples:
    """Return long tones that drift and flutter, like turbines, brakes and wind in wires."""
    drift = generate_drift(rng, sample_count, draw_log_uniform(rng, 0.1, 3)) * draw_log_uniform(
        rng, 0.003, 0.08
    )
    pitch = draw_log_uniform(rng, 1200, 9000) * np.exp(drift)
    flutter = np.exp(
        generate_drift(rng, sample_count, draw_log_uniform(rng, 1, 20)) * rng.uniform(0.2, 1)
    )
    return _generate_harmonics(pitch, rng.uniform(0.1, 1, rng.integers(1, 4))) * flutter


def synthesize_gusts(rng: Generator, sample_count: int) -> Samples:
    """Return broadband noise of varying level, like wind and passing traffic."""
    sound = apply_band_pass(
        generate_noise(rng, sample_count),
        draw_log_uniform(rng, 500, 8000),
        draw_log_uniform(rng, 800, 9000),
    )
    return sound * np.exp(
        generate_drift(rng, sample_count, draw_log_uniform(rng, 0.3, 15)) * rng.uniform(0.3, 1.2)
    )


def synthesize_drones(rng: Generator, sample_count: int) -> Samples:
    """Return steady bands of noise, like a distant insect chorus, which mask parts of a call."""
    track = np.zeros(sample_count, np.float32)
    for _ in range(rng.integers(1, 5)):
        band = apply_band_pass(
            generate_noise(rng, sample_count),
            rng.uniform(2200, 10_000),
            draw_log_uniform(rng, 200, 1500),
        )
        track += band * db_to_amplitude(rng.uniform(-25, 0))
    return track


def synthesize_cries(rng: Generator, sample_count: int) -> Samples:
    """Return gliding harmonic series, like barks, voices, horns and hinges."""
    track = np.zeros(sample_count, np.float32)
    base_hz = draw_log_uniform(rng, 300, 2200)
    amplitudes = rng.uniform(0.3, 1, min(12, int(9000 / base_hz)))
    amplitudes *= rng.uniform(0.6, 1) ** np.arange(len(amplitudes))
    for _ in range(3):
        ramp = generate_ramp(draw_log_uniform(rng, 0.06, 0.7))
        bend = generate_drift(rng, len(ramp), 10) * rng.uniform(0, 0.08) + ramp * rng.uniform(
            -0.25, 0.25
        )
        arch = (2 * ramp - 1) ** 2 * rng.uniform(0, 0.25)
        cry = _generate_harmonics(base_hz * np.exp(bend - arch), amplitudes)
        cry *= generate_envelope(len(ramp), rng.uniform(0.05, 0.4), rng.uniform(0.1, 0.6))
        _mix_repeatedly(rng, track, cry, draw_log_uniform(rng, 1.5, 8), 0.3)
    return track


def synthesize_whistles(rng: Generator, sample_count: int) -> Samples:
    """Return single notes that are too short, long, low or steep for a flight call."""
    track = np.zeros(sample_count, np.float32)
    for _ in range(4):
        min_duration_s, max_duration_s, low_hz, high_hz, min_sweep, max_sweep = rng.choice(
            _WHISTLE_RANGES
        )
        ramp = generate_ramp(rng.uniform(min_duration_s, max_duration_s))
        shape = (
            ramp
            - 0.5
            + ((2 * ramp - 1) ** 2 - 0.5) * rng.normal(0, 0.4)
            + generate_drift(rng, len(ramp), 15) / 12
        )
        sweep = rng.choice([-1, 1]) * rng.uniform(min_sweep, max_sweep)
        note = generate_tone(draw_log_uniform(rng, low_hz, high_hz) * np.exp(sweep * shape))
        note *= generate_envelope(len(ramp), rng.uniform(0.1, 0.5), rng.uniform(0.1, 0.5))
        _mix_repeatedly(
            rng,
            track,
            note * db_to_amplitude(rng.uniform(-10, 0)),
            draw_log_uniform(rng, 1.5, 10),
            0.3,
        )
    return track


def synthesize_songs(rng: Generator, sample_count: int) -> Samples:
    """Return birdsong: notes that each resemble a flight call, but form rapid phrases."""
    track = np.zeros(sample_count, np.float32)
    base_hz = draw_log_uniform(rng, 2200, 7500)
    max_pause_s = rng.choice([0.1, 0.25])
    notes = []
    for _ in range(rng.integers(1, 5)):
        ramp = generate_ramp(draw_log_uniform(rng, 0.03, 0.22))
        bend = ramp * rng.uniform(-0.4, 0.4) + generate_drift(rng, len(ramp), 25) * rng.uniform(
            0, 0.1
        )
        note = generate_tone(base_hz * rng.uniform(0.8, 1.3) * np.exp(bend)) * generate_envelope(
            len(ramp), 0.2, 0.3
        )
        notes.append(np.pad(note, (0, count_samples(rng.uniform(0.02, max_pause_s)))))
    order = np.sort(rng.integers(len(notes), size=rng.integers(5, 16)))
    order = rng.permutation(order) if rng.random() < 0.4 else order
    phrase = np.concatenate([notes[index] for index in order])
    _mix_repeatedly(rng, track, phrase, len(phrase) / RATE_HZ + rng.uniform(0.3, 3), 0.05)
    return track


# The relative frequency with which each distractor is drawn.
_DISTRACTOR_WEIGHTS: dict[Callable[[Generator, int], Samples], float] = {
    synthesize_peepers: 3,
    synthesize_crickets: 2,
    synthesize_rasps: 1.5,
    synthesize_drops: 2,
    synthesize_beeps: 1.5,
    synthesize_sirens: 1,
    synthesize_whines: 1,
    synthesize_gusts: 1,
    synthesize_drones: 3,
    synthesize_cries: 1.5,
    synthesize_whistles: 1.5,
    synthesize_songs: 2,
}


def synthesize_random_distractor(rng: Generator, sample_count: int) -> Samples:
    """Return one randomly chosen distractor, sometimes with reverberation."""
    weights = np.array(list(_DISTRACTOR_WEIGHTS.values()))
    synthesize = list(_DISTRACTOR_WEIGHTS)[rng.choice(len(weights), p=weights / weights.sum())]
    track = synthesize(rng, sample_count)
    if synthesize is not synthesize_peepers and rng.random() < 0.4:
        track = add_reverberation(rng, track, rng.uniform(0.05, 0.6), rng.uniform(-15, 5))[
            :sample_count
        ]
    return track


def _generate_harmonics(pitch_hz: Array, amplitudes: Array) -> Samples:
    sound = np.zeros(len(pitch_hz), np.float32)
    for harmonic, amplitude in enumerate(amplitudes.tolist(), 1):
        sound += amplitude * generate_tone(harmonic * pitch_hz)
    return sound


def _mix_repeatedly(
    rng: Generator, track: Samples, sound: Samples, period_s: float, jitter: float
) -> None:
    """Add `sound` throughout `track`. `jitter` is the relative deviation of its period."""
    start_s = -rng.random() * period_s
    while start_s * RATE_HZ < len(track):
        mix_into(track, sound * db_to_amplitude(rng.normal(0, 1.5)), round(start_s * RATE_HZ))
        start_s += period_s * max(0.3, rng.normal(1, jitter))
