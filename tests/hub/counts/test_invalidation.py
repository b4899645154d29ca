"""Counts follow the commands that change sites, nights, units and clocks."""

import pytest

from arud.domain.effort import Span
from arud.domain.time import DAY_S, HOUR_S, format_utc
from tests.support.count_data import ingest_hour
from tests.support.hub_harness import DARK_S, SimulatedUnit, build_call

pytestmark = pytest.mark.slow


def test_counts_follow_site_commands(harness, capsys):
    def get_site_calls():
        return harness.get_counts("site calls", taxon="high")

    # The first two are within 200 m, so they are one site.
    for number, latitude in enumerate((42.48, 42.4806, 42.4824)):
        unit = SimulatedUnit(f"u{number}", f"j{number}", latitude)
        for message in unit.build_hour_from_calls(DARK_S, [build_call(DARK_S)]):
            harness.ingest(message)  # the calls arrive before the coordinates
    assert get_site_calls() == ["site of u0 2", "site of u2 1"]

    assert harness.run_command("site", "rename", "site of u1", "Marsh, north") == 0
    assert harness.run_command("site", "rename", "site of u2", "marsh, NORTH") == 1
    assert harness.run_command("site", "merge", "site of u2", "Marsh, north") == 0
    assert get_site_calls() == ["Marsh, north 3"]

    assert harness.run_command("site", "restore", "site of u2") == 0
    assert harness.run_command("site", "remove", "marsh, north") == 0
    assert get_site_calls() == ["site of u2 1"]
    assert "was removed" in harness.get_error_text("counts", site="Marsh, north")

    assert harness.run_command("site", "restore", "marsh, north") == 0
    assert harness.run_command("site", "set", "site of u2", "--zone", "europe/paris") == 0
    assert get_site_calls() == ["Marsh, north 2", "site of u2 1"]
    local_times = harness.get_cells("digests", "local_time", site="site of u2")
    assert local_times[0] == "2026-09-21T05:00:00+02:00"
    assert harness.run_command("site") == 0
    assert "42.480N-76.450W  America/New_York  1" in capsys.readouterr().out


def test_counts_follow_night_and_unit_commands(harness):
    def get_night_counts():
        return harness.get_counts("calls usable_s note", taxon="high")

    first_unit, second_unit = SimulatedUnit("one"), SimulatedUnit("two", "j2")
    for unit, days in ((first_unit, 0), (first_unit, 1), (second_unit, 1)):
        hour_s = DARK_S + days * DAY_S
        ingest_hour(harness, unit, hour_s, [build_call(hour_s)])
        harness.ingest(unit.build_status())
    original_counts = get_night_counts()

    assert harness.run_command("night", "bad", "*", "2026-09-20", "--reason", "a party") == 0
    assert harness.run_command("night", "remove", "site of one", "2026-09-21") == 0
    assert harness.run_command("night", "remove", "site of one", "2026-09-25") == 1
    assert get_night_counts() == ["1 0.0 a party"]
    assert len(harness.get_rows("detections")) == 1
    assert harness.get_rows("digests", night="2026-09-21") == []

    assert harness.run_command("night", "restore", "*", "2026-09-01..2026-09-30") == 0
    assert harness.run_command("unit", "retire", "one") == 0
    assert get_night_counts() == original_counts
    assert list(harness.get_units()) == ["two"]

    assert harness.run_command("unit", "remove", "one") == 0
    assert get_night_counts() == ["1 3600.0 -"]
    assert harness.run_command("unit", "restore", "one") == 0
    assert get_night_counts() == original_counts
    assert len(harness.get_units()) == 2


def test_counts_follow_dating_of_unset_clock(harness, capsys):
    hour_s = 10 * HOUR_S
    units = [
        SimulatedUnit(journal=boot, clock="untrusted", boot=boot, booted=format_utc(hour_s))
        for boot in ("a", "b")
    ]
    for unit in units:
        ingest_hour(harness, unit, hour_s, [build_call(hour_s + 100)], [Span(hour_s, 1800)])

    command = ("unit", "date", "marsh-01")
    known_time = ("--showed", "1970-01-01T10:05Z", "--at", "2026-09-20T23:50:10-04:00")
    assert harness.run_command(*command, *known_time) == 1
    assert "several of its boots fit" in capsys.readouterr().err
    assert harness.run_command(*command, *known_time, "--boot", "a") == 0
    ingest_hour(harness, units[0], hour_s + HOUR_S, [build_call(hour_s + HOUR_S)])

    assert harness.get_counts("night calls usable_calls usable_s", taxon="high") == [
        "1969-12-31 1 0 0.0",
        "2026-09-20 2 2 5400.0",
    ]
    assert harness.get_cells("detections", "utc clock", night="2026-09-20") == [
        "2026-09-21T03:46:50.000Z trusted",
        "2026-09-21T04:45:10.000Z trusted",
    ]
    hours = harness.get_cells("digests", "calls listened_s", band="high")
    assert hours == ["1 900.0", "1 1800.0", "0 2700.0"]

    for call_time in ("2026-09-22T02:00Z", "2026-09-22T03:00Z"):  # the second corrects the first
        assert harness.run_command(*command, "--call", "b-1000", "--at", call_time) == 0
    assert harness.get_cells("detections", "utc")[2:] == ["2026-09-22T03:00:00.000Z"]
