"""The weights of the random sample of clips are unbiased."""

import random
from collections import Counter

import pytest

from arud.domain.clips import draw_stratified_sample
from arud.domain.detections import Call


@pytest.mark.parametrize("sample_size", [0.4, 3.5, 50])
def test_expected_weight_equals_prior_weight(sample_size):
    calls = [Call(0, index / 20, 0, "low", 3000) for index in range(20)]
    prior_weights = [1, 3.5] * 10
    total_weights = Counter()
    for step in range(1000):
        variate = (step + 0.5) / 1000
        weights = draw_stratified_sample(calls, sample_size, lambda x=variate: x, prior_weights)
        total_weights.update(weights)
    mean_weights = [total_weights[index] / 1000 for index in range(20)]
    assert mean_weights == pytest.approx(prior_weights, abs=0.12)


def test_weights_are_unbiased_for_every_taxon():
    rng = random.Random(0)
    taxa = ["SWTH"] * 400 + ["VEER"] * 25 + ["BITH"]
    calls = [Call(0, rng.random(), 0, "low", 3000, taxon) for taxon in taxa]
    trial_count = 400
    estimates = Counter()
    mean_size = 0
    for _ in range(trial_count):
        weights = draw_stratified_sample(calls, 5.5, rng.random)
        mean_size += len(weights) / trial_count
        for index, weight in weights.items():
            estimates[calls[index].taxon] += weight / trial_count
            if calls[index].confidence > 0.8:
                estimates["confident"] += weight / trial_count
    confident_count = sum(call.confidence > 0.8 for call in calls)
    expected = {"SWTH": 400, "VEER": 25, "BITH": 1, "confident": confident_count}
    assert estimates == pytest.approx(expected, rel=0.2)
    assert mean_size == pytest.approx(5.5, rel=0.02)
    assert estimates["SWTH"] == pytest.approx(400, rel=0.02)
