"""A real hub stores each call and clip once, despite restored images, clones and a new port."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from arud.domain.time import DAY_S
from tests.support.fake_unit import TRUE_START_S, read_journal_calls, run_stub_unit
from tests.support.services import UnitProcess, is_port_open, wait_until

CALLS_PER_NIGHT = 4


@pytest.fixture
def settings(mosquitto):
    return {
        "location": {"latitude": 42.48, "longitude": -76.45},
        "mqtt": {"url": mosquitto.start().url},
        "clips": {"keep": True, "screen_speech": False},
        "remote": {"clips_mb_per_day": 100},
    }


@pytest.fixture
def start_hub(create_hub, mosquitto, tmp_path):
    """A function that starts a hub on a new port, always with the same database."""

    def start_hub():
        config_path = tmp_path / "hub.yaml"
        config_path.write_text(f"database: hub.db\nmqtt: {{url: '{mosquitto.url}'}}")
        hub = create_hub("-c", config_path).start()
        wait_until(lambda: is_port_open(hub.port), timeout_s=60)
        return hub

    return start_hub


def run_night(state_directory, day, settings, hub=None):
    """Run a unit for one night. If `hub` is given, keep running until it lists the unit."""

    def wait_for_connection(source):
        wait_until(lambda: source.daemon.publisher.connected_s)

    def wait_for_hub(source):
        if hub:
            wait_until(hub.get_units)

    events = {0: wait_for_connection, CALLS_PER_NIGHT - 1: wait_for_hub}
    run_stub_unit(state_directory, CALLS_PER_NIGHT, events, TRUE_START_S + day * DAY_S, **settings)


def has_each_call_once(hub, expected_ids, query=""):
    with closing(sqlite3.connect(hub.directory / "hub.db")) as connection:
        clip_rows = connection.execute("SELECT id FROM clips").fetchall()
    clip_call_ids = [clip_id.rpartition("_")[2] for (clip_id,) in clip_rows]
    call_ids = [row["id"] for row in hub.get_rows(f"/api/detections.csv{query}")]
    digest_rows = hub.get_rows(f"/api/digests.csv{query}")
    digest_call_count = sum(int(row["calls"] or 0) for row in digest_rows)
    has_same_ids = sorted(call_ids) == sorted(clip_call_ids) == sorted(expected_ids)
    return has_same_ids and digest_call_count == len(expected_ids)


def read_call_ids(*state_directories):
    return {call["id"] for directory in state_directories for call in read_journal_calls(directory)}


def test_unit_restored_from_image(tmp_path, settings, start_hub):
    hub = start_hub()
    state_directory = tmp_path / "state"
    run_night(state_directory, 0, settings, hub)
    shutil.copytree(state_directory, tmp_path / "image")
    for day in (1, 2, 3):
        run_night(state_directory, day, settings)
    state_directory.rename(tmp_path / "overwritten")
    shutil.copytree(tmp_path / "image", state_directory)
    for day in (4, 5):
        run_night(state_directory, day, settings)

    expected_ids = read_call_ids(state_directory, tmp_path / "overwritten")
    assert len(expected_ids) == 6 * CALLS_PER_NIGHT
    wait_until(lambda: has_each_call_once(hub, expected_ids))
    assert hub.get_units()["marsh-01"]["lost"] == 0


def test_cloned_units_running_concurrently(tmp_path, settings, start_hub, night_file, night_calls):
    hub = start_hub()
    original = UnitProcess(tmp_path / "a")
    clone = UnitProcess(tmp_path / "b")
    original.config.parent.mkdir()
    offline_settings = {key: value for key, value in settings.items() if key != "mqtt"}
    assert original.configure(**offline_settings).replay(night_file).returncode == 0
    shutil.copytree(original.config.parent, clone.config.parent)
    units = [original, clone]
    try:
        for unit, start_time in zip(units, ("2026-09-22T03:10Z", "2026-09-22T05:10Z"), strict=True):
            unit.configure(**settings)
            unit.start("--replay", night_file, "--speed", 6, "--start", start_time)
        assert [unit.process.wait(90) for unit in units] == [0, 0]
    finally:
        for unit in units:
            unit.kill()

    assert [unit.log_path.read_text().count("connected to") for unit in units] == [1, 1]
    expected_ids = read_call_ids(original.state_dir, clone.state_dir)
    assert len(expected_ids) == 3 * len(night_calls)
    wait_until(lambda: has_each_call_once(hub, expected_ids, "?source=replay"))


def test_hub_on_new_port_after_broker_lost_its_sessions(tmp_path, settings, start_hub, mosquitto):
    hub = start_hub()
    state_directory = tmp_path / "state"
    run_night(state_directory, 0, settings, hub)
    hub.kill()
    mosquitto.stop()
    mosquitto.start()
    run_night(state_directory, 1, settings)  # no subscriber receives this night
    hub = start_hub()
    expected_ids = read_call_ids(state_directory)
    assert len(expected_ids) == 2 * CALLS_PER_NIGHT

    def wait_for_resend(source):
        wait_until(lambda: has_each_call_once(hub, expected_ids), timeout_s=60)

    idle_settings = settings | {"schedule": {"start": "12:00", "end": "13:00", "zone": "UTC"}}
    start_s = TRUE_START_S + 2 * DAY_S
    run_stub_unit(state_directory, 1, {0: wait_for_resend}, start_s, **idle_settings)
