"""Tests of the detector with the first stage only."""

import numpy as np
import pytest
import soxr

from arud.audio.reader import open_audio
from arud.detection.detector import Detector
from arud.models.bundle import Bundle
from arud.models.storage import load_detector_model
from arud.synthesis.night import synthesize_night
from arud.synthesis.signals import RATE_HZ
from tests.support.scenes import split_randomly


def detect_in_samples(model, samples, rate_hz=RATE_HZ, threshold=None):
    return list(Detector(Bundle(model), rate_hz, threshold).run([samples]))


def detect_in_file(model, path):
    audio = open_audio(path)
    return list(Detector(Bundle(model), audio.rate_hz).run(audio.read_blocks()))


def push_through_reused_buffer(detector, blocks):
    """Push `blocks` as a sound card delivers them, overwriting one buffer, and finish."""
    buffer = np.empty(max(map(len, blocks)), np.float32)
    calls = []
    for block in blocks:
        buffer[: len(block)] = block
        calls += detector.push(buffer[: len(block)])
    return calls + detector.finish()


@pytest.mark.slow
@pytest.mark.parametrize("model_name", ["default", "paper"])
@pytest.mark.parametrize("rate_hz", [22_050, 24_000, 48_000])
def test_peaks_are_independent_of_block_boundaries(model_name, night, rate_hz):
    model = load_detector_model(model_name)
    rng = np.random.default_rng(rate_hz)
    samples = soxr.resample(night, RATE_HZ, rate_hz)[: rng.integers(5, 12) * rate_hz + 777]
    expected = detect_in_samples(model, samples, rate_hz, threshold=0)
    assert len(expected) > 5
    times_s = [peak.time_s for peak in expected]
    assert times_s == sorted(times_s)
    for cut_count in (3, 40, 3000):
        blocks = split_randomly(rng, samples, cut_count)
        assert list(Detector(Bundle(model), rate_hz, 0).run(blocks)) == expected
        assert push_through_reused_buffer(Detector(Bundle(model), rate_hz, 0), blocks) == expected


@pytest.mark.parametrize(
    "rate_hz", [16_000, 44_100, 48_000, 64_000, 88_200, 96_000, 250_000, 768_000]
)
def test_scores_each_second_without_delay(model, rate_hz):
    steps = []
    detector = Detector(Bundle(model), rate_hz, on_scores=lambda *scores: steps.append(scores))
    for second in range(1, 12):
        detector.push(np.zeros(rate_hz, np.float32))
        assert len(steps) == second


@pytest.mark.slow
def test_estimates_time_band_and_frequency(model):
    samples, true_calls = synthesize_night(np.random.default_rng(5), 120, spacing_s=3)
    detections = detect_in_samples(model, samples)
    assert 0.85 * len(true_calls) <= len(detections) <= len(true_calls)
    for detection in detections:
        expected = min(true_calls, key=lambda call: abs(call.time_s - detection.time_s))
        assert detection.time_s == pytest.approx(expected.time_s, abs=0.08)
        assert detection.freq_hz == pytest.approx(expected.freq_hz, rel=0.2)
        assert detection.band == ("low" if expected.freq_hz < 5000 else "high")
        assert detection.confidence == model.card.calibration.to_confidence(detection.logit)


@pytest.mark.parametrize("margin_s", [0.12, 0.19])
def test_finds_calls_at_stream_edges(model, night, night_calls, margin_s):
    margin = round(margin_s * RATE_HZ)
    start = round(night_calls[0].time_s * RATE_HZ) - margin
    end = round(night_calls[2].time_s * RATE_HZ) + margin
    times_s = [detection.time_s for detection in detect_in_samples(model, night[start:end])]
    assert len(times_s) == 3
    assert times_s[0] == pytest.approx(margin_s, abs=0.06)
    assert times_s[-1] == pytest.approx((end - start) / RATE_HZ - margin_s, abs=0.06)


@pytest.mark.parametrize("sample_count", [0, 1, 100, 5000])
def test_finds_nothing_in_very_short_stream(model, night, sample_count):
    assert detect_in_samples(model, night[:sample_count]) == []


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["silence", "offset", "clipping", "dropouts", "steps", "starts"])
def test_ignores_signal_faults(model, fault):
    rng = np.random.default_rng(1)
    noise = rng.standard_normal(60 * RATE_HZ, np.float32) / 100
    is_normal = np.repeat(rng.random(600) < 0.6, RATE_HZ // 10)
    streams_by_fault = {
        "silence": [noise * 0],
        "offset": [noise * 0 + 0.3],
        "clipping": [(noise * np.where(is_normal, 1, 300)).clip(-1, 1)],
        "dropouts": [noise * is_normal],
        "steps": [noise * np.repeat(10 ** rng.uniform(-1.5, 1, 40), 36_000)],
        "starts": np.split(noise + 0.1, 40),
    }
    for samples in streams_by_fault[fault]:
        assert detect_in_samples(model, samples) == []


def test_detects_single_thrush_once(model, data):
    [thrush] = detect_in_file(model, data / "birdvox/one-thrush.wav")
    assert thrush.time_s == pytest.approx(8.79, abs=0.1)
    assert thrush.band == "low"


def test_finds_nothing_in_recording_without_calls(model, data):
    assert detect_in_file(model, data / "birdvox/no-call.wav") == []
