"""The text of the Season and Species pages."""

import pytest

from arud.domain.time import DAY_S, HOUR_S
from tests.support.count_data import build_calls, create_unit_at, get_page_text, ingest_hour
from tests.support.hub_harness import DARK_S, SimulatedUnit, build_call

pytestmark = pytest.mark.slow  # each app compiles its templates


def test_excludes_tagged_minutes_from_stored_summaries(harness):
    unit = SimulatedUnit()
    for days, tag in enumerate(["rain", "wind"]):
        hour_s = DARK_S + days * DAY_S
        ingest_hour(harness, unit, hour_s, [build_call(hour_s)] * (1 + days), window_tags=((tag,),))
    assert harness.get_counts("calls", taxon="high") == ["1", "2"]
    assert "2 calls · 60 minutes usable" in get_page_text(harness, "/season?without=rain")


def test_reflects_new_verdicts_and_removed_site(harness):
    ingest_hour(harness, create_unit_at("Marsh"), DARK_S, build_calls(DARK_S, 5))
    assert harness.get_counts("calls", taxon="OVEN") == ["5"]
    assert "5 calls: none confirmed yet" in get_page_text(harness, "/season")

    for call, verdict in zip(harness.get_rows("detections")[:2], ("OVEN", "noise"), strict=True):
        response = harness.web.post("/api/reviews", json={"call": call["id"], "taxon": verdict})
        assert response.status_code < 300
    for path in ("/season", "/night", "/species?taxon=Ovenbird"):
        assert "4 calls: 1 confirmed, 3 not" in get_page_text(harness, path)

    harness.run_command("site", "remove", "Marsh")
    assert "Nothing has been heard yet" in get_page_text(harness, "/season")


def test_dates_passage_by_rates_and_compares_years(harness):
    unit = create_unit_at("Marsh")
    for first_night_s in (DARK_S - 368 * DAY_S, DARK_S):
        for days, call_count in enumerate((1, 4, 10, 4, 1)):
            hour_s = first_night_s + days * DAY_S
            ingest_hour(harness, unit, hour_s, build_calls(hour_s, call_count))
    ingest_hour(harness, unit, DARK_S + HOUR_S, build_calls(DARK_S + HOUR_S, 1))

    text = get_page_text(harness, "/species?taxon=oven")
    assert "Autumn 2026 unchecked 21 21 Sep, 22 Sep, 23 Sep" in text
    assert "Autumn 2025 unchecked 20 18 Sep, 19 Sep, 20 Sep" in text
    assert "22 Sep · mean 3.5 an hour (4)" in get_page_text(harness, "/season")
