"""Results do not depend on the number of jobs, and a killed process leaves no others behind."""

import subprocess

import numpy as np
import psutil
import pytest
import soundfile
import soxr

from arud.batch import mel_reader
from tests.support.recordings import RATE_HZ, run_detect
from tests.support.services import ARUD_COMMAND, run_arud, wait_until

ITHACA = ("--location", "42.48,-76.45")


def read_tables(directory):
    return {path.name: path.read_bytes() for path in directory.rglob("*.csv")}


@pytest.mark.parametrize(("file_name", "rate_hz"), [("a.wav", 48_000), ("a.flac", 44_100)])
def test_one_file_gives_same_results_on_any_core_count(
    tmp_path, night, monkeypatch, capfd, file_name, rate_hz
):
    monkeypatch.setattr(mel_reader, "MIN_SUBPROCESS_DURATION_S", 1)
    samples = soxr.resample(night, RATE_HZ, rate_hz)
    samples[9 * rate_hz : 14 * rate_hz] = 0
    path = tmp_path / file_name
    soundfile.write(path, samples, rate_hz)
    path.write_bytes(path.read_bytes()[:-100_000])

    options = ["--threshold", "0", "-C", "-f", "--hours", "--start", "2026-09-21T03:00Z"]
    outcomes = []
    for job_count in ("1", "3"):
        status = run_detect(path, *options, "--jobs", job_count, "-o", tmp_path / job_count)
        outcomes.append((status, capfd.readouterr().err.rpartition("; see")[0]))
    assert b"dead" in read_tables(tmp_path / "1")["a_faults.csv"]
    assert read_tables(tmp_path / "1") == read_tables(tmp_path / "3")
    assert outcomes[0] == outcomes[1]


def test_second_stage_gives_same_results_on_any_core_count(nighthawk, data):
    arguments = ("detect", data / "birdvox/unit03-30s.wav", *ITHACA, "--threshold", 0)
    serial = run_arud(*arguments, "--jobs", 1)
    parallel = run_arud(*arguments, "--jobs", 3)
    assert serial.stdout.count("SWTH") >= 15
    assert serial.stdout == parallel.stdout
    assert "INFO" not in serial.stderr + parallel.stderr


def test_tagging_gives_same_results_on_any_core_count(data, tmp_path, night, monkeypatch):
    monkeypatch.setenv("ARUD_YAMNET", str(data / "models/yamnet.tflite"))
    soundfile.write(tmp_path / "a.wav", night, RATE_HZ)
    (tmp_path / "b.wav").write_text("notes")
    soundfile.write(tmp_path / "c.wav", night[:9000], RATE_HZ)
    serial = run_arud("tag", tmp_path, "--jobs", 1)
    parallel = run_arud("tag", tmp_path, "--jobs", 3)
    assert len(serial.stdout.splitlines()) == 2
    assert (serial.stdout, serial.stderr) == (parallel.stdout, parallel.stderr)
    assert serial.stderr.startswith("arud: ")
    assert serial.stderr.count("\n") == 1


@pytest.mark.parametrize("target", ["parent", "worker"])
def test_killed_process_leaves_no_orphan_and_no_false_success(tmp_path, night, target):
    soundfile.write(tmp_path / "a.flac", np.tile(night, 7), RATE_HZ)
    command = [*ARUD_COMMAND, "detect", tmp_path / "a.flac", "--jobs", "2", "--threshold", "0"]
    # The rows fill a small pipe, so the process cannot exit before they are read.
    with psutil.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, pipesize=4096
    ) as parent:
        wait_until(lambda: len(parent.children(recursive=True)) == 2)
        if target == "parent":
            parent.kill()
        else:
            parent.children(recursive=True)[-1].kill()
        stderr = parent.communicate(timeout=60)[1].decode()  # once no process holds the pipes
    assert parent.returncode
    assert ("a worker was killed" in stderr) == (target == "worker")
    assert "Traceback" not in stderr
