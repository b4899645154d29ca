"""Reduces one recorder's night to segments, from which its reference can be found.

A night is one segment, unless its floors jump as they would with the gain or a failing microphone.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from arud.arrays import Array
from arud.domain.bands import BANDS
from arud.domain.detections import Call
from arud.domain.digests import Digest
from arud.domain.fields import FrozenModel
from arud.domain.sensitivity import PITCHES_HZ
from arud.domain.time import MINUTE_S
from arud.hub.sensitivity.levels import (
    FLOORS,
    LEVELS,
    PITCH_BANDS,
    average_spectra_dbfs,
    build_minute_levels,
    encode_spectrum,
    mask_inaudible,
    select_quiet,
)
from arud.hub.sensitivity.margins import compute_margin_db, round_margin_db

MIN_STEP_DB = 2.5  # a smaller change of both floors is never taken for a change of gain
LARGE_STEP_DB = 8  # a step of this size begins a segment, whatever its shape
# To show a change of gain by itself, a step must exceed this many times the usual change from one
# minute or segment to the next. Rain and wind make large rises common, but not large falls.
RISE_WEATHER_FACTOR = 8
FALL_WEATHER_FACTOR = 2
MIN_WEATHER_CHANGES = 5  # fewer say nothing about the usual change

_MAX_STEPS_PER_NIGHT = 16
_CLEAR_STEP_DB = 5  # a uniform step of this size begins a segment in any weather
_MAX_TILT_DB = 0.5  # between the two floors' steps, plus `_MAX_TILT_FRACTION` of their size
_MAX_TILT_FRACTION = 0.15
_STEADY_DB = 0.5  # from one minute to the next
# A rise that lasts at most this fraction of the night, and this many minutes, is a passing sound.
_TRANSIENT_FRACTION = 0.1
_MAX_TRANSIENT_MINUTES = 15
_LOUD_QUANTILE = 0.9
_PITCH_INDICES = [np.flatnonzero(band == PITCH_BANDS).tolist() for band in range(len(BANDS))]


class RecordedHour(NamedTuple):
    """One digest and its calls.

    Attributes:
        start_s: The UTC at which the hour begins.
        calls: Its counted calls, less the rejected ones, with times in UTC.
        is_eligible: Whether each of its 60 minutes is dark, faultless and unmarked.
        has_rain: Whether each minute is tagged as rain.
        gain_percent: The configured gain, if it is known.
    """

    start_s: float
    digest: Digest
    calls: Sequence[Call] = ()
    is_eligible: Sequence[bool] = (True,) * 60
    has_rain: Sequence[bool] = (False,) * 60
    gain_percent: int | None = None


class Segment(FrozenModel):
    """The eligible minutes between two steps. Lists are by band unless their name says otherwise.

    Attributes:
        start_s: The segment covers the minutes whose `MinuteLevels.times_s` is this or later.
        spectrum_dbfs: The mean spectrum of its quiet minutes, which `select_quiet` chooses.
        variation_db: The range of the floors over all of its minutes.
        has_rain: Whether most of its quiet minutes are tagged as rain.
        pitch_counts: The calls in its quiet minutes, by the nearest of `PITCHES_HZ`.
        margin_counts: Those of them that have a level, by margin.
        level_margin_counts: The same over both bands, by level alone, whatever their confidence.
        call_counts: The calls in all of its minutes.
        loud_levels_dbfs: The 90th percentile of their levels.
        taxon_pitch_counts: Those of them that have a taxon, by taxon and pitch.
    """

    night: int
    start_s: float
    listened_s: float
    gain_percent: int | None
    spectrum_dbfs: list[float]
    errors_db: list[float]
    widths_db: list[float]
    variation_db: float
    has_rain: bool
    quiet_s: list[float]
    pitch_counts: list[int]
    margin_counts: list[dict[int, int]]
    level_margin_counts: dict[int, int]
    call_counts: list[int]
    loud_levels_dbfs: list[float | None]
    taxon_pitch_counts: dict[str, list[int]]


@dataclass(frozen=True)
class _Minutes:
    """Eligible minutes in time order. The first axis of every array is the minute."""

    times_s: Array
    listened_s: Array
    spectra_dbfs: Array  # NaN for what is inaudible
    errors_db: Array
    widths_db: Array
    has_rain: Array
    gain_percents: Array
    calls: Array  # tuples of calls

    def __getitem__(self, selection: slice | Array) -> _Minutes:
        return _Minutes(**{name: values[selection] for name, values in vars(self).items()})


def build_segments(night: int, hours: Sequence[RecordedHour]) -> list[Segment]:
    """Return the segments of one recorder's `night`, in time order.

    Either all of `hours` have probes, or none has.
    """
    minutes = _collect_minutes(hours)
    if not len(minutes.times_s):
        return []
    minutes = minutes[~_find_transitions(minutes.spectra_dbfs[:, FLOORS])]
    steps_db = np.diff(_remove_transients(minutes.spectra_dbfs[:, FLOORS]), axis=0)
    bounds = [0, *_find_steps(steps_db, minutes), len(minutes.times_s)]

    segments = []
    for start, end in pairwise(bounds):
        start_s = minutes.times_s[start]
        if start and np.nansum(steps_db[start - 1]) > 0:  # a transition goes with the louder side
            start_s = np.nextafter(minutes.times_s[start - 1], np.inf)
        segments.append(_summarize_minutes(night, start_s, minutes[start:end]))
    return segments


def _collect_minutes(hours: Sequence[RecordedHour]) -> _Minutes:
    levels = build_minute_levels([hour.digest for hour in hours], [hour.start_s for hour in hours])
    calls = np.empty(levels.times_s.shape, object)
    calls.fill(())
    for index, hour in enumerate(hours):
        for call in hour.calls:
            minute = min(max(int((call.time_s - hour.start_s) // MINUTE_S), 0), calls.shape[1] - 1)
            calls[index, minute] = (*calls[index, minute], call)

    spectra_dbfs = mask_inaudible(levels.spectra_dbfs)
    is_eligible = np.array([hour.is_eligible for hour in hours]) & levels.is_measured
    is_eligible &= ~np.isnan(spectra_dbfs[:, :, FLOORS]).all(axis=2)
    hour_indices = np.nonzero(is_eligible)[0]
    minutes = _Minutes(
        times_s=levels.times_s[is_eligible],
        listened_s=levels.listened_s[is_eligible],
        spectra_dbfs=spectra_dbfs[is_eligible],
        errors_db=levels.errors_db[hour_indices],
        widths_db=levels.widths_db[hour_indices],
        has_rain=np.array([hour.has_rain for hour in hours])[is_eligible],
        gain_percents=np.array([hour.gain_percent for hour in hours], object)[hour_indices],
        calls=calls[is_eligible],
    )
    return minutes[np.lexsort((minutes.spectra_dbfs[:, 0], minutes.times_s))]


def _find_transitions(floors_dbfs: Array) -> Array:
    """Return whether each minute holds a step, so that its floors are a mix of both sides'."""
    changes_db = np.pad(np.diff(np.fmin.reduce(floors_dbfs, axis=1)), 2)
    earlier_db, entering_db = changes_db[:-3], changes_db[1:-2]
    leaving_db, later_db = changes_db[2:-1], changes_db[3:]
    is_between = (entering_db * leaving_db > 0) & (abs(entering_db + leaving_db) >= MIN_STEP_DB)
    is_between &= np.minimum(abs(entering_db), abs(leaving_db)) > _STEADY_DB
    return is_between & (np.maximum(abs(earlier_db), abs(later_db)) <= _STEADY_DB)


def _remove_transients(floors_dbfs: Array) -> Array:
    """Return the morphological opening of `floors_dbfs` (minute, band), which keeps its steps."""
    length = min(int(_TRANSIENT_FRACTION * len(floors_dbfs)), _MAX_TRANSIENT_MINUTES)
    minima_dbfs = sliding_window_view(floors_dbfs, length + 1, axis=0).min(axis=2)
    padded_dbfs = np.pad(minima_dbfs, [(length, length), (0, 0)], mode="edge")
    return sliding_window_view(padded_dbfs, length + 1, axis=0).max(axis=2)


def _find_steps(steps_db: Array, minutes: _Minutes) -> list[int]:
    """Return the indices of the minutes that follow the largest of `steps_db` (step, band)."""
    lowest_db = np.fmin.reduce(steps_db, axis=1)
    highest_db = np.fmax.reduce(steps_db, axis=1)
    sizes_db = np.maximum(lowest_db, -highest_db)  # negative if the floors move apart
    is_uniform = highest_db - lowest_db <= _MAX_TILT_DB + _MAX_TILT_FRACTION * sizes_db
    sizes_db[minutes.gain_percents[1:] != minutes.gain_percents[:-1]] = np.inf
    min_uniform_db = MIN_STEP_DB
    if len(steps_db) >= MIN_WEATHER_CHANGES:
        changes_db = np.abs(np.diff(np.fmin.reduce(minutes.spectra_dbfs[:, FLOORS], axis=1)))
        weather_db = np.quantile(changes_db, 0.5, method="lower")
        min_uniform_db = min(MIN_STEP_DB + RISE_WEATHER_FACTOR * weather_db, _CLEAR_STEP_DB)
    indices = np.flatnonzero(sizes_db >= np.where(is_uniform, min_uniform_db, LARGE_STEP_DB))
    largest = indices[np.argsort(-sizes_db[indices], kind="stable")[:_MAX_STEPS_PER_NIGHT]]
    return sorted((largest + 1).tolist())


def _summarize_minutes(night: int, start_s: float, minutes: _Minutes) -> Segment:
    is_quiet = np.column_stack(
        [select_quiet(minutes.spectra_dbfs, minutes.listened_s, band) for band in range(len(BANDS))]
    )
    quiet_s = minutes.listened_s[:, None] * is_quiet
    quiet_shares = quiet_s / quiet_s.sum(axis=0)
    floors_dbfs = minutes.spectra_dbfs[:, FLOORS]

    pitch_counts = [0] * len(PITCHES_HZ)
    margin_counts: list[Counter[int]] = [Counter() for _ in BANDS]
    level_margin_counts: Counter[int] = Counter()
    call_levels_dbfs: list[list[float]] = [[] for _ in BANDS]
    call_counts = [0] * len(BANDS)
    taxon_pitch_counts: dict[str, list[int]] = defaultdict(lambda: [0] * len(PITCHES_HZ))
    for index, calls in enumerate(minutes.calls):
        for call in calls:
            band = BANDS.index(call.band)
            pitch = _find_pitch_index(call.freq_hz, band)
            call_counts[band] += 1
            if call.taxon:
                taxon_pitch_counts[call.taxon][pitch] += 1
            if call.level_dbfs is not None:
                call_levels_dbfs[band].append(call.level_dbfs)
            detection_dbfs = float(minutes.spectra_dbfs[index, LEVELS.start + pitch])
            if not is_quiet[index, band] or np.isnan(detection_dbfs):
                continue
            pitch_counts[pitch] += 1
            if call.level_dbfs is not None:
                margin_counts[band][compute_margin_db(call, detection_dbfs)] += 1
                level_margin_counts[round_margin_db(call.level_dbfs - detection_dbfs)] += 1

    return Segment(
        night=night,
        start_s=start_s,
        listened_s=round(minutes.listened_s.sum(), 2),
        gain_percent=minutes.gain_percents[0],
        spectrum_dbfs=encode_spectrum(average_spectra_dbfs(minutes.spectra_dbfs, quiet_s)),
        errors_db=(quiet_shares * minutes.errors_db).sum(axis=0).round(2).tolist(),
        widths_db=minutes.widths_db[0].tolist(),
        variation_db=round(np.nanmax(np.fmax.reduce(floors_dbfs) - np.fmin.reduce(floors_dbfs)), 1),
        has_rain=bool((minutes.has_rain @ quiet_shares).mean() > 0.5),
        quiet_s=quiet_s.sum(axis=0).round(2).tolist(),
        pitch_counts=pitch_counts,
        margin_counts=[dict(sorted(counts.items())) for counts in margin_counts],
        level_margin_counts=dict(sorted(level_margin_counts.items())),
        call_counts=call_counts,
        loud_levels_dbfs=[_get_loud_level_dbfs(levels) for levels in call_levels_dbfs],
        taxon_pitch_counts=dict(sorted(taxon_pitch_counts.items())),
    )


def _find_pitch_index(freq_hz: float, band_index: int) -> int:
    """Return the index of the band's pitch that is nearest to `freq_hz`."""
    return min(_PITCH_INDICES[band_index], key=lambda index: abs(PITCHES_HZ[index] - freq_hz))


def _get_loud_level_dbfs(levels_dbfs: list[float]) -> float | None:
    if not levels_dbfs:
        return None
    return sorted(levels_dbfs)[int(_LOUD_QUANTILE * len(levels_dbfs))]
