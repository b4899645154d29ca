"""Tests of matching and metrics."""

import math

import mir_eval
import numpy as np
import pytest
import scipy.stats

from arud.domain.detections import Annotation
from arud.evaluation.metrics import Matches, compute_rate_interval, match_detections


@pytest.mark.parametrize("seed", range(25))
def test_curve_matches_mir_eval_at_every_threshold(seed):
    rng = np.random.default_rng(seed)
    call_times_s, times_s = rng.uniform(0, 20, 25), rng.uniform(0, 20, 60)
    scores = rng.integers(0, 25, 60).astype(float)
    calls = [Annotation(time_s) for time_s in call_times_s]
    matches = match_detections(times_s, scores, calls, tolerance_s=0.5)

    expected_area = previous_recall = 0
    for threshold, precision, recall in zip(*matches.compute_curve(), strict=True):
        detected_times_s = np.sort(times_s[scores >= threshold])
        expected = mir_eval.onset.f_measure(np.sort(call_times_s), detected_times_s, window=0.5)
        assert (matches.compute_f1(threshold), precision, recall) == pytest.approx(expected)
        _, expected_precision, expected_recall = expected
        expected_area += (expected_recall - previous_recall) * expected_precision
        previous_recall = expected_recall
    assert matches.compute_auprc() == pytest.approx(expected_area)


def test_doubtful_call_cancels_one_false_alarm_and_is_never_missed():
    calls = [Annotation(1), Annotation(5, is_doubtful=True), Annotation(9, is_doubtful=True)]
    matches = match_detections([1.1, 5.1, 5.2], [3, 2, 1], calls, tolerance_s=0.5)
    assert matches.compute_recall(0) == 1
    assert matches.count_false_alarms(0) == 1


def test_auc_equals_mann_whitney_statistic():
    scores = np.random.default_rng(0).integers(0, 9, (2, 50))
    call_scores, false_scores = scores[0] + 2, scores[1]
    expected = scipy.stats.mannwhitneyu(call_scores, false_scores).statistic / 50**2
    assert Matches(call_scores, false_scores).compute_auc() == pytest.approx(expected)


@pytest.mark.parametrize(("min_precision", "expected"), [(1, 8), (0.75, 6), (0.5, 2)])
def test_threshold_maximises_recall_at_min_precision(min_precision, expected):
    matches = Matches(np.array([9, 8, 6, 2, -np.inf]), np.array([7, 3, 3, 1]))
    assert matches.find_threshold(min_precision) == expected


def test_threshold_is_none_if_precision_is_unreachable():
    assert Matches(np.array([1.0]), np.array([2.0])).find_threshold(0.9) is None


def test_auprc_is_nan_without_calls():
    assert math.isnan(match_detections([], [], [], 0.5).compute_auprc())


def test_auprc_is_zero_without_detections():
    assert match_detections([], [], [Annotation(1)], 0.5).compute_auprc() == 0


def test_rate_interval_of_zero_count():
    assert compute_rate_interval(0, hours=1) == pytest.approx((0, 3.689), abs=0.001)
