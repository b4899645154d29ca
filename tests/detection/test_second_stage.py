"""Tests of the detector with Nighthawk as its second stage."""

import itertools
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from arud import detect_file
from arud.audio.reader import read_audio
from arud.datasets.corpus import load_corpus
from arud.datasets.separation import embed_in_noise
from arud.detection.budgets import TimeBudget
from arud.detection.detector import Detector
from arud.domain.taxonomy import load_taxa
from arud.models.bundle import BundleOptions, load_bundle
from arud.synthesis.signals import RATE_HZ, generate_noise, mix_into
from tests.support.scenes import ITHACA, split_randomly


@pytest.fixture
def bundle(nighthawk):
    return load_bundle(BundleOptions(), ITHACA)


@pytest.fixture(scope="module")
def thrush_night(data):
    return read_audio(data / "birdvox/unit03-30s.wav", RATE_HZ)


def normalize_noise_level(samples):
    return samples / np.diff(samples[:10_000]).std()


def test_identifies_thrushes_and_warblers_in_real_night(bundle, thrush_night):
    calls = list(Detector(bundle, RATE_HZ).run([thrush_night]))
    assert Counter(call.taxon for call in calls)["SWTH"] >= 15
    high_taxa = [load_taxa()[call.taxon] for call in calls if call.band == "high" and call.taxon]
    assert any("Parulidae" in taxon.lineage for taxon in high_taxa)
    assert all(call.stages == 2 and call.first_confidence is not None for call in calls)


@pytest.mark.parametrize("is_sweep", [False, True])
def test_peaks_are_independent_of_blocks_and_threshold(bundle, night, is_sweep):
    bundle = replace(bundle, is_sweep=is_sweep)
    samples = night[: 10 * RATE_HZ]
    peaks = list(Detector(bundle, RATE_HZ, 0).run([samples]))
    times_s = [peak.time_s for peak in peaks]
    assert times_s == sorted(times_s)
    expected_confidences = [1 / (1 + np.exp(-peak.logit)) for peak in peaks]
    assert [peak.confidence for peak in peaks] == pytest.approx(expected_confidences)
    assert (sum(peak.stages == 2 for peak in peaks) >= 12) == is_sweep

    blocks = split_randomly(np.random.default_rng(3), samples, 40)
    assert list(Detector(bundle, RATE_HZ, 0).run(blocks)) == peaks
    live_detector = Detector(bundle, RATE_HZ, 0)  # its batches have only one or two windows
    live_peaks = [peak for block in blocks for peak in live_detector.push(block)]
    assert live_peaks + live_detector.finish() == peaks

    confident_peaks = [peak for peak in peaks if peak.confidence >= 0.1]
    assert list(Detector(bundle, RATE_HZ, 0.1).run([samples])) == confident_peaks


@pytest.mark.parametrize("duration_s", [0, 0.001, 0.2, 0.95, 1.3])
def test_finds_nothing_in_short_silence_nan_or_noise(bundle, duration_s):
    size = round(duration_s * RATE_HZ)
    for samples in (
        np.zeros(size),
        np.full(size, np.nan),
        generate_noise(np.random.default_rng(0), size),
    ):
        assert list(Detector(replace(bundle, is_sweep=True), RATE_HZ).run([samples / 100])) == []


def test_classifies_simultaneous_calls_in_both_bands_separately(bundle, data):
    thrush = read_audio(data / "birdvox/one-thrush.wav", RATE_HZ, 7.79, 2)
    clips = [clip for clip in load_corpus(data, "validation").clips if clip.label == "Call.CSWA"]
    taxa_by_band = {"low": [], "high": []}
    for clip in clips[:6]:
        warbler, event_s = embed_in_noise(np.random.default_rng(0), clip)
        scene = normalize_noise_level(warbler)
        mix_into(scene, normalize_noise_level(thrush), 0)
        for call in Detector(bundle, RATE_HZ).run([scene / 1000]):
            if abs(call.time_s - event_s) < 0.2:
                taxa_by_band[call.band].append(call.taxon)
    assert set(taxa_by_band["low"]) == {"SWTH"}
    assert taxa_by_band["high"].count("CSWA") >= 4


def test_detects_shorebird_that_first_stage_misses(nighthawk, data):
    calls = detect_file(data / "other-migrants/inat-killdeer.ogg", location=ITHACA)
    assert any(call.taxon == "KILL" and call.first_confidence < 0.04 for call in calls)


def test_skips_second_stage_when_time_budget_is_exhausted(bundle, thrush_night):
    inference_s = 100 * 0.006  # a processor 100 times slower than a desktop's
    time_budget = TimeBudget(clock=itertools.count(step=inference_s).__next__)
    detector = Detector(bundle, RATE_HZ, 0, time_budget=time_budget)
    calls = list(detector.run([np.tile(thrush_night, 2)]))
    inference_count = sum(call.stages == 2 for call in calls)
    assert 15 <= inference_count <= (0.25 * 60 + 2) / inference_s + 1
    skipped_calls = [call for call in calls if call.stages == 1 and call.confidence > 0.5]
    assert len(skipped_calls) >= 15
    assert all(call.confidence == call.first_confidence for call in skipped_calls)
