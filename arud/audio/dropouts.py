"""Finds the short runs of zeros, held values or repeated buffers that replace lost samples."""

import math
from typing import NamedTuple

import numpy as np

from arud.arrays import Array, Samples
from arud.audio.silence import compute_band_powers, compute_median

_MIN_RUN_S = 0.00025  # longer than one sample at 8 kHz, which upsampling may repeat
_MIN_RUN_SAMPLES = 8
_MAX_CHANCE = 1e-12  # that faint audio has a run of equal samples, at any one position
_EDGE_SAMPLES = 16
_MAX_EQUAL_EDGE_SAMPLES = 4
_SCAN_STRIDE = 61  # in groups of four samples; a prime, so that it meets periodic dropouts
_MAX_BUFFER_SAMPLES = 4800
_PATTERN_SAMPLES = 16
_MAX_MATCHES = 8  # of four of those samples, which are then compared in full
_SEARCH_INTERVAL = 8  # in blocks, after the first few; a buffer size that is found is remembered
_SEARCH_STEP = 7919  # a prime, so that the search cannot keep missing periodic dropouts
_FADE_S = 0.005

_MIN_BACKGROUND_SAMPLES = 256
_MAX_BACKGROUND_SAMPLES = 8192
_MIN_BACKGROUND_RATIO = 1e-4  # of the typical band's power to that of the signal's differences

# A call that a dropout interrupts is seldom found, so frequent dropouts lose more calls than time.
_LOSS_TIME_CONSTANT_S = 30
_MIN_FREQUENT_LOSS = 0.05  # the fraction of recent time at which they become frequent
_MAX_RARE_LOSS = 0.03  # and at which they are rare again
_MAX_LOSS = 0.08  # limits how long they are remembered
_NEGLIGIBLE_LOSS = 1e-5


class Dropouts(NamedTuple):
    """The dropouts of one block."""

    is_lost: Array  # for each sample
    muted_samples: Samples  # the block, fading to zero within each dropout, so without clicks


class DropoutDetector:
    """Finds the dropouts of one contiguous stream.

    Attributes:
        are_frequent: Whether more than about 5 % of the last half minute was lost.
    """

    def __init__(self, rate_hz: int) -> None:
        self._rate_hz = rate_hz
        self._block_count = 0
        self._buffer_size: int | None = None  # of the buffers that the stream has repeated
        self._recent_loss = 0.0
        self.are_frequent = False

    def find_dropouts(self, samples: Samples) -> Dropouts | None:
        """Process the next block, which must be contiguous in memory. Return None if intact."""
        self._block_count += 1
        dropouts = None
        lost_count = 0
        is_lost = self._find_lost_samples(samples)
        if is_lost is not None:
            muted = _mute_runs(samples, is_lost, round(_FADE_S * self._rate_hz))
            if _has_background(muted[~is_lost], self._rate_hz):
                dropouts = Dropouts(is_lost=is_lost, muted_samples=muted)
                lost_count = int(np.count_nonzero(is_lost))

        change = (lost_count - self._recent_loss * len(samples)) / self._rate_hz
        self._recent_loss = min(self._recent_loss + change / _LOSS_TIME_CONSTANT_S, _MAX_LOSS)
        threshold = _MAX_RARE_LOSS if self.are_frequent else _MIN_FREQUENT_LOSS
        self.are_frequent = self._recent_loss > threshold
        if self._recent_loss < _NEGLIGIBLE_LOSS:
            self._buffer_size = None
        return dropouts

    def _find_lost_samples(self, samples: Samples) -> Array | None:
        if self._block_count < _SEARCH_INTERVAL or self._block_count % _SEARCH_INTERVAL == 0:
            self._buffer_size = self._search_repeated_buffer(samples) or self._buffer_size
        lags = []
        if _may_have_constant_run(samples):
            lags.append(1)
        if self._buffer_size and self._buffer_size < len(samples):
            lags.append(self._buffer_size)
        if not lags:
            return None
        is_lost = np.zeros(len(samples), bool)
        for lag in lags:
            for start, end in self._find_repeats(samples, lag).tolist():
                is_lost[start:end] = True
        return is_lost if is_lost.any() else None

    def _search_repeated_buffer(self, samples: Samples) -> int | None:
        """Return the lag at which a few samples, elsewhere in each block, occurred before."""
        spare_count = len(samples) - _MAX_BUFFER_SAMPLES - _PATTERN_SAMPLES
        if spare_count <= 0:
            return None
        window = samples[self._block_count * _SEARCH_STEP % spare_count :]
        pattern = window[_MAX_BUFFER_SAMPLES : _MAX_BUFFER_SAMPLES + _PATTERN_SAMPLES]
        search_size = _MAX_BUFFER_SAMPLES - _PATTERN_SAMPLES
        is_match = window[:search_size] == pattern[0]
        for offset in (5, 10, 15):
            is_match &= window[offset : search_size + offset] == pattern[offset]
        for start in is_match.nonzero()[0][: -_MAX_MATCHES - 1 : -1].tolist():
            if window[start : start + _PATTERN_SAMPLES].tobytes() == pattern.tobytes():
                return _MAX_BUFFER_SAMPLES - start if pattern.min() < pattern.max() else None
        return None

    def _find_repeats(self, samples: Samples, lag: int) -> Array:
        """Return the (start, end) of each run that repeats the samples `lag` earlier."""
        is_equal = samples[lag:] == samples[:-lag]
        runs = _find_runs(is_equal) + lag
        lengths = runs[:, 1] - runs[:, 0]
        # Faint or coarsely quantized audio has short runs by chance.
        different_count = len(is_equal) - lengths.sum()
        chance = (len(runs) + 1) / (different_count + 2)
        min_length = max(
            _MIN_RUN_SAMPLES, _MIN_RUN_S * self._rate_hz, math.log(_MAX_CHANCE, min(chance, 0.9))
        )
        runs = runs[lengths >= min_length]
        # It has long ones too, where it is faintest, but the samples beside those hardly change.
        offsets = np.arange(_EDGE_SAMPLES)
        edges = np.stack([runs[:, :1] - 1 - offsets, runs[:, 1:] + offsets]) - lag
        equal_counts = is_equal.take(edges, mode="clip").sum(axis=2).min(axis=0)
        runs = runs[equal_counts <= _MAX_EQUAL_EDGE_SAMPLES]
        if lag == 1:  # the first zero of a run differs from the sample before it
            runs[:, 0] -= samples[runs[:, 0]] == 0
        return runs


def _may_have_constant_run(samples: Samples) -> bool:
    """Compare three adjacent groups of four samples, at intervals of a few milliseconds.

    A shorter run can be missed, but not if there are enough of them to matter.
    """
    groups = samples[: len(samples) // 4 * 4].view(np.complex128)
    first = groups[:-2:_SCAN_STRIDE]
    is_equal = first == groups[1:-1:_SCAN_STRIDE]
    if not np.count_nonzero(is_equal):
        return False
    return bool(np.count_nonzero(is_equal & (first == groups[2::_SCAN_STRIDE])))


def _find_runs(flags: Array) -> Array:
    """Return the (start, end) of each run of true values, with shape (run_count, 2)."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def _mute_runs(samples: Samples, is_lost: Array, fade_size: int) -> Samples:
    """Interpolate across each short run of lost samples, and fade to zero within each long one."""
    starts, ends = _find_runs(is_lost).T
    is_long = ends - starts > 2 * fade_size
    edges = np.concatenate([starts - 1, ends])
    silent_edges = np.concatenate([starts[is_long] + fade_size, ends[is_long] - fade_size])
    positions = np.concatenate([edges, silent_edges])
    values = np.concatenate([np.pad(samples, 1)[edges + 1], np.zeros(len(silent_edges))])
    order = np.argsort(positions)
    muted = samples.copy()
    muted[is_lost] = np.interp(np.flatnonzero(is_lost), positions[order], values[order])
    return muted


def _has_background(live_samples: Samples, rate_hz: int) -> bool:
    """Return whether there is broadband noise between the runs.

    A noise gate or a lossy codec also gives zeros, but it passes sounds, and so loses no calls.
    """
    if len(live_samples) < _MIN_BACKGROUND_SAMPLES:
        return True
    size = min(1 << len(live_samples).bit_length() - 1, _MAX_BACKGROUND_SAMPLES)
    excerpt = live_samples[:size]
    background_power = compute_median(compute_band_powers(excerpt, rate_hz))
    return bool(background_power > _MIN_BACKGROUND_RATIO * np.diff(excerpt).var())
