"""Pages and the report mark changes of models, and list residents apart from migrants."""

import pytest

from arud.domain.time import DAY_S
from arud.hub.config import AlertSettings
from arud.hub.fleet.alerts import update_alerts
from tests.support.count_data import (
    DETECTOR_ID,
    NIGHTHAWK_BUNDLE_ID,
    build_calls,
    get_page_text,
    ingest_hour,
)
from tests.support.hub_harness import DARK_S, SimulatedUnit, build_call

pytestmark = pytest.mark.slow  # each app compiles its templates

OWL = "BAOW"


def test_unnameable_taxon_is_never_a_zero(sqlite_harness):
    harness = sqlite_harness
    old_unit = SimulatedUnit(site_name="Marsh", model=DETECTOR_ID)
    new_unit = SimulatedUnit(journal="j2", site_name="Marsh", model=NIGHTHAWK_BUNDLE_ID)
    for hour_s in (DARK_S - 365 * DAY_S, DARK_S - DAY_S):
        ingest_hour(harness, old_unit, hour_s, build_calls(hour_s, 12, None, "low"))
    ingest_hour(harness, old_unit, DARK_S - 2 * DAY_S, build_calls(DARK_S - 2 * DAY_S, 1, "OVEN"))
    ingest_hour(harness, new_unit, DARK_S, build_calls(DARK_S, 12, "SWTH", "low"))
    dash, reason = "\N{EN DASH}", "the models in use are not known to name it"

    text = get_page_text(harness, "/species?taxon=SWTH")
    assert f"{DETECTOR_ID} (20 September 2025 to 19 September 2026) and " in text
    assert f"19 Sep other models {dash} 0 {reason} 20 Sep 12 0 12" in text
    assert f"Autumn 2025 other models {dash} {reason}" in text
    assert "not known to name this bird" in get_page_text(
        harness, "/species?taxon=SWTH&night=2025-09-20"
    )

    text = get_page_text(harness, "/season")
    assert "12 in 2025, by other models" in text
    assert "mean 12 an hour (its models are not known to name it)" in text

    text = get_page_text(harness, "/report?night=2026-09-20")
    assert "Other models analysed 2 earlier nights" in text
    assert "it needs checking. Earlier nights' models could not name it." in text


def test_residents_are_listed_apart_and_raise_no_alert(sqlite_harness):
    harness = sqlite_harness
    unit = SimulatedUnit(site_name="Marsh")
    owl_calls = [build_call(DARK_S + 5 * index, OWL, "low") for index in range(60)]
    ingest_hour(harness, unit, DARK_S, owl_calls + build_calls(DARK_S + 1, 3))
    harness.ingest(unit.build_status())

    for path in ("/night", "/season", "/species"):
        migrants, _, residents = get_page_text(harness, path).partition("Residents not migrating")
        assert "Ovenbird unchecked 3" in migrants
        assert "Barred Owl" not in migrants
        assert "Barred Owl unchecked 60" in residents
    assert "3 calls: none confirmed yet 1 species" in get_page_text(harness, "/night")
    report = get_page_text(harness, "/report?night=2026-09-20")
    assert "3 calls at 1 site" in report
    assert "Residents, which are in no total Barred Owl : 60 calls" in report

    harness.now_s = DARK_S + 400
    assert harness.run_job(update_alerts, AlertSettings()) == []
