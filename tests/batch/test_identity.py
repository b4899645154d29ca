"""However files change between runs, each second of audio is counted once."""

from datetime import datetime

import numpy as np
import pytest
import soundfile

from arud.formats.results.reader import read_analyzed_recordings
from tests.support.recordings import (
    RATE_HZ,
    build_guano_chunk,
    read_csv_rows,
    run_detect,
    synthesize_samples,
    write_audiomoth_wav,
    write_wav,
)

START = datetime(2026, 9, 21, 3)
FILE_NAME = "20260921_030000.wav"
MARSH = ("--site", "Marsh", "--location", "42.48,-76.45")
RIDGE = ("--site", "Ridge", "--location", "42.3,-76.2")
SILENCE = np.zeros(6 * RATE_HZ, "<i2")


@pytest.fixture
def audio(tmp_path):
    """The input directory."""
    return tmp_path / "audio"


def detect_hours(input_directory, *options):
    """Analyse a directory into its sibling `out`, and return the rows of `hours.csv`."""
    output_directory = input_directory.parent / "out"
    assert run_detect(input_directory, "-o", output_directory, "--hours", *options) == 0
    return read_csv_rows(output_directory / "hours.csv")


def sum_hours(rows):
    """Return the total listening time, call count and dead time."""
    return [sum(float(row[key] or 0) for row in rows) for key in ("listened_s", "calls", "dead_s")]


def add_metadata(path):
    metadata = build_guano_chunk(Timestamp="2026-09-21T03:00:00Z", Serial="X1")
    write_wav(path, synthesize_samples(1), trailing_chunks=metadata)


def move_file(path):
    (path.parent / "autumn").mkdir()
    path.rename(path.parent / "autumn" / path.name)


def rename_file(path):
    path.rename(path.with_name(f"marsh_{path.name}"))


def copy_as_flac(path):
    soundfile.write(path.with_suffix(".flac"), *soundfile.read(path, dtype="int16"))


def convert_to_flac(path):
    copy_as_flac(path)
    path.unlink()


@pytest.mark.parametrize("file_name", [FILE_NAME, "undated.wav"])
@pytest.mark.parametrize(
    "change_file", [add_metadata, move_file, rename_file, copy_as_flac, convert_to_flac]
)
def test_counts_changed_file_once(tmp_path, audio, file_name, change_file):
    path = write_wav(audio / file_name, synthesize_samples(1))
    assert sum_hours(detect_hours(audio)) == [6, 2, 0]
    [original] = read_analyzed_recordings(tmp_path / "out", pytest.fail)
    change_file(path)
    assert sum_hours(detect_hours(audio)) == [6, 2, 0]
    assert [result.id for result in read_analyzed_recordings(tmp_path / "out", pytest.fail)] == [
        original.id
    ]
    assert len(list(tmp_path.glob("out/**/*_calls.csv"))) == 1


def test_grown_file_replaces_its_results_but_truncated_copy_does_not(tmp_path, audio):
    samples = synthesize_samples(1, 12)
    write_wav(audio / FILE_NAME, samples[: 6 * RATE_HZ])
    detect_hours(audio)
    write_wav(audio / FILE_NAME, samples)
    assert sum_hours(detect_hours(audio)) == [12, 4, 0]
    write_wav(tmp_path / "backup" / FILE_NAME, samples[: 6 * RATE_HZ])
    assert sum_hours(detect_hours(tmp_path / "backup")) == [12, 4, 0]


def test_lists_duplicates_in_one_run_once(tmp_path, audio, capsys):
    path = write_audiomoth_wav(audio, START, synthesize_samples(1))
    copy_as_flac(path)
    soundfile.write(path.with_suffix(".mp3"), *soundfile.read(path))
    write_audiomoth_wav(tmp_path / "backup", START, synthesize_samples(1))
    assert run_detect(tmp_path) == 0
    captured = capsys.readouterr()
    assert len(captured.out.splitlines()) == 3
    assert "a copy of another" in captured.err


@pytest.mark.parametrize(
    ("other_directory", "divisor", "expected_file_count"),
    [("Backup/audio", 1, 1), ("audio - Copy", 1, 1), ("audio (2)", 1, 1), ("audio (2)", 2, 2)],
)
def test_directory_name_marks_a_duplicate(
    tmp_path, audio, capsys, other_directory, divisor, expected_file_count
):
    write_wav(audio / FILE_NAME, synthesize_samples(1))
    write_wav(tmp_path / other_directory / FILE_NAME, synthesize_samples(1) // divisor)
    assert run_detect(tmp_path) == 0
    files = {line.split(",")[0] for line in capsys.readouterr().out.splitlines()[1:]}
    assert len(files) == expected_file_count
    assert str(audio / FILE_NAME) in files


@pytest.mark.parametrize("parent", ["backup", "Copy of 2026/cards", "disk (2)"])
def test_shared_parent_directory_does_not_mark_a_backup(tmp_path, capsys, parent):
    for name in ("marsh", "ridge"):
        write_wav(tmp_path / parent / name / FILE_NAME, synthesize_samples(1))
    assert run_detect(tmp_path / parent) == 0
    files = {line.split(",")[0] for line in capsys.readouterr().out.splitlines()[1:]}
    assert len(files) == 2


def test_flac_conversion_keeps_header_metadata(audio):
    path = write_audiomoth_wav(audio, START, synthesize_samples(1))
    expected = detect_hours(audio)
    convert_to_flac(path)
    assert detect_hours(audio) == expected


@pytest.mark.parametrize("serials", [("24F319055FDF2F5B", "24F319055FDF2F5C"), (None, None)])
def test_two_sd_cards_at_one_path_are_two_recorders(audio, serials):
    noise = np.random.default_rng(0).normal(0, 100, 6 * RATE_HZ).astype("<i2")
    sd_cards = list(zip(serials, (synthesize_samples(1), noise), strict=True))
    for serial, samples in 2 * sd_cards:
        if serial:
            write_audiomoth_wav(audio, START, samples, serial)
        else:
            write_wav(audio / FILE_NAME, samples)
        rows = detect_hours(audio)
    assert [row["calls_per_hour"] for row in rows] == ["1200.0", "0.0"]


def test_daily_directories_are_one_recorder(audio):
    for day in (20, 21):
        path = audio / f"Swift_2026-09-{day}/Swift_202609{day}_030000_-0400.wav"
        write_wav(path, synthesize_samples(day))
    assert len({row["recorder"] for row in detect_hours(audio)}) == 1


def test_corrected_site_and_zone_persist(tmp_path, audio):
    write_wav(audio / FILE_NAME, synthesize_samples(1))
    write_wav(audio / "20260921_031000.wav", SILENCE)
    detect_hours(audio, *MARSH, "--zone", "UTC-5")
    corrected = detect_hours(audio, *RIDGE, "--zone", "UTC-4")
    reanalysed = detect_hours(audio, "--threshold", 0.5)
    for rows in (corrected, reanalysed):
        assert [(row["site"], row["hour"]) for row in rows] == [("Ridge", "2026-09-21T07:00:00Z")]
        assert sum_hours(rows) == [6, 2, 6]
    results = read_analyzed_recordings(tmp_path / "out", pytest.fail)
    assert {result.coordinates for result in results} == {(42.3, -76.2)}


def test_silent_files_at_two_sites_are_distinct(audio):
    write_wav(audio / FILE_NAME, SILENCE)
    detect_hours(audio, *MARSH, "--zone", "UTC")
    rows = detect_hours(audio, *RIDGE, "--zone", "UTC")
    assert [row["site"] for row in rows] == ["Marsh", "Ridge"]


def test_silent_files_in_two_directories_are_distinct(tmp_path):
    for name in ("north", "south"):
        write_wav(tmp_path / name / FILE_NAME, SILENCE)
        rows = detect_hours(tmp_path / name)
    assert [row["dead_s"] for row in rows] == ["6.0", "6.0"]


@pytest.mark.slow
def test_another_model_replaces_the_results(audio):
    write_audiomoth_wav(audio, START, synthesize_samples(1))
    detect_hours(audio, *MARSH)
    [row] = detect_hours(audio, *MARSH, "--model", "paper")
    assert row["listened_s"] == "6.0"
    assert row["model"].startswith("paper-")


def test_reports_and_rebuilds_damaged_record(tmp_path, audio, capsys):
    write_audiomoth_wav(audio, START, synthesize_samples(1))
    write_audiomoth_wav(tmp_path / "other", START, synthesize_samples(2), "24F319055FDF2F5C")
    detect_hours(audio)
    [record_path] = tmp_path.glob("out/.arud/*.json")
    record_path.write_text("")
    assert run_detect(tmp_path / "other", "-o", tmp_path / "out", "--hours") == 1
    assert f"{record_path} is damaged" in capsys.readouterr().err
    assert sum_hours(detect_hours(audio)) == [12, 4, 0]
