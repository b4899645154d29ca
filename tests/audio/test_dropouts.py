"""Dropouts are not listened time, in files and on a unit."""

import io

import numpy as np
import pytest
import soundfile

from arud.audio.health import SignalHealthMonitor
from arud.audio.reader import read_audio
from arud.formats.results.reader import read_analyzed_recordings, read_recording_results
from tests.support.fake_unit import FakeAudioSource, read_journal_messages
from tests.support.recordings import read_csv_rows, run_detect

DURATION_S = 20


def generate_background(rate_hz):
    return np.random.default_rng(0).normal(0, 0.003, DURATION_S * rate_hz).astype(np.float32)


def select_lost_samples(sample_count, run_size, fraction):
    """Return a mask in which about `fraction` of the buffers of `run_size` samples are lost."""
    is_lost = np.random.default_rng(1).random(sample_count // run_size + 1) < fraction
    is_lost[0] = False
    return np.repeat(is_lost, run_size)[:sample_count]


def replace_lost_samples(samples, is_lost, run_size, kind):
    if kind == "zeros":
        return np.where(is_lost, 0, samples)
    if kind == "stuck":
        return np.where(is_lost, 0.4, samples)
    indices = np.arange(len(samples))
    last_indices = np.maximum.accumulate(np.where(is_lost, 0, indices))
    if kind == "held":
        return samples[last_indices]
    repeated_indices = last_indices + 1 - run_size + indices % run_size
    return samples[np.where(is_lost, repeated_indices, indices)]


def assess_each_second(samples, rate_hz):
    monitor = SignalHealthMonitor(rate_hz)
    return [monitor.assess_block(second) for second in samples.reshape(-1, rate_hz)]


@pytest.mark.parametrize(
    ("kind", "rate_hz", "run_size", "fraction"),
    [
        ("zeros", 48_000, 48, 0.5),
        ("zeros", 16_000, 3000, 0.2),
        ("zeros", 22_050, 512, 0.8),
        ("held", 24_000, 1024, 0.3),
        ("stuck", 24_000, 2400, 0.2),
        ("repeated", 44_100, 441, 0.5),
    ],
)
def test_measures_frequent_dropouts(kind, rate_hz, run_size, fraction):
    intact = generate_background(rate_hz)
    is_lost = select_lost_samples(len(intact), run_size, fraction)
    samples = replace_lost_samples(intact, is_lost, run_size, kind)

    conditions = assess_each_second(samples, rate_hz)[5:]

    lost_fraction = np.mean([condition.dropout_fraction for condition in conditions])
    assert lost_fraction == pytest.approx(is_lost[5 * rate_hz :].mean(), abs=0.02)
    assert conditions[-1].faults == ("dropouts",)
    expected_floor_dbfs = assess_each_second(intact, rate_hz)[-1].floor_dbfs
    assert conditions[-1].floor_dbfs == pytest.approx(expected_floor_dbfs, abs=2)


def test_mutes_a_dropout_without_a_click():
    samples = generate_background(24_000)[:24_000] + 0.2
    samples[5000:9000] = 0
    [condition] = assess_each_second(samples, 24_000)
    assert condition.faults == ()
    assert condition.dropout_fraction == pytest.approx(4000 / 24_000)
    assert np.abs(np.diff(condition.muted_samples)).max() < 0.02
    assert not condition.muted_samples[5200:8800].any()


@pytest.mark.parametrize(("gain", "format_name"), [(1, "MP3"), (0.1, "MP3"), (0.03, "OGG")])
def test_lossy_copy_of_a_quiet_night_has_no_dropout_fault(data, gain, format_name):
    night = read_audio(data / "birdvox/unit03-30s.wav", 48_000, duration_s=6)
    encoded = io.BytesIO()
    soundfile.write(encoded, gain * night, 48_000, format=format_name, compression_level=0.9)
    encoded.seek(0)
    conditions = assess_each_second(soundfile.read(encoded)[0][: len(night)], 48_000)
    assert max(condition.dropout_fraction for condition in conditions) < 0.01
    assert not any("dropouts" in condition.faults for condition in conditions)


@pytest.mark.parametrize(("fraction", "expected_fault"), [(0.02, ""), (0.5, "dropouts")])
@pytest.mark.slow
def test_file_has_few_spans_and_no_false_calls(tmp_path, fraction, expected_fault):
    samples = generate_background(24_000) + 0.1
    is_lost = select_lost_samples(len(samples), 1200, fraction)
    path = tmp_path / "20260921_030000Z.wav"
    soundfile.write(path, np.where(is_lost, 0, samples), 24_000)

    assert run_detect(path, "-o", tmp_path / "out", "--hours") == 0

    [row] = read_csv_rows(tmp_path / "out/hours.csv")
    lost_s = DURATION_S * is_lost.mean()
    assert float(row["dead_s"]) == pytest.approx(lost_s, abs=0.1)
    assert float(row["listened_s"]) == pytest.approx(DURATION_S - lost_s, abs=0.1)
    assert (row["calls"], row["faults"].partition(":")[0]) == ("0", expected_fault)
    [recording] = read_analyzed_recordings(tmp_path / "out", pytest.fail)
    assert len(read_recording_results(recording).spans) <= 2


@pytest.mark.slow
def test_unit_subtracts_dropouts_without_listing_gaps(tmp_path):
    samples = generate_background(24_000)
    is_lost = select_lost_samples(len(samples), 1200, 0.3)

    FakeAudioSource(np.where(is_lost, 0, samples), DURATION_S).run_daemon(tmp_path)

    [digest] = read_journal_messages(tmp_path, "digest")
    lost_s = DURATION_S * is_lost.mean()
    assert digest["listened_s"] == pytest.approx(DURATION_S - lost_s, abs=0.1)
    assert digest["gap_s"]["dead signal"] == pytest.approx(lost_s, abs=0.1)
    assert "dead signal" not in [gap["reason"] for gap in digest["gaps"]]
    assert [fault["fault"] for fault in digest["faults"]] == ["dropouts"]
