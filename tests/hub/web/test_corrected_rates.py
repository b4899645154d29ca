"""Pages and alerts give the corrected rate, and the terms that it comes from."""

import re
from dataclasses import replace

import pytest

from arud.domain.time import DAY_S, HOUR_S
from arud.hub.config import AlertSettings
from arud.hub.fleet.alerts import update_alerts
from tests.support.count_data import get_page_text, store_summaries
from tests.support.hub_harness import DARK_S, SimulatedUnit, build_call
from tests.support.simulated_nights import CRICKETS, Conditions, build_messages

pytestmark = pytest.mark.slow  # each app compiles its templates

QUIET = Conditions(30)
CHORUS = replace(QUIET, rises_db=6 * CRICKETS)
CHORUS_S = DARK_S + DAY_S
TERMS_PATTERN = r"(\d+) (?:low|high) calls in (\d+) minutes of usable time, when (\d+) %"


@pytest.fixture
def unit(sqlite_harness):
    """A unit that has had a quiet night, and then a chorus in the high band."""
    unit = SimulatedUnit(site_name="Marsh")
    sqlite_harness.ingest(*build_messages(unit, 0, QUIET), *build_messages(unit, 1, CHORUS))
    store_summaries(sqlite_harness)
    return unit


def test_terms_add_up_to_rate(sqlite_harness, unit, monkeypatch):
    monkeypatch.setattr("time.time", lambda: CHORUS_S + 2 * HOUR_S)
    sqlite_harness.ingest(unit.build_status())
    for path in ("/", "/night", "/season", "/report?night=2026-09-21", "/fleet"):
        text = get_page_text(sqlite_harness, path)
        rate = int(re.search(r"(\d+) calls an hour", text)[1])
        low, high = (tuple(map(int, terms)) for terms in re.findall(TERMS_PATTERN, text)[:2])
        expected_rate = sum(
            calls / (minutes / 60 * percent / 100) for calls, minutes, percent in (low, high)
        )
        assert rate == pytest.approx(expected_rate, rel=0.015), path
        assert high[2] < 85 < low[2], path

    night_text = get_page_text(sqlite_harness, "/night")
    high_percent = re.findall(TERMS_PATTERN, night_text)[1][2]
    assert f"High calls (warblers, sparrows): % audible {high_percent} " in night_text
    assert "noise floor" not in night_text


def test_rate_from_floor_says_so(sqlite_harness):
    sqlite_harness.ingest(*build_messages(SimulatedUnit(), 0, QUIET, is_probed=False))
    for path in ("/night", "/season", "/species?taxon=SWTH", "/report?night=2026-09-20"):
        assert "estimated from the noise floor" in get_page_text(sqlite_harness, path), path


def test_heavy_migration_alert_allows_for_noise(sqlite_harness, unit):
    calls = [build_call(CHORUS_S + HOUR_S + second) for second in range(40)]  # 240 an hour
    sqlite_harness.ingest(unit.build_detections_from_calls(calls), unit.build_status())
    sqlite_harness.now_s = CHORUS_S + HOUR_S + 60
    [alert] = sqlite_harness.run_job(update_alerts, AlertSettings())
    assert re.fullmatch(
        r"4\d\d calls an hour .* \(40 calls, when about 5\d % could be heard\)", alert.detail
    )
