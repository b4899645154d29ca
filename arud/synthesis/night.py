"""A short synthetic night with known calls, for the demo and for self-tests."""

import numpy as np
from numpy.random import Generator

from arud.arrays import Samples
from arud.domain.detections import Annotation
from arud.synthesis.calls import synthesize_thrush_call, synthesize_warbler_call
from arud.synthesis.distractors import synthesize_gusts
from arud.synthesis.signals import RATE_HZ, count_samples, db_to_amplitude, generate_noise, mix_into

_NOISE_DBFS = -50


def synthesize_night(
    rng: Generator, duration_s: float, spacing_s: float = 4
) -> tuple[Samples, list[Annotation]]:
    """Return audio at `RATE_HZ` with one clear call in each `spacing_s`, and the calls' labels."""
    sample_count = count_samples(duration_s)
    track = generate_noise(rng, sample_count) + 0.5 * synthesize_gusts(rng, sample_count)
    annotations = []
    for slot_start_s in np.arange(0, duration_s - spacing_s / 2, spacing_s).tolist():
        is_thrush = rng.random() < 0.5
        call = synthesize_thrush_call(rng) if is_thrush else synthesize_warbler_call(rng)
        time_s = slot_start_s + spacing_s * rng.uniform(0.2, 0.5)
        scaled = call.samples * db_to_amplitude(rng.uniform(8, 16)) / np.abs(call.samples).max()
        mix_into(track, scaled, round((time_s - call.centre_s) * RATE_HZ))
        annotations.append(Annotation(time_s, call.freq_hz))
    return (track * db_to_amplitude(_NOISE_DBFS)).astype(np.float32), annotations
