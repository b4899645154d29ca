"""Training examples for classifiers, and their generation for the taxon classifier."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from arud.arrays import Array, Samples
from arud.datasets.corpus import DAYTIME, SEARCH_HZ_BY_BAND, Split, load_corpus
from arud.datasets.separation import find_salient_times_s, separate_clip
from arud.datasets.sources import LabelledClip
from arud.domain.taxonomy import OTHER_LABEL
from arud.features.mel import CallSpectrogram
from arud.synthesis.calls import Sound, synthesize_warbler_call
from arud.synthesis.distractors import synthesize_random_distractor
from arud.synthesis.signals import (
    RATE_HZ,
    add_reverberation,
    count_samples,
    crossfade_into,
    db_to_amplitude,
    draw_log_uniform,
    generate_noise,
    mix_into,
)
from arud.training.backgrounds import normalize_level, split_into_segments
from arud.training.mixing import compute_prominence_db, transpose_sound

_MIN_PROMINENCE_DB = 19  # below this, a call's shape is not recognisable
_UNKNOWN_SOUND_PROBABILITY = 0.08  # false triggers, and calls of taxa that the data lack
_SONG_NOTE_PROBABILITY = 0.14
_TIMING_ERROR_S = 0.018  # of the detector
_MAX_NOTES_PER_SEGMENT = 8
_MIN_NOTE_PROMINENCE_DB = 20
# The classifier has classes for these, and their recordings may hold true flight calls.
_EXCLUDED_SONG_SPECIES = (
    "american-redstart",
    "common-yellowthroat",
    "savannah-sparrow",
    "yellow-warbler",
)


class Example(NamedTuple):
    """A classifier's input, of shape (frames, bands), with its class and its weight in the loss."""

    frames: Array
    class_index: int
    weight: float


class TaxaExampleGenerator:
    """Generates examples for the taxon classifier by augmenting real calls."""

    def __init__(
        self,
        clips: list[LabelledClip],
        song_notes: list[LabelledClip],
        labels: list[str],
        spectrogram: CallSpectrogram,
        model_label_weight: float,
    ) -> None:
        self._spectrogram, self._other_index = spectrogram, labels.index(OTHER_LABEL)
        self._song_notes = song_notes
        self._triggers = [clip for clip in clips if not clip.is_call]
        self._calls = [clip for clip in clips if clip.is_call]
        self._class_indices = [labels.index(clip.taxon.rpartition("/")[2]) for clip in self._calls]
        weights = np.array(
            [model_label_weight if clip.is_model_labelled else 1 for clip in self._calls]
        )
        totals: dict[int, float] = defaultdict(float)
        for class_index, weight in zip(self._class_indices, weights, strict=True):
            totals[class_index] += weight
        # Between uniform and proportional, so a rare species is neither missed nor over-predicted.
        self._cumulative_weights = np.cumsum(
            weights / np.sqrt([totals[class_index] for class_index in self._class_indices])
        )
        rng = np.random.default_rng(0)
        self._white_noise = generate_noise(rng, count_samples(60))
        self._clutter = np.concatenate(
            [
                normalize_level(synthesize_random_distractor(rng, count_samples(2)))
                for _ in range(100)
            ]
        )

    def draw_example(self, rng: Generator) -> Example:
        """Return the spectrogram of one call or other sound in noise, with its class."""
        track = self._draw_excerpt(rng, self._white_noise)
        if self._song_notes and rng.random() < _SONG_NOTE_PROBABILITY:
            class_index = self._other_index
            self._add_clip(rng, track, self._song_notes[rng.integers(len(self._song_notes))])
        elif rng.random() < _UNKNOWN_SOUND_PROBABILITY:
            class_index = self._other_index
            self._add_sound(
                rng, track, self._draw_unknown_sound(rng), _MIN_PROMINENCE_DB + rng.gamma(2, 5)
            )
        else:
            index = np.searchsorted(
                self._cumulative_weights, rng.random() * self._cumulative_weights[-1]
            )
            class_index = self._class_indices[index]
            self._add_clip(rng, track, self._calls[index])
        if rng.random() < 0.25:
            track += self._draw_excerpt(rng, self._clutter) * db_to_amplitude(rng.uniform(-15, 0))
        if self._triggers and rng.random() < 0.2:
            trigger = separate_clip(self._triggers[rng.integers(len(self._triggers))]).event
            shifted = replace(trigger, centre_s=trigger.centre_s + rng.uniform(-0.15, 0.15))
            self._add_sound(rng, track, shifted, rng.uniform(12, 22))
        return Example(self._spectrogram.compute_features(track), class_index, weight=1.0)

    def _add_clip(self, rng: Generator, track: Samples, clip: LabelledClip) -> None:
        parts = separate_clip(clip)
        clip_db = compute_prominence_db(parts.event.samples)
        level_db = clip_db - rng.random() ** 1.5 * max(1, clip_db - _MIN_PROMINENCE_DB)
        is_whole = rng.random() < 0.6  # with its own noise, which keeps its faintest parts
        call = parts.whitened if is_whole else parts.event
        speed, pitch = np.exp(rng.normal(0, [0.09, 0.045]))
        call = transpose_sound(call, speed, call.freq_hz * (pitch - speed))
        if is_whole:
            weight = min(0.97, db_to_amplitude(level_db - clip_db))
            crossfade_into(track, call.samples, self._draw_start_index(rng, call), weight)
            return
        if rng.random() < 0.4:
            reverberant = add_reverberation(
                rng, call.samples, rng.uniform(0.02, 0.15), rng.uniform(-20, -5)
            )
            call = replace(call, samples=reverberant)
        self._add_sound(rng, track, call, level_db + rng.uniform(0, 4))

    def _draw_unknown_sound(self, rng: Generator) -> Sound:
        choice = rng.random()
        if self._triggers and choice < 0.4:
            return separate_clip(self._triggers[rng.integers(len(self._triggers))]).event
        if choice < 0.7:  # far longer than any of its kind, as many sparrows' calls are
            event = separate_clip(self._calls[rng.integers(len(self._calls))]).event
            speed = draw_log_uniform(rng, 0.3, 0.45)
            return transpose_sound(event, speed, event.freq_hz * (rng.uniform(0.85, 1.2) - speed))
        while (
            len((call := synthesize_warbler_call(rng)).samples) < count_samples(0.15)
            or call.centre_s < 0.07
        ):
            pass
        return call

    def _add_sound(self, rng: Generator, track: Samples, call: Sound, level_db: float) -> None:
        boost = db_to_amplitude(level_db - compute_prominence_db(call.samples))
        mix_into(track, call.samples * boost, self._draw_start_index(rng, call))

    def _draw_start_index(self, rng: Generator, call: Sound) -> int:
        offset_s = rng.normal(0, _TIMING_ERROR_S) - call.centre_s
        return self._spectrogram.sample_count // 2 + round(offset_s * RATE_HZ)

    def _draw_excerpt(self, rng: Generator, sound: Samples) -> Samples:
        start = rng.integers(len(sound) - self._spectrogram.sample_count)
        return sound[start : start + self._spectrogram.sample_count].copy()


def find_song_note_clips(corpus_directory: Path, split: Split) -> list[LabelledClip]:
    """Return clear high-band notes of daytime birds, which the classifier must leave unnamed.

    Notes that the teacher model labels as flight calls are excluded.
    """
    songs = [
        recording
        for recording in load_corpus(corpus_directory, split).backgrounds
        if recording.group == DAYTIME
        and not recording.audio.path.stem.endswith(_EXCLUDED_SONG_SPECIES)
    ]
    high_hz = SEARCH_HZ_BY_BAND["high"]
    clips = (
        LabelledClip(
            segment.recording.audio.path,
            False,
            segment.start_s + time_s,
            high_hz,
            taxon=OTHER_LABEL,
        )
        for segment in split_into_segments(songs)
        for time_s in find_salient_times_s(segment.read(), high_hz, _MAX_NOTES_PER_SEGMENT)
    )
    return [
        clip
        for clip in clips
        if compute_prominence_db(separate_clip(clip).event.samples) >= _MIN_NOTE_PROMINENCE_DB
    ]
