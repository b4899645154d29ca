"""Simulates the frequency response, codec and faults of a recorder."""

import io

import numpy as np
import scipy.signal
import soundfile
from numpy.random import Generator

from arud.arrays import Samples
from arud.synthesis.signals import RATE_HZ, count_samples, db_to_amplitude, draw_log_uniform

# Many real backgrounds are lossy and the real calls are not, so whole scenes are coded too.
_CODEC_PROBABILITY = 0.3
_MAX_CODED_DURATION_S = {"MP3": 7, "OGG": 22}  # MP3 is slow
_CODED_PEAK_DB = (-30, -3)  # a codec drops whatever its model considers inaudible


def simulate_recorder(rng: Generator, scene: Samples) -> Samples:
    """Return `scene` with a random frequency response and level, sometimes coded or clipped."""
    poles = [rng.uniform(0, 0.85) * np.exp(1j * rng.uniform(0, 1.8))]
    zeros = [rng.uniform(0, 0.8) * np.exp(1j * rng.uniform(0, np.pi))]
    filter_sections = scipy.signal.zpk2sos([*zeros, *np.conj(zeros)], [*poles, *np.conj(poles)], 1)
    scene = scipy.signal.sosfilt(filter_sections.astype(np.float32), scene)
    level = min(db_to_amplitude(rng.uniform(-85, -35)), 1.5 / (float(np.abs(scene).max()) + 1e-9))
    scene *= level
    keeps_faint_calls = level > db_to_amplitude(-85)  # when rounded to 16 bits
    codec = "MP3" if rng.random() < 0.35 else "OGG"
    if rng.random() < _CODEC_PROBABILITY and len(scene) < count_samples(
        _MAX_CODED_DURATION_S[codec]
    ):
        scene = _apply_codec(rng, scene, codec)
    elif rng.random() < 0.04:
        limit = scene.std() * rng.uniform(2, 6)
        scene = scene.clip(-limit, limit)
    if rng.random() < 0.15:
        scene = scene + np.float32(rng.normal(0, 0.02))
    scene = scene.clip(-1, 1)
    if rng.random() < 0.5 and keeps_faint_calls:
        scene = (np.rint(scene * 2**15) / 2**15).astype(np.float32)
    return scene


def _apply_codec(rng: Generator, scene: Samples, codec: str) -> Samples:
    encoded = io.BytesIO()
    scene = scene * (
        db_to_amplitude(rng.uniform(*_CODED_PEAK_DB)) / (float(np.abs(scene).max()) + 1e-9)
    )
    soundfile.write(encoded, scene, RATE_HZ, format=codec, compression_level=rng.uniform(0.2, 0.8))
    encoded.seek(0)
    return soundfile.read(encoded, dtype="float32")[0][: len(scene)]


def add_faults(rng: Generator, scene: Samples) -> None:
    """Add dropouts, level steps and overloads to `scene`, in place."""
    for _ in range(rng.poisson(len(scene) / RATE_HZ / 3)):
        start = rng.integers(len(scene))
        interval = scene[start : start + count_samples(draw_log_uniform(rng, 0.003, 3))]
        fault = rng.random()
        if fault < 0.4:
            interval[:] = 0
        elif fault < 0.8:
            interval *= db_to_amplitude(rng.uniform(-35, 35))
        else:
            interval[:] = np.clip(interval * 30, -8 * interval.std(), 8 * interval.std())
