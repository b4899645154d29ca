"""Tests of assigning taxa to calls."""

import numpy as np
import pytest
import soxr

from arud import detect_array
from arud.detection.detector import Detector
from arud.detection.nighthawk import rank_probable_taxa, select_finest_taxon
from arud.domain.taxonomy import load_taxa
from arud.models.bundle import BundleOptions, load_bundle
from arud.synthesis.signals import RATE_HZ
from tests.support.scenes import ITHACA, WARBLER_TAXA, build_warbler_scene, split_randomly


def detect_all_peaks(blocks):
    return list(Detector(load_bundle(BundleOptions(), ITHACA), RATE_HZ, 0).run(blocks))


@pytest.fixture(scope="module")
def classified_peaks(night):
    return detect_all_peaks([night])


@pytest.mark.parametrize(
    ("model_name", "rate_hz", "attenuation", "min_correct_count"),
    [
        ("default", RATE_HZ, 1, 10),
        ("default", 44_100, 30, 10),
        ("paper", RATE_HZ, 1, 9),  # it has lower recall and less accurate times
    ],
)
def test_identifies_warblers(data, model_name, rate_hz, attenuation, min_correct_count):
    samples = build_warbler_scene(data) / attenuation
    if rate_hz != RATE_HZ:
        samples = soxr.resample(samples, RATE_HZ, rate_hz)
    calls = detect_array(samples, rate_hz, model=model_name, location=(42.48, -76.45))
    expected_taxa = [taxon for taxon in WARBLER_TAXA for _ in range(3)]
    correct_count = sum(call.taxon == expected_taxa[int(call.time_s // 2)] for call in calls)
    assert correct_count >= min_correct_count


def test_taxa_are_independent_of_block_boundaries(night, classified_peaks):
    assert detect_all_peaks(split_randomly(np.random.default_rng(0), night, 60)) == classified_peaks


def test_classifier_does_not_change_detections(model, night_calls, classified_peaks):
    calls = [peak for peak in classified_peaks if peak.confidence >= model.card.threshold]
    expected = [(call.time_s, call.logit) for call in night_calls]
    assert [(call.time_s, call.logit) for call in calls] == expected


def test_classifier_skips_low_band(classified_peaks):
    low_peaks = [peak for peak in classified_peaks if peak.band == "low"]
    assert {(peak.taxon, peak.taxon_confidence) for peak in low_peaks} == {(None, None)}


@pytest.mark.parametrize(
    ("logits", "expected_code"),
    [
        ({"SWTH": 3, "THSH": 4, "Turdidae": 5, "Passeriformes": 6}, "SWTH"),
        ({"BLPW": 3, "ZEEP": 4, "Parulidae": 5}, "ZEEP"),  # BLPW is not reliable
        ({"YRWA": 0, "DBUP": 4, "SBUF": -3}, "DBUP"),
        ({"BITH": 8, "GCTH": 2, "GCBI": 6}, "GCBI"),  # BITH is switched off
        ({"VEER": 0.5, "THSH": 2}, "THSH"),  # its authors' limit is 0.71
        ({"VEER": 1, "THSH": 2}, "VEER"),
        ({"NOWA": -0.5, "ZEEP": 6}, "ZEEP"),
        ({"OVEN": -3, "SBUF": -2, "Parulidae": 2, "Passeriformes": 4}, "Parulidae"),
        ({"Parulidae": -2, "Passeriformes": 1}, "Passeriformes"),
        ({"Parulidae": -2, "Passeriformes": -1}, None),
    ],
)
def test_selects_finest_confident_taxon(logits, expected_code):
    prediction = {load_taxa()[code]: logit for code, logit in logits.items()}
    assignment = select_finest_taxon(prediction, {})
    assert (assignment.code if assignment else None) == expected_code


def test_suggests_unreliable_species_but_not_switched_off_ones():
    logits = {"KIWA": 5, "BLPW": 3, "ZEEP": 4, "Parulidae": 6, "OVEN": -4}
    prediction = {load_taxa()[code]: logit for code, logit in logits.items()}
    assert rank_probable_taxa(prediction) == ["ZEEP", "BLPW"]
