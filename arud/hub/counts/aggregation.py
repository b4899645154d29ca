"""Adds up summaries over sites or nights, with `GROUP BY` on the summary tables."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

from sqlalchemy import ColumnElement, Connection, case, func, select

from arud.domain.bands import BANDS
from arud.hub.counts.effort import BAND_SCOPES, NO_EFFORT, Effort
from arud.hub.counts.queries import SiteFilter, execute_plan, find_reusable_nights, plan_summaries
from arud.hub.counts.rules import MINUTE_REASONS, CountRules, ExclusionReason
from arud.hub.counts.summaries import PROBABILITY_SOURCES, compute_night_summaries
from arud.hub.counts.summary_store import (
    EFFORT_COLUMN_NAMES,
    build_variant_condition,
    decode_model_efforts,
    get_seconds_column_name,
)
from arud.hub.counts.totals import DEAF_REASON, CountTotals, TaxonTotals
from arud.hub.db.sites import Site
from arud.hub.db.summary_tables import (
    TAXON_SUMMED_NAMES,
    model_summaries,
    night_summaries,
    taxon_summaries,
)
from arud.hub.db.tables import nights

# Returns the condition that selects rows of a summary table or its alias.
_ConditionBuilder = Callable[[Any], ColumnElement[bool]]


@dataclass(frozen=True)
class NightlyTotals:
    """The totals of a `SiteFilter` for each night."""

    by_night: dict[int, CountTotals]  # in order; only nights with records
    is_stale: bool  # some summaries were too many to recompute, and are out of date


def load_nightly_totals(
    db: Connection, site_filter: SiteFilter, night_range: range
) -> NightlyTotals:
    """Return the totals over the filter's sites for each night of `night_range`."""
    first_night, last_night = night_range.start, night_range.stop - 1
    plan = plan_summaries(db, site_filter, nights.c.night.between(first_night, last_night))

    # SQL skips every combination of a site and a night that have a summary to recompute. That
    # condition stays short, and the few valid summaries that it skips are loaded separately.
    skipped_sites = {site_key for site_key, _ in plan.recomputed_keys}
    skipped_nights = {night for _, night in plan.recomputed_keys}
    skipped_stored_keys = [
        (site_key, night)
        for site_key, night in plan.stored_keys
        if site_key in skipped_sites and night in skipped_nights
    ]

    def build_condition(table: Any) -> ColumnElement[bool]:
        condition = (
            build_variant_condition(table, site_filter.rules)
            & site_filter.build_site_condition(table)
            & table.c.night.between(first_night, last_night)
        )
        if skipped_sites:
            condition &= ~(table.c.site.in_(skipped_sites) & table.c.night.in_(skipped_nights))
        return condition

    totals: dict[int, CountTotals] = defaultdict(CountTotals)
    if len(skipped_stored_keys) < len(plan.stored_keys):
        totals |= _sum_nights(db, build_condition)
        _add_model_efforts(db, build_condition, totals)
        for night, taxa in _sum_taxa(db, build_condition, len(site_filter.sites)).items():
            totals[night].taxa.update(taxa)
    skipped_plan = replace(plan, stored_keys=skipped_stored_keys)
    for site_night in execute_plan(db, site_filter, skipped_plan):
        totals[site_night.night].add_summary(site_night.summary, site_night.site.key)

    by_night = {night: totals[night] for night in sorted(totals) if totals[night].has_records}
    return NightlyTotals(by_night=by_night, is_stale=bool(plan.stale_keys))


def count_calls_by_label(
    db: Connection, site: Site, night_numbers: Collection[int], rules: CountRules
) -> Counter[str]:
    """Return the up-to-date number of calls of each label at `site` on `night_numbers`."""
    reusable_nights = find_reusable_nights(db, site, night_numbers, rules)
    columns = taxon_summaries.c
    query = (
        select(columns.taxon, func.sum(columns.calls))
        .where(columns.site == site.key, columns.night.in_(reusable_nights))
        .where(build_variant_condition(taxon_summaries, rules))
        .group_by(columns.taxon)
    )
    call_counts = Counter({label: call_count for label, call_count in db.execute(query)})
    other_nights = set(night_numbers) - reusable_nights
    for summary in compute_night_summaries(db, site, other_nights, rules).values():
        call_counts.update({label: count.calls for label, count in summary.taxa.items()})
    return call_counts


def _sum_nights(db: Connection, build_condition: _ConditionBuilder) -> dict[int, CountTotals]:
    """Return each night's totals, without their models and taxa."""
    columns = night_summaries.c
    excluded_column_names = {
        reason.description: get_seconds_column_name("both", reason)
        for reason in MINUTE_REASONS
        if reason != ExclusionReason.NONE
    }
    excluded_column_names[DEAF_REASON] = "deaf_s"
    sums = [
        func.sum(columns[name]).label(name)
        for name in ("listened_s", *excluded_column_names.values())
    ]
    for source in PROBABILITY_SOURCES:
        has_source = case((columns.probability_sources.contains(source), 1), else_=0)
        sums.append(func.max(has_source).label(source))
    for band in BANDS:
        name = f"{band}_usable_calls"
        rated_calls = case((columns[f"{band}_usable_s"] > 0, columns[name]), else_=0)
        sums.append(func.sum(rated_calls).label(name))
    query = select(columns.night, *sums).where(build_condition(night_summaries))

    totals_by_night = {}
    for row in db.execute(query.group_by(columns.night)).mappings():
        totals = CountTotals(
            listened_s=row["listened_s"],
            probability_sources={source for source in PROBABILITY_SOURCES if row[source]},
            usable_calls={band: row[f"{band}_usable_calls"] for band in BANDS},
        )
        for reason, column_name in excluded_column_names.items():
            if row[column_name]:
                totals.excluded_s[reason] = row[column_name]
        totals_by_night[row["night"]] = totals
    return totals_by_night


def _add_model_efforts(
    db: Connection, build_condition: _ConditionBuilder, totals: dict[int, CountTotals]
) -> None:
    columns = model_summaries.c
    names = [name for scope in BAND_SCOPES for name in EFFORT_COLUMN_NAMES[scope]]
    sums = [func.sum(columns[name]).label(name) for name in names]
    query = select(columns.night, columns.model, *sums).where(build_condition(model_summaries))
    rows = db.execute(query.group_by(columns.night, columns.model)).mappings().all()
    for row, model in zip(rows, decode_model_efforts(db, rows), strict=True):
        totals[row["night"]].models[row["model"]] = model


def _sum_taxa(
    db: Connection, build_condition: _ConditionBuilder, site_count: int
) -> dict[int, dict[str, TaxonTotals]]:
    """Return each night's taxon totals, in the order that adding its sites by key would give."""
    columns = taxon_summaries.c
    sums = (
        select(
            columns.night,
            columns.taxon,
            func.min(columns.site).label("first_site_key"),
            func.max(columns.calls).label("top_site_calls"),
            *(func.sum(columns[name]).label(name) for name in TAXON_SUMMED_NAMES),
        )
        .where(build_condition(taxon_summaries))
        .group_by(columns.night, columns.taxon)
        .subquery()
    )
    top_site_key: ColumnElement[int] = sums.c.first_site_key
    if site_count > 1:
        candidates = taxon_summaries.alias("candidates")
        top_site_key = (
            select(candidates.c.site)
            .where(
                build_condition(candidates),
                candidates.c.night == sums.c.night,
                candidates.c.taxon == sums.c.taxon,
                candidates.c.calls == sums.c.top_site_calls,
            )
            .order_by(candidates.c.site)
            .limit(1)
            .scalar_subquery()
        )
    query = select(
        sums.c.first_site_key,
        sums.c.taxon,
        sums.c.night,
        top_site_key.label("top_site_key"),
        sums.c.top_site_calls,
        *sums.c[TAXON_SUMMED_NAMES],
    )
    # Python sorts the labels, since their order in SQL depends on the database's collation.
    rows = sorted(db.execute(query).all(), key=itemgetter(0, 1))

    # Unpacking a row takes a fraction of the time of reading its columns by name.
    taxa_by_night: dict[int, dict[str, TaxonTotals]] = defaultdict(dict)
    for _, label, night, site_key, top_site_calls, *summed_values in rows:
        calls, confirmed, rated_calls, *effort_fields, low_squared, high_squared = summed_values
        taxa_by_night[night][label] = TaxonTotals(
            calls=calls,
            confirmed=confirmed,
            rated_calls=rated_calls,
            extra_effort=Effort._make(effort_fields) if any(effort_fields) else NO_EFFORT,
            low_error_squared=low_squared,
            high_error_squared=high_squared,
            top_site_calls=top_site_calls,
            top_site_key=site_key if top_site_calls else 0,
        )
    return taxa_by_night
