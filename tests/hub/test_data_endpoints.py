"""What `/api/units` and the CSV exports return for ingested messages."""

import time
from dataclasses import replace

import pytest

from arud.domain.time import HOUR_S, format_utc
from tests.support.hub_harness import NIGHT_S, SimulatedUnit


def test_lists_units_by_severity_with_reasons(harness):
    status_fields_by_unit = {
        "a": {"health": "off schedule"},
        "b": {},
        "c": {"clock": "untrusted"},
        "d": {"backlog": 900},
        "e": {"disk_free_mb": 20},
        "f": {"health": "off schedule", "deaf": "dead signal"},
        "g": {"online": False},
    }
    for name, fields in status_fields_by_unit.items():
        harness.ingest(SimulatedUnit(name).build_status(**fields))
    harness.ingest(replace(SimulatedUnit("h").build_status(), is_retained=True))
    unlocated_unit = SimulatedUnit("b", latitude=None, longitude=None, site="b")
    last_1800_utc_s = ((time.time() // HOUR_S - 18) // 24 * 24 + 18) * HOUR_S
    digest = unlocated_unit.build_digest(last_1800_utc_s, [0.9] * 5, listened_s=1800)
    harness.ingest(digest, unlocated_unit.build_status())

    units = harness.get_units()

    assert [(name, unit["state"]) for name, unit in units.items()] == [
        ("g", "silent"),
        ("h", "silent"),
        ("f", "deaf"),
        ("e", "short of disk"),
        ("d", "behind"),
        ("c", "needs a look"),
        ("b", "listening"),
        ("a", "resting"),
    ]
    assert all(units[name]["reasons"] for name in "cdefgh")
    assert (units["b"]["calls_per_hour"], units["a"]["calls_per_hour"]) == (10, None)


def test_hourly_export_has_blank_rows_for_unrecorded_hours(harness):
    unit = SimulatedUnit()
    harness.ingest(
        *unit.build_hour(NIGHT_S + 3 * HOUR_S, [0.9]), unit.build_digest(NIGHT_S + 4 * HOUR_S)
    )
    harness.ingest(
        unit.build_digest(NIGHT_S + 5 * HOUR_S, listened_s=0),
        *unit.build_hour(NIGHT_S + 7 * HOUR_S, [0.9]),
    )
    rows = harness.get_rows("digests", band="low")
    calls_by_hour = [(row["hour"][11:13], row["calls"]) for row in rows]
    assert calls_by_hour == [("03", "1"), ("04", "0"), ("05", ""), ("06", ""), ("07", "1")]
    assert {row["night"] for row in rows} == {"2026-09-20"}

    rows = harness.get_rows("digests", since="2026-09-21T06:00Z", until="2026-09-21 07:00")
    assert [row["calls"] for row in rows] == ["", ""]


@pytest.mark.slow
def test_filters_select_and_recount_calls(harness):
    def get_call_counts(**filters):
        hourly_counts = [row["calls"] for row in harness.get_rows("digests", **filters)]
        return len(harness.get_rows("detections", **filters)), hourly_counts

    first_unit = SimulatedUnit("one", site="=SUM(A1)")
    second_unit = SimulatedUnit("other", latitude=43)
    harness.ingest(*first_unit.build_hour(NIGHT_S, [0.55, 0.6, 0.72, 0.9, 0.8]))
    time.sleep(0.01)
    time_between_batches = format_utc(time.time())
    time.sleep(0.01)
    harness.ingest(
        second_unit.build_digest(NIGHT_S, [0.9] * 3),
        second_unit.build_detections(NIGHT_S + HOUR_S, [0.9]),
    )

    assert get_call_counts() == (6, ["3", "2", "2", "1"])
    assert get_call_counts(unit="one", threshold=0.7) == (3, ["2", "1"])
    assert get_call_counts(unit="ONE", threshold=0.75, band="low") == (1, ["1"])
    # This digest cannot be recounted, since its detections have not arrived.
    assert get_call_counts(unit="other", threshold=0.75) == (1, ["", ""])
    assert get_call_counts(updated_since=time_between_batches) == (1, ["2", "1"])


def test_rejects_unknown_site_and_filter_key(harness):
    harness.ingest(*SimulatedUnit().build_hour(NIGHT_S, [0.9]))
    assert "there is no site called" in harness.get_error_text("digests", site="' OR 1=1 --")
    assert "unknown key (did you mean since?)" in harness.web.get("/api/digests.csv?sinse=1").text


def test_escapes_spreadsheet_formula_in_site_name(harness):
    harness.ingest(*SimulatedUnit("one", site="=SUM(A1)").build_hour(NIGHT_S, [0.9]))
    assert harness.get_rows("detections", unit="one")[0]["site"] == "'=SUM(A1)"


def test_dictionary_describes_every_exported_column(harness):
    harness.ingest(*SimulatedUnit().build_hour(NIGHT_S, [0.9]))
    exported_columns = set()
    for name in ("counts", "detections", "digests"):
        exported_columns |= {(f"{name}.csv", column) for column in harness.get_rows(name)[0]}
    described_columns = {(row["file"], row["column"]) for row in harness.get_rows("dictionary")}
    assert described_columns == exported_columns
