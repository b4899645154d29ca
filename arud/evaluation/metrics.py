"""Matches detections to annotations, and computes metrics. A higher score is more confident."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.stats

from arud.arrays import Array
from arud.domain.detections import Annotation

_UNMATCHED = -1


class PrecisionRecallCurve(NamedTuple):
    """Each distinct score, highest first, and the precision and recall at that threshold."""

    thresholds: Array
    precision: Array
    recall: Array


@dataclass(frozen=True)
class Matches:
    """The result of matching all of a detector's peaks, which is valid for every threshold.

    A metric whose denominator is zero is NaN.

    Attributes:
        call_scores: For each call, the highest threshold at which it is found, or -inf.
        false_scores: The score of each false alarm.
    """

    call_scores: Array
    false_scores: Array

    @classmethod
    def from_parts(cls, parts: Sequence[Matches]) -> Matches:
        """Pool the matches of several recordings."""
        return cls(
            call_scores=np.concatenate([[], *(part.call_scores for part in parts)]),
            false_scores=np.concatenate([[], *(part.false_scores for part in parts)]),
        )

    @property
    def call_count(self) -> int:
        """The number of annotated calls, whether found or not."""
        return len(self.call_scores)

    def count_hits(self, threshold: float) -> int:
        """Return the number of calls that are found at `threshold`."""
        return _count_at_or_above(self.call_scores, threshold)

    def count_false_alarms(self, threshold: float) -> int:
        """Return the number of false alarms at `threshold`."""
        return _count_at_or_above(self.false_scores, threshold)

    def compute_recall(self, threshold: float) -> float:
        """Return the fraction of calls that are found at `threshold`."""
        return _divide_or_nan(self.count_hits(threshold), self.call_count)

    def compute_precision(self, threshold: float) -> float:
        """Return the fraction of detections at `threshold` that are calls."""
        hit_count = self.count_hits(threshold)
        return _divide_or_nan(hit_count, hit_count + self.count_false_alarms(threshold))

    def compute_f1(self, threshold: float) -> float:
        """Return the harmonic mean of precision and recall at `threshold`."""
        hit_count = self.count_hits(threshold)
        detection_count = hit_count + self.count_false_alarms(threshold)
        return _divide_or_nan(2 * hit_count, detection_count + self.call_count)

    def compute_curve(self) -> PrecisionRecallCurve:
        """Return the precision and recall at every distinct score."""
        scores = np.concatenate([self.call_scores, self.false_scores])
        thresholds = np.unique(scores[np.isfinite(scores)])[::-1]
        hits = np.searchsorted(np.sort(-self.call_scores), -thresholds, "right")
        false_alarms = np.searchsorted(np.sort(-self.false_scores), -thresholds, "right")
        return PrecisionRecallCurve(
            thresholds=thresholds,
            precision=hits / (hits + false_alarms),
            recall=hits / max(1, self.call_count),
        )

    def compute_auprc(self) -> float:
        """Return the area under the precision-recall curve."""
        if not self.call_count:
            return math.nan
        curve = self.compute_curve()
        return float(np.diff(curve.recall, prepend=0) @ curve.precision)

    def compute_auc(self) -> float:
        """Return the probability that a call outscores a false trigger, with a tie as one half.

        This is meaningful only for clips, which have exactly one score each.
        """
        false_scores = np.sort(self.false_scores)
        lower_counts = np.searchsorted(false_scores, self.call_scores, "left")
        lower_or_equal_counts = np.searchsorted(false_scores, self.call_scores, "right")
        win_count = float(np.sum(lower_counts + lower_or_equal_counts)) / 2
        return _divide_or_nan(win_count, len(false_scores) * self.call_count)

    def find_threshold(self, min_precision: float) -> float | None:
        """Return the score with the highest recall at `min_precision` or more, if there is one."""
        curve = self.compute_curve()
        eligible_recall = np.where(curve.precision >= min_precision, curve.recall, 0)
        if not eligible_recall.any():
            return None
        return float(curve.thresholds[eligible_recall.argmax()])


def match_detections(
    times_s: Array, scores: Array, calls: Sequence[Annotation], tolerance_s: float
) -> Matches:
    """Match detections one to one with the `calls` that are within `tolerance_s` of them.

    Each doubtful call cancels one detection that matches no other call. The result's `call_scores`
    follows the order of the calls that are not doubtful.
    """
    score_order = np.argsort(-np.asarray(scores), kind="stable")
    times_s = np.asarray(times_s)[score_order]
    scores = np.asarray(scores)[score_order]
    call_times_s = np.array([call.time_s for call in calls if not call.is_doubtful])
    time_order = np.argsort(call_times_s)

    # A matched detection stays matched at all lower thresholds, although its call may change.
    call_indices = _find_maximum_matching(times_s, call_times_s[time_order], tolerance_s)
    is_hit = call_indices != _UNMATCHED
    call_scores = np.full(len(call_times_s), -np.inf)
    call_scores[time_order[call_indices[is_hit]]] = scores[is_hit]

    doubtful_times_s = np.sort([call.time_s for call in calls if call.is_doubtful])
    doubtful_indices = _find_maximum_matching(times_s[~is_hit], doubtful_times_s, tolerance_s)
    false_scores = scores[~is_hit][doubtful_indices == _UNMATCHED]
    return Matches(call_scores=call_scores, false_scores=false_scores)


def compute_rate_interval(count: int, hours: float) -> tuple[float, float]:
    """Return the exact 95 % Poisson confidence interval of `count / hours`."""
    low = scipy.stats.chi2.ppf(0.025, 2 * count) / 2 if count else 0.0
    high = scipy.stats.chi2.ppf(0.975, 2 * count + 2) / 2
    return low / hours, high / hours


def _find_maximum_matching(times_s: Array, call_times_s: Array, tolerance_s: float) -> Array:
    """Return the index of each detection's call, or `_UNMATCHED`.

    Detections are added one at a time by augmenting paths, so the matching has maximum size for
    every prefix of `times_s`. With the most confident first, one pass serves all thresholds.
    `call_times_s` must be sorted.
    """
    range_starts = np.searchsorted(call_times_s, times_s - tolerance_s, "left").tolist()
    range_ends = np.searchsorted(call_times_s, times_s + tolerance_s, "right").tolist()
    call_by_detection = [_UNMATCHED] * len(times_s)
    detection_by_call: dict[int, int] = {}

    def find_free_call(start_detection: int, predecessors: dict[int, int]) -> int:
        """Search breadth first, recording in `predecessors` the detection before each call."""
        queue = [start_detection]
        for detection in queue:
            nearby_calls = range(range_starts[detection], range_ends[detection])
            calls = [call for call in nearby_calls if call not in predecessors]
            calls.sort(key=lambda call: abs(call_times_s[call] - times_s[detection]))
            for call in calls:
                predecessors[call] = detection
                if call not in detection_by_call:
                    return call
                queue.append(detection_by_call[call])
        return _UNMATCHED

    for new_detection in range(len(times_s)):
        predecessors: dict[int, int] = {}
        free_call = find_free_call(new_detection, predecessors)
        while free_call != _UNMATCHED:
            detection = predecessors[free_call]
            previous_call = call_by_detection[detection]
            call_by_detection[detection] = free_call
            detection_by_call[free_call] = detection
            free_call = previous_call
    return np.array(call_by_detection, int)


def _count_at_or_above(scores: Array, threshold: float) -> int:
    return int(np.sum(np.isfinite(scores) & (scores >= threshold)))


def _divide_or_nan(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else math.nan
