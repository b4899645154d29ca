"""Effective time: the detection probability, taxa's own pitches, and what models can name."""

from dataclasses import replace
from datetime import date

import numpy as np
import pytest

from arud.domain.time import DAY_S, HOUR_S, date_to_night
from arud.hub.config import CountSettings
from arud.hub.counts import classification
from arud.hub.counts.queries import SiteFilter, list_sites_with_records
from arud.hub.counts.rates import UNNAMEABLE_REASON
from arud.hub.counts.rules import CountRules
from arud.hub.counts.seasons import get_season_range, load_season
from tests.support.count_data import (
    DETECTOR_ID,
    NIGHTHAWK_BUNDLE_ID,
    TAXA_BUNDLE_ID,
    build_calls,
    ingest_hour,
)
from tests.support.hub_harness import DARK_S, SimulatedUnit, build_minute_spans

pytestmark = pytest.mark.slow

FIRST_NIGHT = date_to_night(date(2026, 9, 20))
RATE_COLUMNS = "calls usable_calls usable_s effective_s detection_probability calls_per_hour"


@pytest.fixture
def set_probabilities(monkeypatch):
    """A function that sets the probability of each band, and of taxa, by minute of the hour."""
    classify_minutes = classification.classify_minutes

    def set_probabilities(low, high, **by_taxon):
        def classify_with_probabilities(*arguments):
            minutes = classify_minutes(*arguments)
            ones = np.ones_like(minutes.listened_s)
            return replace(
                minutes,
                probabilities=np.array([ones * low, ones * high]),
                taxon_probabilities={
                    label: np.array([ones * values] * 2) for label, values in by_taxon.items()
                },
            )

        monkeypatch.setattr(classification, "classify_minutes", classify_with_probabilities)

    return set_probabilities


def create_unit(model, name="u0"):
    return SimulatedUnit(name, f"journal-{name}", site="Marsh", site_name="Marsh", model=model)


def read_season(harness):
    with harness.engine.connect() as db:
        site_filter = SiteFilter(list_sites_with_records(db, "field"), CountRules(CountSettings()))
        return load_season(db, site_filter, get_season_range(FIRST_NIGHT), FIRST_NIGHT + 10)


def test_every_rate_divides_by_effective_time(harness, set_probabilities):
    set_probabilities(low=0.8, high=0.5)
    calls = build_calls(DARK_S, 10) + build_calls(DARK_S + 5, 4, "SWTH", "low")
    ingest_hour(harness, create_unit(NIGHTHAWK_BUNDLE_ID), DARK_S, calls)

    assert harness.get_counts(RATE_COLUMNS, taxon="OVEN,SWTH,VEER") == [
        "10 10 3600.0 1800.0 0.5 20.0",
        "4 4 3600.0 2880.0 0.8 5.0",
        "0 0 3600.0 2880.0 0.8 0.0",
    ]
    assert harness.get_cells("digests", f"{RATE_COLUMNS} latitude longitude") == [
        "4 4 3600.0 2880.0 0.8 5.0 42.48 -76.45",
        "10 10 3600.0 1800.0 0.5 20.0 42.48 -76.45",
    ]
    season = read_season(harness)
    assert season.rates == {FIRST_NIGHT: 25}
    [row] = harness.get_rows("counts", taxon="OVEN")
    expected = [float(row[f"calls_per_hour{suffix}"]) for suffix in ("", "_low", "_high")]
    assert season.total.get_taxon_rate("OVEN") == pytest.approx(expected, abs=0.001)


def test_taxon_has_effort_of_its_own_pitch_with_or_without_calls(harness, set_probabilities):
    half_hidden = np.repeat([0.1, 0.5], 30)
    set_probabilities(low=0.9, high=1, SWTH=half_hidden, GCTH=0.4, VEER=0.2)
    calls = build_calls(DARK_S, 2, "SWTH", "low") + build_calls(DARK_S + 1800, 3, "SWTH", "low")
    ingest_hour(harness, create_unit(NIGHTHAWK_BUNDLE_ID), DARK_S, calls)

    assert harness.get_counts(f"taxon {RATE_COLUMNS} no_rate", taxon="GCTH,HETH,SWTH,VEER") == [
        "GCTH 0 0 3600.0 1440.0 0.4 0.0 -",
        "HETH 0 0 3600.0 3240.0 0.9 0.0 -",
        "SWTH 5 3 3600.0 900.0 0.25 12.0 -",
        "VEER 0 0 3600.0 0 - - noise hid its pitch",
    ]
    assert harness.get_counts("taxon") == ["SWTH", "high", "low"]
    total = read_season(harness).total
    assert total.get_taxon_rate("SWTH").value == pytest.approx(12)
    assert total.get_taxon_effort("GCTH").effective_s == pytest.approx(1440)
    assert total.explain_missing_rate("VEER") == "noise hid its pitch"


def test_rate_of_taxon_in_both_bands_is_sum_of_their_rates(sqlite_harness, set_probabilities):
    set_probabilities(low=1, high=0.5)
    calls = build_calls(DARK_S, 9, "OWN", "low") + build_calls(DARK_S + 5, 1, "OWN", "high")
    ingest_hour(sqlite_harness, create_unit("m"), DARK_S, calls)
    assert sqlite_harness.get_counts("band calls_per_hour", taxon="OWN") == ["both 11.0"]


def test_time_of_models_that_cannot_name_taxon_is_no_effort(harness):
    for days, model in enumerate([DETECTOR_ID, TAXA_BUNDLE_ID, NIGHTHAWK_BUNDLE_ID]):
        ingest_hour(harness, create_unit(model, f"u{days}"), DARK_S + days * DAY_S)
    hour_s = DARK_S + 3 * DAY_S
    calls = build_calls(hour_s, 12, "SWTH", "low")
    ingest_hour(harness, create_unit(NIGHTHAWK_BUNDLE_ID, "u3"), hour_s, calls)
    ingest_hour(harness, create_unit(DETECTOR_ID, "u4"), hour_s + HOUR_S)

    assert harness.get_counts(f"{RATE_COLUMNS} no_rate", taxon="SWTH") == [
        f"- - 3600.0 0 - - {UNNAMEABLE_REASON}",
        f"- - 3600.0 0 - - {UNNAMEABLE_REASON}",
        "0 0 3600.0 3600.0 1.0 0.0 -",
        "12 12 7200.0 3600.0 0.5 12.0 -",
    ]
    assert harness.get_counts("calls", taxon="OVEN") == ["-", "0", "0", "0"]
    assert harness.get_counts("calls", taxon="Parulidae") == ["-", "-", "0", "0"]
    assert harness.get_counts("calls", taxon="Redwing") == ["-"] * 4
    assert harness.get_counts("model", taxon="low")[3] == f"{DETECTOR_ID} {NIGHTHAWK_BUNDLE_ID}"

    season = read_season(harness)
    passage = season.compute_passage("SWTH")
    assert passage.nightly_rates == {FIRST_NIGHT + 2: 0, FIRST_NIGHT + 3: 12}
    assert passage.rate == 6
    assert season.by_night[FIRST_NIGHT].explain_missing_rate("SWTH") == UNNAMEABLE_REASON
    assert season.total.models.keys() == {DETECTOR_ID, TAXA_BUNDLE_ID, NIGHTHAWK_BUNDLE_ID}


def test_taxon_from_reviewer_has_no_rate_until_its_model_names_it(harness):
    unit = create_unit(f"{DETECTOR_ID}+own-12345678")
    ingest_hour(harness, unit, DARK_S, build_calls(DARK_S, 1, None, "low"))
    ingest_hour(harness, unit, DARK_S + DAY_S)
    [call] = harness.get_rows("detections")
    reviews = {"reviews": [{"call": call["id"], "taxon": "SWTH"}]}
    assert harness.web.post("/api/reviews", json=reviews).status_code == 200
    columns = "calls confirmed calls_per_hour"
    assert harness.get_counts(columns, taxon="SWTH") == ["1 1 -", "- 0 -"]

    hour_s = DARK_S + 2 * DAY_S
    calls = build_calls(hour_s, 2, "SWTH", "low")
    spans = build_minute_spans(hour_s, range(60))
    harness.ingest(unit.build_digest_from_spans(hour_s, spans, calls))
    assert harness.get_counts(columns, taxon="SWTH") == ["1 1 1.0", "0 0 0.0", "2 0 2.0"]


def test_own_label_that_spells_a_species_has_its_rate(sqlite_harness):
    calls = build_calls(DARK_S, 2, "SONG_THRUSH")
    ingest_hour(sqlite_harness, create_unit(f"{DETECTOR_ID}+own-12345678"), DARK_S, calls)
    assert sqlite_harness.get_counts("calls_per_hour", taxon="Song Thrush") == ["2.0"]


def test_residents_have_rows_but_are_not_in_totals(sqlite_harness):
    calls = build_calls(DARK_S, 2, "SWTH", "low") + build_calls(DARK_S + 5, 7, "BAOW", "low")
    ingest_hour(sqlite_harness, create_unit("m"), DARK_S, calls)

    assert sqlite_harness.get_counts("calls calls_per_hour", taxon="BAOW") == ["7 7.0"]
    assert sqlite_harness.get_cells("digests", "calls calls_per_hour taxa", band="low") == [
        "2 2.0 BAOW:7 SWTH:2"
    ]
    total = read_season(sqlite_harness).total
    assert (total.calls, total.resident_calls, total.rate) == (2, 7, 2)
