"""The tagger base class, which maps audio at any level to a score from 0 to 1 for each label."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np
import soxr

from arud.arrays import Array, Samples, zero_invalid_samples
from arud.tagging.vocabulary import QUIET

RATE_HZ = 16_000
TAG_WINDOW_S = 0.975  # the audio that a unit tags at a time: one YAMNet window
SEGMENT_S = 10  # a file is normalised and scored in segments of this length

_TARGET_RMS = 10 ** (-30 / 20)
_MIN_RMS = 1e-7
_MIN_AUDIBLE_RANGE = _TARGET_RMS / 100  # peak to peak
# The level is measured in blocks of this size, which excludes rumble below the lowest band.
_LEVEL_BLOCK_SAMPLES = 80


def normalize_audio(samples: Samples, rate_hz: int) -> Samples:
    """Resample to `RATE_HZ` at a fixed level. YAMNet classifies a recorder's level as silence."""
    samples = zero_invalid_samples(samples)
    dc_offset = float(samples.sum()) / max(1, len(samples))
    samples = soxr.resample(samples - dc_offset, rate_hz, RATE_HZ)
    blocks = np.resize(samples, (1 + len(samples) // _LEVEL_BLOCK_SAMPLES, _LEVEL_BLOCK_SAMPLES))
    rms = blocks.var(axis=1).mean() ** 0.5
    return samples * np.float32(_TARGET_RMS / np.maximum(_MIN_RMS, rms))


def is_audible(window: Samples) -> bool:
    """Return whether a `window` of normalised audio is not silent."""
    return bool(np.ptp(window) > _MIN_AUDIBLE_RANGE)


def get_top_labels(scores: dict[str, float]) -> list[str]:
    """Return the three labels with the highest scores, highest first."""
    return sorted(scores, key=scores.__getitem__, reverse=True)[:3]


class Tagger(ABC):
    """A model that scores fixed-size windows of audio. Threads may share an instance.

    Attributes:
        id: The model's name and the start of its checksum.
        labels: The labels, in the order of the scores.
        threshold: The minimum score of a tag.
        speech_threshold: The minimum speech score that prevents a clip from being written.
        detects_narrowband_speech: It recognises speech of telephone bandwidth. A model trained on
            a few clips does not.
        window_samples: The size of the model's input, at `RATE_HZ`.
        stride_samples: The distance between the starts of consecutive windows.
    """

    id: str
    labels: tuple[str, ...]
    threshold: float
    speech_threshold: float
    detects_narrowband_speech = False
    window_samples: int
    stride_samples: int

    @abstractmethod
    def score_window(self, window: Samples) -> Array:
        """Return a score for each label, for `window_samples` of normalised audio."""

    def score_segment(self, segment: Samples, rate_hz: int) -> list[Array]:
        """Normalise `segment`, and return the scores of each of its windows."""
        windows = self._split_windows(normalize_audio(segment, rate_hz))
        return [self.score_window(window) for window in windows]

    def average_scores(self, window_scores: Iterable[Array]) -> dict[str, float]:
        """Return the mean score by label, or an empty dictionary if there are no windows."""
        total = np.zeros(len(self.labels))
        window_count = 0
        for scores in window_scores:
            total += scores
            window_count += 1
        if not window_count:
            return {}
        return dict(zip(self.labels, (total / window_count).tolist(), strict=True))

    def predict_scores(self, samples: Samples, rate_hz: int) -> dict[str, float]:
        """Return the mean score by label over the windows of one segment."""
        return self.average_scores(self.score_segment(samples, rate_hz))

    def predict_tags(self, samples: Samples, rate_hz: int) -> tuple[str, ...]:
        """Return the lower-case tags of the last `TAG_WINDOW_S` of `samples`."""
        scores = self.predict_scores(samples[-round(TAG_WINDOW_S * rate_hz) :], rate_hz)
        return tuple(
            label.lower()
            for label, score in scores.items()
            if score >= self.threshold and label != QUIET
        )

    def _split_windows(self, samples: Samples) -> list[Samples]:
        """Cover every sample with windows. Silent windows are omitted, unless all are silent."""
        samples = np.pad(samples, (0, max(0, self.window_samples - len(samples))))
        last_start = len(samples) - self.window_samples
        starts = [*range(0, last_start, self.stride_samples), last_start]
        windows = [samples[start : start + self.window_samples] for start in starts]
        audible_windows = [window for window in windows if is_audible(window)]
        return audible_windows or windows[:1]
