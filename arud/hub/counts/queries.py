"""Returns night summaries: the stored ones where they are valid, and recomputed ones elsewhere."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, select

from arud.domain.time import get_night
from arud.errors import ArudError
from arud.hub.config import CountSettings
from arud.hub.counts.daylight import get_current_night
from arud.hub.counts.periods import ALL_TIME, Period, get_night_period
from arud.hub.counts.references import build_unmeasured_condition, find_invalidated_nights
from arud.hub.counts.rules import GROUP_BY_SOURCE, SOURCES_BY_GROUP, CountRules, SourceGroup
from arud.hub.counts.summaries import CountSummary, compute_night_summaries
from arud.hub.counts.summary_store import build_reusable_condition, load_stored_summaries
from arud.hub.db.sites import Site, read_active_sites
from arud.hub.db.tables import nights, sites

# Limits on the summaries that one query recomputes. Beyond the first two, the stale ones are used
# as they are. A filter has no stored summary to fall back on, so beyond the third it is refused.
_MAX_RECOMPUTED = 24
_MAX_RECOMPUTED_FOR_FLEET = 10
_MAX_RECOMPUTED_FOR_FILTER = 2500
_MAX_BIGINT = 2**63 - 1

_IS_INACTIVE_SITE = sites.c.is_removed | sites.c.merged_into.is_not(None)


@dataclass(frozen=True)
class SiteFilter:
    """The sites whose counts are added up, and the rules to count by."""

    sites: list[Site]
    rules: CountRules
    is_all_sites: bool = False

    @cached_property
    def sites_by_key(self) -> dict[int, Site]:
        """The selected sites."""
        return {site.key: site for site in self.sites}

    @property
    def nights_condition(self) -> ColumnElement[bool]:
        """The condition that selects the filter's rows of `nights`."""
        return self.build_site_condition(nights) & (nights.c.pool == self.rules.source_group)

    def build_site_condition(self, table: Any) -> ColumnElement[bool]:
        """Return the condition on the `site` column of a table or an alias."""
        site_column: ColumnElement[int] = table.c.site
        if self.is_all_sites:  # a list of every key would lead the planner to the wrong index
            return site_column.not_in(select(sites.c.key).where(_IS_INACTIVE_SITE))
        return site_column.in_(self.sites_by_key)

    def restrict_to_site(self, site: Site) -> SiteFilter:
        """Return a filter with the same rules for `site` alone."""
        return SiteFilter([site], self.rules)


class SiteNight(NamedTuple):
    """The summary of one site and night."""

    site: Site
    night: int
    summary: CountSummary
    is_current: bool  # false if the summary is stale


@dataclass(frozen=True)
class SummaryPlan:
    """How to obtain each summary of a query. Keys are a site key and a night."""

    stored_keys: list[tuple[int, int]]
    recomputed_keys: list[tuple[int, int]]
    stale_keys: set[tuple[int, int]]  # those of `stored_keys` that are used although stale


def plan_summaries(
    db: Connection, site_filter: SiteFilter, night_condition: ColumnElement[bool]
) -> SummaryPlan:
    """Decide which summaries to recompute, among the rows of `nights` that match.

    Raises:
        ArudError: If the rules have a filter that needs too many nights to be recomputed.
    """
    rules = site_filter.rules
    valid_keys, invalid_keys = _partition_nights(db, site_filter, night_condition)
    if rules.is_unfiltered and len(invalid_keys) > _MAX_RECOMPUTED:
        return SummaryPlan(
            stored_keys=valid_keys + invalid_keys, recomputed_keys=[], stale_keys=set(invalid_keys)
        )
    if len(invalid_keys) > _MAX_RECOMPUTED_FOR_FILTER:
        raise ArudError(
            f"that filter would read {len(invalid_keys):,} nights of calls again; choose one site, "
            "or use counts.csv on the Exports page"
        )
    return SummaryPlan(stored_keys=valid_keys, recomputed_keys=invalid_keys, stale_keys=set())


def _partition_nights(
    db: Connection, site_filter: SiteFilter, night_condition: ColumnElement[bool]
) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
    """Return the keys whose stored summaries are valid for the filter's rules, and the rest."""
    query = select(nights.c.site, nights.c.night, build_reusable_condition(site_filter.rules))
    rows = db.execute(query.where(site_filter.nights_condition, night_condition)).all()
    valid_keys, invalid_keys = [], []
    for site_key, night, is_reusable in rows:
        if site_key not in site_filter.sites_by_key:
            continue
        if is_reusable:
            valid_keys.append((site_key, night))
        else:
            invalid_keys.append((site_key, night))
    invalidated_keys = _find_invalidated_keys(db, site_filter) if valid_keys else set()
    if invalidated_keys:
        invalid_keys += [key for key in valid_keys if key in invalidated_keys]
        valid_keys = [key for key in valid_keys if key not in invalidated_keys]
    return valid_keys, invalid_keys


def _find_invalidated_keys(db: Connection, site_filter: SiteFilter) -> set[tuple[int, int]]:
    """Return the nights whose reference has changed since the background job last ran.

    If too many of the filter's sites wait for that job, none is checked.
    """
    query = select(nights.c.site, nights.c.pool).where(
        nights.c.is_stale, build_unmeasured_condition(site_filter.rules)
    )
    changed_sites = [
        site_filter.sites_by_key[row.site]
        for row in db.execute(query.distinct())
        if row.site in site_filter.sites_by_key and row.pool == site_filter.rules.source_group
    ]
    if len(changed_sites) > _MAX_RECOMPUTED_FOR_FLEET:
        return set()
    return {
        (site.key, night)
        for site in changed_sites
        for night in find_invalidated_nights(db, site, site_filter.rules)
    }


def execute_plan(db: Connection, site_filter: SiteFilter, plan: SummaryPlan) -> list[SiteNight]:
    """Load and recompute the summaries of `plan`, sorted by night and site key."""
    stored_site_keys = {site_key for site_key, _ in plan.stored_keys}
    stored_nights = {night for _, night in plan.stored_keys}
    stored = load_stored_summaries(db, stored_site_keys, stored_nights, site_filter.rules)
    summaries = {key: stored.get(key) or CountSummary() for key in plan.stored_keys}

    nights_by_site = defaultdict(list)
    for site_key, night in plan.recomputed_keys:
        nights_by_site[site_key].append(night)
    for site_key, night_numbers in nights_by_site.items():
        site = site_filter.sites_by_key[site_key]
        recomputed = compute_night_summaries(db, site, night_numbers, site_filter.rules)
        summaries |= {(site_key, night): summary for night, summary in recomputed.items()}

    site_nights = [
        SiteNight(
            site=site_filter.sites_by_key[site_key],
            night=night,
            summary=summary,
            is_current=(site_key, night) not in plan.stale_keys,
        )
        for (site_key, night), summary in summaries.items()
    ]
    return sorted(site_nights, key=lambda site_night: (site_night.night, site_night.site.key))


def load_site_nights(
    db: Connection, site_filter: SiteFilter, night_numbers: list[int]
) -> list[SiteNight]:
    """Return the summaries of the filter's sites on those of `night_numbers` that have records.

    If too many are stale to recompute at once, they are returned with `is_current` false.
    """
    plan = plan_summaries(db, site_filter, nights.c.night.in_(night_numbers))
    return execute_plan(db, site_filter, plan)


def load_night_summaries(
    db: Connection,
    site: Site,
    night_numbers: Collection[int],
    rules: CountRules,
    within: Period = ALL_TIME,
) -> dict[int, CountSummary]:
    """Return an up-to-date summary for each of `night_numbers`, in order, counting `within`."""
    whole_nights = set(night_numbers)
    if within != ALL_TIME:
        whole_nights = {night for night in whole_nights if _is_night_within(site, night, within)}

    valid_nights = find_reusable_nights(db, site, whole_nights, rules)
    stored = load_stored_summaries(db, [site.key], valid_nights, rules)
    summaries = {night: summary for (_, night), summary in stored.items()}
    summaries |= compute_night_summaries(db, site, whole_nights - summaries.keys(), rules)
    partial_nights = set(night_numbers) - whole_nights
    summaries |= compute_night_summaries(db, site, partial_nights, rules, within)
    return dict(sorted(summaries.items()))


def find_reusable_nights(
    db: Connection, site: Site, night_numbers: Collection[int], rules: CountRules
) -> set[int]:
    """Return those of `night_numbers` whose stored summaries are valid for `rules`."""
    # In a WHERE clause, the reusable condition would make SQLite scan every site's nights.
    valid_keys, _ = _partition_nights(
        db, SiteFilter([site], rules), nights.c.night.in_(night_numbers)
    )
    return {night for _, night in valid_keys}


def _is_night_within(site: Site, night: int, period: Period) -> bool:
    return get_night_period(site, night, night, period) == get_night_period(site, night, night)


def load_latest_summaries(
    db: Connection, sites_by_key: Mapping[int, Site], settings: CountSettings, now_s: float
) -> dict[tuple[int, str], CountSummary]:
    """Return the summary of each site's current night, by site key and source group.

    In a large fleet, some are as the background job last stored them.
    """
    current_nights = {key: get_current_night(site, now_s) for key, site in sites_by_key.items()}
    utc_night = get_night(now_s, 0)
    query = select(nights.c.site, nights.c.pool, nights.c.night, nights.c.is_stale).where(
        nights.c.pool.in_(SOURCES_BY_GROUP), nights.c.night.between(utc_night - 2, utc_night + 1)
    )
    rows = [row for row in db.execute(query) if row.night == current_nights.get(row.site)]
    recomputed_rows = [row for row in rows if row.is_stale][:_MAX_RECOMPUTED_FOR_FLEET]

    summaries: dict[tuple[int, str], CountSummary] = {}
    for source_group in {row.pool for row in rows}:
        keys = [(row.site, row.night) for row in rows if row.pool == source_group]
        recomputed_keys = [
            (row.site, row.night) for row in recomputed_rows if row.pool == source_group
        ]
        plan = SummaryPlan(
            stored_keys=[key for key in keys if key not in recomputed_keys],
            recomputed_keys=recomputed_keys,
            stale_keys=set(),
        )
        site_filter = SiteFilter(list(sites_by_key.values()), CountRules(settings, source_group))
        for site_night in execute_plan(db, site_filter, plan):
            summaries[site_night.site.key, source_group] = site_night.summary
    return summaries


def list_site_nights(
    db: Connection, site: Site, source_group: SourceGroup, changed_since_s: float = 0
) -> list[int]:
    """Return the nights on which `site` has records, in order."""
    query = select(nights.c.night).filter_by(site=site.key, pool=source_group)
    if changed_since_s > 0:
        query = query.where(nights.c.changed_ns >= min(_MAX_BIGINT, round(changed_since_s * 1e9)))
    return list(db.scalars(query.order_by(nights.c.night)))


def list_recorded_nights(
    db: Connection, site_filter: SiteFilter, night_range: range, limit: int
) -> list[int]:
    """Return up to `limit` nights with listening time on a trusted clock, the latest first."""
    query = (
        select(nights.c.night)
        .where(site_filter.nights_condition, nights.c.is_heard)
        .where(nights.c.night.between(night_range.start, night_range.stop - 1))
        .distinct()
        .order_by(nights.c.night.desc())
        .limit(limit)
    )
    return list(db.scalars(query))


def list_sites_with_records(db: Connection, source_group: SourceGroup) -> list[Site]:
    """Return the active sites that have records in `source_group`, by name."""
    has_nights = select(nights.c.site).filter_by(site=sites.c.key, pool=source_group).exists()
    site_keys = set(db.scalars(select(sites.c.key).where(has_nights)))
    return [site for site in read_active_sites(db) if site.key in site_keys]


def list_source_groups(db: Connection) -> list[SourceGroup]:
    """Return the source groups that have records at an active site, field data first."""
    query = (
        select(nights.c.site)
        .join(sites, sites.c.key == nights.c.site)
        .where(~sites.c.is_removed, sites.c.merged_into.is_(None))
        .limit(1)
    )
    return [
        group
        for group in SOURCES_BY_GROUP
        if db.scalar(query.where(nights.c.pool == group)) is not None
    ]


def build_source_rules(db: Connection, settings: CountSettings, source: str | None) -> CountRules:
    """Return the rules for a source or a source group.

    The default is field data, unless the hub has only records of another group.
    """
    if not source:
        source = next(iter(list_source_groups(db)), "field")
    source_group = GROUP_BY_SOURCE.get(source, "field")
    if source == source_group:
        return CountRules(settings, source_group)
    return CountRules(settings, source_group, source)
