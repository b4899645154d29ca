"""Predicts how many calls are still found when the detection level rises.

A call's *margin* is its level minus the detection level at its pitch, in whole decibels.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from arud.arrays import Array
from arud.domain.detections import MIN_STORED_CONFIDENCE, Call, confidence_to_logit
from arud.domain.sensitivity import LEVEL_SCALE_DB

MIN_MARGIN_DB = -5
MAX_MARGIN_DB = 50
DEFAULT_WEIGHT_CALLS = 5  # the default distribution counts as this many calls

_MARGINS_DB = np.arange(MIN_MARGIN_DB, MAX_MARGIN_DB + 1)
# A call that the first stage barely recognised is lost sooner than its level suggests.
_DOUBTFUL_MARGIN_DB = 4  # the maximum at a confidence of 0.5 or less
_MARGIN_DB_PER_LOGIT = 2.2
_SURE_LOGIT = 6  # from here on, the confidence says nothing about the margin


def compute_margin_db(call: Call, detection_dbfs: float) -> int:
    """Return the margin of a `call` that has a level, limited by its first-stage confidence."""
    assert call.level_dbfs is not None
    margin_db = call.level_dbfs - detection_dbfs
    # A lower confidence means that the call came from a salient sound.
    if call.first_confidence and call.first_confidence >= MIN_STORED_CONFIDENCE:
        logit = max(confidence_to_logit(call.first_confidence), 0)
        if logit < _SURE_LOGIT:
            margin_db = min(margin_db, _DOUBTFUL_MARGIN_DB + _MARGIN_DB_PER_LOGIT * logit)
    return round_margin_db(margin_db)


def round_margin_db(margin_db: float) -> int:
    """Return the nearest margin that a `MarginDistribution` has."""
    return min(max(round(margin_db), MIN_MARGIN_DB), MAX_MARGIN_DB)


def _compute_detection_curve(margins_db: Array, width_db: float) -> Array:
    return 0.5 + 0.5 * np.tanh(margins_db / (2 * width_db))


@dataclass(frozen=True)
class MarginDistribution:
    """The margins of the calls that are found in some conditions.

    Attributes:
        shares: The fraction of the calls at each margin from `MIN_MARGIN_DB` to `MAX_MARGIN_DB`.
        width_db: The scale of the logistic detection curve.
    """

    shares: Array
    width_db: float

    @classmethod
    def from_counts(cls, counts_by_margin: Mapping[int, int], width_db: float) -> Self:
        """Estimate the distribution, shrunk towards that of exponentially distributed levels."""
        counts = np.exp(-_MARGINS_DB / LEVEL_SCALE_DB)
        counts *= _compute_detection_curve(_MARGINS_DB, width_db)
        counts *= DEFAULT_WEIGHT_CALLS / counts.sum()
        for margin_db, call_count in counts_by_margin.items():
            counts[margin_db - MIN_MARGIN_DB] += call_count
        return cls(shares=counts / counts.sum(), width_db=width_db)

    @property
    def variance(self) -> float:
        """The variance of the margins, in squared decibels."""
        return float(self.shares @ (_MARGINS_DB - self.shares @ _MARGINS_DB) ** 2)

    def predict_found_share(self, rises_db: ArrayLike) -> Array:
        """Return the fraction of the calls that are found after each of `rises_db`."""
        return self._predict_shares(rises_db).sum(axis=-1)

    def predict_margin_change_db(self, rise_db: float) -> float:
        """Return the change in the mean margin of the found calls after a rise of `rise_db`."""
        shares = self._predict_shares(rise_db)
        if not shares.any():
            return -rise_db
        mean_db = shares @ (_MARGINS_DB - rise_db) / shares.sum()
        return float(mean_db - self.shares @ _MARGINS_DB)

    def _predict_shares(self, rises_db: ArrayLike) -> Array:
        """Return what remains of `shares` after each of `rises_db`, along a new last axis."""
        new_margins_db = _MARGINS_DB - np.expand_dims(rises_db, -1)
        found_after = _compute_detection_curve(new_margins_db, self.width_db)
        return self.shares * found_after / _compute_detection_curve(_MARGINS_DB, self.width_db)
