"""Trains the baseline of DCASE 2018's task 2, on arud's own front end."""

import hashlib
import tempfile
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np
from numpy.random import Generator
from tqdm import tqdm

from arud.audio.reader import open_audio
from arud.domain.taxonomy import MAX_LABELS
from arud.errors import ArudError
from arud.features.settings import MelSettings
from arud.formats.dcase import ClipLabel
from arud.models.cards import TaggerCard
from arud.models.storage import LoadedModel
from arud.synthesis.signals import db_to_amplitude, generate_noise
from arud.tagging.models import LogMelSpectrogram
from arud.tagging.tagger import RATE_HZ, SEGMENT_S, is_audible, normalize_audio
from arud.tagging.vocabulary import OUTDOOR
from arud.training.examples import Example
from arud.training.recipe import USER_DATA_CREDIT, USER_DATA_LICENCE, TaggerRecipe, TrainingJob

# 25 ms windows every 10 ms, in examples of 0.25 s every 0.125 s.
_MEL = MelSettings(
    rate_hz=RATE_HZ,
    window_samples=400,
    hop_samples=160,
    fft_samples=512,
    bands=64,
    low_hz=125,
    high_hz=7500,
)
_FRAME_COUNT, _STRIDE_SAMPLES = 25, 2000
_EXAMPLE_SAMPLES = _MEL.count_samples(_FRAME_COUNT)
_MAX_SEGMENTS_PER_FILE = 60  # ten minutes


def train_tagger(
    job: TrainingJob[TaggerRecipe], files: dict[Path, ClipLabel]
) -> LoadedModel[TaggerCard]:
    """Train a soundscape tagger on audio files that have one label each."""
    # A unit looks for "speech" and "quiet" in lower case.
    clip_labels = [
        clip_label.label.lower() if clip_label.label.lower() in OUTDOOR else clip_label.label
        for clip_label in files.values()
    ]
    labels = sorted(set(clip_labels))
    if not 2 <= len(labels) <= MAX_LABELS:
        raise ArudError(
            f"expected 2 to {MAX_LABELS} labels, not {len(labels)}: put the clips in a directory "
            "for each, or give --labels"
        )
    steps = max(job.recipe.steps, round(job.recipe.steps_per_clip * len(files)))
    job = replace(job, recipe=job.recipe.model_copy(update={"steps": steps}))
    recipe, spectrogram = job.recipe, LogMelSpectrogram(_MEL)
    weights = [
        1.0 if clip_label.is_verified else recipe.unverified_weight for clip_label in files.values()
    ]
    job.work_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=job.work_directory) as sample_file:
        clip_offsets = _decode_clips(list(files), sample_file)
        samples = np.asarray(np.memmap(sample_file, np.float16, "r"))

        def draw_example(rng: Generator) -> Example:
            clip = rng.integers(len(clip_labels))
            for start in rng.integers(
                clip_offsets[clip], clip_offsets[clip + 1] - _EXAMPLE_SAMPLES + 1, 20
            ):
                if is_audible(
                    window := samples[start : start + _EXAMPLE_SAMPLES].astype(np.float32)
                ):
                    break
            if rng.random() < 0.3:
                window += generate_noise(rng, _EXAMPLE_SAMPLES) * db_to_amplitude(
                    rng.uniform(-80, -50)
                )
            frames = spectrogram.compute_features(window * db_to_amplitude(rng.normal(0, 4)))
            return Example(frames, labels.index(clip_labels[clip]), weights[clip])

        from arud.training.classifiers import create_tagger_layers, fit_classifier

        checkpoint = job.get_checkpoint_path(files, clip_offsets)
        network = fit_classifier(
            create_tagger_layers, len(labels), draw_example, recipe, checkpoint, job.worker_count
        )
    card = TaggerCard(
        name=recipe.name,
        sha256=hashlib.sha256(network).hexdigest(),
        licence=USER_DATA_LICENCE,
        training_data=(USER_DATA_CREDIT,),
        recipe=recipe.model_dump(),
        mel=_MEL,
        frames=_FRAME_COUNT,
        stride_samples=_STRIDE_SAMPLES,
        labels=tuple(labels),
        threshold=recipe.threshold,
    )
    return LoadedModel(card, network)


def _decode_clips(paths: list[Path], sample_file: IO[bytes]) -> list[int]:
    """Write the normalised clips end to end as float16, and return the offsets between them."""
    clip_offsets = [0]
    for path in tqdm(paths, "reading", mininterval=2, delay=2):
        audio = open_audio(path)
        segments = islice(audio.read_blocks(SEGMENT_S), _MAX_SEGMENTS_PER_FILE)
        clip = np.concatenate([[], *(normalize_audio(block, audio.rate_hz) for block in segments)])
        sample_file.write(
            np.pad(clip, (0, max(0, _EXAMPLE_SAMPLES - len(clip)))).astype(np.float16).tobytes()
        )
        clip_offsets.append(sample_file.tell() // 2)
    sample_file.flush()
    return clip_offsets
