"""Runs every model through arud's commands on an emulated Raspberry Pi, and compares with x86."""

import csv
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import soundfile
import soxr

from arud.models.storage import PACKAGED_MODELS_DIRECTORY
from arud.synthesis.signals import RATE_HZ
from tests.support.paths import CHECKOUT_DIRECTORY, RELEASED_DIRECTORY, SUPPORT_DIRECTORY
from tests.support.services import UnitProcess

ARM_ROOT = CHECKOUT_DIRECTORY / ".venv-arm"
# With `-cpu max`, QEMU computes wrong int8 results.
EMULATOR = ["qemu-aarch64-static", "-cpu", "cortex-a53", "-L", ARM_ROOT]
DETECTOR_NAMES = ("default", "default-held-out", "paper")
AUDIO_DURATION_S = 6

pytestmark = pytest.mark.skipif(not ARM_ROOT.exists(), reason="needs scripts/setup-arm")


def build_commands(input_directory, unit, wheel_path):
    """Return the arguments of each command by name, in the order in which they run."""
    audio_path = input_directory / "night.wav"
    detect = ["detect", audio_path, "--taxa", "taxa", "--second-stage", "none", "--model"]
    replay = ["--replay", audio_path, "--speed", "0", "--start", "2026-09-21T03:10Z"]
    return {name: [*detect, name] for name in DETECTOR_NAMES} | {
        "released": [*detect, input_directory / "site.tflite"],
        "install": ["detect", "--install", wheel_path],
        "check": ["check", "-c", unit.config, "--only", "taxa"],
        "run": ["run", "-c", unit.config, *replay],  # with the second stage and the tagger
        "calls": ["export", unit.state_dir],
        "effort": ["export", unit.state_dir, "--effort"],
    }


def run_commands(architecture, input_directory, wheel_path):
    """Return the output of `emulated_commands.py` on "x86" or "arm64"."""
    work_directory = input_directory / architecture
    work_directory.mkdir()
    unit = UnitProcess(work_directory).configure(location={"latitude": 42.48, "longitude": -76.45})
    corpus_directory = Path(os.environ.get("ARUD_DATA", "/nonexistent")).absolute()
    environment = os.environ | {
        "ARUD_NIGHTHAWK": str(work_directory / "nighthawk.tflite"),
        "ARUD_YAMNET": str(corpus_directory / "models/yamnet.tflite"),
    }
    python = [sys.executable]
    if architecture == "arm64":
        python = [*EMULATOR, ARM_ROOT / "usr/bin/python3", "-S"]
        environment["PYTHONPATH"] = f"{CHECKOUT_DIRECTORY}:{ARM_ROOT / 'site'}"

    commands = json.dumps(build_commands(input_directory, unit, wheel_path), default=str)
    script_path = SUPPORT_DIRECTORY / "emulated_commands.py"
    result = subprocess.run([*python, script_path, commands], env=environment, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    return json.loads(result.stdout)


def parse_rows(result):
    assert result["exit_status"] == 0, result["stderr"]
    return list(csv.DictReader(result["stdout"].splitlines()))


def select_columns(result, columns):
    return [[row[column] for column in columns] for row in parse_rows(result)]


def assert_same_calls(actual_rows, expected_rows):
    assert len(actual_rows) == len(expected_rows) >= 2
    for actual, expected in zip(actual_rows, expected_rows, strict=True):
        assert (actual["band"], actual["taxon"]) == (expected["band"], expected["taxon"])
        # An int8 output can differ by one quantisation step between kernels.
        for column in ("confidence", "taxon_confidence"):
            expected_value = float(expected[column] or 0)
            assert float(actual[column] or 0) == pytest.approx(expected_value, abs=0.05)
        assert float(actual["freq_hz"]) == pytest.approx(float(expected["freq_hz"]), abs=50)


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory, night):
    directory = tmp_path_factory.mktemp("arm")
    samples = soxr.resample(night[: AUDIO_DURATION_S * RATE_HZ], RATE_HZ, 48_000)
    soundfile.write(directory / "night.wav", samples, 48_000)
    with tarfile.open(RELEASED_DIRECTORY / "tuned-model.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory


def test_covers_every_packaged_model():
    packaged_names = {path.stem for path in PACKAGED_MODELS_DIRECTORY.glob("*.tflite")}
    assert packaged_names == {*DETECTOR_NAMES, "taxa"}


def test_arm_results_match_x86(input_directory, nighthawk_wheel):
    # One test, because each pytest-xdist worker would repeat the emulation for a shared fixture.
    x86 = run_commands("x86", input_directory, nighthawk_wheel)
    arm = run_commands("arm64", input_directory, nighthawk_wheel)

    for name in (*DETECTOR_NAMES, "released", "calls"):
        assert_same_calls(parse_rows(arm[name]), parse_rows(x86[name]))
    assert arm["taxa"] == pytest.approx(x86["taxa"], abs=0.03)
    assert arm["yamnet"] == pytest.approx(x86["yamnet"], abs=0.03)
    assert {row["stages"] for row in parse_rows(arm["calls"])} == {"2"}
    for name, columns in (("calls", ["utc", "model"]), ("effort", ["utc", "listened_s", "tags"])):
        assert select_columns(arm[name], columns) == select_columns(x86[name], columns)
    assert arm["run"]["exit_status"] == 0
    assert arm["check"] == x86["check"]
    assert arm["default"]["stderr"] == x86["default"]["stderr"]
