"""Measures how loud a call must be to be found, by adding synthetic calls to a copy of the audio.

The stream is cut into windows of a few seconds. The background of every window predicts a
detection level for each pitch. Now and then a window is run through the first stage again, from
the same state, with a probe at each pitch near that level. The score that a probe gets says by how
much the prediction was out. Nothing of that second run reaches the stream itself.
"""

import random
from typing import NamedTuple

import numpy as np

from arud.arrays import Array
from arud.detection.background import BackgroundModel
from arud.detection.levels import LevelMeter
from arud.detection.network import ScoredStep, StreamingNetwork
from arud.detection.probe_calls import synthesize_probe_energy
from arud.domain.bands import BANDS, Band, get_band
from arud.domain.detections import MIN_STORED_CONFIDENCE, CallRule, confidence_to_logit
from arud.domain.sensitivity import (
    INAUDIBLE_DBFS,
    LEVEL_RANGE_DBFS,
    PITCHES_HZ,
    LevelMeasurement,
    ProbeOutcome,
)
from arud.features.stream import count_lead_frames, create_compression
from arud.models.bundle import Bundle

_WINDOW_S = 4
_WINDOWS_PER_MEASUREMENT = 4
_MIN_BACKGROUND_S = 0.5  # a window with less live audio is not measured
_CALL_RADIUS_S = 0.2  # around a real call's score, nothing counts as background or as a probe

# A round has one probe for each pitch, and costs about as much as 2.5 s of audio.
_WINDOWS_PER_ROUND = 40
_WARM_UP_ROUNDS = 15  # in every window, if the stream starts with no context
_MAX_EXTRA_ROUNDS = 3  # for when a round shows that the probes' levels are far out
_WINDOWS_PER_EXTRA_ROUND = 150
_FIRST_PROBE_S = {"low": 0.15, "high": 0.4}  # from the start of the window
_PROBE_SPACING_S = 0.6

_MAX_SCORE_DB = 3.2  # a score that implies more than this from the probe's level has saturated
_MAX_OFFSET_DB = 40
_OFFSET_GAIN = 0.3  # the share of a probe's error by which the next probe's level moves
_FOUND_LOGIT_RANGE = (-3.2, 4)  # outside it, the first stage's scores hardly follow the level


class TimedMeasurement(NamedTuple):
    """A measurement, with the time of its centre from the start of the stream."""

    time_s: float
    measurement: LevelMeasurement


class _Window(NamedTuple):
    centre_s: float
    live_s: float
    spectra_dbfs: Array


class Prober:
    """Measures the detection levels of one stream, whose steps `meter` also receives.

    Attributes:
        rule: The call rule, which may change between steps.
    """

    def __init__(self, bundle: Bundle, meter: LevelMeter) -> None:
        self.rule: CallRule = bundle.build_rule()
        self._bundle = bundle
        self._card = bundle.detector.card
        self._meter = meter
        self._background = BackgroundModel(self._card.front_end.mel)
        self._network = StreamingNetwork(bundle.detector)
        self._call_offsets_db = _compute_call_offsets_db(bundle)
        self._random = random.Random(0)

        front_end, geometry = self._card.front_end, self._card.geometry
        self._frames_per_s = front_end.mel.frames_per_s
        self._stride_s = geometry.stride_frames / self._frames_per_s
        self._call_radius = round(_CALL_RADIUS_S / self._stride_s)
        self._steps_per_window = round(_WINDOW_S * self._frames_per_s / front_end.step_frames)
        self._next_score_frame = -count_lead_frames(front_end) - geometry.delay_frames

        self._steps: list[ScoredStep] = []  # of the incomplete window
        self._is_started = False
        self._windows: list[_Window] = []  # of the incomplete measurement
        self._outcomes: list[ProbeOutcome] = []
        self._measurements: list[TimedMeasurement] = []

        self._offsets_db = np.zeros(len(PITCHES_HZ))  # of the next probes, over the prediction
        self._pending_rounds = 1
        self._extra_rounds: float = _MAX_EXTRA_ROUNDS
        self._window_count = 0

    def push(self, scored: ScoredStep) -> None:
        """Process the next step of the stream."""
        if not self._is_started:  # the first step begins before the stream, so it is not probed
            self._is_started = True
            self._next_score_frame += len(scored.step.energy)
            if not scored.step.context.any():
                self._pending_rounds = _WARM_UP_ROUNDS
            return
        self._steps.append(scored)
        if len(self._steps) == self._steps_per_window:
            self._measure_window()
            if len(self._windows) == _WINDOWS_PER_MEASUREMENT:
                self._complete_measurement()

    def finish(self) -> None:
        """Measure what remains, once the stream has ended."""
        if self._steps:
            self._measure_window()
        if self._windows:
            self._complete_measurement()

    def pop_measurements(self) -> list[TimedMeasurement]:
        """Return the measurements that were completed since the last call."""
        measurements = self._measurements
        self._measurements = []
        return measurements

    def _measure_window(self) -> None:
        steps = self._steps
        self._steps = []
        logits = np.concatenate([scored.logits for scored in steps])
        start_s = self._next_score_frame / self._frames_per_s
        self._next_score_frame += len(steps) * self._card.front_end.step_frames

        cells = self._meter.read_cells(start_s, len(logits))
        is_live = cells[:, 0] > 0
        live_s = np.count_nonzero(is_live) * self._stride_s
        if live_s < _MIN_BACKGROUND_S:
            return
        is_near_call = self._find_real_calls(logits)
        is_background = is_live & ~is_near_call.any(axis=1)[: len(cells)]
        if np.count_nonzero(is_background) * self._stride_s < _MIN_BACKGROUND_S:
            is_background = is_live
        spectra_dbfs = self._background.measure_spectra_dbfs(cells[is_background])
        centre_s = start_s + len(logits) * self._stride_s / 2
        self._windows.append(_Window(centre_s=centre_s, live_s=live_s, spectra_dbfs=spectra_dbfs))

        self._window_count += 1
        self._extra_rounds = min(
            _MAX_EXTRA_ROUNDS, self._extra_rounds + 1 / _WINDOWS_PER_EXTRA_ROUND
        )
        if self._window_count % _WINDOWS_PER_ROUND == 0:
            self._pending_rounds = max(self._pending_rounds, 1)
        if self._pending_rounds and len(steps) == self._steps_per_window:
            self._run_round(steps, spectra_dbfs, is_near_call)

    def _find_real_calls(self, logits: Array) -> Array:
        """Return whether each score (times, outputs) is within the radius of a possible call."""
        is_call = logits >= self._card.calibration.to_logit(MIN_STORED_CONFIDENCE)
        is_near_call = np.zeros_like(is_call)
        for index, column in zip(*is_call.nonzero(), strict=True):
            start = max(0, index - self._call_radius)
            is_near_call[start : index + self._call_radius + 1, column] = True
        return is_near_call

    def _run_round(self, steps: list[ScoredStep], spectra_dbfs: Array, is_near_call: Array) -> None:
        """Probe every pitch in a copy of `steps`, unless some of their audio is dead."""
        energy = np.concatenate([scored.step.energy for scored in steps])
        if not energy[:, 0].all():
            return
        self._pending_rounds -= 1
        levels_dbfs = self._background.predict_probe_levels_dbfs(spectra_dbfs)
        levels_dbfs += self._offsets_db + self._card.probes.probe_offsets_db
        score_indices = self._add_probes(energy, levels_dbfs)
        logits = self._score_copy(steps, energy)

        calibration, outputs = self._card.calibration, self._card.geometry.outputs
        errors_db = {}  # by how much louder each probe had to be
        for pitch_index, score_index in score_indices.items():
            band = get_band(PITCHES_HZ[pitch_index])
            column = outputs.index(band) if band in outputs else 0
            if is_near_call[score_index, column]:
                continue
            scores = logits[score_index - self._call_radius : score_index + self._call_radius + 1]
            logit = calibration.slope * float(scores[:, column].max()) + calibration.offset
            shortfall = self._get_found_logit(band) - logit
            errors_db[pitch_index] = shortfall / self._card.probes.logit_per_db
        self._record_errors(errors_db)

    def _add_probes(self, energy: Array, levels_dbfs: Array) -> dict[int, int]:
        """Add a probe for each pitch to `energy`, and return the index of each one's score."""
        mel, geometry = self._card.front_end.mel, self._card.geometry
        score_indices = {}
        for band in BANDS:
            pitch_indices = [index for index, hz in enumerate(PITCHES_HZ) if get_band(hz) == band]
            self._random.shuffle(pitch_indices)
            for slot, pitch_index in enumerate(pitch_indices):
                probe = synthesize_probe_energy(mel, geometry.stride_frames, pitch_index)
                power = 10 ** (float(levels_dbfs[pitch_index]) / 10)
                start = round((_FIRST_PROBE_S[band] + slot * _PROBE_SPACING_S) * self._frames_per_s)
                gain = power / self._meter.compute_peak_power(probe)
                energy[start : start + len(probe)] += gain * probe
                score_frame = start + len(probe) / 2 + geometry.delay_frames
                score_indices[pitch_index] = round(score_frame / geometry.stride_frames)
        return score_indices

    def _score_copy(self, steps: list[ScoredStep], energy: Array) -> Array:
        """Return the logits that `steps` would have had with `energy`."""
        compression = create_compression(self._card.front_end)
        compression.state = steps[0].step.smoother_state
        self._network.state = steps[0].network_state
        probed_steps = [
            scored.step._replace(features=compression.push(step_energy))
            for scored, step_energy in zip(steps, np.split(energy, len(steps)), strict=True)
        ]
        return np.concatenate([scored.logits for scored in self._network.push(probed_steps)])

    def _get_found_logit(self, band: Band) -> float:
        """Return the first stage's calibrated logit from which a typical call is counted."""
        logit = confidence_to_logit(self.rule.thresholds[band])
        if self._bundle.second_stage:
            logit += confidence_to_logit(self._card.threshold)
            logit -= confidence_to_logit(self._bundle.threshold)
        return min(max(logit, _FOUND_LOGIT_RANGE[0]), _FOUND_LOGIT_RANGE[1])

    def _record_errors(self, errors_db: dict[int, float]) -> None:
        """Record a round's outcomes, and move the next probes towards the levels that they imply.

        A saturated score gives only a bound. If several are, the round is repeated without them.
        """
        saturated = {index for index, error in errors_db.items() if abs(error) > _MAX_SCORE_DB}
        if len(saturated) > 1 and not self._pending_rounds and self._extra_rounds >= 1:
            self._extra_rounds -= 1
            self._pending_rounds = 1
        for pitch_index, error_db in errors_db.items():
            offset_db = float(self._offsets_db[pitch_index])
            gain = _OFFSET_GAIN
            if pitch_index in saturated:
                gain = 1
            if not (pitch_index in saturated and self._pending_rounds):
                self._outcomes.append(ProbeOutcome(pitch_index, round(offset_db + error_db, 1)))
            self._offsets_db[pitch_index] = offset_db + gain * error_db
        self._offsets_db.clip(-_MAX_OFFSET_DB, _MAX_OFFSET_DB, out=self._offsets_db)

    def _complete_measurement(self) -> None:
        windows = self._windows
        durations_s = [window.live_s for window in windows]
        levels_dbfs = self._background.predict_levels_dbfs(
            np.array([window.spectra_dbfs for window in windows]), durations_s, self.rule.ignore_hz
        )
        is_audible = levels_dbfs < INAUDIBLE_DBFS
        levels_dbfs += is_audible * self._call_offsets_db
        measurement = LevelMeasurement(
            duration_s=round(sum(durations_s), 2),
            expected_dbfs=tuple(
                levels_dbfs.clip(LEVEL_RANGE_DBFS[0], INAUDIBLE_DBFS).round(1).tolist()
            ),
            outcomes=tuple(item for item in self._outcomes if is_audible[item.pitch_index]),
        )
        centre_s = (windows[0].centre_s + windows[-1].centre_s) / 2
        self._measurements.append(TimedMeasurement(centre_s, measurement))
        self._windows = []
        self._outcomes = []


def _compute_call_offsets_db(bundle: Bundle) -> Array:
    """Return the detection level of real calls over the predicted one, for each pitch."""
    calibration = bundle.detector.card.probes
    bands = [get_band(pitch_hz) for pitch_hz in PITCHES_HZ]
    offsets_db = np.array(calibration.probe_offsets_db)
    offsets_db += [calibration.call_offsets_db[band] for band in bands]
    if bundle.second_stage:
        offsets_db += [bundle.second_stage.card.call_offsets_db[band] for band in bands]
    return offsets_db
