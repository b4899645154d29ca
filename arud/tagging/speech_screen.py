"""Detects speech in a stream's recent samples, so that no clip that contains a voice is written.

The screen concentrates on the voice band, from 150 to 1,650 Hz, which contains most of the energy
of speech and none of a thrush's call.
"""

import math

import numpy as np
import soxr

from arud.arrays import Array, Samples, zero_invalid_samples
from arud.audio.ring_buffer import RingBuffer
from arud.tagging.tagger import TAG_WINDOW_S, Tagger
from arud.tagging.vocabulary import SPEECH

MARGIN_S = 2  # screened on each side of a clip
_STRIDE_S = 0.4
MAX_READ_MARGIN_S = MARGIN_S + _STRIDE_S  # the furthest from a clip that the screen may read

# Fractions of the tagger's speech threshold.
_SCORE_NEIGHBOURS_FRACTION = 0.25
_SCORE_FULL_BAND_FRACTION = 0.55

_NARROWBAND_RATE_HZ = 8000
_FRAME_SAMPLES = 256
_HOP_SAMPLES = 128
# The squares of overlapping sine windows sum to 1, so the STFT can be inverted.
_SINE_WINDOW = np.sin(np.pi * np.arange(_FRAME_SAMPLES) / _FRAME_SAMPLES).astype(np.float32)
_BINS_HZ = np.fft.rfftfreq(_FRAME_SAMPLES, 1 / _NARROWBAND_RATE_HZ)
_VOICE_BINS = slice(5, 53)  # 150 to 1,650 Hz
_VOICE_SUBBAND_COUNT = 6
_BIRD_BINS = slice(int(np.searchsorted(_BINS_HZ, 1751)), None)
_SYLLABLE_FRAMES = 8
_MIN_SYLLABLE_POWER_RATIO = 10 ** (4 / 10)
_NOISE_QUARTILE_TO_MEAN = 0.28  # the lower quartile of noise power, relative to its mean
_BIRD_BAND_HEADROOM = 3  # a power ratio
_HIGH_SHELF_GAINS = np.interp(_BINS_HZ, [1500, 2200], [1, 0.3]).astype(np.float32)


def can_screen_speech(tagger: Tagger | None) -> bool:
    """Return whether `tagger` exists and has a speech label."""
    return tagger is not None and SPEECH in tagger.labels


class SpeechScreen:
    """Screens ranges of the samples in `history`.

    Windows lie on a fixed grid, and the scores of one query are reused by the next, so many
    overlapping clips cost no more than a few.
    """

    def __init__(self, tagger: Tagger, history: RingBuffer, rate_hz: int) -> None:
        self._tagger = tagger
        self._history = history
        self._rate_hz = rate_hz
        self._window_samples = round(TAG_WINDOW_S * rate_hz)
        self._stride_samples = round(_STRIDE_S * rate_hz)
        self._margin_samples = round(MARGIN_S * rate_hz)
        self._previous_scores: dict[int, float] = {}  # by the window's first sample

    def has_speech(self, start: int, end: int) -> bool:
        """Return whether there is speech within `MARGIN_S` of the samples from `start` to `end`."""
        return self.compute_speech_score(start, end) >= self._tagger.speech_threshold

    def compute_speech_score(self, start: int, end: int) -> float:
        """Return the maximum speech score within `MARGIN_S` of the samples from `start` to `end`.

        The windows with even indices cover all audio. An odd one is scored only at either end of
        the range, or next to a window with a raised score.
        """
        first_index = (start - self._margin_samples) // self._stride_samples
        last_start = end + self._margin_samples - self._window_samples
        last_index = math.ceil(last_start / self._stride_samples)
        scores: dict[int, float] = {}

        def get_score(index: int) -> float:
            latest_start = self._history.end - self._window_samples
            window_start = max(0, min(index * self._stride_samples, latest_start))
            if window_start not in scores:
                score = self._previous_scores.get(window_start)
                if score is None:
                    score = self._score_window(window_start)
                scores[window_start] = score
            return scores[window_start]

        raised_score = self._tagger.speech_threshold * _SCORE_NEIGHBOURS_FRACTION
        for index in range(first_index, last_index + 1):
            is_required = index % 2 == 0 or index in (first_index, last_index)
            if is_required or max(get_score(index - 1), get_score(index + 1)) >= raised_score:
                get_score(index)
        self._previous_scores = scores
        return max(scores.values())

    def _score_window(self, start: int) -> float:
        samples = self._history.read(start, start + self._window_samples)
        spectrum = _compute_narrowband_spectrum(samples, self._rate_hz)
        if not _has_syllable(spectrum):
            return 0
        if not self._tagger.detects_narrowband_speech:
            return self._tagger.predict_scores(samples, self._rate_hz)[SPEECH]

        # A thrush can resemble a voice or mask one, so the full band only confirms a result.
        narrowband = _suppress_birds(spectrum)[: round(TAG_WINDOW_S * _NARROWBAND_RATE_HZ)]
        narrowband_score = self._tagger.predict_scores(narrowband, _NARROWBAND_RATE_HZ)[SPEECH]
        if narrowband_score < self._tagger.speech_threshold * _SCORE_FULL_BAND_FRACTION:
            return narrowband_score
        full_band_score = self._tagger.predict_scores(samples, self._rate_hz)[SPEECH]
        return (narrowband_score + full_band_score) / 2


def _compute_narrowband_spectrum(samples: Samples, rate_hz: int) -> Array:
    """Return the complex STFT (frames, bins) at `_NARROWBAND_RATE_HZ`."""
    narrowband = soxr.resample(zero_invalid_samples(samples), rate_hz, _NARROWBAND_RATE_HZ, "MQ")
    hop_count = max(len(narrowband) // _HOP_SAMPLES + 2, 2 * _SYLLABLE_FRAMES)
    hops = np.resize(narrowband, (hop_count, _HOP_SAMPLES))
    return np.fft.rfft(np.hstack([hops[:-1], hops[1:]]) * _SINE_WINDOW)


def _has_syllable(spectrum: Array) -> bool:
    """Return whether the voice band's level varies. Stationary sound needs no tagger."""
    power = np.abs(spectrum[:, _VOICE_BINS]) ** 2
    subband_power = power.reshape(len(power), _VOICE_SUBBAND_COUNT, -1).sum(axis=2)
    cumulative = subband_power.cumsum(axis=0, dtype=np.float64)
    levels = np.sort(cumulative[_SYLLABLE_FRAMES:] - cumulative[:-_SYLLABLE_FRAMES], axis=0)
    lower_quartile = levels[len(levels) // 4]
    return bool((levels[-1] > _MIN_SYLLABLE_POWER_RATIO * lower_quartile).any())


def _suppress_birds(spectrum: Array) -> Samples:
    """Invert `spectrum`, limiting each frame's SNR above the voice band by its SNR within it."""
    power = np.abs(spectrum).astype(np.float64) ** 2 + 1e-30
    log_floor = np.log(np.sort(power, axis=0)[len(power) // 4] / _NOISE_QUARTILE_TO_MEAN)
    noise_floor = np.exp(np.convolve(np.pad(log_floor, 2, "edge"), np.full(5, 0.2), "valid"))
    voice_snr = (power[:, _VOICE_BINS] / noise_floor[_VOICE_BINS]).mean(axis=1, keepdims=True)
    max_power = _BIRD_BAND_HEADROOM * voice_snr.clip(min=1) * noise_floor[_BIRD_BINS]

    filtered = spectrum * _HIGH_SHELF_GAINS
    filtered[:, _BIRD_BINS] *= np.sqrt(max_power / power[:, _BIRD_BINS]).clip(max=1)
    frames = np.fft.irfft(filtered) * _SINE_WINDOW
    overlap_added = frames[1:, :_HOP_SAMPLES] + frames[:-1, _HOP_SAMPLES:]
    return np.asarray(overlap_added, np.float32).ravel()
