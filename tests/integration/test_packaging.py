"""The wheel, the lock file and the required Python version."""

import csv
import os
import re
import shutil
import subprocess
import sys
from importlib import metadata
from zipfile import ZipFile

import pytest
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from tests.support.paths import CHECKOUT_DIRECTORY

LOCK_FILE = CHECKOUT_DIRECTORY / "requirements.lock"
PACKAGE_DIRECTORIES = {"arud": "arud", "arud_models": "models"}


def run_uv(*arguments):
    subprocess.run([find_uv_bin(), "--quiet", "--system-certs", *arguments], check=True)


@pytest.fixture(scope="module")
def wheel_path(tmp_path_factory):
    """Built through the source distribution, from a copy that is then deleted."""
    directory = tmp_path_factory.mktemp("wheel")
    source = directory / "source"
    ignored = shutil.ignore_patterns(".*", "runs", "build", "arud-env", "*.egg-info")
    shutil.copytree(CHECKOUT_DIRECTORY, source, ignore=ignored)
    options = ["--python", sys.executable, "--build-constraints", LOCK_FILE]
    run_uv("build", *options, "--out-dir", directory, source)
    shutil.rmtree(source)
    (path,) = directory.glob("*.whl")
    return path


@pytest.fixture(scope="module")
def run_installed(wheel_path):
    """Runs `arud` from the wheel, installed with no extras into an environment that had no pip."""
    environment = wheel_path.with_name("environment")
    run_uv("venv", "--python", sys.executable, environment)
    run_uv("pip", "install", "--python", environment, "--constraints", LOCK_FILE, wheel_path)

    def run_command(*arguments, **variables):
        command = [environment / "bin/arud", *map(str, arguments)]
        variables = os.environ | {"ARUD_NIGHTHAWK": ""} | variables
        return subprocess.run(
            command, cwd=wheel_path.parent, env=variables, capture_output=True, text=True
        )

    return run_command


def test_wheel_contains_every_source_and_model_file(wheel_path):
    expected = {
        f"{package}/{path.relative_to(CHECKOUT_DIRECTORY / directory)}"
        for package, directory in PACKAGE_DIRECTORIES.items()
        for path in (CHECKOUT_DIRECTORY / directory).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    with ZipFile(wheel_path) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


def test_wheel_installs_second_stage_and_names_thrushes(run_installed, nighthawk_wheel, data):
    local_index = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(nighthawk_wheel.parent)}
    installed = run_installed("detect", "--install", **local_index)
    assert installed.returncode == 0, installed.stderr

    audio_path = data / "birdvox/unit03-30s.wav"
    detected = run_installed("detect", audio_path, "--location", "42.48,-76.45")
    calls = list(csv.DictReader(detected.stdout.splitlines()))
    assert sum(call["english"] == "Swainson's Thrush" for call in calls) >= 10
    assert {call["stages"] for call in calls} == {"2"}


def test_wheel_runs_unit(run_installed, unit, night_file):
    result = run_installed(
        "run", "-c", unit.configure().config, "--replay", night_file, "--speed=0"
    )
    assert result.returncode == 0, result.stderr
    assert run_installed("export", unit.state_dir).stdout.count("\n") > 5


@pytest.mark.parametrize("command", ["hub", "demo"])
def test_missing_extra_error_gives_install_command(run_installed, wheel_path, command):
    python = wheel_path.with_name("environment") / "bin/python"
    assert f"{python} -m pip install 'arud[hub]'" in run_installed(command).stderr


@pytest.mark.parametrize(
    ("version", "is_accepted"),
    [("3.13.9", False), ("3.14.0", True), ("3.14.8", True), ("3.15.0", False)],
)
def test_package_requires_python_3_14(version, is_accepted):
    assert (version in SpecifierSet(metadata.metadata("arud")["Requires-Python"])) == is_accepted


def test_lock_file_has_only_versions_and_markers():
    lines = [line for line in LOCK_FILE.read_text().splitlines() if not line.startswith("#")]
    pin = re.compile(r"[\w.-]+==[\w.]+( ; [\w '!=]+)?")
    assert [line for line in lines if not pin.fullmatch(line)] == []


def test_lock_file_pins_every_installed_library():
    pins = set(re.findall(r"(?m)^(\S+)==(\S+)", LOCK_FILE.read_text()))
    installed = {
        (canonicalize_name(distribution.name), distribution.version)
        for distribution in metadata.distributions()
    }
    assert {name for name, _ in installed - pins} == {"arud"}
