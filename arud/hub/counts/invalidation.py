"""Maintains the `nights` table: which nights have records, and whose summaries are stale.

Whatever changes a night's counts calls `record_changes` or `invalidate_nights` in the same
transaction. Both also delete the night's segments, from which `references.py` finds out whether
the change affects other nights.
"""

import math
import time
from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import BigInteger, ColumnElement, Connection, bindparam, func, select, tuple_

from arud.domain.time import HOUR_S
from arud.hub.config import CountSettings
from arud.hub.counts.rules import GROUP_BY_SOURCE, SourceGroup
from arud.hub.db.sites import Site, read_location_keys, read_sites_by_location
from arud.hub.db.statements import upsert_rows
from arud.hub.db.tables import calls, hours, night_segments, nights, origins

_DELETE_SEGMENTS = night_segments.delete().where(
    night_segments.c.site == bindparam("site_key"),
    night_segments.c.pool == bindparam("source_group"),
    night_segments.c.night == bindparam("night"),
    night_segments.c.through_s > bindparam("change_s"),
)


class RecordChange(NamedTuple):
    """A time at which a location's records were added, changed or deleted."""

    location_key: int
    source: str
    utc_s: float
    is_recorded: bool = False  # there is listening time, with a trusted clock
    is_digest: bool = False


class _NightKey(NamedTuple):
    site_key: int
    source_group: SourceGroup
    night: int


def build_hour_changes(
    location_key: int, source: str, start_s: float, is_recorded: bool
) -> list[RecordChange]:
    """Return changes at the start, middle and end of an hour, since noon's is in two nights."""
    return [
        RecordChange(location_key, source, start_s + 30, is_digest=True),
        RecordChange(location_key, source, start_s + HOUR_S / 2, is_recorded=is_recorded),
        RecordChange(location_key, source, start_s + HOUR_S - 30, is_digest=True),
    ]


def read_hour_changes(db: Connection, *conditions: ColumnElement[bool]) -> list[RecordChange]:
    """Return the changes that adding or deleting the matching rows of `hours` causes."""
    is_recorded = (hours.c.listened_s > 0) & (origins.c.clock == "trusted")
    query = (
        select(
            hours.c.place,
            origins.c.source,
            hours.c.start_s,
            is_recorded.label("is_recorded"),
        )
        .join(origins)
        .where(*conditions)
    )
    changes = []
    for row in db.execute(query):
        changes += build_hour_changes(row.place, row.source, row.start_s, row.is_recorded)
    return changes


def record_changes(db: Connection, changes: Iterable[RecordChange]) -> None:
    """Add the nights of `changes` to `nights`, and mark every affected night stale."""
    distinct_changes = set(changes)
    if not distinct_changes:
        return
    sites_by_location = read_sites_by_location(
        db, {change.location_key for change in distinct_changes}
    )
    is_recorded: dict[_NightKey, bool] = {}
    earliest_s: dict[_NightKey, float] = {}
    for change in distinct_changes:
        site = sites_by_location[change.location_key]
        key = _NightKey(site.key, GROUP_BY_SOURCE[change.source], site.get_night(change.utc_s))
        is_recorded[key] = change.is_recorded or is_recorded.get(key, False)
        change_s = -math.inf if change.is_digest else change.utc_s
        earliest_s[key] = min(change_s, earliest_s.get(key, math.inf))

    changed_ns = time.time_ns()
    rows = [
        {
            "site": key.site_key,
            "pool": key.source_group,
            "night": key.night,
            "is_heard": is_recorded[key],
            "changed_ns": changed_ns,
            "is_stale": True,
        }
        for key in is_recorded
    ]
    upsert_rows(
        db,
        nights,
        rows,
        is_heard=lambda new: new.is_heard | nights.c.is_heard,
        changed_ns=lambda new: new.changed_ns,
        is_stale=lambda new: new.is_stale,
    )
    # A call that no digest covers yet leaves the segments as they are.
    db.execute(
        _DELETE_SEGMENTS, [key._asdict() | {"change_s": earliest_s[key]} for key in earliest_s]
    )


def invalidate_nights(db: Connection, *conditions: ColumnElement[bool]) -> None:
    """Mark the matching rows of `nights` stale, after a change to their records."""
    changed_ns = mark_summaries_stale(db, *conditions)
    changed_nights = select(*nights.primary_key).filter_by(is_stale=True, changed_ns=changed_ns)
    db.execute(
        night_segments.delete().where(tuple_(*night_segments.primary_key).in_(changed_nights))
    )


def mark_summaries_stale(db: Connection, *conditions: ColumnElement[bool]) -> int:
    """Mark the matching rows of `nights` stale, and return their new `changed_ns`."""
    changed_ns = time.time_ns()
    db.execute(nights.update().where(*conditions).values(changed_ns=changed_ns, is_stale=True))
    return changed_ns


def delete_nights(db: Connection, site_key: int, *conditions: ColumnElement[bool]) -> None:
    """Delete the site's matching rows of `nights`, and have its references rebuilt without them."""
    deletion = nights.delete().filter_by(site=site_key).where(*conditions)
    for source_group in set(db.scalars(deletion.returning(nights.c.pool))):
        is_in_group = (nights.c.site == site_key) & (nights.c.pool == source_group)
        last_night = db.scalar(select(func.max(nights.c.night)).where(is_in_group))
        invalidate_nights(db, is_in_group, nights.c.night == last_night)


def invalidate_changed_settings(db: Connection, settings: CountSettings) -> None:
    """Mark stale the nights that were summarized with other `settings`, or other taxa."""
    invalidate_nights(db, ~nights.c.is_stale, nights.c.rules != settings.summary_key)


def rebuild_site_nights(db: Connection, site_key: int) -> None:
    """Rebuild a site's rows of `nights`, after a change to its locations or its coordinates."""
    db.execute(nights.delete().filter_by(site=site_key))
    location_keys = read_location_keys(db, [site_key])
    minute_number = calls.c.utc_ms.op("/", return_type=BigInteger)(60_000).label("minute_number")
    call_minutes = (
        select(calls.c.place, origins.c.source, minute_number)
        .join(origins, origins.c.key == calls.c.origin)
        .where(calls.c.place.in_(location_keys))
        .distinct()
    )
    call_changes = [
        RecordChange(row.place, row.source, 60 * row.minute_number)
        for row in db.execute(call_minutes)
    ]
    record_changes(db, call_changes + read_hour_changes(db, hours.c.place.in_(location_keys)))


def find_recorder_sites(db: Connection, recorder: str) -> set[Site]:
    """Return the sites at which `recorder` has records."""
    return set(
        read_sites_by_location(db, select(origins.c.place).filter_by(recorder=recorder)).values()
    )
