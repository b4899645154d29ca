"""The backgrounds of training scenes: layers of real and synthetic sound without calls."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy.signal
import soxr
from numpy.random import Generator

from arud.arrays import Samples
from arud.audio.reader import read_audio
from arud.datasets.corpus import DAYTIME
from arud.datasets.sources import AnnotatedRecording
from arud.synthesis.distractors import synthesize_random_distractor
from arud.synthesis.signals import (
    RATE_HZ,
    add_reverberation,
    count_samples,
    draw_log_uniform,
    generate_envelope,
)
from arud.synthesis.speech import synthesize_speech
from arud.training.recipe import SceneRecipe

SEGMENT_S = 20  # long recordings are read a segment at a time, which bounds memory
_CALL_MARGIN_S = 0.25
_HIGH_PASS_SECTIONS = scipy.signal.butter(2, 1500, "highpass", fs=RATE_HZ, output="sos").astype(
    np.float32
)


@dataclass(frozen=True, eq=False)
class Segment:
    """An interval of a recording."""

    recording: AnnotatedRecording
    start_s: float
    duration_s: float

    def read(self) -> Samples:
        """Return its samples at `RATE_HZ`."""
        audio = self.recording.audio
        return read_audio(audio.path, RATE_HZ, self.start_s, self.duration_s, audio.channel)


def split_into_segments(recordings: list[AnnotatedRecording]) -> list[Segment]:
    """Return segments of at most `SEGMENT_S` that cover all but the suspected calls."""
    return [
        Segment(recording, start_s, min(SEGMENT_S, end_s - start_s))
        for recording in recordings
        for interval_start_s, end_s in _find_call_free_intervals(recording)
        for start_s in np.arange(interval_start_s, end_s - 0.1, SEGMENT_S).tolist()
    ]


def _find_call_free_intervals(recording: AnnotatedRecording) -> Iterator[tuple[float, float]]:
    starts_s = [0, *(time_s + _CALL_MARGIN_S for time_s in recording.suspected_s)]
    ends_s = [*(time_s - _CALL_MARGIN_S for time_s in recording.suspected_s)]
    return zip(starts_s, [*ends_s, recording.audio.duration_s], strict=True)


def normalize_level(sound: Samples) -> Samples:
    """Return `sound` without the frequencies below the detector's range, and with an RMS of 1."""
    filtered = scipy.signal.sosfilt(_HIGH_PASS_SECTIONS, sound + np.float32(1e-10))
    return filtered / (filtered.std() + np.float32(1e-9))


def change_speed(sound: Samples, speed: float) -> Samples:
    """Return `sound` played `speed` times as fast, which also scales its pitch."""
    if speed == 1:
        return sound
    return soxr.resample(sound, RATE_HZ * speed, RATE_HZ, "LQ")


@lru_cache(maxsize=1500)
def _load_normalized_segment(segment: Segment) -> Samples:
    return normalize_level(segment.read())


class BackgroundSampler:
    """Draws layers of background: real recordings, synthetic distractors and speech."""

    def __init__(self, backgrounds: list[AnnotatedRecording], recipe: SceneRecipe) -> None:
        self._recipe = recipe
        segments_by_group = defaultdict(list)
        for segment in split_into_segments(backgrounds) if recipe.other_noise else []:
            segments_by_group[segment.recording.group].append(segment)
        self.songs = [
            segment for segment in segments_by_group.pop(DAYTIME, []) if segment.duration_s > 1
        ]
        weights = np.sqrt([segment.duration_s for segment in self.songs])
        self._song_probabilities = weights / weights.sum()
        self._groups = list(segments_by_group.values())
        # Between uniform and proportional, so that a small group is neither absent nor overused.
        group_weights = np.sqrt([len(group) for group in self._groups])
        self._group_probabilities = group_weights / group_weights.sum()

    def draw_layer(self, rng: Generator, sample_count: int) -> Samples:
        """Return a random background, looped to `sample_count` samples."""
        choice = rng.random()
        if choice < 0.66 and self._groups:
            group = self._groups[rng.choice(len(self._groups), p=self._group_probabilities)]
            sound = self._augment(rng, _load_normalized_segment(group[rng.integers(len(group))]))
        elif choice < 0.97 or not self._recipe.speech:
            sound = normalize_level(
                synthesize_random_distractor(rng, min(sample_count, count_samples(10)))
            )
        else:
            sound = self._augment(rng, normalize_level(synthesize_speech(rng)))
        if len(sound) < count_samples(3):  # an isolated event, not a rapid repeat of it
            sound = np.pad(sound, (0, count_samples(rng.uniform(0, 4))))
        return np.resize(np.roll(sound, rng.integers(len(sound))), sample_count)

    def draw_song(self, rng: Generator, max_samples: int) -> Samples:
        """Return daytime birdsong. It is not looped, since repetition would reveal the label."""
        segment = self.songs[rng.choice(len(self.songs), p=self._song_probabilities)]
        sound = self._augment(rng, _load_normalized_segment(segment))
        start = rng.integers(max(1, len(sound) - max_samples))
        return sound[start : start + max_samples]

    def _augment(self, rng: Generator, sound: Samples) -> Samples:
        if self._recipe.pitch_and_stretch and rng.random() < 0.8:
            sound = change_speed(sound, float(np.clip(np.exp(rng.normal(0, 0.3)), 0.45, 2.2)))
        if rng.random() < 0.15:
            sound = add_reverberation(rng, sound, rng.uniform(0.1, 0.7), rng.uniform(-10, 5))
        return sound[::-1] if rng.random() < 0.1 else sound


def apply_random_gate(rng: Generator, layer: Samples) -> Samples:
    """Return `layer` faded to silence outside one random interval."""
    size = round(len(layer) * rng.uniform(0.15, 0.8))
    fade_fraction = draw_log_uniform(rng, 0.001, 0.4)
    start = rng.integers(len(layer) - size)
    return layer * np.pad(
        generate_envelope(size, fade_fraction, fade_fraction), (start, len(layer) - size - start)
    )
