"""What release 0.2.0.dev0 stored opens whole, and still gives what the release gave."""

import json
import lzma
import re
import subprocess
import tarfile

import pytest

from tests.released import recorded_scenarios as scenarios
from tests.released.comparison import list_differences
from tests.support.paths import RELEASED_DIRECTORY

pytestmark = pytest.mark.slow

# Rates are now corrected for noise, and pitches are measured against the median background.
CHANGED_FIELDS = {"calls_per_hour", "calls_per_hour_low", "calls_per_hour_high", "freq_hz"}
RECORDED_OUTPUTS = json.loads(
    lzma.decompress((RELEASED_DIRECTORY / "v0_2/outputs.json.xz").read_bytes())
)


@pytest.fixture
def stored_directory(tmp_path):
    with tarfile.open(RELEASED_DIRECTORY / "v0_2/stored.tar.xz") as archive:
        archive.extractall(tmp_path / "stored")
    return tmp_path / "stored"


@pytest.fixture
def stored_database(database, stored_directory, request):
    if database.startswith("sqlite"):
        return str(stored_directory / "hub.db")
    psql = request.getfixturevalue("postgres").bin / "psql"
    options = ("-q", "-v", "ON_ERROR_STOP=1", "-f", stored_directory / "hub.sql")
    subprocess.run([psql, *options, database], check=True, capture_output=True)
    return database


@pytest.fixture
def broker_port(mosquitto):
    return mosquitto.start().port


def assert_equal_outputs(outputs, scenario, is_exact=True):
    expected_outputs = RECORDED_OUTPUTS[scenario]
    assert sorted(outputs) == sorted(expected_outputs)
    for name, expected in expected_outputs.items():
        actual, expected = normalize_output(name, outputs[name]), normalize_output(name, expected)
        if name == "/api/dictionary.csv":  # every column is still described
            assert set(expected.splitlines()) <= set(actual.splitlines())
            continue
        differences = list_differences(actual, expected, CHANGED_FIELDS, is_exact)
        assert [item for item in differences if not is_unnameable_count(*item)] == [], name


def assert_close_outputs(outputs, scenario):
    assert_equal_outputs(outputs, scenario, is_exact=False)


def normalize_output(name, text):
    """Remove what has changed from the outputs that have no field names."""
    if name in ("raven", "audacity"):
        return re.sub(r"\t\d{4,5}\t\d{4,5}\b", "\tFREQUENCIES", text)
    if name == "/api/dictionary.csv":
        return re.sub(r"(?m)^([^,]*,[^,]*),.*", r"\1", text)
    if ".xlsx" in name:  # a sheet's checksum covers its new columns
        return re.sub(r" [0-9a-f]{64}", "", text)
    return text


def is_unnameable_count(path, actual, expected):
    """A taxon that the models could not name has no zero, and a reviewer's call of it no rate."""
    if (path[-1], actual, expected) == ("usable_calls", "0", "1"):
        return True
    return path[-1] in ("calls", "usable_calls") and (actual, expected) == ("", "0")


def test_detect_writes_recorded_tables(stored_directory):
    assert_close_outputs(scenarios.record_detect(stored_directory), "detect")


def test_detect_skips_recordings_in_stored_results(stored_directory):
    assert_equal_outputs(scenarios.record_second_run(stored_directory), "second run")


def test_export_prints_stored_journal(stored_directory):
    assert_equal_outputs(scenarios.record_journal_exports(stored_directory), "journal")


@pytest.mark.parametrize("state_name", ["new-state", "state"])
def test_unit_publishes_recorded_messages(stored_directory, broker_port, state_name):
    outputs = scenarios.record_messages(stored_directory, state_name, broker_port)
    assert_close_outputs(outputs, state_name)


def test_hub_publishes_recorded_commands_and_alerts(stored_directory, broker_port):
    outputs = scenarios.record_commands_and_alerts(stored_directory, "tuning.db", broker_port)
    assert_equal_outputs(outputs, "commands")


def test_hub_exports_stored_database(stored_directory, stored_database, broker_port):
    outputs = scenarios.record_hub_exports(stored_directory, stored_database, broker_port)
    assert_equal_outputs(outputs, "hub")


def test_hub_imports_stored_results_and_journal(stored_directory, database, broker_port):
    outputs = scenarios.record_import(stored_directory, database, broker_port)
    assert_equal_outputs(outputs, "import")
