"""The spans, tables and review clips of single recordings."""

import csv
import io
import shutil
from datetime import datetime

import numpy as np
import pytest
import soundfile

from arud.formats.results.reader import read_analyzed_recordings, read_recording_results
from arud.synthesis.speech import synthesize_speech
from tests.support.recordings import (
    RATE_HZ,
    read_csv_rows,
    run_detect,
    synthesize_samples,
    write_audiomoth_wav,
    write_wav,
)

START = datetime(2026, 9, 21, 3)


def get_counted_calls(findings):
    return {peak.call for peak in findings.peaks if peak.status == "counted"}


def test_time_omitted_by_a_trigger_is_neither_listened_nor_dead(tmp_path):
    first_part = synthesize_samples(1)[: 8 * 16_384 - 244]
    omitted_block_count = 64 * 5300
    marker = np.zeros(256, "<i2")
    marker[:32] = [1 if omitted_block_count >> bit & 1 else -1 for bit in range(32)]
    samples = np.concatenate([first_part, marker, synthesize_samples(2)])
    write_audiomoth_wav(tmp_path / "audio", START, samples, stem_suffix="T")

    assert run_detect(tmp_path / "audio", "-o", tmp_path / "out", "--hours") == 0
    hours = read_csv_rows(tmp_path / "out/hours.csv")
    assert [row["hour"][11:13] for row in hours] == ["03", "04"]
    totals = [sum(float(row[key]) for row in hours) for key in ("listened_s", "calls", "dead_s")]
    assert totals == pytest.approx([len(first_part) / RATE_HZ + 6, 4, 0], abs=0.03)
    assert read_csv_rows(tmp_path / "out/20260921_030000T_calls.csv")[-1]["utc"][11:16] == "04:00"


def test_results_are_readable_without_the_audio(tmp_path):
    start = START.replace(minute=59, second=57)
    write_audiomoth_wav(tmp_path / "audio", start, synthesize_samples(1))
    site = ("--site", "Marsh", "--location", "42.48,-76.45")
    assert run_detect(tmp_path / "audio", "-o", tmp_path / "out", "--hours", *site) == 0
    shutil.rmtree(tmp_path / "audio")
    (tmp_path / "out").rename(tmp_path / "moved")

    [result] = read_analyzed_recordings(tmp_path / "moved", pytest.fail)
    findings = read_recording_results(result)
    intervals = [(span.start_s % 3600, span.duration_s) for span in findings.spans]
    assert intervals == [(3597, 3), (0, 3)]
    assert all(-100 < floor < -40 for span in findings.spans for floor in span.floor_dbfs)
    assert len(get_counted_calls(findings)) == 2


def test_quotes_carriage_return_in_file_name(tmp_path, capsys):
    path = write_wav(tmp_path / "a\rb.wav", synthesize_samples(1))
    run_detect(tmp_path)
    rows = csv.DictReader(io.StringIO(capsys.readouterr().out, newline=""))
    assert [row["file"] for row in rows] == [str(path)] * 2


def test_site_gets_tags_and_clips_without_speech(tmp_path, data, monkeypatch):
    monkeypatch.setenv("ARUD_YAMNET", str(data / "models/yamnet.tflite"))
    samples = synthesize_samples(1)
    voice = np.resize(synthesize_speech(np.random.default_rng(1)), len(samples))
    samples_with_speech = samples + (3000 * voice / np.abs(voice).max()).astype("<i2")
    write_audiomoth_wav(tmp_path / "audio", START.replace(hour=1), samples)
    write_audiomoth_wav(tmp_path / "audio", START.replace(hour=2), samples_with_speech)
    run_detect(tmp_path / "audio", "-o", tmp_path / "out", "--site", "Marsh", "--location", "52,5")
    clean, with_speech = map(
        read_recording_results, read_analyzed_recordings(tmp_path / "out", pytest.fail)
    )

    best_labels = {clip.call.label for clip in clean.clips if clip.reason == "best"}
    assert best_labels >= {call.label for call in get_counted_calls(clean)}
    assert clean.speech_calls == []
    assert {soundfile.info(clip.path).frames for clip in clean.clips} == {2 * RATE_HZ}
    assert len(list(tmp_path.glob("out/**/*.flac"))) == len(clean.clips)

    assert get_counted_calls(with_speech)
    assert set(with_speech.speech_calls) == get_counted_calls(with_speech)
    assert with_speech.clips == []
    assert "speech" in with_speech.spans[0].window_tags[0]
