"""Assesses a signal for faults, one block at a time.

A quiet site is not a fault. Only dead or stuck audio and dropouts are excluded from the effort.
"""

import math
from collections import deque
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from arud.arrays import MAX_SAMPLE, Samples
from arud.audio.clipping import ClippingDetector
from arud.audio.dropouts import DropoutDetector, Dropouts
from arud.audio.noise_floor import compute_white_noise_power, estimate_floor_dbfs
from arud.audio.silence import (
    CONVERTER_NOISE_POWER,
    QUANTIZATION_STEP,
    compute_median,
    is_silent,
    subsample_block,
)
from arud.audio.tones import ToneAnalysis, analyze_tones, may_contain_hum

# The names of faults. These values are stored and sent.
DEAD = "dead"
STUCK = "stuck"
CLIPPED = "clipped"
HUM = "hum"
CLICKING = "clicking"
DROPOUTS = "dropouts"

_MIN_TONE_TO_FLOOR = 5  # even a harsh buzz has most of its power below the frequencies of calls
_TONE_ANALYSIS_INTERVAL_S = 10  # or less, if the noise floor changes
_MAX_FLOOR_CHANGE = 4  # as a ratio of powers

_MIN_CLICK_CREST_FACTOR = 10  # Gaussian noise reaches about 5
_CLICK_HISTORY_S = 25
_CLICK_HISTORY_COUNT = 12
_CLICK_WIDTH_S = 0.002
_MIN_CLICK_COUNT = 6
_MIN_CLICKING_S = 3  # the pulses of a frog or a duck are as regular, but end sooner
_MIN_REGULAR_FRACTION = 0.75  # of the intervals between clicks


@dataclass(frozen=True)
class SignalCondition:
    """The level and the faults of one block."""

    power: float  # the mean square, without any DC offset
    faults: tuple[str, ...]
    floor_dbfs: tuple[float, float] | None = None  # of the low and the high band; None if dead
    dropout_fraction: float = 0  # of the samples, which the other values ignore
    # If there are dropouts, a copy of the block in which they are muted.
    muted_samples: Samples | None = field(default=None, compare=False, repr=False)

    @property
    def is_dead(self) -> bool:
        """Whether the block contains no ambient sound."""
        return DEAD in self.faults or STUCK in self.faults


class SignalHealthMonitor:
    """Assesses one contiguous stream. Expensive tests run only if a cheap one is inconclusive."""

    def __init__(self, rate_hz: int) -> None:
        self._rate_hz = rate_hz
        self._elapsed_s = 0.0
        self._click_detector = _ClickDetector(rate_hz)
        self._clipping_detector = ClippingDetector()
        self._dropout_detector = DropoutDetector(rate_hz)
        # The latest tone analysis, with the time and the noise floor at which it was made.
        self._tones = ToneAnalysis()
        self._tones_time_s = -math.inf
        self._tones_floor_power = 0.0

    def assess_block(self, samples: Samples) -> SignalCondition:
        """Return the condition of the next block, which should be about one second long."""
        rate_hz, start_s = self._rate_hz, self._elapsed_s
        self._elapsed_s += len(samples) / rate_hz
        samples = np.ascontiguousarray(samples, np.float32)
        total_power = _compute_power(samples)
        is_out_of_range = False
        if not total_power < MAX_SAMPLE**2:  # also true for NaN
            samples = np.nan_to_num(samples, posinf=0, neginf=0)
            is_out_of_range = bool(np.abs(samples).max() > MAX_SAMPLE)
            samples = samples.clip(-MAX_SAMPLE, MAX_SAMPLE)
            total_power = _compute_power(samples)

        subsample = subsample_block(samples)
        signal, power = _remove_dc_offset(samples, subsample, total_power)
        floor_dbfs = estimate_floor_dbfs(signal, rate_hz)
        floor_power = min_floor_power = power
        if floor_dbfs:
            floor_power = compute_white_noise_power(floor_dbfs[0], rate_hz)
            min_floor_power = compute_white_noise_power(min(floor_dbfs), rate_hz)
        is_faint = min_floor_power < 5 * CONVERTER_NOISE_POWER
        if is_faint and is_silent(signal, rate_hz, floor_power):
            is_stuck = abs(compute_median(subsample)) > 4 * QUANTIZATION_STEP
            return SignalCondition(0, (STUCK if is_stuck else DEAD,))

        exceeds_floor = power > _MIN_TONE_TO_FLOOR * floor_power
        may_have_tones = exceeds_floor and (is_faint or may_contain_hum(signal, rate_hz))
        tones = self._update_tones(signal, floor_power, may_have_tones)
        if tones.has_only_tones:
            return SignalCondition(0, (DEAD, HUM) if tones.is_hum else (DEAD,))

        faults = []
        dropouts = None
        is_clipped = self._clipping_detector.detect_clipping(samples, total_power, tones.is_hum)
        if is_clipped or is_out_of_range:
            faults.append(CLIPPED)  # its flat peaks must not be taken for held samples
        else:
            dropouts = self._dropout_detector.find_dropouts(samples)
        if self._dropout_detector.are_frequent:
            faults.append(DROPOUTS)
        if tones.is_hum:
            faults.append(HUM)
        if dropouts:
            return self._measure_between_dropouts(dropouts, tuple(faults))
        may_click = len(signal) > 1 and not tones.is_hum
        if may_click and self._click_detector.detect_clicking(signal, start_s):
            faults.append(CLICKING)
        return SignalCondition(power, tuple(faults), floor_dbfs)

    def _measure_between_dropouts(
        self, dropouts: Dropouts, faults: tuple[str, ...]
    ) -> SignalCondition:
        live_samples = dropouts.muted_samples[~dropouts.is_lost]
        if not len(live_samples):
            return SignalCondition(0, (DEAD,))
        return SignalCondition(
            power=float(live_samples.var()),
            faults=faults,
            floor_dbfs=estimate_floor_dbfs(live_samples, self._rate_hz),
            dropout_fraction=1 - len(live_samples) / len(dropouts.is_lost),
            muted_samples=dropouts.muted_samples,
        )

    def _update_tones(
        self, signal: Samples, floor_power: float, may_have_tones: bool
    ) -> ToneAnalysis:
        """Return the tone analysis for this block, reusing the previous one where possible."""
        if len(signal) < self._rate_hz:
            return self._tones
        if not may_have_tones:
            self._tones, self._tones_floor_power = ToneAnalysis(), 0
        elif self._is_tone_analysis_stale(floor_power):
            self._tones = analyze_tones(signal[: self._rate_hz])
            self._tones_time_s, self._tones_floor_power = self._elapsed_s, floor_power
        return self._tones

    def _is_tone_analysis_stale(self, floor_power: float) -> bool:
        # A second is never discarded as dead without having been analysed.
        if self._tones.has_only_tones or self._tones.is_borderline:
            return True
        if self._elapsed_s >= self._tones_time_s + _TONE_ANALYSIS_INTERVAL_S:
            return True
        min_power, max_power = floor_power / _MAX_FLOOR_CHANGE, floor_power * _MAX_FLOOR_CHANGE
        return not min_power < self._tones_floor_power < max_power


class _ClickDetector:
    """Detects the periodic clicks of a failing sound card. Raindrops are not periodic."""

    def __init__(self, rate_hz: int) -> None:
        self._rate_hz = rate_hz
        self._click_times_s: deque[float] = deque(maxlen=_CLICK_HISTORY_COUNT)
        self._periodic_since_s = math.inf

    def detect_clicking(self, signal: Samples, start_s: float) -> bool:
        """Process the block that starts at `start_s`, and return whether the stream is clicking."""
        self._record_clicks(signal, start_s)
        if not self._are_clicks_periodic(end_s=start_s + len(signal) / self._rate_hz):
            self._periodic_since_s = math.inf
            return False
        self._periodic_since_s = min(self._periodic_since_s, self._click_times_s[0])
        return self._click_times_s[-1] - self._periodic_since_s >= _MIN_CLICKING_S

    def _record_clicks(self, signal: Samples, start_s: float) -> None:
        differences = signal[1:] - signal[:-1]
        peak = max(float(differences.max()), -float(differences.min()))
        energy = float(differences @ differences)
        if peak**2 > _MIN_CLICK_CREST_FACTOR**2 * energy / len(differences):
            times_s = start_s + np.flatnonzero(np.abs(differences) > peak / 2) / self._rate_hz
            onsets_s = times_s[np.diff(times_s, prepend=-1) > _CLICK_WIDTH_S]
            are_brief = len(times_s) <= len(onsets_s) * _CLICK_WIDTH_S * self._rate_hz / 4
            if are_brief:
                self._click_times_s.extend(onsets_s.tolist())
        while self._click_times_s and self._click_times_s[0] < start_s - _CLICK_HISTORY_S:
            self._click_times_s.popleft()

    def _are_clicks_periodic(self, end_s: float) -> bool:
        if len(self._click_times_s) < _MIN_CLICK_COUNT:
            return False
        intervals_s = sorted(later - earlier for earlier, later in pairwise(self._click_times_s))
        period_s = intervals_s[len(intervals_s) // 2]
        is_recent = end_s - self._click_times_s[-1] < 2 * period_s + 1
        tolerance_s = 0.002 * period_s + 2e-4
        regular_count = sum(abs(interval_s - period_s) < tolerance_s for interval_s in intervals_s)
        return is_recent and regular_count >= _MIN_REGULAR_FRACTION * len(intervals_s)


def _compute_power(samples: Samples) -> float:
    return float(np.vdot(samples, samples)) / len(samples)


def _remove_dc_offset(samples: Samples, subsample: Samples, power: float) -> tuple[Samples, float]:
    """Return `samples` and their `power`, without an offset if that is significant."""
    dc_offset = float(subsample.sum()) / len(subsample)
    if dc_offset**2 <= power / 100:
        return samples, power
    signal = samples - np.einsum("i->", samples) / len(samples)  # faster than mean()
    return signal, _compute_power(signal)
