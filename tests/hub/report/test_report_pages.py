"""The morning report, and one night's checklists for eBird."""

import csv
import html

import pytest

from arud.domain.time import DAY_S, HOUR_S
from arud.formats.parsing import parse_utc
from tests.support.hub_harness import DARK_S, NIGHT_S, SimulatedUnit, build_call, build_minute_spans

MIDNIGHT_S = DARK_S + HOUR_S
EXPECTED_REPORT = (
    "Night flight calls: the night of Sunday 20 September 2026\n\n"
    "30 calls at 2 sites in 2.5 hours of listening; 1 confirmed. Allowing for what could be "
    "heard, that is 12 calls an hour, the 2nd busiest of 4 nights so far this season (the usual is "
    "6). The rate comes from 30 calls in 2.5 hours of usable time, when 100 % could be heard. "
    "Some records have no measure of noise, so their rates are not corrected.\n\n"
    "What flew\n"
    "- Ovenbird: 27 calls (1 confirmed), most (25) at Marsh.\n"
    "- Veery: 2 calls (unchecked), all at Marsh.\n"
    "- Unnamed high call: 1 call (unchecked).\n\n"
    "Where and when\n"
    "- Marsh: 27 calls in 2.0 hours; from 23:00 to 00:10 EDT, most (22) in the hour from "
    "00:00; 14 calls an hour, the 2nd busiest of 4 nights so far this season "
    "(the usual is 6); the rate comes from 27 calls in 2.0 hours of usable time, when 100 % could "
    "be heard.\n"
    "- The site of hill-02: 3 calls in 30 minutes; from 23:00 to 23:01 EDT; "
    "6 calls an hour; it is too early in the season to rank the night; the rate comes from 3 calls "
    "in 30 minutes of usable time, when 100 % could be heard.\n\n"
    "New, or needs checking\n"
    "- Veery: the first of the season, at Marsh; it needs checking.\n\n"
    "Trouble\n"
    "- The site of hill-02 lost 30 minutes (no working microphone).\n"
)


def build_calls(start_s, taxon, count, band="high"):
    """Return calls at 10 s intervals, the first 5 s after `start_s`."""
    return [build_call(start_s + 10 * index + 5, taxon, band) for index in range(count)]


def ingest_hour(harness, unit, hour_s, calls, spans=None):
    harness.ingest(*unit.build_hour_from_calls(hour_s, calls, spans))


def review_calls(harness, verdict, *times_s):
    ids_by_time = {parse_utc(row["utc"]): row["id"] for row in harness.get_rows("detections")}
    for time_s in times_s:
        review = {"call": ids_by_time[time_s], "taxon": verdict}
        assert harness.web.post("/api/reviews", json=review).status_code < 300


def ingest_season(harness):
    """Store five nights at a named site, and one half-deaf hour at an unnamed site."""
    marsh = SimulatedUnit(site_name="Marsh")
    for nights_ago, call_count in ((1, 4), (2, 50), (3, 6), (-1, 99)):
        hour_s = DARK_S - nights_ago * DAY_S
        ingest_hour(harness, marsh, hour_s, build_calls(hour_s, "OVEN", call_count))
    calls = build_calls(DARK_S, "OVEN", 5) + build_calls(DARK_S + 99, "CSWA", 1)
    ingest_hour(harness, marsh, DARK_S, calls)
    calls = build_calls(MIDNIGHT_S, "OVEN", 20) + build_calls(MIDNIGHT_S + 600, "VEER", 2, "low")
    ingest_hour(harness, marsh, MIDNIGHT_S, calls)

    unnamed = SimulatedUnit("hill-02", "k", 43.21, -75.55, site="43.210N-75.550W")
    spans = build_minute_spans(DARK_S, range(30))
    spans += build_minute_spans(DARK_S, range(30, 60), gap="dead signal")
    calls = build_calls(DARK_S, "OVEN", 2) + build_calls(DARK_S + 60, None, 1)
    ingest_hour(harness, unnamed, DARK_S, calls, spans)
    review_calls(harness, "noise", DARK_S + 104)
    review_calls(harness, "OVEN", MIDNIGHT_S + 5)


@pytest.mark.slow
def test_report_matches_counts_and_hides_coordinates(harness, capsys):
    ingest_season(harness)
    assert harness.run_command("report", "--night", "2026-09-20") == 0
    assert capsys.readouterr().out == EXPECTED_REPORT
    assert sum(map(int, harness.get_counts("calls", night="2026-09-20"))) == 30

    page = html.unescape(harness.web.get("/report?night=20 Sep 2026").text)
    assert EXPECTED_REPORT.strip() in page
    assert '<a href="/review?taxon=VEER&night=2026-09-20">Veery</a>: 2 calls' in page
    assert "43.21" not in page
    assert "42.48" not in page
    assert "Monday 21 September" in harness.web.get("/report").text
    assert "Nothing is known to have listened" in harness.web.get("/report?night=2026-01-01").text
    assert harness.web.get("/report?night=soon").status_code == 400


@pytest.mark.slow
def test_checklists_have_confirmed_taxa_and_true_durations(harness):
    site_name = 'Marsh, "North"'
    unit = SimulatedUnit(site_name=site_name)
    second_unit = SimulatedUnit("marsh-02", "k", site_name=site_name)
    daylight_s = NIGHT_S - HOUR_S  # 19:00
    ingest_hour(harness, unit, daylight_s, build_calls(daylight_s, "OVEN", 1))
    calls = build_calls(NIGHT_S, "OVEN", 1) + build_calls(NIGHT_S + 3000, "ZEEP", 2)
    ingest_hour(harness, unit, NIGHT_S, calls)
    late_start = build_minute_spans(DARK_S, range(10), gap="no microphone")
    late_start += build_minute_spans(DARK_S, range(10, 60))
    calls = build_calls(DARK_S + 600, "OVEN", 4) + build_calls(DARK_S + 900, "AMRE", 3)
    ingest_hour(harness, unit, DARK_S, calls, late_start)
    ingest_hour(harness, second_unit, DARK_S, [], late_start)
    calls = build_calls(MIDNIGHT_S, None, 1, "low") + build_calls(MIDNIGHT_S + 60, "OVEN", 2)
    ingest_hour(harness, unit, MIDNIGHT_S, calls)
    query = {"site": site_name.lower(), "night": "2026-09-20"}
    assert "needs a call that someone has confirmed" in harness.get_error_text("ebird", **query)

    review_calls(harness, "OVEN", daylight_s + 5, NIGHT_S + 5)
    assert "all in twilight; add twilight=yes" in harness.get_error_text("ebird", **query)

    review_calls(harness, "OVEN", DARK_S + 605)
    review_calls(harness, "noise", DARK_S + 615)
    review_calls(harness, "ZEEP", NIGHT_S + 3005)
    review_calls(harness, "SWTH", MIDNIGHT_S + 5)
    text = harness.web.get("/api/ebird.csv", query_string=query).text
    assert [row[9] for row in csv.reader(text.splitlines())] == ["20:41", "23:10", "00:00"]
    assert "twilight=yes" in harness.web.get("/ebird", query_string=query).text

    query["twilight"] = "yes"
    text = harness.web.get("/api/ebird.csv", query_string=query | {"state": "ny"}).text
    assert '"' not in text
    rows = list(csv.reader(text.splitlines()))
    assert {len(row) for row in rows} == {19}
    assert [",".join(row[:18]) for row in rows] == [
        f"{name},,,X,NFC {call_count},Marsh North,42.48,-76.45,{start},NY,US,P54,1,{minutes},N,,"
        for name, call_count, start, minutes in (
            ("Ovenbird", 1, "09/20/2026,20:00", 41),
            ("new world warbler sp.", 2, "09/20/2026,20:41", 19),
            ("Ovenbird", 3, "09/20/2026,23:10", 50),
            ("Swainson's Thrush", 1, "09/21/2026,00:00", 60),
        )
    ]
    assert rows[0][18].startswith("Twilight.")
    assert rows[2][18].endswith("Ovenbird 1 of 3.")
    page = harness.web.get("/ebird", query_string=query).text
    assert "Download 4 checklists" in page
    assert "American Redstart 3; Ovenbird 2." in page


def test_checklist_download_requires_site(harness):
    assert "site: is missing" in harness.get_error_text("ebird", night="2026-09-20")


@pytest.mark.slow
def test_repeated_daylight_saving_hour_makes_two_checklists(harness):
    unit = SimulatedUnit(site_name="Marsh")
    first_hour_s = parse_utc("2026-11-01T05:00Z")
    for hour_s in (first_hour_s, first_hour_s + HOUR_S):
        ingest_hour(harness, unit, hour_s, build_calls(hour_s, "WTSP", 1))
        review_calls(harness, "WTSP", hour_s + 5)
    text = harness.web.get("/api/ebird.csv?site=Marsh&night=2026-10-31").text
    starts_and_durations = [(row[9], row[14]) for row in csv.reader(text.splitlines())]
    assert starts_and_durations == [("01:00", "60"), ("01:01", "60")]
