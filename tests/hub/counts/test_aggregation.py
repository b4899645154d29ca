"""Nightly totals over sites, whether SQL or Python adds them up."""

from dataclasses import asdict
from datetime import date
from itertools import product

import numpy as np
import pytest

from arud.domain.time import DAY_S, HOUR_S, date_to_night
from arud.hub.config import CountSettings
from arud.hub.counts.aggregation import count_calls_by_label, load_nightly_totals
from arud.hub.counts.invalidation import invalidate_nights
from arud.hub.counts.queries import SiteFilter, list_sites_with_records
from arud.hub.counts.rules import CountRules
from arud.hub.db.tables import nights
from tests.support.count_data import (
    NO_TAGS,
    RAIN_TAGS,
    build_calls,
    create_unit_at,
    ingest_hour,
    store_summaries,
)
from tests.support.hub_harness import DARK_S, build_minute_spans

pytestmark = pytest.mark.slow

ALL_NIGHTS = range(30_000)
FIRST_NIGHT = date_to_night(date(2026, 9, 20))


@pytest.fixture
def harness(harness):
    """A hub with three nights at two sites, each with an hour of daylight and some with rain."""
    rng = np.random.default_rng(0)
    units = [create_unit_at("Marsh"), create_unit_at("Ridge", 1)]
    for unit, days, hour in product(units, range(3), (-4, 0, 1)):
        hour_s = DARK_S + days * DAY_S + hour * HOUR_S
        calls = build_calls(hour_s, rng.poisson(4))
        calls += build_calls(hour_s + 5, rng.poisson(1), "SWTH", "low")
        window_tags = RAIN_TAGS if (days, hour) == (1, 1) else NO_TAGS
        spans = build_minute_spans(hour_s, range(rng.integers(30, 60)), window_tags=window_tags)
        ingest_hour(harness, unit, hour_s, calls, spans)
    return harness


def read_site_filter(db, excluded_tags=()):
    rules = CountRules(CountSettings(), excluded_tags=frozenset(excluded_tags))
    return SiteFilter(list_sites_with_records(db, "field"), rules, is_all_sites=True)


def load_flat_totals(harness, excluded_tags):
    """Return every number in the nightly totals and the first site's calls, by its path."""
    with harness.engine.connect() as db:
        site_filter = read_site_filter(db, excluded_tags)
        nightly_totals = load_nightly_totals(db, site_filter, ALL_NIGHTS)
        site = site_filter.sites[0]
        call_counts = count_calls_by_label(db, site, nightly_totals.by_night, site_filter.rules)
    values = dict(call_counts)
    for night, totals in nightly_totals.by_night.items():
        values[night, "listened_s"] = totals.listened_s
        values |= {(night, source): 1 for source in totals.probability_sources}
        for name in ("usable_s", "effective_s", "usable_calls", "excluded_s"):
            values |= {(night, name, key): value for key, value in getattr(totals, name).items()}
        for label, taxon in totals.taxa.items():
            fields = asdict(taxon) | totals.get_taxon_effort(label)._asdict()
            del fields["extra_effort"]
            values |= {(night, label, name): value for name, value in fields.items()}
    return values


def test_totals_match_counts_export(harness):
    store_summaries(harness)
    rows = harness.get_rows("counts")
    with harness.engine.connect() as db:
        site_filter = read_site_filter(db)
        all_sites = load_nightly_totals(db, site_filter, ALL_NIGHTS).by_night
        by_site = {
            site.name: load_nightly_totals(db, site_filter.restrict_to_site(site), ALL_NIGHTS)
            for site in site_filter.sites
        }

    for row in rows:
        night, label = date_to_night(date.fromisoformat(row["night"])), row["taxon"]
        rate = by_site[row["site"]].by_night[night].get_taxon_rate(label)
        expected = [float(row[f"calls_per_hour{suffix}"]) for suffix in ("", "_low", "_high")]
        assert [rate.value, rate.low, rate.high] == pytest.approx(expected, abs=0.001)

        key = (row["night"], label)
        site_rows = [other for other in rows if (other["night"], other["taxon"]) == key]
        sums = {
            column: sum(float(site_row[column]) for site_row in site_rows)
            for column in ("calls", "usable_calls", "effective_s")
        }
        assert all_sites[night].get_taxon(label).calls == sums["calls"]
        expected_rate = HOUR_S * sums["usable_calls"] / sums["effective_s"]
        assert all_sites[night].get_taxon_rate(label).value == pytest.approx(expected_rate)


def test_totals_do_not_depend_on_which_summaries_are_stored(harness):
    expected = {tags: load_flat_totals(harness, tags) for tags in ((), ("rain",))}
    assert expected[()] != expected["rain",]

    def assert_totals_unchanged():
        for tags, values in expected.items():
            assert load_flat_totals(harness, tags) == pytest.approx(values, rel=1e-12)

    store_summaries(harness)
    assert_totals_unchanged()
    with harness.engine.begin() as db:
        for days, site in enumerate(list_sites_with_records(db, "field")):
            invalidate_nights(db, nights.c.site == site.key, nights.c.night == FIRST_NIGHT + days)
    assert_totals_unchanged()
