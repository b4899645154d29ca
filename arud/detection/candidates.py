"""The first stage's candidates: the peaks of its scores, with their time and pitch."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from arud.arrays import Array, Frames
from arud.detection.peaks import LocalMaximum, PeakPicker
from arud.domain.bands import BAND_EDGE_HZ, Band, get_band
from arud.features.mel import compute_band_edges_hz
from arud.features.settings import MelSettings
from arud.features.stream import FeatureStep, count_lead_frames
from arud.models.storage import DetectorModel

PEAK_RADIUS_S = 0.15  # calls in one band that are closer than this count as one
EDGE_TOLERANCE_S = 0.05  # the peak of a call at the edge of a stream may fall this far outside

_SCORE_HISTORY_S = 3
_CALL_RADIUS_S = 0.08
_BACKGROUND_RADIUS_S = 0.5
_SMOOTHING_RADIUS_S = 0.025
_MIN_BACKGROUND = 0.01  # in the units of the features, where steady noise gives about 0.25
_GAIN_EXPONENT = 0.75  # 1 would overrate bands that intermittent noise has suppressed
_MIN_CALL_HZ = 1800
_CENTROID_RADIUS_BANDS = 2

# Receives times in seconds, and the logits (times, outputs) at those times.
ScoreCallback = Callable[[Array, Array], None]


class Candidate(NamedTuple):
    """A possible call, before classification."""

    time_s: float  # of its centre, from the start of the stream
    confidence: float  # the first stage's calibrated probability
    logit: float  # the first stage's uncalibrated output
    band: Band
    freq_hz: float
    level_dbfs: float | None = None


class FrequencyEstimator:
    """Estimates the frequency of a call from the recent features of a stream.

    Args:
        mel: The settings of the features.
        max_age_frames: How far before the newest frame a call may be.
        first_frame: The index of the first frame that will be pushed.
    """

    def __init__(self, mel: MelSettings, max_age_frames: int, first_frame: int) -> None:
        self._centres_hz = compute_band_edges_hz(mel)[1:-1]
        first_low, first_high = np.searchsorted(self._centres_hz, [_MIN_CALL_HZ, BAND_EDGE_HZ])
        self._mel_bands_by_output = {
            "low": slice(first_low, first_high),
            "high": slice(first_high, None),
            "any": slice(first_low, None),
        }
        self._call_radius = round(_CALL_RADIUS_S * mel.frames_per_s)
        self._background_radius = round(_BACKGROUND_RADIUS_S * mel.frames_per_s)
        self._smoothing_radius = round(_SMOOTHING_RADIUS_S * mel.frames_per_s)
        self._history_frames = max_age_frames + self._background_radius
        self._blocks = deque([np.zeros((self._history_frames, mel.bands), np.float32)])
        self._buffered_frames = self._history_frames
        self._end_frame = first_frame

    def push(self, features: Frames) -> None:
        """Append `features` (frames, bands) to the history."""
        self._blocks.append(features)
        self._buffered_frames += len(features)
        while self._buffered_frames - len(self._blocks[0]) >= self._history_frames:
            self._buffered_frames -= len(self._blocks.popleft())
        self._end_frame += len(features)

    def estimate_frequency_hz(self, frame: int, output: str) -> float:
        """Return the frequency at which the features at `frame` most exceed the background.

        Args:
            frame: The index of the call's centre in the stream.
            output: The band to search: "low", "high" or "any".
        """
        mel_bands = self._mel_bands_by_output[output]
        history = np.concatenate(self._blocks)[-self._history_frames :, mel_bands]
        centre = frame - self._end_frame + len(history)

        # A median ignores neighbouring calls, and smoothing suppresses the low bands' noise.
        start = max(0, centre - self._background_radius)
        frames = history[start : centre + self._background_radius]
        smoothed = _smooth_frames(frames, self._smoothing_radius)
        live_frames = smoothed[frames[:, 0] != 0]  # frames of dead signal are zeros
        background = np.zeros(frames.shape[1], np.float32)
        if len(live_frames):
            background = np.sort(live_frames[::4], axis=0)[len(live_frames) // 8]

        centre -= start
        call_frames = smoothed[centre - self._call_radius : centre + self._call_radius]
        excess = np.maximum(call_frames - background, 0)
        # After a loud call, PCEN lowers the gain of its bands, and the background shows how far.
        excess /= np.maximum(background, _MIN_BACKGROUND) ** _GAIN_EXPONENT
        weights = (excess * excess).sum(axis=0) + 1e-12
        peak_band = int(weights.argmax())
        near_peak = slice(
            max(0, peak_band - _CENTROID_RADIUS_BANDS), peak_band + _CENTROID_RADIUS_BANDS + 1
        )
        centres_hz = self._centres_hz[mel_bands][near_peak]
        return float(weights[near_peak] @ centres_hz / weights[near_peak].sum())


def _smooth_frames(frames: Frames, radius: int) -> Frames:
    """Return the moving average of `frames` over 2 * `radius` frames, with zeros beyond them."""
    sums = np.zeros((len(frames) + 2 * radius, frames.shape[1]), np.float32)
    sums[radius:-radius] = frames
    np.cumsum(sums, axis=0, out=sums)
    return (sums[2 * radius :] - sums[: -2 * radius]) / (2 * radius)


class CandidateFinder:
    """Finds the candidates of one stream.

    Attributes:
        max_latency_s: The maximum age of a candidate when `push` returns it.
    """

    def __init__(self, model: DetectorModel, on_scores: ScoreCallback | None) -> None:
        front_end, geometry = model.card.front_end, model.card.geometry
        self._on_scores = on_scores
        self._calibration = model.card.calibration
        self._outputs = geometry.outputs

        lead_frames = count_lead_frames(front_end)
        self._frames_per_s = front_end.mel.frames_per_s
        self._stride_frames = geometry.stride_frames
        self._first_score_frame = -lead_frames - geometry.delay_frames
        scores_per_s = self._frames_per_s / self._stride_frames
        self._peak_radius = round(PEAK_RADIUS_S * scores_per_s)
        self._peak_picker = PeakPicker(len(self._outputs), self._peak_radius)

        latency_frames = front_end.step_frames + geometry.delay_frames
        latency_frames += 2 * self._peak_radius * self._stride_frames
        self.max_latency_s = latency_frames / self._frames_per_s
        self._frequency_estimator = FrequencyEstimator(
            front_end.mel, round(latency_frames), first_frame=-lead_frames
        )

        self._score_count = 0
        history_shape = (round(_SCORE_HISTORY_S * scores_per_s), len(self._outputs))
        self._recent_logits = np.full(history_shape, -np.inf)

    @property
    def watermark_s(self) -> float:
        """The time before which every candidate has already been returned."""
        return self._to_time_s(self._score_count - 2 * self._peak_radius)

    def set_min_confidence(self, confidence: float) -> None:
        """Ignore peaks below `confidence` from now on."""
        self._peak_picker.min_score = self._calibration.to_logit(confidence)

    def push(self, step: FeatureStep, logits: Array, duration_s: float) -> list[Candidate]:
        """Return the candidates that one more step confirms.

        Args:
            step: The next step.
            logits: The network's output (times, outputs) for that step.
            duration_s: The length of the stream so far. Peaks outside the stream are dropped, or
                clamped to it if they are within `EDGE_TOLERANCE_S`.
        """
        self._frequency_estimator.push(step.features)
        if self._on_scores:
            self._on_scores(self._to_time_s(self._score_count + np.arange(len(logits))), logits)
        self._score_count += len(logits)
        self._recent_logits = np.concatenate([self._recent_logits[len(logits) :], logits])

        candidates = []
        for peak in self._peak_picker.push(logits):
            time_s = self._to_time_s(peak.position)
            if duration_s and -EDGE_TOLERANCE_S <= time_s <= duration_s + EDGE_TOLERANCE_S:
                candidates.append(self._build_candidate(peak, min(max(time_s, 0.0), duration_s)))
        return candidates

    def get_max_confidence(self, band: Band, start_s: float, end_s: float) -> float:
        """Return the highest recent confidence in `band` from `start_s` to `end_s` inclusive."""
        column = 0  # a network may have a single output for both bands
        if band in self._outputs:
            column = self._outputs.index(band)
        first_index = self._score_count - len(self._recent_logits)
        times_s = self._to_time_s(np.arange(first_index, self._score_count))
        logits = self._recent_logits[(times_s >= start_s) & (times_s <= end_s), column]
        return self._calibration.to_confidence(float(logits.max(initial=-np.inf)))

    def _build_candidate(self, peak: LocalMaximum, time_s: float) -> Candidate:
        frame = round(time_s * self._frames_per_s)
        freq_hz = self._frequency_estimator.estimate_frequency_hz(frame, self._outputs[peak.column])
        return Candidate(
            time_s=time_s,
            confidence=self._calibration.to_confidence(peak.score),
            logit=peak.score,
            band=get_band(freq_hz),
            freq_hz=freq_hz,
        )

    def _to_time_s[Value: (float, Array)](self, score_index: Value) -> Value:
        return (self._first_score_frame + score_index * self._stride_frames) / self._frames_per_s
