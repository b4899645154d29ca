"""Tests of installing the second stage, and of using it from the command line."""

import csv
import json
import subprocess
import sys

from arud import detect_file
from arud.audio.reader import read_audio
from arud.formats.guano import encode_guano_wav
from arud.synthesis.signals import RATE_HZ
from tests.support.services import run_arud

INSTALL_SCRIPT = """
import sys
from arud.cli.main import main

assert main(["detect", "--install", sys.argv[1]]) == 0
assert "tensorflow" not in sys.modules
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def write_thrush_file(corpus_directory, path):
    """Write 12 s of real thrush calls, with a location in North America."""
    samples = read_audio(corpus_directory / "birdvox/unit03-30s.wav", RATE_HZ)[: 12 * RATE_HZ]
    path.write_bytes(encode_guano_wav(samples, RATE_HZ, {"Loc Position": "42.48 -76.45"}))
    return path


def test_installs_in_little_memory_without_tensorflow(
    nighthawk_wheel, nighthawk_path, tmp_path, monkeypatch
):
    install_path = tmp_path / "new/nighthawk.tflite"
    monkeypatch.setenv("ARUD_NIGHTHAWK", str(install_path))
    command = [sys.executable, "-c", INSTALL_SCRIPT, nighthawk_wheel]
    *output_lines, peak_memory_kb = subprocess.check_output(command, text=True).splitlines()
    assert int(peak_memory_kb) < 300_000
    output = " ".join(output_lines)
    assert "Van Doren" in output
    assert "CC BY-NC" in output
    assert install_path.read_bytes() == nighthawk_path.read_bytes()
    file_names = {path.name for path in install_path.parent.iterdir()}
    assert file_names == {"nighthawk.tflite", "nighthawk.json"}


def test_wrong_wheel_leaves_installed_model(nighthawk, tmp_path):
    modified_ns = nighthawk.stat().st_mtime_ns
    (tmp_path / "wrong.whl").write_bytes(b"PK")
    result = run_arud("detect", "--install", tmp_path / "wrong.whl")
    assert result.returncode == 1
    assert "SHA-256" in result.stderr
    assert nighthawk.stat().st_mtime_ns == modified_ns


def test_failed_download_leaves_installed_model(nighthawk, monkeypatch):
    modified_ns = nighthawk.stat().st_mtime_ns
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    result = run_arud("detect", "--install")
    assert result.returncode == 1
    assert "pip could not download Nighthawk" in result.stderr
    assert nighthawk.stat().st_mtime_ns == modified_ns


def test_api_detect_and_evaluate_agree(nighthawk, data, tmp_path):
    calls = detect_file(write_thrush_file(data, tmp_path / "a.wav"), ignore_hz=[(3000, 4000)])
    options = ["--ignore-hz", "3000-4000"]

    rows = csv.DictReader(run_arud("detect", tmp_path, *options).stdout.splitlines())
    expected = [(f"{call.time_s:.3f}", call.taxon) for call in calls]
    assert [(row["time_s"], row["taxon"]) for row in rows] == expected

    (tmp_path / "a.csv").write_text("Time (s)\n" + "".join(f"{call.time_s}\n" for call in calls))
    result = run_arud("evaluate", tmp_path, "--location", "42.48,-76.45", *options, "--json")
    assert json.loads(result.stdout)["recordings"]["f1"] == 1


def test_second_stage_runs_with_taxa_disabled(nighthawk, data, tmp_path):
    calls = detect_file(write_thrush_file(data, tmp_path / "a.wav"), taxa=None)
    assert calls
    assert all(call.taxon == call.band and call.stages == 2 for call in calls)


def test_accepts_negative_latitude_as_location(night_file):
    result = run_arud("detect", night_file, "--location", "-33.9,151.2")
    assert result.returncode == 0
    assert "only their band" in result.stderr
