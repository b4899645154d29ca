"""The hub's stored references: rates follow them at once, in any order of arrival."""

import json
import logging
from dataclasses import replace

import pytest
from sqlalchemy import func, select

from arud.config import validate_config
from arud.hub.config import CountSettings, HubConfig
from arud.hub.counts.invalidation import delete_nights
from arud.hub.counts.references import load_recorder_nights
from arud.hub.counts.summary_store import count_stale_nights
from arud.hub.db.tables import night_segments, nights, site_references, sites
from tests.support.count_data import RAIN_TAGS, ingest_hour, store_summaries
from tests.support.hub_harness import DARK_S, HubHarness, SimulatedUnit, build_call
from tests.support.simulated_nights import (
    CRICKETS,
    PEEPERS,
    Conditions,
    build_messages,
)

pytestmark = pytest.mark.slow

QUIET = Conditions(10, call_rate=8, level_range_db=(2, 14))
CHORUS = replace(QUIET, rises_db=20 * CRICKETS)


def get_masked_minutes(harness, **filters):
    """Return the masked minutes of the high band in each night."""
    cells = harness.get_counts("masked_s", taxon="high", **filters)
    return [float(cell) / 60 for cell in cells]


def count_rows(harness, table):
    with harness.engine.connect() as db:
        return db.scalar(select(func.count()).select_from(table))


def test_quiet_night_corrects_stored_chorus_of_months_before(harness):
    unit = SimulatedUnit()
    harness.ingest(*build_messages(unit, 0, CHORUS))
    assert get_masked_minutes(harness) == [0]
    harness.ingest(*build_messages(unit, 90, QUIET))
    assert get_masked_minutes(harness) == [10, 0]


def test_counts_do_not_depend_on_order_of_arrival(tmp_path):
    unit = SimulatedUnit()
    calls, digest = build_messages(unit, 0, QUIET)
    noise = build_messages(unit, 1, replace(QUIET, rises_db=6))
    results = set()
    for index, batches in enumerate([[[calls], [digest], noise], [noise, [digest], [calls]]]):
        harness = HubHarness(str(tmp_path / f"{index}.db"))
        for batch in batches:
            harness.ingest(*batch)
            cells = harness.get_counts("night taxon effective_s calls_per_hour", taxon="low,high")
        results.add(tuple(cells))
        harness.engine.dispose()
    [cells] = results
    assert float(cells[-1].split()[2]) < 450


def test_rate_of_species_uses_its_own_pitch(sqlite_harness):
    unit = SimulatedUnit()
    quiet = replace(QUIET, call_rate=16)
    sqlite_harness.ingest(
        *build_messages(unit, 0, quiet),
        *build_messages(unit, 1, replace(quiet, rises_db=8 * PEEPERS)),
    )
    cells = sqlite_harness.get_counts(
        "detection_probability", night="2026-09-21", taxon="GCTH,SWTH"
    )
    assert list(map(float, cells)) == pytest.approx([1, 0.5], abs=0.1)


def test_recorders_at_one_site_have_their_own_references(sqlite_harness):
    for name, gain_db in (("low-gain", -20), ("high-gain", 20)):
        unit = SimulatedUnit(name, name)
        for night, conditions in enumerate([QUIET, CHORUS]):
            sqlite_harness.ingest(
                *build_messages(unit, night, replace(conditions, gain_db=gain_db))
            )
    assert get_masked_minutes(sqlite_harness, unit="low-gain") == [0, 10]
    assert get_masked_minutes(sqlite_harness, unit="high-gain") == [0, 10]


def test_marked_sunlit_and_deleted_time_is_not_reference(sqlite_harness):
    harness, unit = sqlite_harness, SimulatedUnit(site_name="Marsh")
    harness.ingest(*build_messages(unit, 0, CHORUS), *build_messages(unit, 0, QUIET, hour=9))
    assert get_masked_minutes(harness) == [0]
    harness.ingest(*build_messages(unit, 1, QUIET))
    assert get_masked_minutes(harness) == [10, 0]
    assert harness.run_command("night", "bad", "Marsh", "2026-09-21", "--reason", "test") == 0
    assert get_masked_minutes(harness) == [0, 0]
    assert harness.run_command("night", "restore", "Marsh", "2026-09-21") == 0
    assert get_masked_minutes(harness) == [10, 0]
    with harness.engine.begin() as db:
        last_night = db.scalar(select(func.max(nights.c.night)))
        delete_nights(db, db.scalar(select(sites.c.key)), nights.c.night == last_night)
    assert get_masked_minutes(harness) == [0]


def test_rejected_calls_do_not_shape_reference(sqlite_harness):
    harness, unit = sqlite_harness, SimulatedUnit()
    loud = replace(QUIET, level_range_db=(25, 30))
    harness.ingest(
        *build_messages(unit, 0, loud),
        *build_messages(unit, 1, replace(loud, rises_db=15 * CRICKETS)),
    )
    assert get_masked_minutes(harness) == [0, 0]
    rows = harness.get_rows("detections", night="2026-09-20")
    assert all(-44 < float(row["level_dbfs"]) < -37 for row in rows)
    reviews = [{"call": row["id"], "taxon": "noise"} for row in rows]
    assert harness.web.post("/api/reviews", json={"reviews": reviews}).status_code == 200
    assert get_masked_minutes(harness) == [0, 10]


def test_failed_microphone_is_faulty_unless_gain_setting_changed(sqlite_harness):
    silent = replace(QUIET, gain_db=-25, call_rate=0)
    for name, gain_percent in (("failed", 80), ("tuned", 20)):
        unit = SimulatedUnit(name, name)
        sqlite_harness.ingest(
            *build_messages(unit, 0, QUIET, 80), *build_messages(unit, 1, silent, gain_percent)
        )
    columns = "usable_s faulty_s"
    assert sqlite_harness.get_counts(columns, taxon="low", unit="failed") == [
        "600.0 0",
        "0.0 600.0",
    ]
    assert sqlite_harness.get_counts(columns, taxon="low", unit="tuned") == ["600.0 0"] * 2

    with sqlite_harness.engine.connect() as db:
        assert set(load_recorder_nights(db, 0)) == {"failed", "tuned"}
        [(first, second)] = load_recorder_nights(db, 0, "failed").values()
    assert [first.failed_s, second.failed_s, second.ends_failed] == [0, 600, True]
    assert second.floors_dbfs["low"] == pytest.approx(-85, abs=0.5)
    assert first.call_levels_dbfs["low"] == pytest.approx(-55, abs=1.5)


def test_later_records_leave_other_nights_current(sqlite_harness):
    harness, unit = sqlite_harness, SimulatedUnit()
    for night in range(3):
        harness.ingest(*build_messages(unit, night, replace(QUIET, call_rate=20)))
    store_summaries(harness)
    with harness.engine.connect() as db:
        last_change_ns = db.scalar(select(func.max(nights.c.changed_ns)))

    harness.ingest(*build_messages(unit, 3, CHORUS))
    store_summaries(harness)
    harness.ingest(build_messages(unit, 3, CHORUS, hour=1)[0])
    assert count_rows(harness, night_segments) == 4
    with harness.engine.connect() as db:
        assert count_stale_nights(db) == 1
        assert db.scalar(select(func.count()).where(nights.c.changed_ns > last_change_ns)) == 1
    assert count_rows(harness, site_references) == 1


def test_records_from_before_probes_use_floors_or_nothing(sqlite_harness):
    unit = SimulatedUnit(site_name="Marsh")
    ingest_hour(sqlite_harness, unit, DARK_S, floor_dbfs=(-40, -45), window_tags=RAIN_TAGS)
    sqlite_harness.ingest(*build_messages(unit, 1, QUIET, is_probed=False))
    ingest_hour(sqlite_harness, unit, DARK_S + 2 * 86400, [build_call(DARK_S + 2 * 86400)])
    assert get_masked_minutes(sqlite_harness) == [60, 0, 0]
    report = sqlite_harness.web.get("/report?night=2026-09-20").text
    assert "(masked by noise)" in report


@pytest.mark.parametrize(
    "fields",
    [{"levels_dbfs": {}}, {"error_db": {"low": 1}}, {"width_db": {"low": 0, "high": 1}}],
    ids=str,
)
def test_implausible_sensitivity_is_not_stored(sqlite_harness, fields):
    _, digest = build_messages(SimulatedUnit(), 0, QUIET)
    body = json.loads(digest.payload)
    body["sensitivity"] |= fields
    assert sqlite_harness.ingest(replace(digest, payload=json.dumps(body).encode())) == 0


def test_floor_limits_of_earlier_release_are_ignored(caplog):
    values = {"counts": {"low_masked_above_db": "8", "high_masked_above_db": "10"}}
    with caplog.at_level(logging.WARNING):
        assert validate_config(HubConfig, values, "hub.yaml").counts == CountSettings()
    assert "counts.low_masked_above_db no longer has any effect" in caplog.text
