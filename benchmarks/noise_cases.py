"""Real calls in a quiet background, and the same with real noise added."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from arud.audio.noise_floor import estimate_floor_dbfs
from arud.audio.reader import read_audio
from arud.datasets.corpus import load_corpus
from arud.datasets.separation import separate_clip
from arud.detection.levels import LevelMeter
from arud.domain.bands import BANDS, get_band
from arud.features.mel import MelSpectrogram
from arud.models.storage import load_detector_model
from arud.synthesis.signals import RATE_HZ, count_samples, db_to_amplitude, mix_into

CORPUS = Path(os.environ["ARUD_DATA"])
KINDS = ("rain", "wind", "traffic", "insects", "frogs")
RISES_DB = (3, 6)  # of the band's noise floor
SPACING_S = 2.5
LEVEL_SCALE_DB = 8  # of the exponential distribution of the calls' levels
MIN_LEVEL_DB = -4  # over the background in the call's cell; such a call is seldom found
MAX_GAIN_DB = 36  # a noise that needs more over the background to raise the floor is left out
MEL = load_detector_model().card.front_end.mel


class Case(NamedTuple):
    kind: str
    name: str
    samples: np.ndarray


def generate_background(rng, duration_s):
    """Return steady noise at -60 dBFS that falls by 3 dB an octave, as a still night does."""
    sample_count = count_samples(duration_s)
    gains = (1 + np.fft.rfftfreq(sample_count, 1 / RATE_HZ) / 1500) ** -0.5
    noise = np.fft.irfft(np.fft.rfft(rng.standard_normal(sample_count)) * gains, sample_count)
    return (noise / noise.std() * 1e-3).astype(np.float32)


def generate_quiet_scene(rng, split, band, duration_s):
    """Return real calls of `band`, at levels that are spread as a night's are.

    Low calls of the test split are a real night. Other splits use the training split's.
    """
    if (band, split) == ("low", "test"):
        night = read_audio(CORPUS / "birdvox/unit03-30s.wav", RATE_HZ)
        return np.resize(night, count_samples(duration_s))
    clips = load_corpus(CORPUS, "train" if band == "low" else split).clips
    clips = [clip for clip in clips if clip.is_call and get_band(clip.search_hz[0]) == band]
    scene = generate_background(rng, duration_s)
    mel, meter = MelSpectrogram(MEL), LevelMeter(MEL, 16, 0, 4)
    meter.push(mel.compute_energy(scene[: MEL.count_samples(1280)]))
    background_power = meter.read_cells(0, 80).mean(axis=0)

    times_s = np.arange(1, duration_s - 1, SPACING_S)
    quantiles = (rng.permutation(len(times_s)) + 0.5) / len(times_s)
    levels_db = MIN_LEVEL_DB - LEVEL_SCALE_DB * np.log(quantiles)
    for time_s, level_db in zip(
        times_s + rng.uniform(0, 0.5, len(times_s)), levels_db, strict=True
    ):
        call = separate_clip(clips[rng.integers(len(clips))]).event
        padded = np.zeros(MEL.count_samples(240), np.float32)
        mix_into(padded, call.samples, 0)
        noise_power = np.interp(call.freq_hz, meter.centres_hz, background_power)
        gain = np.sqrt(noise_power / meter.compute_peak_power(mel.compute_energy(padded)))
        samples = call.samples * np.float32(gain * db_to_amplitude(level_db))
        mix_into(scene, samples, count_samples(time_s - call.centre_s))
    return scene


def generate_noisy_cases(rng, split, band, quiet, recording_count) -> Iterator[Case]:
    """Yield `quiet` with up to `recording_count` recordings of each kind, at each rise."""
    backgrounds = load_corpus(CORPUS, split).backgrounds
    for kind in KINDS:
        paths = [item.audio.path for item in backgrounds if item.group == kind]
        used_count = 0
        for index in rng.permutation(len(paths)):
            noise = np.resize(read_audio(paths[index], RATE_HZ, 0, 60), len(quiet))
            noise *= quiet.std() / noise.std()
            gains = [find_gain(quiet, noise, band, rise_db) for rise_db in RISES_DB]
            if None in gains:
                continue
            for rise_db, gain in zip(RISES_DB, gains, strict=True):
                yield Case(kind, f"{paths[index].stem} +{rise_db} dB", quiet + noise * gain)
            used_count += 1
            if used_count == recording_count:
                break


def find_gain(quiet, noise, band, rise_db):
    """Return the gain of `noise` that raises the floor by `rise_db`, or None if none does."""

    def measure_floor_dbfs(gain):
        seconds = (quiet[: 30 * RATE_HZ] + gain * noise[: 30 * RATE_HZ]).reshape(-1, RATE_HZ)
        return np.mean([estimate_floor_dbfs(x, RATE_HZ)[BANDS.index(band)] for x in seconds])

    target_dbfs = measure_floor_dbfs(0) + rise_db
    low_db, high_db = -20, MAX_GAIN_DB
    if measure_floor_dbfs(db_to_amplitude(high_db)) < target_dbfs:
        return None
    for _ in range(7):
        middle_db = (low_db + high_db) / 2
        if measure_floor_dbfs(db_to_amplitude(middle_db)) >= target_dbfs:
            high_db = middle_db
        else:
            low_db = middle_db
    return db_to_amplitude(high_db)
