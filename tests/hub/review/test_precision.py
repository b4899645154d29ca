"""Precision is estimated from the random sample of live calls, whatever reviewers select."""

import re

import pytest

from arud.domain.time import HOUR_S
from arud.hub.db.sites import read_active_sites
from arud.hub.review.precision import compute_wilson_interval, read_precision_samples
from tests.support.hub_harness import DARK_S, SimulatedUnit
from tests.support.review_data import build_clip_message, build_labelled_hour, post_reviews


def round_estimate(estimate):
    return None if estimate is None else round(estimate.proportion, 3)


def read_estimates(harness):
    """Return the detection precision and the taxon precision, by model and taxon."""
    with harness.engine.connect() as db:
        [site] = read_active_sites(db)
        night = site.get_night(DARK_S)
        samples_by_model = read_precision_samples(db, site, range(night, night + 1))
    estimates = {}
    for model, samples in samples_by_model.items():
        for taxon, sample in samples.items():
            estimates[model, taxon] = (
                round_estimate(sample.detection_precision),
                round_estimate(sample.taxon_precision),
            )
    return estimates


@pytest.mark.slow
def test_interval_matches_scipy():
    import scipy.stats

    expected = scipy.stats.binomtest(17, 20).proportion_ci(method="wilson")
    outcomes = [(5, True)] * 17 + [(5, False)] * 3 + [(90, None)]
    assert compute_wilson_interval(outcomes) == pytest.approx((0.85, *expected), abs=1e-4)


def test_interval_is_undefined_without_outcomes():
    assert compute_wilson_interval([]) is None


@pytest.mark.slow
def test_weights_live_sampled_clips_per_model(harness):
    # Each hour has the unit's fields, and each call's label, weight and verdict.
    hours = [
        ({}, [("SWTH", 6, "SWTH"), ("SWTH", 3, "VEER"), ("SWTH", 1, "noise")]),
        ({}, [("SWTH", 0, "noise"), ("Turdidae", 10, "VEER"), ("Turdidae", 10, "unsure")]),
        ({"model": "new"}, [("SWTH", 4, "noise")]),
        ({"source": "replay"}, [("SWTH", 50, "noise")]),
    ]
    for index, (unit_fields, cases) in enumerate(hours):
        unit = SimulatedUnit(journal=f"j{index}", **unit_fields)
        labels = [label for label, _, _ in cases]
        messages, calls = build_labelled_hour(unit, labels, DARK_S + HOUR_S * index)
        harness.ingest(*messages)
        for call, (_, sample_weight, verdict) in zip(calls, cases, strict=True):
            # The clip arrives as one of the night's best, then in the sample, then on request.
            weights = (0, sample_weight, 0)
            harness.ingest(*(build_clip_message(unit, call, weight) for weight in weights))
            post_reviews(harness, {call["id"]: verdict})

    assert read_estimates(harness) == {
        ("m", None): (0.95, 0.8),
        ("m", "SWTH"): (0.9, 0.6),
        ("m", "Turdidae"): (1, 1),
        ("new", None): (0, 0),
        ("new", "SWTH"): (0, 0),
    }
    assert "<b>95 %</b>" in harness.web.get("/review/precision").text
    rows = harness.get_cells("sample", "model verdict weight", taxon="SWTH")
    assert sorted(rows) == ["m SWTH 6.0", "m VEER 3.0", "m noise 1.0", "new noise 4.0"]


@pytest.mark.slow
def test_uses_only_reviewed_prefix_of_random_order(harness):
    unit = SimulatedUnit()
    messages, calls = build_labelled_hour(unit, ["SWTH"] * 40)
    harness.ingest(*messages, *(build_clip_message(unit, call, weight=1) for call in calls))
    shuffled_ids = re.findall(r'data-call="(.*?)"', harness.web.get("/review?show=sample").text)
    assert shuffled_ids != [call["id"] for call in calls]

    post_reviews(harness, dict.fromkeys([shuffled_ids[0], *shuffled_ids[20:]], "noise"))
    assert read_estimates(harness)["m", "SWTH"] == (None, None)
    post_reviews(harness, dict.fromkeys(shuffled_ids[1:10], "SWTH"))
    assert read_estimates(harness)["m", "SWTH"] == (0.9, 0.9)
    assert sorted(harness.get_cells("sample", "stands_for")) == ["0"] * 30 + ["4.0"] * 10


@pytest.mark.slow
def test_overall_estimate_needs_common_taxa(harness):
    unit = SimulatedUnit()
    messages, (rare_call, common_call) = build_labelled_hour(unit, ["DICK", "SWTH"])
    harness.ingest(
        *messages,
        build_clip_message(unit, rare_call, weight=1),
        build_clip_message(unit, common_call, weight=99),
    )
    post_reviews(harness, {rare_call["id"]: "noise"})
    estimates = read_estimates(harness)
    assert estimates["m", "DICK"] == (0, 0)
    assert estimates["m", None] == (None, None)
