"""Tests of the detector with BirdNET as its second stage."""

import itertools
from datetime import UTC, datetime
from unittest.mock import Mock

import numpy as np
import pytest

from arud import detect_array, detect_file
from arud.audio.reader import read_audio
from arud.detection import birdnet as birdnet_module
from arud.detection.budgets import TimeBudget
from arud.detection.detector import Detector
from arud.detection.salience import SalienceDetector
from arud.models.bundle import BundleOptions, load_bundle
from arud.synthesis.signals import RATE_HZ
from tests.support.scenes import UTRECHT, split_randomly

AVOCET = "Recurvirostra_avosetta"
CURLEW = "Numenius_arquata"
CLIP_S = 0.5


@pytest.fixture
def bundle(birdnet):
    return load_bundle(BundleOptions(), UTRECHT)


@pytest.fixture(scope="module")
def clips(data):
    """One loud call of each of two waders, and a tone that is not a bird, by name."""
    times_s = np.arange(round(CLIP_S * RATE_HZ)) / RATE_HZ
    clips = {"tone": np.sin(2 * np.pi * 700 * times_s) * np.exp(-(((times_s - 0.25) / 0.05) ** 2))}
    for code, name, start_s in ((AVOCET, "pied-avocet", 0.625), (CURLEW, "eurasian-curlew", 5.1)):
        samples = read_audio(data / f"other-migrants/inat-{name}.ogg", RATE_HZ, start_s, CLIP_S)
        clips[code] = samples * np.hanning(len(samples)) ** 0.3 / np.abs(samples).max()
    return clips


@pytest.fixture
def inference_spy(monkeypatch):
    spy = Mock(wraps=birdnet_module.compute_segment_logits)
    monkeypatch.setattr(birdnet_module, "compute_segment_logits", spy)
    return spy


def build_scene(clips_by_centre_s, duration_s=7.7):
    scene = np.random.default_rng(0).normal(0, 0.002, round(duration_s * RATE_HZ))
    for centre_s, clip in clips_by_centre_s.items():
        start = round((centre_s - CLIP_S / 2) * RATE_HZ)
        scene[start : start + len(clip)] += 0.15 * clip
    return scene.astype(np.float32)


@pytest.mark.parametrize(
    ("name", "expected_english"),
    [
        ("eurasian-oystercatcher", "Eurasian Oystercatcher"),
        ("pied-avocet", "Pied Avocet"),
        ("common-teal", "Green-winged Teal"),
    ],
)
def test_names_birds_that_first_stage_misses(birdnet, data, name, expected_english):
    calls = detect_file(data / f"other-migrants/inat-{name}.ogg", location=UTRECHT)
    assert {call.english for call in calls} == {expected_english}
    assert min(call.first_confidence for call in calls) < 0.04
    assert {(call.stages, call.rarity) for call in calls} == {(2, None)}


def test_similar_calls_share_one_inference(bundle, clips, inference_spy):
    centres_s = [3.7, 4.3, 4.9]
    scene = build_scene(dict.fromkeys(centres_s, clips[AVOCET]))
    calls = list(Detector(bundle, RATE_HZ).run([scene]))
    assert [call.taxon for call in calls] == [AVOCET] * 3
    assert [call.time_s for call in calls] == pytest.approx(centres_s, abs=0.1)
    assert [call.freq_hz for call in calls] == pytest.approx([2500] * 3, abs=200)
    assert inference_spy.call_count == 1


@pytest.mark.parametrize("gap_s", [0.5, 1])
def test_calls_in_one_window_keep_their_own_names(bundle, clips, gap_s):
    scene = build_scene({3.75: clips[CURLEW], 3.75 + gap_s: clips[AVOCET]})
    calls = list(Detector(bundle, RATE_HZ, 0.3).run([scene]))
    assert [call.taxon for call in calls] == [CURLEW, AVOCET]


def test_other_sound_does_not_take_name_of_call(bundle, clips):
    scene = build_scene({3.75: clips[AVOCET], 4.25: clips["tone"]})
    [call] = Detector(bundle, RATE_HZ, 0.1).run([scene])
    assert (call.taxon, call.time_s) == (AVOCET, pytest.approx(3.75, abs=0.1))


def test_peaks_are_independent_of_blocks_and_cores(bundle, data, night):
    curlews = read_audio(data / "other-migrants/inat-eurasian-curlew.ogg", RATE_HZ, 0, 7)
    samples = curlews + night[: len(curlews)]
    peaks = list(Detector(bundle, RATE_HZ, 0, core_count=2).run([samples]))
    assert CURLEW in {peak.taxon for peak in peaks}
    live_detector = Detector(bundle, RATE_HZ, 0)
    blocks = split_randomly(np.random.default_rng(3), samples, 30)
    live_peaks = [peak for block in blocks for peak in live_detector.push(block)]
    assert live_peaks + live_detector.finish() == peaks


def test_confident_bird_out_of_range_is_rarity(birdnet, data):
    calls = detect_file(data / "other-migrants/inat-killdeer.ogg", location=UTRECHT)
    assert {(call.taxon, call.rarity, call.guesses[0]) for call in calls} == {
        ("Charadriidae", "KILL", "KILL")
    }


@pytest.mark.parametrize(
    ("month", "expected"), [(6, (AVOCET, None)), (1, ("Recurvirostridae", AVOCET))]
)
def test_range_depends_on_week(birdnet, data, month, expected):
    samples = read_audio(data / "other-migrants/inat-pied-avocet.ogg", RATE_HZ, 0, 2)
    stockholm = (59.3, 18.0)
    start = datetime(2026, month, 5, tzinfo=UTC)
    calls = detect_array(samples, RATE_HZ, location=stockholm, start=start)
    assert {(call.taxon, call.rarity) for call in calls} == {expected}


def test_frogs_are_not_calls(birdnet, data, inference_spy):
    path = data / "backgrounds/frogs/spring-peeper-1.flac"
    assert detect_file(path, location=(42.48, -76.45), second_stage="birdnet") == []
    assert inference_spy.called


def test_keeps_confident_first_stage_calls_unnamed(bundle, night):
    calls = list(Detector(bundle, RATE_HZ).run([night[: 9 * RATE_HZ]]))
    assert len(calls) >= 2
    assert {call.stages for call in calls} == {2}
    assert None in {call.taxon for call in calls}


def test_finds_repeated_booms_at_pitch_of_bittern(bundle):
    times_s = np.arange(round(CLIP_S * RATE_HZ)) / RATE_HZ
    boom = 0.1 * np.sin(2 * np.pi * 160 * times_s) * np.hanning(len(times_s))
    scene = build_scene(dict.fromkeys([1.5, 3.5, 5.5], boom), duration_s=7)
    detector = SalienceDetector(RATE_HZ, bundle.second_stage.card.input, is_sweep=False)
    sounds = [sound for step in np.split(scene, 7) for sound in detector.push(step)]
    assert [sound.time_s for sound in sounds] == pytest.approx([1.5, 3.5, 5.5], abs=0.1)
    assert [sound.freq_hz for sound in sounds] == pytest.approx([160] * 3, abs=25)


def test_time_budget_limits_all_inferences(bundle, data, inference_spy):
    samples = read_audio(data / "other-migrants/inat-eurasian-curlew.ogg", RATE_HZ)
    inference_s = 0.7
    time_budget = TimeBudget(clock=itertools.count(step=inference_s).__next__)
    detector = Detector(bundle, RATE_HZ, time_budget=time_budget)
    calls = [call for block in np.array_split(samples, 14) for call in detector.push(block)]
    assert CURLEW in {call.taxon for call in calls}
    assert inference_spy.call_count <= (0.25 * len(samples) / RATE_HZ + 2) / inference_s + 1


@pytest.mark.parametrize("duration_s", [0, 0.001, 1.3])
def test_finds_nothing_in_short_silence_or_nan(birdnet, duration_s):
    for value in (0, np.nan):
        samples = np.full(round(duration_s * RATE_HZ), value, np.float32)
        assert detect_array(samples, RATE_HZ, location=UTRECHT, sweep=True) == []
