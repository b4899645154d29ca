"""Follows a recorder's gain through its segments, and finds those of a failed microphone."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from arud.arrays import Array
from arud.hub.sensitivity.lasting_steps import (
    LastingStep,
    LastingStepFinder,
)
from arud.hub.sensitivity.levels import FLOORS, mask_inaudible
from arud.hub.sensitivity.segments import (
    FALL_WEATHER_FACTOR,
    LARGE_STEP_DB,
    MIN_STEP_DB,
    RISE_WEATHER_FACTOR,
    Segment,
)
from arud.hub.sensitivity.steps import Cause, Step, explain_step

_MAX_COMPARED_SEGMENTS = 100  # on each side of a step
_MIN_LASTING_NIGHTS = 3
_MAX_GRADUAL_FRACTION = 1 / 3  # of a rise that is still a step
_GAIN_SETTING_SEGMENTS = 7  # the quietest of these measures a change of `gain_percent`
# A rise shows that the microphone had failed only once it has lasted this fraction of the history.
_MIN_REPAIRED_FRACTION = 0.2
_MAX_FAILED_RATE_FRACTION = 0.3

# Floors that vary so little for so long hold only the recorder's own noise, unless calls are found.
_MAX_HISS_VARIATION_DB = 0.6
_MIN_HISS_S = 1800
_MAX_STEADY_VARIATION_DB = 2  # calls raise a floor a little


class RecorderStates(NamedTuple):
    """For each segment, the gain relative to the first one's, and whether the microphone failed."""

    gains_db: Array
    is_faulty: Array


def find_states(segments: Sequence[Segment]) -> RecorderStates:
    """Return the state of the recorder in each of `segments`, which are in time order."""
    spectra_dbfs = mask_inaudible(np.array([segment.spectrum_dbfs for segment in segments]))
    is_faulty = _find_hiss(segments, spectra_dbfs[:, FLOORS])
    gains_db = np.zeros(len(segments))
    indices = np.flatnonzero(~is_faulty)
    if len(indices):
        tracker = _GainTracker(
            [segments[index] for index in indices.tolist()], spectra_dbfs[indices]
        )
        gains_db[indices], is_faulty[indices] = tracker.find_states()
    return RecorderStates(gains_db=gains_db.round(1), is_faulty=is_faulty)


def _compute_distances_db(floors_dbfs: Array, target_dbfs: Array) -> Array:
    """Return the larger difference of each row of `floors_dbfs` (count, band) from the target."""
    return np.fmax.reduce(np.abs(floors_dbfs - target_dbfs), axis=-1, initial=0)


def _find_hiss(segments: Sequence[Segment], floors_dbfs: Array) -> Array:
    """Return whether each segment has no ambient variation, and no calls to explain its level."""
    variations_db = np.array([segment.variation_db for segment in segments])
    has_calls = np.array([any(segment.call_counts) for segment in segments])
    is_hiss = np.array([segment.listened_s >= _MIN_HISS_S for segment in segments])
    is_hiss &= (variations_db <= _MAX_HISS_VARIATION_DB) & ~has_calls
    steady_dbfs = floors_dbfs[has_calls & (variations_db <= _MAX_STEADY_VARIATION_DB)]
    loudest_dbfs = np.fmax.reduce(floors_dbfs[has_calls], initial=np.nan)
    for index in np.flatnonzero(is_hiss):
        is_known = (_compute_distances_db(steady_dbfs, floors_dbfs[index]) < MIN_STEP_DB).any()
        is_steady_noise = (floors_dbfs[index] >= loudest_dbfs + MIN_STEP_DB).any()
        is_hiss[index] = not (is_known or is_steady_noise)
    return is_hiss


class _GainTracker:
    """Compares each segment with the recorder's quiet spectrum at its current gain.

    Every gain is measured against that one spectrum, so errors do not add up over the years.
    """

    def __init__(self, segments: Sequence[Segment], spectra_dbfs: Array) -> None:
        self._segments = segments
        self._spectra_dbfs = spectra_dbfs
        self._nights = np.array([segment.night for segment in segments])
        self._call_counts = np.array([sum(segment.call_counts) for segment in segments])
        self._listened_s = np.array([segment.listened_s for segment in segments])
        self._step_finder = LastingStepFinder(segments, spectra_dbfs)
        self._gains_db = np.zeros(len(segments))
        self._is_faulty = np.zeros(len(segments), bool)

        self._quiet_dbfs = spectra_dbfs[0].copy()  # at the current gain
        self._gain_db = 0.0
        self._previous_gain_db = 0.0
        self._gain_start_index = 0
        self._gradual_rise_db = 0.0  # how far the floors have risen without a step
        self._declines: list[range] = []  # of indices; each lasts until the next step
        self._last_index = 0  # of the latest segment with a working microphone

    def find_states(self) -> RecorderStates:
        for index in range(1, len(self._segments)):
            self._update_state(index)
            self._gains_db[index] = self._gain_db
            if not self._is_faulty[index]:
                self._update_quiet_spectrum(index)
                self._last_index = index
        for decline in self._declines:
            self._smooth_decline(decline)
        return RecorderStates(gains_db=self._gains_db, is_faulty=self._is_faulty)

    def _smooth_decline(self, decline: range) -> None:
        """Replace the steps in which a slow decline was found by the gain of each segment."""
        indices = decline.start + np.flatnonzero(~self._is_faulty[decline.start : decline.stop])
        if len(indices):
            changes_db = self._step_finder.trace_decline_db(indices)
            self._gains_db[indices] = self._gains_db[indices[0]] + changes_db

    def _update_state(self, index: int) -> None:
        if self._follow_gain_setting(index) or self._follow_lasting_step(index):
            return
        if self._is_near(index, self._quiet_dbfs):
            return
        if self._is_faulty[index - 1] and self._is_near(index, self._spectra_dbfs[index - 1]):
            self._is_faulty[index] = True
            return
        if self._restore_previous_gain(index):
            return

        step = self._measure_step(index)
        if not step.common_db or abs(step.size_db) < MIN_STEP_DB:
            return
        if step.size_db < 0:
            self._handle_fall(index, step)
        else:
            self._handle_rise(index, step)

    def _follow_gain_setting(self, index: int) -> bool:
        """Apply a change of `gain_percent`, and return whether there was one."""
        old_percent = self._segments[self._last_index].gain_percent
        new_percent = self._segments[index].gain_percent
        if old_percent == new_percent or None in (old_percent, new_percent):
            return False
        end = min(index + _GAIN_SETTING_SEGMENTS, len(self._segments))
        indices = [i for i in range(index, end) if self._segments[i].gain_percent == new_percent]
        changes_db = (self._spectra_dbfs[indices] - self._quiet_dbfs)[:, FLOORS]
        self._set_gain(index, self._gain_db + np.nan_to_num(np.fmin.reduce(changes_db, axis=None)))
        return True

    def _restore_previous_gain(self, index: int) -> bool:
        """Return to the previous gain if the segment matches it, and return whether it does."""
        change_db = self._previous_gain_db - self._gain_db
        if not self._is_near(index, self._quiet_dbfs + change_db):
            return False
        if change_db > 0:  # noise can reach that level too
            night_count = self._nights[index] - self._nights[self._gain_start_index]
            is_clear = self._exceeds_weather(index, self._measure_step(index), RISE_WEATHER_FACTOR)
            if night_count >= _MIN_LASTING_NIGHTS or not is_clear:
                return False
        self._set_gain(index, self._previous_gain_db)
        return True

    def _follow_lasting_step(self, index: int) -> bool:
        """Apply a change of gain that the nights on both sides show, and return whether they do."""
        if self._is_faulty[index - 1]:
            return False
        abrupt = self._step_finder.find_abrupt_step(index, self._gain_start_index)
        if abrupt and self._is_gain(abrupt):
            # Noise that ends cannot leave a floor under the quiet one.
            is_under = abrupt.later_dbfs[FLOORS] <= self._quiet_dbfs[FLOORS] - MIN_STEP_DB
            if abrupt.step.size_db > 0 or is_under.any():
                self._set_gain(index, self._gain_db + abrupt.step.size_db)
                return True
        decline = self._step_finder.find_decline(index, self._gain_start_index)
        if decline and self._is_gain(decline):
            self._extend_decline(index, decline.step)
            self._quiet_dbfs = decline.later_dbfs
            return True
        return False

    def _is_gain(self, found: LastingStep) -> bool:
        return explain_step(found.step, found.earlier, found.later, found.night_count) == Cause.GAIN

    def _handle_fall(self, index: int, step: Step) -> None:
        cause = self._explain_step(index, step)
        if cause == Cause.NOISE:
            self._quiet_dbfs = np.fmin(self._quiet_dbfs, self._spectra_dbfs[index])
        elif cause == Cause.FAILURE:
            self._is_faulty[index] = True
        elif self._exceeds_weather(index, step, FALL_WEATHER_FACTOR):
            if self._step_finder.get_change_db(index) > step.size_db / 2:
                self._extend_decline(index, step)
            else:
                self._set_gain(index, self._gain_db + step.size_db)

    def _extend_decline(self, index: int, step: Step) -> None:
        """Apply a `step` that has built up since the gain was last set."""
        start = self._gain_start_index
        if self._declines and index in self._declines[-1]:
            start = self._declines.pop().start
        self._set_gain(index, self._gain_db + step.size_db)
        self._declines.append(range(start, len(self._segments)))

    def _handle_rise(self, index: int, step: Step) -> None:
        is_gradual = self._gradual_rise_db > _MAX_GRADUAL_FRACTION * step.size_db
        is_clear = self._exceeds_weather(index, step, RISE_WEATHER_FACTOR)
        could_be_gain = is_clear and step.could_be_gain
        could_be_repair = self._could_be_repair(index)
        if is_gradual or not (could_be_gain or could_be_repair):
            return
        cause = self._explain_step(index, step)
        if cause == Cause.GAIN and could_be_gain:
            self._set_gain(index, self._gain_db + step.size_db)
        elif cause == Cause.FAILURE and could_be_repair:
            self._is_faulty[:index] = True
            self._quiet_dbfs = self._spectra_dbfs[index].copy()
            self._gain_start_index = index

    def _could_be_repair(self, index: int) -> bool:
        """Return whether the whole history before `index` could be a failed microphone's."""
        if self._gain_start_index or self._step_finder.get_change_db(index) < MIN_STEP_DB:
            return False
        earlier_rate = self._call_counts[:index].sum() / self._listened_s[:index].sum()
        later_rate = self._call_counts[index] / self._listened_s[index]
        if earlier_rate >= _MAX_FAILED_RATE_FRACTION * later_rate:
            return False
        min_count = min(_MIN_REPAIRED_FRACTION * index, _MIN_LASTING_NIGHTS)
        return len(self._split_segments(index)[1]) >= min_count

    def _exceeds_weather(self, index: int, step: Step, factor: float) -> bool:
        if not step.tilt and abs(step.size_db) >= LARGE_STEP_DB:  # weather is seldom so uniform
            return True
        weather_db = self._step_finder.compute_weather_db(index)
        return abs(step.size_db) >= MIN_STEP_DB + factor * weather_db

    def _set_gain(self, index: int, gain_db: float) -> None:
        self._quiet_dbfs = self._quiet_dbfs + (gain_db - self._gain_db)
        self._previous_gain_db = self._gain_db
        self._gain_db = gain_db
        self._gain_start_index = index
        if self._declines and index in self._declines[-1]:
            self._declines[-1] = range(self._declines[-1].start, index)

    def _update_quiet_spectrum(self, index: int) -> None:
        """Lower the quiet spectrum to the segment's, except by what both floors have in common.

        A slow loss of sensitivity thus adds up to a step.
        """
        step = self._measure_step(index)
        shape_dbfs = self._spectra_dbfs[index] - min(step.common_db, 0)
        is_lower = ~(shape_dbfs > self._quiet_dbfs - MIN_STEP_DB) & ~np.isnan(shape_dbfs)
        self._quiet_dbfs = np.where(is_lower, shape_dbfs, self._quiet_dbfs)
        if step.size_db < self._gradual_rise_db + MIN_STEP_DB:
            self._gradual_rise_db = max(step.size_db, 0)

    def _measure_step(self, index: int) -> Step:
        error_db = max(self._segments[index].errors_db)
        return Step.from_spectra(self._quiet_dbfs, self._spectra_dbfs[index], error_db)

    def _is_near(self, index: int, spectrum_dbfs: Array) -> bool:
        floors_dbfs = self._spectra_dbfs[index, FLOORS]
        return bool(_compute_distances_db(floors_dbfs, spectrum_dbfs[FLOORS]) < MIN_STEP_DB)

    def _split_segments(self, index: int) -> tuple[Array, Array]:
        """Return the indices of the nearby segments at the quiet level, and at that of `index`."""
        start = max(self._gain_start_index, index - _MAX_COMPARED_SEGMENTS)
        floors_dbfs = self._spectra_dbfs[start : index + _MAX_COMPARED_SEGMENTS, FLOORS]
        old_db = _compute_distances_db(floors_dbfs, self._quiet_dbfs[FLOORS])
        new_db = _compute_distances_db(floors_dbfs, self._spectra_dbfs[index, FLOORS])
        is_new = new_db < np.minimum(old_db, MIN_STEP_DB)
        is_new[index - start] = True
        old_indices = start + np.flatnonzero((old_db < MIN_STEP_DB) & ~is_new)
        if not len(old_indices):
            old_indices = np.array([self._last_index])
        return old_indices, start + np.flatnonzero(is_new)

    def _explain_step(self, index: int, step: Step) -> Cause:
        """Return the cause of `step`, which leads from the quiet spectrum to that of `index`."""
        old_indices, new_indices = self._split_segments(index)
        return_index = old_indices[old_indices > index].min(initial=len(self._segments))
        is_lasting = (new_indices >= index) & (new_indices < return_index)
        old_nights = set(self._nights[old_indices[old_indices < index]].tolist())
        new_nights = set(self._nights[new_indices[is_lasting]].tolist())
        lasting_nights = max(min(len(old_nights), len(new_nights)), 1)
        earlier = [self._segments[old_index] for old_index in old_indices]
        later = [self._segments[new_index] for new_index in new_indices]
        return explain_step(step, earlier, later, lasting_nights)
