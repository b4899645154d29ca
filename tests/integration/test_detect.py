"""`arud detect` as a subprocess: its inputs, output formats, results directory and progress bar."""

import csv
import os
import pty
import select
import shutil
import subprocess
import termios

import h5py
import numpy as np
import psutil
import pytest
import soundfile
import soxr
from PIL import Image

from arud.batch import planner
from arud.formats.annotations import read_annotations
from tests.support.recordings import RATE_HZ, read_csv_rows, run_detect
from tests.support.services import ARUD_COMMAND, run_arud, wait_until

HIGH_BAND_RGB = (0x1F, 0x6F, 0xB2)


def parse_stdout_rows(result):
    return list(csv.DictReader(result.stdout.splitlines()))


def read_outputs(directory):
    """Return the content of each output file, by relative path. Records are excluded."""
    return {
        str(path.relative_to(directory)): path.read_bytes()
        for path in directory.rglob("*.*")
        if path.is_file() and ".arud" not in path.parts
    }


def is_process_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def archive(tmp_path, night):
    """Two recorders, each with four consecutive files across an hour's end. One goes dead."""
    directory = tmp_path / "archive"
    for recorder in ("north", "south"):
        (directory / recorder).mkdir(parents=True)
        for index, start in enumerate(("025910", "025940", "030010", "030040")):
            samples = np.roll(night, 3000 * index)
            if recorder == "south" and index > 0:
                samples = np.zeros_like(samples)
            soundfile.write(directory / recorder / f"20260921_{start}.WAV", samples, RATE_HZ)
    return directory


def test_prints_csv(night_file, night_calls):
    rows = parse_stdout_rows(run_arud("detect", night_file))
    columns = ["file", "time_s", "utc", "confidence", "logit", "band", "freq_hz", "taxon"]
    assert list(rows[0])[:8] == columns
    times_s = [float(row["time_s"]) for row in rows]
    assert times_s == pytest.approx([call.time_s for call in night_calls], abs=0.02)
    assert {row["utc"] for row in rows} == {""}

    all_peaks = parse_stdout_rows(run_arud("detect", night_file, "--threshold", 0))
    assert len(all_peaks) > 3 * len(rows)
    dated = parse_stdout_rows(run_arud("detect", night_file, "--start", "2026-09-21T05:00+02:00"))
    assert dated[0]["utc"] == f"2026-09-21T03:00:0{rows[0]['time_s']}Z"


@pytest.mark.parametrize("job_count", [1, 2])
def test_reports_damaged_files_and_continues(tmp_path, night, night_file, job_count):
    (tmp_path / "a.wav").write_text("not audio")
    (tmp_path / "._b.WAV").write_text("left by macOS")
    shutil.copy(night_file, tmp_path / "=b.WAV")
    soundfile.write(tmp_path / "none.wav", night[:0], RATE_HZ)
    soundfile.write(tmp_path / "one.wav", night[:1], RATE_HZ)
    soundfile.write(tmp_path / "half.flac", night, RATE_HZ)
    os.truncate(tmp_path / "half.flac", (tmp_path / "half.flac").stat().st_size // 2)

    result = run_arud("detect", ".", "--jobs", job_count, cwd=tmp_path)
    assert result.returncode == 1
    assert "a.wav: cannot be read as audio" in result.stderr
    assert "half.flac: breaks off part-way" in result.stderr
    assert "._b" not in result.stderr
    assert {row["file"] for row in parse_stdout_rows(result)} == {"'=b.WAV", "half.flac"}


def test_prints_totals_after_writing_results(tmp_path, night_file, night_calls):
    last_line = run_arud("detect", night_file, "-o", "out", cwd=tmp_path).stderr.splitlines()[-1]
    assert last_line == f"arud: {len(night_calls)} calls in 30 s of audio, from 1 file; see out"


def test_analyses_one_channel(tmp_path, night, night_calls):
    soundfile.write(tmp_path / "two.wav", np.stack([night * 0, night], axis=1), RATE_HZ, "FLOAT")
    first_channel = run_arud("detect", tmp_path, "--channel", 1)
    assert parse_stdout_rows(first_channel) == []
    assert "30 s of its 30 s are dead" in first_channel.stderr
    live_channel = run_arud("detect", tmp_path)
    assert len(parse_stdout_rows(live_channel)) == len(night_calls)
    assert "channel 2 is analysed" in live_channel.stderr
    assert "no channel 3" in run_arud("detect", tmp_path, "--channel", 3).stderr


def test_warns_of_low_sample_rate(tmp_path, night, night_calls):
    for rate_hz in (16_000, 384_000):
        samples = soxr.resample(night, RATE_HZ, rate_hz)
        samples[1000] = np.nan
        soundfile.write(tmp_path / f"{rate_hz}.wav", samples, rate_hz, "FLOAT")
    result = run_arud("detect", tmp_path)
    [warning] = [line for line in result.stderr.splitlines() if "hides part" in line]
    assert "16000.wav" in warning
    assert "384000.wav" not in warning
    assert sum("384000" in row["file"] for row in parse_stdout_rows(result)) == len(night_calls)


def test_hours_give_listening_time_and_need_a_zone_for_utc(archive):
    without_zone = run_arud("detect", archive)
    calls = parse_stdout_rows(without_zone)
    assert {row["utc"] for row in calls} == {""}
    assert "--zone" in without_zone.stderr

    hours = parse_stdout_rows(run_arud("detect", archive, "--hours", "--zone", "UTC-4"))
    assert [(row["hour"][11:], row["listened_s"], row["dead_s"]) for row in hours] == [
        ("06:00:00Z", "50.0", "0"),
        ("07:00:00Z", "70.0", "0"),
        ("06:00:00Z", "30.0", "20.0"),
        ("07:00:00Z", "0", "70.0"),
    ]
    assert hours[3]["calls"] == ""
    assert sum(int(row["calls"]) for row in hours[:3]) == len(calls)


def test_consecutive_files_share_context_however_tasks_are_split(archive, monkeypatch, capsys):
    def detect_peak_lines(path):
        assert run_detect("--threshold", 0, path) == 0
        return capsys.readouterr().out.splitlines()

    expected = detect_peak_lines(archive)
    without_context = detect_peak_lines(archive / "north/20260921_025940.WAV")
    assert [line for line in expected if "north/20260921_025940" in line] != without_context[1:]

    monkeypatch.setattr(planner, "TASK_DURATION_S", 60)
    assert detect_peak_lines(archive) == expected
    parallel = run_arud("detect", archive, "--threshold", 0, "--jobs", 2)
    assert parallel.stdout.splitlines() == expected


@pytest.mark.parametrize(
    ("table_format", "file_name"),
    [("raven", "night.Table.1.selections.txt"), ("audacity", "night_labels.txt")],
)
def test_annotation_tables_round_trip(tmp_path, night_file, night_calls, table_format, file_name):
    stdout = run_arud("detect", night_file, "--format", table_format).stdout
    run_arud("detect", night_file, "--format", table_format, "-o", tmp_path)
    assert (tmp_path / file_name).read_text() == stdout
    [annotations] = read_annotations(tmp_path / file_name).values()
    for annotation, call in zip(annotations, night_calls, strict=True):
        assert annotation.time_s == pytest.approx(call.time_s, abs=0.02)
        assert annotation.freq_hz == pytest.approx(call.freq_hz, abs=50)


def test_writes_birdvoxdetect_outputs(tmp_path, night, night_file, night_calls):
    run_arud("detect", night_file, "--format", "birdvox", "-o", tmp_path, "-c", "-d", 1, "-C", "-f")
    checklist = read_csv_rows(tmp_path / "night_checklist.csv")
    assert len(checklist) == len(night_calls)
    row = checklist[2]
    time_s = float(row["Time (hh:mm:ss)"][6:])
    percent = float(row["Detection confidence (%)"][:-1])

    timestamp = row["Time (hh:mm:ss)"].replace(":", "_").replace(".", "-")
    clip_name = f"night_{timestamp}_{int(percent)}_{row['Species (4-letter code)']}.wav"
    clip, _ = soundfile.read(tmp_path / "night_clips" / clip_name)
    assert len(clip) == RATE_HZ
    starts = round((time_s - 0.5) * RATE_HZ) + np.arange(-130, 130)
    assert min(np.abs(night[start : start + 500] - clip[:500]).max() for start in starts) < 1e-4

    with h5py.File(tmp_path / "night_confidence.hdf5") as curve:
        is_near_call = np.abs(curve["time"][:] - time_s) < 0.1
        assert len(is_near_call) == 600
        assert curve["confidence"][is_near_call].max() == pytest.approx(percent, 1e-3)

    [fault_row] = read_csv_rows(tmp_path / "night_faults.csv")
    assert list(fault_row.values()) == ["00:00:00.00", "00:00:30.00", "0", ""]


def test_never_overwrites_other_results_or_user_files(tmp_path, night):
    def detect_shifted_audio(shift, *options):
        for index, name in enumerate(("a.wav", "a.flac", "deep/a.wav")):
            path = tmp_path / "audio" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(path, np.roll(night, shift + index), RATE_HZ)
        result = run_arud("detect", tmp_path / "audio", "-o", tmp_path / "out", *options)
        assert result.returncode == 0
        return read_outputs(tmp_path / "out")

    first = detect_shifted_audio(0)
    assert sorted(first) == ["a-2_calls.csv", "a_calls.csv", "deep/a_calls.csv"]

    (tmp_path / "out/deep/a-2_calls.csv").write_text("user's file")
    second = detect_shifted_audio(5000)  # another SD card, mounted at the same path
    assert len(second) == 7
    assert second["deep/a-2_calls.csv"] == b"user's file"
    assert first.items() < second.items()

    (tmp_path / "out/a_calls.csv").write_text("reviewed")
    third = detect_shifted_audio(0, "--threshold", 0)
    assert third["a_calls.csv"] == b"reviewed"
    assert len(third["deep/a_calls.csv"]) > len(first["deep/a_calls.csv"])


def test_killed_run_resumes_to_the_same_results(tmp_path, night):
    (tmp_path / "audio").mkdir()
    for index in range(12):
        name = f"audio/{'ab'[index % 2]}_20260921_03{index // 2}000.wav"
        soundfile.write(tmp_path / name, np.tile(np.roll(night, 999 * index), 8), RATE_HZ)
    arguments = ["detect", "audio", "--hours", "--threshold", "0.1", "--jobs", "2", "-o"]
    run_arud(*arguments, "uninterrupted", cwd=tmp_path)

    with subprocess.Popen([*ARUD_COMMAND, *arguments, "resumed"], cwd=tmp_path) as process:
        wait_until(lambda: len(list(tmp_path.glob("resumed/*.csv"))) >= 3)
        workers = psutil.Process(process.pid).children()
        process.kill()
    wait_until(lambda: not any(map(is_process_alive, workers)))

    first_table = tmp_path / "resumed/a_20260921_030000_calls.csv"
    modified_ns = first_table.stat().st_mtime_ns
    assert "of 12 files are done" in run_arud(*arguments, "resumed", cwd=tmp_path).stderr
    assert first_table.stat().st_mtime_ns == modified_ns
    assert read_outputs(tmp_path / "resumed") == read_outputs(tmp_path / "uninterrupted")


def test_plots_each_recorder_and_skips_its_own_clips(archive):
    def count_high_band_pixels(path):
        return (np.array(Image.open(path))[..., :3] == HIGH_BAND_RGB).all(axis=2).sum()

    for _ in range(2):
        result = run_arud("detect", archive, "-o", archive, "--plot", "-c", "-f", "-C")
        assert result.returncode == 0
    assert len(list(archive.rglob("*_calls.csv"))) == 8
    assert read_csv_rows(archive / "south/20260921_025940_faults.csv") == [
        {"start_s": "0", "end_s": "30.0", "fault": "dead"}
    ]
    assert len(read_csv_rows(archive / "north/20260921_025940_confidence.csv")) == 600
    north_count, south_count = map(count_high_band_pixels, sorted(archive.glob("night_*.png")))
    assert north_count > south_count > 1000


def test_shows_progress_on_a_terminal(tmp_path, night):
    soundfile.write(tmp_path / "long.wav", np.tile(night, 24), RATE_HZ)
    reader_fd, terminal_fd = pty.openpty()
    termios.tcsetwinsize(terminal_fd, (24, 80))
    command = [*ARUD_COMMAND, "detect", tmp_path, "--threshold", "0"]
    output = b""
    # The rows fill a small pipe, so the process cannot exit before they are read.
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=terminal_fd, pipesize=4096
    ) as process:
        while b"of 0.2 hours" not in output and select.select([reader_fd], [], [], 30)[0]:
            output += os.read(reader_fd, 10_000)
        process.communicate()
    assert b"of 0.2 hours" in output


def test_decodes_slightly_damaged_mp3_without_library_output(tmp_path, night):
    path = tmp_path / "20260921_030000Z.mp3"
    soundfile.write(path, night, RATE_HZ)
    content = path.read_bytes()
    path.write_bytes(content[:30_000] + bytes(50) + content[30_000:])
    result = run_arud("detect", path, "-o", tmp_path / "out", "--clips")
    assert len(list((tmp_path / "out").rglob("*.wav"))) >= 3
    assert all(line.startswith("arud: ") for line in result.stderr.splitlines())
