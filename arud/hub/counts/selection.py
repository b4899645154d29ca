"""Parses and validates the filters of an export. A filter that cannot work raises an error."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field
from sqlalchemy import ColumnElement, Connection, Row, case, func, select

from arud.config import ConfigSection, validate_config
from arud.domain.bands import BANDS, Band
from arud.domain.time import HOUR_S
from arud.errors import ArudError
from arud.formats.parsing import parse_utc
from arud.hub.config import CountSettings
from arud.hub.counts import lookup
from arud.hub.counts.periods import ALL_TIME, Period, get_night_period, parse_nights
from arud.hub.counts.queries import list_site_nights
from arud.hub.counts.records import build_origin_condition
from arud.hub.counts.rules import GROUP_BY_SOURCE, SOURCES_BY_GROUP, CountRules
from arud.hub.db.sites import Site, read_active_sites, read_location_keys, read_sites_by_location
from arud.hub.db.tables import hours, origins

_MAX_FILTER_VALUES = 2000
_MAX_RECORDERS_IN_ERROR = 5
_LIST_FILTERS = ("site", "unit", "taxon", "source", "night", "without")
# In a query string, the plus sign of a UTC offset is decoded as a space.
_OFFSET_WITH_SPACE = re.compile(r"(:\d\d(?:\.\d+)?) (\d\d:\d\d)$")


def _parse_timestamp(text: str) -> float:
    try:
        return parse_utc(_OFFSET_WITH_SPACE.sub(r"\1+\2", text))
    except ArudError:
        raise ValueError("expected a time such as 2026-09-21T03:00:00Z") from None


_Timestamp = Annotated[float, BeforeValidator(_parse_timestamp)]
_TextList = Annotated[
    list[Annotated[str, Field(pattern=r"^[^\x00]*$")]], Field(max_length=_MAX_FILTER_VALUES)
]


class Filters(ConfigSection):
    """The query parameters of an export."""

    night: _TextList = Field(default=[])
    site: _TextList = Field(default=[])
    taxon: _TextList = Field(default=[])
    unit: _TextList = Field(default=[])
    source: _TextList = Field(default=[])
    without: _TextList = Field(default=[])
    band: Annotated[Band, BeforeValidator(str.lower)] | None = None
    since: _Timestamp | None = None
    until: _Timestamp | None = None
    updated_since: _Timestamp | None = None
    threshold: float | None = Field(default=None, ge=0, le=1)
    sun_below_deg: float | None = Field(default=None, ge=-90, le=90)


class SelectedNights(NamedTuple):
    """The selected nights of one site and source group that have records."""

    site: Site
    rules: CountRules
    nights: list[int]


@dataclass(frozen=True)
class Selection:
    """Validated filters, with their names resolved."""

    sites: list[Site]
    group_rules: list[CountRules]  # one for each source group, since groups are never added up
    night_ranges: list[range]  # empty for all nights
    period: Period = ALL_TIME
    updated_since_s: float = 0
    taxa: Sequence[str] = ()  # as requested, without their members

    def has_night(self, site: Site, night: int) -> bool:
        """Return whether any part of `night` at `site` is selected."""
        if self.night_ranges and not any(night in nights for nights in self.night_ranges):
            return False
        if self.period == ALL_TIME:
            return True
        start_s, end_s = get_night_period(site, night, night, self.period)
        return start_s < end_s

    def iterate_nights(self, db: Connection) -> Iterator[SelectedNights]:
        """Yield the selected nights of each site and source group that has any."""
        for site in self.sites:
            for rules in self.group_rules:
                stored_nights = list_site_nights(db, site, rules.source_group, self.updated_since_s)
                nights = [night for night in stored_nights if self.has_night(site, night)]
                if nights:
                    yield SelectedNights(site, rules, nights)


def parse_selection(
    db: Connection, parameters: Mapping[str, list[str]], settings: CountSettings
) -> Selection:
    """Return the selection that the query `parameters` describe.

    Raises:
        ArudError: If a parameter is invalid, names something unknown, or cannot be applied.
    """
    values: dict[str, str | list[str]] = dict(parameters)
    for name in parameters.keys() - _LIST_FILTERS:
        values[name] = ",".join(parameters[name])
    filters = validate_config(Filters, values, "filter")
    period = _build_period(filters)
    if filters.sun_below_deg is not None:
        settings = settings.model_copy(update={"sun_below_deg": filters.sun_below_deg})

    sites = lookup.find_sites(db, filters.site) or read_active_sites(db)
    recorders: frozenset[str] = frozenset()
    if filters.unit:
        recorders = frozenset(lookup.find_recorders(db, filters.unit))
    if recorders:
        location_keys = select(origins.c.place).where(origins.c.recorder.in_(recorders))
        recorder_sites = set(read_sites_by_location(db, location_keys).values())
        sites = [site for site in sites if site in recorder_sites]

    requested_taxa = lookup.find_taxa(db, filters.taxon)
    rules = CountRules(
        settings,
        recorders=recorders,
        band=filters.band,
        taxa=lookup.expand_taxa(requested_taxa),
        threshold=filters.threshold,
        excluded_tags=lookup.find_tags(db, filters.without),
    )
    night_ranges = [nights for text in filters.night for nights in parse_nights(text)]
    selection = Selection(
        sites=sites,
        group_rules=_split_by_source_group(rules, filters.source),
        night_ranges=night_ranges,
        period=period,
        updated_since_s=filters.updated_since or 0,
        taxa=requested_taxa,
    )
    if rules.excluded_tags:
        _check_recorders_have_tags(db, selection)
    return selection


def _build_period(filters: Filters) -> Period:
    period = ALL_TIME
    if filters.since is not None:
        period = period._replace(start_s=filters.since)
    if filters.until is not None:
        period = period._replace(end_s=filters.until)
    if period.start_s >= period.end_s:
        raise ArudError("since is not before until, so nothing could be found")
    return period


def parse_sources(values: Sequence[str]) -> set[str]:
    """Return the sources that `values` name. "field" and "all" stand for several."""
    sources_by_name: dict[str, tuple[str, ...]] = {source: (source,) for source in GROUP_BY_SOURCE}
    sources_by_name["field"] = SOURCES_BY_GROUP["field"]
    sources_by_name["all"] = tuple(GROUP_BY_SOURCE)
    sources: set[str] = set()
    for name in lookup.split_names(values):
        if name.lower() not in sources_by_name:
            raise lookup.build_unknown_name_error("source", name, sources_by_name)
        sources.update(sources_by_name[name.lower()])
    return sources


def _split_by_source_group(rules: CountRules, source_names: list[str]) -> list[CountRules]:
    """Return a copy of `rules` for each group of the named sources; by default, field data."""
    requested_sources = parse_sources(source_names) or set(SOURCES_BY_GROUP["field"])
    group_rules = []
    for source_group, group_sources in SOURCES_BY_GROUP.items():
        sources = [source for source in group_sources if source in requested_sources]
        if len(sources) == len(group_sources):
            group_rules.append(replace(rules, source_group=source_group))
        elif sources:
            group_rules.append(replace(rules, source_group=source_group, source=sources[0]))
    return group_rules


def _aggregate_hours_by_recorder(
    db: Connection, selection: Selection, rules: CountRules, *aggregates: ColumnElement[Any]
) -> Iterator[Row[*tuple[Any, ...]]]:
    """Yield a recorder and `aggregates` over its selected hours that have listening time.

    With a night filter, a recorder has one row for each site and range of nights.
    """
    site_periods = [(selection.sites, selection.period)]
    if selection.night_ranges:
        site_periods = [
            ([site], get_night_period(site, nights[0], nights[-1], selection.period))
            for site in selection.sites
            for nights in selection.night_ranges
        ]
    query = (
        select(origins.c.recorder, *aggregates)
        .join_from(hours, origins)
        .where(build_origin_condition(rules), hours.c.listened_s > 0)
        .group_by(origins.c.recorder)
    )
    for sites, period in site_periods:
        yield from db.execute(
            query.where(
                hours.c.place.in_(read_location_keys(db, [site.key for site in sites])),
                hours.c.start_s > period.start_s - HOUR_S,
                hours.c.start_s < period.end_s,
            )
        )


def _check_recorders_have_tags(db: Connection, selection: Selection) -> None:
    """Raise `ArudError` if a selected recorder has no tagged hour to exclude tags from."""
    has_tags = func.max(case((hours.c.is_tagged, 1), else_=0))
    recorders, tagged_recorders = set(), set()
    for rules in selection.group_rules:
        for recorder, is_tagged in _aggregate_hours_by_recorder(db, selection, rules, has_tags):
            recorders.add(recorder)
            if is_tagged:
                tagged_recorders.add(recorder)
    untagged_recorders = sorted(recorders - tagged_recorders)[:_MAX_RECORDERS_IN_ERROR]
    if untagged_recorders:
        raise ArudError(
            f"without: no tagger heard {', '.join(untagged_recorders)}, so its minutes cannot be "
            "told apart; choose other sites, units or nights, or leave this filter out"
        )


def check_threshold(db: Connection, selection: Selection) -> None:
    """Raise `ArudError` if the threshold is below that of a selected recorder.

    Calls below a recorder's own threshold were never sent, so they have no taxon and no time.
    """
    for rules in selection.group_rules:
        if rules.threshold is None:
            continue
        bands = [band for band in BANDS if rules.band in (None, band)]
        aggregates = [func.max(hours.c[f"{band}_threshold"]) for band in bands]
        rows = _aggregate_hours_by_recorder(db, selection, rules, *aggregates)
        for recorder, *thresholds in rows:
            if max(thresholds) > rules.threshold:
                raise ArudError(
                    f"threshold: {recorder} kept only calls of {max(thresholds):g} or more; "
                    "ask for that or higher, or use digests.csv, which can count weaker peaks "
                    "by the hour"
                )
