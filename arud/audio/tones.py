"""Detects mains hum and other steady tones, and whether any ambient sound accompanies them."""

import math
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from arud.arrays import Array, Samples
from arud.audio.silence import (
    CONVERTER_NOISE_POWER,
    QUANTIZATION_STEP,
    compute_median,
    has_consecutive_true,
    subsample_block,
)

_MIN_HUM_FRACTION = 0.85  # of the total power
# Ratios of powers. Working recorders often hum a little, at frequencies far below calls.
_MIN_HUM_TO_AMBIENT = 10**2
_MIN_HUM_TO_WHITE_NOISE = 10**4.5
_MIN_TONE_TO_CONVERTER_NOISE = 10**3
# For 50 Hz and for 60 Hz: the bins within 3 Hz of each harmonic below 2 kHz.
_HARMONIC_BINS = [np.add.outer(np.arange(hz, 2000, hz), np.arange(-3, 4)) for hz in (50, 60)]
_MIN_PERIOD_S, _MAX_PERIOD_S = 0.015, 0.022
_PERIOD_WINDOW_COUNT = 61
_PERIOD_OUTLIER_COUNT = 15  # the windows that match worst may contain clicks
_SLICE_S = 0.001
_MIN_SOUND_SLICES = 40  # a sound lasts at least this long, and a click does not


@dataclass(frozen=True)
class ToneAnalysis:
    """The steady tones in one second of audio.

    Attributes:
        is_hum: Most of the power is at the harmonics of 50 or 60 Hz.
        has_only_tones: There is only converter noise between the tones.
        is_borderline: There is little else but clicks, so the next second's result may differ.
    """

    is_hum: bool = False
    has_only_tones: bool = False
    is_borderline: bool = False


class _DeclickedSignal(NamedTuple):
    samples: Samples  # the tone, with its clicks clipped
    background_spectrum: Array  # of what remains without the tone and the clicks


def may_contain_hum(signal: Samples, rate_hz: int) -> bool:
    """Apply a cheap test: both 50 Hz and 60 Hz repeat after a tenth of a second."""
    lag = round(rate_hz / 10)
    current, delayed = subsample_block(signal[:-lag]), subsample_block(signal[lag:])
    return float(current @ delayed) > 0.5 * float(current @ current)


def analyze_tones(second: Samples) -> ToneAnalysis:
    """Analyse exactly one second of audio, so that each bin of its spectrum is 1 Hz wide."""
    spectrum = _compute_power_spectrum(second)
    analysis = _classify_spectrum(second, spectrum, spectrum)
    if analysis.has_only_tones:
        return analysis
    declicked = _remove_clicks(second)
    if declicked is None:
        return analysis
    declicked_analysis = _classify_spectrum(
        declicked.samples, _compute_power_spectrum(declicked.samples), declicked.background_spectrum
    )
    if declicked_analysis.has_only_tones:
        analysis = declicked_analysis
    return replace(analysis, is_borderline=True)


def _remove_clicks(second: Samples) -> _DeclickedSignal | None:
    """Return None unless there are clicks, and little else that does not repeat with the tone."""
    period = _estimate_period(second)
    interior = second[period:-period]
    residual = interior - (second[: -2 * period] + second[2 * period :]) / 2
    # Approximately the standard deviation of the noise.
    noise_level = max(compute_median(np.abs(subsample_block(residual))), QUANTIZATION_STEP / 2)
    tone_power = compute_median(subsample_block(interior) ** 2)
    if noise_level**2 > max(4 * CONVERTER_NOISE_POWER, 10 * tone_power / _MIN_HUM_TO_WHITE_NOISE):
        return None

    slice_size = round(_SLICE_S * len(second))
    slice_peaks = np.maximum.reduceat(np.abs(residual), np.arange(0, len(residual), slice_size))
    is_loud = slice_peaks > 8 * noise_level
    is_click = np.convolve(is_loud, np.ones(3), "same") > 0
    if has_consecutive_true(is_loud, _MIN_SOUND_SLICES) or not 0 < is_click.mean() < 0.9:
        return None

    is_clean = np.repeat(~is_click, slice_size)[: len(residual)]
    window_power = _build_window(len(second))[period:-period] ** 2
    clean_fraction = max(1e-3, float(window_power @ is_clean))
    spectrum = _compute_power_spectrum(np.pad(residual * is_clean, period)) / clean_fraction
    return _DeclickedSignal(
        samples=second.clip(interior[is_clean].min(), interior[is_clean].max()),
        background_spectrum=_undo_comb_filter(spectrum, spacing_hz=len(second) / period),
    )


def _undo_comb_filter(spectrum: Array, spacing_hz: float) -> Array:
    """Subtracting the neighbouring periods is a comb filter, so use only its passbands."""
    bins = np.arange(len(spectrum))
    gains = (1 - np.cos(2 * np.pi * bins / spacing_hz)) ** 2
    passband_bins = np.flatnonzero(gains > 1)
    return (spectrum / gains.clip(1))[passband_bins[bins * len(passband_bins) // len(spectrum)]]


def _estimate_period(second: Samples) -> int:
    """Return the lag in samples with the best match: one mains cycle, or several of a tone."""
    min_lag, max_lag = round(_MIN_PERIOD_S * len(second)), round(_MAX_PERIOD_S * len(second))
    windows = sliding_window_view(second, max_lag)[:: len(second) // _PERIOD_WINDOW_COUNT]
    errors = np.sort(np.abs(windows[:, min_lag:] - windows[:, :1]).T)
    return min_lag + int(errors[:, :-_PERIOD_OUTLIER_COUNT].sum(axis=1).argmin())


def _compute_power_spectrum(second: Samples) -> Array:
    return np.abs(np.fft.rfft(second * _build_window(len(second)))) ** 2


def _classify_spectrum(second: Samples, spectrum: Array, background: Array) -> ToneAnalysis:
    total_power = float(spectrum.sum()) / len(spectrum)
    harmonic_power = max(spectrum[bins].sum() for bins in _HARMONIC_BINS)
    # For four ranges of frequency, the power of white noise at the level between the tones.
    edges_hz = (100, 1000, 2000, 3000, min(9000, round(0.9 * len(spectrum))))
    floors = [
        compute_median(background[low:high]) / math.log(2) for low, high in pairwise(edges_hz)
    ]
    call_band_floor = floors[2]

    is_harmonic = bool(harmonic_power > _MIN_HUM_FRACTION * spectrum.sum())
    is_hum = is_harmonic and total_power > _MIN_HUM_TO_AMBIENT * call_band_floor
    is_loud = total_power > _MIN_TONE_TO_CONVERTER_NOISE * CONVERTER_NOISE_POWER
    has_no_background = max(floors) < 1.2 * CONVERTER_NOISE_POWER and (is_hum or is_loud)
    has_white_background = (
        max(floors) < 1.6 * min(floors) and total_power > _MIN_HUM_TO_WHITE_NOISE * call_band_floor
    )
    is_square_wave = np.count_nonzero(np.diff(np.sort(subsample_block(second)))) < 3
    is_artificial = has_no_background or is_square_wave or (is_hum and has_white_background)

    variances = second[: len(second) // 10 * 10].reshape(10, -1).var(axis=1)
    is_steady = variances.min() > variances.max() / 2
    return ToneAnalysis(is_hum=is_hum, has_only_tones=bool(is_steady and is_artificial))


@cache
def _build_window(size: int) -> Samples:
    """Return a low-leakage window, scaled so that each bin of white noise has its power."""
    window = np.hanning(size) ** 2
    return np.asarray(window / np.linalg.norm(window), np.float32)
