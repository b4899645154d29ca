"""The text of the Tonight and Night pages."""

import re
import time

import pytest

from arud.domain.effort import NO_MICROPHONE, Span
from arud.domain.time import DAY_S, HOUR_S
from arud.formats.parsing import parse_utc
from arud.hub.config import AlertSettings
from arud.hub.fleet.alerts import update_alerts
from tests.support.count_data import (
    build_calls,
    build_deaf_digest,
    create_unit_at,
    get_page_text,
    ingest_hour,
    store_summaries,
)
from tests.support.hub_harness import DARK_S, SimulatedUnit, build_call

pytestmark = pytest.mark.slow  # each app compiles its templates


def set_clock(monkeypatch, utc_s):
    monkeypatch.setattr(time, "time", lambda: utc_s)


def test_ranks_and_searches_forty_sites(harness):
    for number in range(40):
        unit = create_unit_at(f"Mast {number:02}", number)
        ingest_hour(harness, unit, DARK_S, build_calls(DARK_S, (7 * number) % 40))
    calls = [build_call(DARK_S + 1), build_call(DARK_S + 2)]
    ingest_hour(harness, create_unit_at("Bench", 40), DARK_S, calls, [Span(DARK_S, 3, power=1e-5)])
    assert "still adding up" in get_page_text(harness, "/night")

    store_summaries(harness)
    text = get_page_text(harness, "/night")
    assert "still adding up" not in text
    assert "Sites calls an hour Mast 17 39 39 calls in 60 minutes · u17 Mast 34 38" in text
    assert "Mast 00 0 0 calls in 60 minutes · u0 Bench too little usable time 2 calls" in text
    assert "782 calls: none confirmed yet" in text
    assert "Mast 17 39" in get_page_text(harness, "/night?site=st+1")
    assert "did you mean Bench?" in get_page_text(harness, "/night?site=bunch", 400)


def test_default_night_ignores_future_records(harness):
    unit = create_unit_at("Marsh")
    ingest_hour(harness, unit, DARK_S)
    ingest_hour(harness, unit, parse_utc("2036-09-21T03:00Z"))
    assert get_page_text(harness, "/night").startswith("Night of 20 September 2026")
    assert get_page_text(harness, "/season").startswith("Autumn 2026")
    for path in ("/", "/species?taxon=OVEN"):
        assert "2036" not in get_page_text(harness, path)


def test_tonight_shows_last_night_until_sunset(harness, monkeypatch):
    unit = create_unit_at("Marsh")
    ingest_hour(harness, unit, DARK_S, build_calls(DARK_S, 9))
    set_clock(monkeypatch, DARK_S + 17 * HOUR_S)
    text = get_page_text(harness, "/")
    assert re.match("Last night Sunday 20 September.* 9 calls an hour", text)

    next_night_s = DARK_S + DAY_S
    set_clock(monkeypatch, next_night_s + 1200)
    assert "No records have come for this night yet" in get_page_text(harness, "/")

    calls = build_calls(next_night_s, 2) + build_calls(next_night_s + 5, 1, "SWTH", "low")
    harness.ingest(unit.build_detections_from_calls(calls))
    text = get_page_text(harness, "/")
    assert text.startswith("Tonight so far Monday 21 September 2026")
    assert "Ovenbird unchecked 2 Swainson's Thrush new unchecked 1" in text
    assert "Marsh no hour finished yet 3 calls so far" in text


def test_night_without_microphone_is_not_shown_as_quiet(harness, monkeypatch):
    unit = create_unit_at("Marsh")
    set_clock(monkeypatch, DARK_S + 2 * HOUR_S)
    harness.ingest(build_deaf_digest(unit, DARK_S), build_deaf_digest(unit, DARK_S + HOUR_S))
    harness.ingest(unit.build_status(deaf=NO_MICROPHONE, health=NO_MICROPHONE))
    harness.run_job(update_alerts, AlertSettings(), after_s=1200)

    text = get_page_text(harness, "/")
    assert "u0 at Marsh is deaf: no microphone since" in text
    assert "no working microphone for 2.0 hours at Marsh, so nothing could be heard" in text
    assert " 0 calls" not in text + get_page_text(harness, "/night")
    unit_text = get_page_text(harness, "/fleet/u0")
    assert "No microphone, 2.0 hours 20 Sep 23:00 to 21 Sep 01:00" in unit_text


def test_site_lists_its_units_and_one_can_be_retired(harness):
    spare_unit = SimulatedUnit("spare", "j9", 42, site="Marsh")
    ingest_hour(harness, create_unit_at("Marsh"), DARK_S, build_calls(DARK_S, 4))
    harness.ingest(build_deaf_digest(spare_unit, DARK_S), spare_unit.build_status())
    text = get_page_text(harness, "/night")
    assert "4 calls in 60 minutes · spare, u0 · no working microphone" in text

    harness.web.post("/fleet/spare", data={"retire": ""})
    assert re.search("No unit is in service.* spare, retired", get_page_text(harness, "/fleet"))
    assert "It is retired" in get_page_text(harness, "/fleet/spare")
    harness.web.post("/fleet/spare", data={"restore": ""})
    assert list(harness.get_units()) == ["spare"]


def test_empty_hub_and_invalid_parameters_show_guidance(harness):
    for path in ("/", "/night", "/season", "/species"):
        assert "arud hub import" in get_page_text(harness, path)
    assert "No calls have this name" in get_page_text(harness, "/species?taxon=OVEN")
    for path in ("/night?night=soon", "/species?taxon=dodo", "/fleet/nobody", "/season?without=x"):
        assert "That cannot be shown" in get_page_text(harness, path, 400)
