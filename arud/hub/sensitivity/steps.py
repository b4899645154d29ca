"""Decides whether a step in a recorder's spectrum is gain, noise or a failed microphone.

Each cause has a prior, from the step's shape, size and duration, and a likelihood, from the calls
on both sides. Gain leaves their rate and margins as they were. Noise reduces both on the louder
side, and a failure reduces both on the quieter side. All scores are natural logarithms of odds.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from statistics import fmean
from typing import NamedTuple, Self

import numpy as np

from arud.arrays import Array
from arud.hub.sensitivity.levels import FLOORS, LEVELS
from arud.hub.sensitivity.margins import MarginDistribution
from arud.hub.sensitivity.segments import LARGE_STEP_DB, MIN_STEP_DB, Segment

MAX_GAIN_STEP_DB = 15  # a larger step is gain only if the calls say so

# The prior of gain against noise. It falls as the step departs from uniform.
_GAIN_PRIOR = 0.1
_GAIN_PRIOR_PER_NIGHT = 0.6  # for each further night that both levels last
_MAX_COUNTED_NIGHTS = 5
_LARGE_GAIN_PRIOR = -2
_FLOOR_TOLERANCE_DB = 0.3
_LEVEL_TOLERANCE_DB = 0.5  # beyond the probes' standard error
_TILT_SCALE_FRACTION = 0.1  # of the step
_MAX_TILT_SCALES = 3
_RAIN_PRIOR = 2  # of noise, if only the louder side is tagged as rain

# The prior of a failure, by the size of the step. A microphone's hiss can keep that step small.
_FAILURE_STEPS_DB = (MIN_STEP_DB, LARGE_STEP_DB, MAX_GAIN_STEP_DB)
_FAILURE_PRIORS = (-3, -2, 1)
_MAX_EARLIER_FAILURE_PRIOR = -1  # if the quieter side comes first
_RECOVERY_CALLS = 30  # with this many calls on the quieter side, the step's size no longer counts
_FAILURE_RISES_DB = (5, 10, 15)  # possible losses of the calls against the recorder's own noise

# Natural changes from one side to the other: of the mean margin, and of the rate's logarithm.
_MARGIN_SPREAD_DB = 1.5
_RATE_SPREAD = 1.0
_RATE_SPREAD_WITHIN_NIGHT = 0.5
# The rate's change in spreads is normal, but for a fifth of cases that are three times as wide.
_RATE_DEVIATIONS = np.linspace(-10, 10, 401)
_RATE_LOG_WEIGHTS = np.logaddexp(
    math.log(0.8) - _RATE_DEVIATIONS**2 / 2, math.log(0.2 / 3) - (_RATE_DEVIATIONS / 3) ** 2 / 2
)


class Cause(Enum):
    """The explanation of a step."""

    NOISE = auto()  # on the louder side
    GAIN = auto()
    FAILURE = auto()  # on the quieter side


class Step(NamedTuple):
    """The difference between two spectra.

    Attributes:
        size_db: The mean change of the floors.
        common_db: The part of the change that both floors share; 0 if they move apart.
        tilt: How far the change is from uniform, in units of what a change of gain would show.
    """

    size_db: float
    common_db: float
    tilt: float

    @classmethod
    def from_spectra(
        cls, old_dbfs: Array, new_dbfs: Array, error_db: float, tolerance_db: float = 0
    ) -> Self:
        """Compare what is audible in both spectra.

        Args:
            error_db: The standard error of the detection levels.
            tolerance_db: A further departure from uniform that is not counted in `tilt`.
        """
        changes_db = (new_dbfs - old_dbfs).tolist()
        floors_db = [change for change in changes_db[FLOORS] if not math.isnan(change)] or [0]
        size_db = fmean(floors_db)
        squares = [
            (change - size_db) ** 2 for change in changes_db[LEVELS] if not math.isnan(change)
        ]
        tilt_db = max(
            max(floors_db) - min(floors_db) - _FLOOR_TOLERANCE_DB,
            math.sqrt(fmean(squares or [0])) - error_db - _LEVEL_TOLERANCE_DB,
        )
        tilt_db = max(tilt_db - tolerance_db, 0)
        return cls(
            size_db=size_db,
            common_db=max(min(floors_db), 0) + min(max(floors_db), 0),
            tilt=tilt_db / (_FLOOR_TOLERANCE_DB + _TILT_SCALE_FRACTION * abs(size_db)),
        )

    @property
    def could_be_gain(self) -> bool:
        """Whether the step is large and uniform enough."""
        return abs(self.common_db) >= MIN_STEP_DB and self.tilt <= _MAX_TILT_SCALES


@dataclass(frozen=True)
class _Side:
    """The quiet minutes of the segments on one side of a step, in both bands."""

    nights: set[int]
    duration_s: float
    call_count: int
    margin_counts: Counter[int]
    margins: MarginDistribution
    has_rain: bool

    @classmethod
    def from_segments(cls, segments: Sequence[Segment]) -> Self:
        margin_counts: Counter[int] = Counter()
        for segment in segments:
            margin_counts.update(segment.level_margin_counts)
        return cls(
            nights={segment.night for segment in segments},
            duration_s=sum(sum(segment.quiet_s) for segment in segments),
            call_count=sum(sum(segment.pitch_counts) for segment in segments),
            margin_counts=margin_counts,
            margins=MarginDistribution.from_counts(margin_counts, fmean(segments[0].widths_db)),
            has_rain=2 * sum(segment.has_rain for segment in segments) > len(segments),
        )

    @property
    def mean_margin_db(self) -> float:
        return fmean(self.margin_counts.keys(), list(self.margin_counts.values()))


def explain_step(
    step: Step, earlier: Sequence[Segment], later: Sequence[Segment], lasting_nights: int
) -> Cause:
    """Return the most probable cause of `step`.

    Args:
        step: From the level of `earlier` to the level of `later`.
        earlier: Segments at the old level. There must be some, and likewise for `later`.
        lasting_nights: The number of nights for which each of the two levels lasted.
    """
    quiet, loud = _Side.from_segments(earlier), _Side.from_segments(later)
    if step.size_db < 0:
        quiet, loud = loud, quiet
    size_db = abs(step.size_db)

    # Noise that is not uniform may spare the band that has most of the calls.
    noise_rises_db = (size_db, abs(step.common_db))
    scores = {Cause.NOISE: max(_score_calls(quiet, loud, rise_db) for rise_db in noise_rises_db)}
    if loud.has_rain and not quiet.has_rain:
        scores[Cause.NOISE] += _RAIN_PRIOR

    if step.could_be_gain:
        prior = _GAIN_PRIOR - step.tilt**2 / 2
        prior += _GAIN_PRIOR_PER_NIGHT * (min(lasting_nights, _MAX_COUNTED_NIGHTS) - 1)
        if size_db > MAX_GAIN_STEP_DB + _FLOOR_TOLERANCE_DB:
            prior += _LARGE_GAIN_PRIOR
        scores[Cause.GAIN] = prior + _score_calls(quiet, loud, 0)

    prior = float(np.interp(abs(step.common_db), _FAILURE_STEPS_DB, _FAILURE_PRIORS))
    if step.size_db > 0:
        prior = min(prior, _MAX_EARLIER_FAILURE_PRIOR)
    prior += (_FAILURE_PRIORS[0] - prior) * min(quiet.call_count / _RECOVERY_CALLS, 1)
    scores[Cause.FAILURE] = prior + max(
        _score_calls(loud, quiet, rise_db) for rise_db in _FAILURE_RISES_DB
    )
    return max(scores, key=scores.__getitem__)


def _score_calls(better: _Side, worse: _Side, rise_db: float) -> float:
    """Return the log-likelihood of the calls, if those of `worse` must be `rise_db` louder."""
    found_share = max(float(better.margins.predict_found_share(rise_db)), 1e-6)
    spread = _RATE_SPREAD
    if len(better.nights | worse.nights) == 1:
        spread = _RATE_SPREAD_WITHIN_NIGHT
    # Given the total number of calls, the number on each side is binomial with these odds.
    log_odds = math.log(found_share * worse.duration_s / better.duration_s)
    all_log_odds = log_odds + spread * _RATE_DEVIATIONS
    scores = _RATE_LOG_WEIGHTS - worse.call_count * np.logaddexp(0, -all_log_odds)
    scores -= better.call_count * np.logaddexp(0, all_log_odds)
    score = float(np.logaddexp.reduce(scores))

    if better.margin_counts and worse.margin_counts:
        change_db = worse.mean_margin_db - better.mean_margin_db
        expected_db = better.margins.predict_margin_change_db(rise_db)
        best_known = max(better, worse, key=lambda side: side.call_count)
        variance = _MARGIN_SPREAD_DB**2
        for side in (better, worse):
            variance += best_known.margins.variance / side.margin_counts.total()
        score -= (change_db - expected_db) ** 2 / variance / 2
    return score
