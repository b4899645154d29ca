"""Marks the records of nights as bad or removed, and undoes that."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, func, select

from arud.domain.formatting import format_count
from arud.domain.time import HOUR_S, night_to_date
from arud.errors import ArudError
from arud.hub.counts.invalidation import invalidate_nights
from arud.hub.counts.periods import get_night_period
from arud.hub.counts.rules import GROUP_BY_SOURCE, SOURCES_BY_GROUP, SourceGroup
from arud.hub.db.marks import ALL_UNITS, Mark, MarkKind, delete_marks, read_marks, store_marks
from arud.hub.db.sites import Site, find_merged_sites, read_all_sites
from arud.hub.db.tables import hours, locations, marks, nights, origins

_MAX_SITES_NAMED_IN_MESSAGE = 3
_EFFECT_BY_KIND: dict[MarkKind, str] = {
    "bad": "out of every rate, though still listed",
    "removed": "out of every count and export",
}


class MarkedNight(NamedTuple):
    """A night on which a user has marked records as bad or removed."""

    site_name: str
    night: int
    source_group: str
    kind: MarkKind
    reason: str


class _Selection(NamedTuple):
    """The nights of one named site. If it is merged, only its own records are selected."""

    site: Site
    effective_site: Site  # the one that it counts for, which defines the nights
    site_keys: list[int]  # of `site` and the sites merged into it
    night_range: range
    source_groups: Collection[SourceGroup]


class _Extent(NamedTuple):
    """The time from the first to the last selected hour of a timeline, or of a site's units."""

    timeline_id: int
    site_key: int
    source_group: SourceGroup
    start_s: float
    end_s: float


def read_marked_nights(connection: Connection) -> list[MarkedNight]:
    """Return the bad and removed nights, sorted by site name and night."""
    sites_by_key = {site.key: site for site in read_all_sites(connection)}
    all_marks = read_marks(connection)
    commands = {(mark.site_key, mark.number) for mark in all_marks}
    marked_nights = set()
    for mark in all_marks:
        site = sites_by_key[mark.site_key]
        effective_site = sites_by_key[site.merged_into or site.key]
        if (effective_site.key, mark.number) in commands:  # it was given after the merge
            site = effective_site
        marked_nights.add(
            MarkedNight(
                site_name=site.name,
                night=effective_site.get_night(mark.anchor_s),
                source_group=mark.source_group,
                kind=mark.kind,
                reason=mark.reason,
            )
        )
    return sorted(marked_nights)


def mark_nights(
    connection: Connection,
    selected_sites: list[Site],
    night_range: range,
    source_groups: Collection[SourceGroup],
    kind: MarkKind,
    reason: str,
) -> str:
    """Mark the selected records, and return a message. Empty `source_groups` selects them all."""
    number = 1 + (connection.scalar(select(func.max(marks.c.number))) or 0)
    night_count = 0
    has_removals = False
    for selection in _build_selections(connection, selected_sites, night_range, source_groups):
        new_marks = list(_build_marks(connection, selection, kind, reason, number))
        store_marks(connection, new_marks)
        _invalidate_selection(connection, selection)
        night_count += _count_nights(selection, new_marks)
        selected_marks = _read_selected_marks(connection, selection)
        has_removals |= any(mark.kind == "removed" for mark in selected_marks)

    description = _describe_selection(selected_sites, night_range)
    if not night_count:
        raise ArudError(f"there are no records for {description}; a night has its evening's date")
    effect = _EFFECT_BY_KIND[kind]
    if kind == "bad" and has_removals:
        effect += "; what was removed stays removed"
    return (
        f"{format_count(night_count, 'night')} with records, {description}: "
        f"{effect}. `arud hub night restore` undoes this."
    )


def restore_nights(
    connection: Connection,
    selected_sites: list[Site],
    night_range: range,
    source_groups: Collection[SourceGroup],
) -> str:
    """Undo the last command that marked each selected night, and return a message."""
    restored_count = 0
    still_marked_count = 0
    for selection in _build_selections(connection, selected_sites, night_range, source_groups):
        latest_marks = _select_latest_marks(selection, _read_selected_marks(connection, selection))
        delete_marks(connection, latest_marks)
        _invalidate_selection(connection, selection)
        restored_count += _count_nights(selection, latest_marks)
        still_marked_count += _count_nights(selection, _read_selected_marks(connection, selection))

    description = _describe_selection(selected_sites, night_range)
    if not restored_count:
        raise ArudError(f"nothing is marked or removed for {description}")
    outcome = "counted again"
    if still_marked_count:
        outcome = (
            f"the last mark is undone, and {format_count(still_marked_count, 'night')} kept "
            "another. `arud hub night` lists it, and restoring again undoes it"
        )
    return f"{format_count(restored_count, 'night')}, {description}: {outcome}."


def _build_selections(
    connection: Connection,
    selected_sites: list[Site],
    night_range: range,
    source_groups: Collection[SourceGroup],
) -> Iterator[_Selection]:
    sites_by_key = {site.key: site for site in read_all_sites(connection)}
    for site in selected_sites:
        merged_sites = find_merged_sites(site, sites_by_key.values())
        yield _Selection(
            site=site,
            effective_site=sites_by_key[site.merged_into or site.key],
            site_keys=[site.key, *(merged.key for merged in merged_sites)],
            night_range=night_range,
            source_groups=source_groups or list(SOURCES_BY_GROUP),
        )


def _build_marks(
    connection: Connection, selection: _Selection, kind: MarkKind, reason: str, number: int
) -> Iterator[Mark]:
    """Yield a mark for each extent on each selected night that has records."""
    site = selection.effective_site
    query = select(nights.c.pool, nights.c.night).where(
        _build_nights_condition(selection), nights.c.pool.in_(selection.source_groups)
    )
    recorded_nights = {(row.pool, row.night) for row in connection.execute(query)}
    for extent in _read_extents(connection, selection):
        for night in range(site.get_night(extent.start_s), site.get_night(extent.end_s - 1) + 1):
            if (extent.source_group, night) not in recorded_nights:
                continue
            start_s, end_s = get_night_period(site, night, night)
            yield Mark(
                timeline_id=extent.timeline_id,
                site_key=extent.site_key,
                source_group=extent.source_group,
                start_s=start_s,
                end_s=end_s,
                anchor_s=(max(start_s, extent.start_s) + min(end_s, extent.end_s)) / 2,
                kind=kind,
                reason=reason,
                number=number,
            )


def _read_extents(connection: Connection, selection: _Selection) -> Iterator[_Extent]:
    """Yield an extent for the units of each site, and for each recording and each dated boot."""
    night_range = selection.night_range
    start_s, end_s = get_night_period(selection.effective_site, night_range[0], night_range[-1])
    is_at_site = locations.c.site.in_(selection.site_keys)
    unit_sources = select(locations.c.site, origins.c.source).join(origins).distinct()
    for row in connection.execute(unit_sources.where(is_at_site, origins.c.source != "file")):
        yield _Extent(ALL_UNITS, row.site, GROUP_BY_SOURCE[row.source], start_s, end_s)

    is_dated_boot = origins.c.boot.is_not(None) & (origins.c.clock == "trusted")
    keys = (hours.c.line, locations.c.site, origins.c.source)
    timelines = (
        select(*keys, func.min(hours.c.start_s), func.max(hours.c.start_s) + HOUR_S)
        .join_from(hours, origins)
        .join(locations, locations.c.key == hours.c.place)
        .where(is_at_site, (origins.c.source == "file") | is_dated_boot)
        .where(hours.c.start_s > start_s - HOUR_S, hours.c.start_s < end_s)
        .group_by(*keys)
    )
    for timeline_id, site_key, source, first_s, last_s in connection.execute(timelines):
        yield _Extent(timeline_id, site_key, GROUP_BY_SOURCE[source], first_s, last_s)


def _read_selected_marks(connection: Connection, selection: _Selection) -> list[Mark]:
    night_range = selection.night_range
    start_s, end_s = get_night_period(selection.effective_site, night_range[0], night_range[-1])
    return read_marks(
        connection,
        marks.c.site.in_(selection.site_keys),
        marks.c.pool.in_(selection.source_groups),
        marks.c.anchor_s >= start_s,
        marks.c.anchor_s < end_s,
    )


def _select_latest_marks(selection: _Selection, selected_marks: list[Mark]) -> list[Mark]:
    """Return the marks of each night's last command, preferring one on the named site itself."""
    marks_by_night = defaultdict(list)
    for mark in selected_marks:
        night = selection.effective_site.get_night(mark.anchor_s)
        marks_by_night[mark.source_group, night].append(mark)
    latest_marks = []
    for night_marks in marks_by_night.values():
        own_marks = [mark for mark in night_marks if mark.site_key == selection.site.key]
        latest_number = max(mark.number for mark in own_marks or night_marks)
        latest_marks += [mark for mark in night_marks if mark.number == latest_number]
    return latest_marks


def _count_nights(selection: _Selection, selected_marks: list[Mark]) -> int:
    return len({selection.effective_site.get_night(mark.anchor_s) for mark in selected_marks})


def _build_nights_condition(selection: _Selection, margin_nights: int = 0) -> ColumnElement[bool]:
    first_night = selection.night_range[0] - margin_nights
    last_night = selection.night_range[-1] + margin_nights
    is_at_site = nights.c.site == selection.effective_site.key
    return is_at_site & nights.c.night.between(first_night, last_night)


def _invalidate_selection(connection: Connection, selection: _Selection) -> None:
    """Include the adjacent nights, since a correction can move a marked recording across noon."""
    invalidate_nights(connection, _build_nights_condition(selection, margin_nights=1))


def _describe_selection(selected_sites: list[Site], night_range: range) -> str:
    dates = str(night_to_date(night_range[0]))
    if len(night_range) > 1:
        dates += f" to {night_to_date(night_range[-1])}"
    if len(selected_sites) > _MAX_SITES_NAMED_IN_MESSAGE:
        return f"{dates} at {len(selected_sites)} sites"
    return f"{dates} at {', '.join(site.name for site in selected_sites)}"
