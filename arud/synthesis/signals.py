"""Signal generators and effects from which synthetic sounds are built. All are at `RATE_HZ`."""

import numpy as np
import scipy.fft
from numpy.random import Generator

from arud.arrays import Array, Samples

RATE_HZ = 24_000
_CROSSFADE_S = 0.01


def draw_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Return a random number between `low` and `high` whose logarithm is uniform."""
    return float(low * (high / low) ** rng.random())


def db_to_amplitude(level_db: float) -> float:
    """Convert decibels to an amplitude ratio."""
    return float(10 ** (level_db / 20))


def count_samples(duration_s: float) -> int:
    """Return the number of samples in `duration_s`, which is at least 2."""
    return max(2, round(duration_s * RATE_HZ))


def generate_ramp(duration_s: float) -> Samples:
    """Return a linear ramp from 0 to 1 that lasts `duration_s`."""
    return np.linspace(0, 1, count_samples(duration_s), dtype=np.float32)


def generate_noise(rng: Generator, sample_count: int) -> Samples:
    """Return white Gaussian noise with an RMS of 1."""
    return rng.standard_normal(sample_count, dtype=np.float32)


def generate_drift(rng: Generator, sample_count: int, knots_per_s: float) -> Samples:
    """Return a piecewise linear curve through standard normal values, `knots_per_s` a second."""
    knots = rng.standard_normal(int(sample_count / RATE_HZ * knots_per_s) + 2)
    positions = np.linspace(0, len(knots) - 1, sample_count)
    return np.interp(positions, np.arange(len(knots)), knots).astype(np.float32)


def generate_tone(freq_hz: Array) -> Samples:
    """Return a sine wave with one frequency for each sample. It is silent where it would alias."""
    cycles = np.cumsum(freq_hz, dtype=np.float64) / RATE_HZ
    phase = (cycles - np.floor(cycles)).astype(np.float32) * np.float32(2 * np.pi)
    return np.sin(phase) * (freq_hz < RATE_HZ / 2)


def generate_envelope(sample_count: int, attack: float, release: float) -> Samples:
    """Return a raised-cosine envelope. `attack` and `release` are fractions of its length."""
    position = np.linspace(0, 1, sample_count, dtype=np.float32)
    ramp = np.minimum(np.minimum(position / attack, (1 - position) / release), 1)
    return np.sin(ramp * np.float32(np.pi / 2)) ** 2


def apply_band_pass(sound: Samples, centre_hz: float, width_hz: float) -> Samples:
    """Return `sound` after a zero-phase filter that is 6 dB down at `centre_hz` ± `width_hz`/2."""
    fft_size = scipy.fft.next_fast_len(len(sound), real=True)
    bins_hz = np.fft.rfftfreq(fft_size, 1 / RATE_HZ).astype(np.float32)
    response = 1 / (1 + ((bins_hz - centre_hz) / (width_hz / 2)) ** 4)
    return scipy.fft.irfft(scipy.fft.rfft(sound, fft_size) * response, fft_size)[: len(sound)]


def add_reverberation(rng: Generator, sound: Samples, decay_s: float, level_db: float) -> Samples:
    """Return `sound` with a diffuse tail, which makes it longer by `decay_s`.

    Args:
        rng: The source of the impulse response.
        sound: The direct sound.
        decay_s: The time in which the tail falls by 35 dB.
        level_db: The energy of the tail, relative to the direct sound.
    """
    response = generate_noise(rng, count_samples(decay_s)) * np.exp(-4 * generate_ramp(decay_s))
    response *= db_to_amplitude(level_db) / np.linalg.norm(response)
    response[0] += 1
    sample_count = len(sound) + len(response)
    fft_size = scipy.fft.next_fast_len(sample_count, real=True)
    spectrum = scipy.fft.rfft(sound, fft_size) * scipy.fft.rfft(response, fft_size)
    return scipy.fft.irfft(spectrum, fft_size)[:sample_count]


def mix_into(track: Array, sound: Array, start_index: int) -> None:
    """Add `sound` to `track` in place, from `start_index`. What falls outside is dropped."""
    track_slice, sound_slice = _find_overlap(track, sound, start_index)
    track[track_slice] += sound[sound_slice]


def crossfade_into(track: Samples, sound: Samples, start_index: int, weight: float = 1.0) -> None:
    """Replace part of `track` by `sound` in place, with equal-power fades at both ends.

    `weight` is the amplitude of `sound`; the track is attenuated so that the powers sum to 1.
    """
    fade_fraction = min(0.5, count_samples(_CROSSFADE_S) / len(sound))
    weights = weight * np.sqrt(generate_envelope(len(sound), fade_fraction, fade_fraction))
    track_slice, sound_slice = _find_overlap(track, sound, start_index)
    track[track_slice] *= np.sqrt(1 - np.minimum(weights[sound_slice] ** 2, 1))
    track[track_slice] += (weights * sound)[sound_slice]


def _find_overlap(track: Array, sound: Array, start_index: int) -> tuple[slice, slice]:
    """Return the slices of `track` and `sound` that overlap if `sound` starts at `start_index`."""
    start = min(max(start_index, 0), len(track))
    end = max(min(start_index + len(sound), len(track)), start)
    return slice(start, end), slice(max(start - start_index, 0), max(end - start_index, 0))
