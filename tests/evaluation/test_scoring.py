"""Tests of scorers."""

import numpy as np
import pytest

from arud.detection.detector import Detector
from arud.evaluation.scoring import create_bundle_scorer
from arud.models.bundle import Bundle
from arud.synthesis.signals import RATE_HZ


@pytest.fixture(scope="module")
def all_peaks(model, night):
    return list(Detector(Bundle(model), RATE_HZ, 0).run([night]))


@pytest.mark.parametrize(("low", "high"), [(0.9, 0), (0.5, 1), (0, 0.9), (1, 0), (0.99, 0.2)])
def test_applies_threshold_of_each_band(model, night, all_peaks, low, high):
    bundle = Bundle(model)
    rule = bundle.build_rule(low_threshold=low, high_threshold=high)
    scorer = create_bundle_scorer(bundle, rule)
    times_s, scores = scorer.find_peaks([night], RATE_HZ)
    expected_times_s = [peak.time_s for peak in all_peaks if rule.is_counted(peak)]
    assert expected_times_s
    assert np.isfinite(scores).all()
    assert times_s[scores >= scorer.threshold].tolist() == expected_times_s
    assert scorer.to_display_scale(scorer.threshold) == pytest.approx(high)
