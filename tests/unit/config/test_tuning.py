"""How remote overrides are stored, and which survive a restart."""

import pytest

from arud.config import validate_config
from arud.unit.config.settings import Config
from arud.unit.config.tuning import Tuning, fingerprint_setting
from arud.unit.journal.store import JournalStore
from tests.support.fake_unit import TRUE_START_S, run_stub_unit

ALLOW_TUNING = {"remote": {"tune": True}}


@pytest.fixture
def store(tmp_path):
    store = JournalStore(tmp_path, "marsh-01", "live", "boot", lambda: False)
    yield store
    store.close()


def build_config(**settings):
    return validate_config(Config, {"unit": "marsh-01"} | ALLOW_TUNING | settings, "test")


def test_stored_keys_are_stable(store):
    Tuning(store, build_config()).apply_command("c1", {"detector.threshold": 0.6})
    assert store.get_metadata("tuning", dict) == {
        "values": {"detector.threshold": 0.6},
        "file": {"detector.threshold": "None"},
        "done": ["c1"],
    }


def test_schedule_fingerprint_is_stable():
    config = build_config(schedule={"start": "20:00", "end": "06:30", "zone": "UTC"})
    assert fingerprint_setting(config, "schedule") == (
        "ScheduleSettings(listen='hours', sun_angle_deg=-6, start_offset_min=0, end_offset_min=0, "
        "start=datetime.time(20, 0), end=datetime.time(6, 30), zone='UTC')"
    )


def test_editing_setting_in_file_discards_its_override(store):
    changes = {"detector.threshold": 0.6, "detector.ignore_hz": [[2600, 3200]]}
    Tuning(store, build_config()).apply_command("c1", changes)
    restarted = Tuning(store, build_config(detector={"threshold": 0.9}))
    assert restarted.overrides == {"detector.ignore_hz": [[2600, 3200]]}
    assert restarted.config.detector.threshold == 0.9


def test_discards_only_invalid_stored_override(tmp_path):
    invalid_schedule = {"start": "20:00", "end": "06:00", "zone": ""}
    metadata = {"values": {"schedule": invalid_schedule, "detector.threshold": 0.7}}
    events = {0: lambda source: source.daemon.store.set_metadata("tuning", metadata)}
    run_stub_unit(tmp_path, 1, events)
    source = run_stub_unit(tmp_path, 2, start_s=TRUE_START_S + 60, **ALLOW_TUNING)
    assert source.daemon.reporter.state.overrides == {"detector.threshold": 0.7}
