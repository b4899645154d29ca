"""Storing summaries, and deciding when they are valid."""

import pytest
from sqlalchemy import func, select

from arud.domain.effort import DEAD_SIGNAL, Span
from arud.domain.time import DAY_S, HOUR_S
from arud.hub.config import CountSettings
from arud.hub.counts import summary_store
from arud.hub.counts.invalidation import invalidate_changed_settings, rebuild_site_nights
from arud.hub.counts.queries import list_site_nights, list_sites_with_records, load_night_summaries
from arud.hub.counts.rules import CountRules
from arud.hub.counts.summaries import compute_night_summaries
from arud.hub.counts.summary_store import count_stale_nights, load_stored_summaries
from arud.hub.db.summary_tables import taxon_summaries
from tests.support.count_data import (
    NO_TAGS,
    RAIN_TAGS,
    build_calls,
    create_unit_at,
    ingest_hour,
    store_summaries,
)
from tests.support.hub_harness import DARK_S, build_minute_spans

DEFAULT_RULES = CountRules(CountSettings())


def read_site_and_nights(db):
    [site] = list_sites_with_records(db, "field")
    return site, list_site_nights(db, site, "field")


def count_stale(harness):
    with harness.engine.connect() as db:
        return count_stale_nights(db)


def test_stored_summaries_equal_computed_ones(harness):
    unit = create_unit_at("Marsh")
    spans = build_minute_spans(DARK_S, range(10), window_tags=RAIN_TAGS)
    spans += build_minute_spans(DARK_S, range(10, 50), window_tags=NO_TAGS)
    spans += [Span(DARK_S + 3000, 12.345, power=1e-5), Span(DARK_S + 3100, 0.003, gap=DEAD_SIGNAL)]
    calls = build_calls(DARK_S, 30) + build_calls(DARK_S + 5, 2, "OVEN", "low")
    ingest_hour(harness, unit, DARK_S, calls, spans)
    harness.ingest(unit.build_detections_from_calls(build_calls(DARK_S + DAY_S, 2, "AMRE")))
    # A gap that rounds to zero is written as 0.0, and no gap as 0.
    assert harness.get_counts("listened_s deaf_s", taxon="OVEN") == ["3012.35 0.0", "0 0"]

    with harness.engine.connect() as db:
        site, nights = read_site_and_nights(db)
        for excluded_tags in (frozenset(), frozenset(["rain"])):
            rules = CountRules(CountSettings(), excluded_tags=excluded_tags)
            computed = compute_night_summaries(db, site, nights, rules)
            stored = load_stored_summaries(db, [site.key], nights, rules)
            assert stored == {(site.key, night): summary for night, summary in computed.items()}


def test_summary_is_not_reused_with_other_settings(sqlite_harness):
    harness = sqlite_harness
    ingest_hour(harness, create_unit_at("Marsh"), DARK_S, build_calls(DARK_S, 3))
    store_summaries(harness)
    always_sunlit = CountSettings(sun_below_deg=-90)

    with harness.engine.begin() as db:
        site, [night] = read_site_and_nights(db)
        for rules, expected_s in ((DEFAULT_RULES, HOUR_S), (CountRules(always_sunlit), 0)):
            summary = load_night_summaries(db, site, [night], rules)[night]
            assert summary.get_seconds("both") == expected_s
        invalidate_changed_settings(db, CountSettings())
        assert count_stale_nights(db) == 0
        invalidate_changed_settings(db, always_sunlit)
        assert count_stale_nights(db) == 1


@pytest.mark.parametrize("change", ["new hour", "rebuilt site"])
def test_night_that_changes_during_recomputation_stays_stale(harness, monkeypatch, change):
    unit = create_unit_at("Marsh")
    ingest_hour(harness, unit, DARK_S, build_calls(DARK_S, 3))

    def compute_then_change(db, site, nights, rules):
        monkeypatch.undo()
        summaries = compute_night_summaries(db, site, nights, rules)
        if change == "new hour":
            ingest_hour(harness, unit, DARK_S + HOUR_S)
        else:
            with harness.engine.begin() as writer:
                rebuild_site_nights(writer, site.key)
        return summaries

    monkeypatch.setattr(summary_store, "compute_night_summaries", compute_then_change)
    store_summaries(harness)
    assert count_stale(harness) == 1
    assert harness.get_counts("calls", taxon="OVEN") == ["3"]
    assert count_stale(harness) == 0


def test_rebuilding_site_deletes_its_summaries(harness):
    ingest_hour(harness, create_unit_at("Marsh"), DARK_S, build_calls(DARK_S, 3))
    store_summaries(harness)
    row_count = select(func.count()).select_from(taxon_summaries)
    with harness.engine.begin() as db:
        assert db.scalar(row_count) == 1
        site, _ = read_site_and_nights(db)
        rebuild_site_nights(db, site.key)
        assert db.scalar(row_count) == 0
