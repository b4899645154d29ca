"""Finds the minutes and calls that users have marked as bad or removed."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import ColumnElement, Connection

from arud.domain.time import HOUR_S
from arud.hub.counts.records import StoredHour
from arud.hub.counts.rules import SourceGroup
from arud.hub.db.marks import ALL_UNITS, Mark, MarkKind, read_marks
from arud.hub.db.origins import Origin
from arud.hub.db.sites import Site, read_own_site_keys, select_merged_site_keys
from arud.hub.db.tables import marks


class MarkIndex:
    """The marks of one site and period, by the records that they apply to."""

    def __init__(
        self, db: Connection, site: Site, source_group: SourceGroup, start_s: float, end_s: float
    ) -> None:
        # Hours are read whole, so they can extend beyond the period.
        is_in_period = (marks.c.end_s > start_s - HOUR_S) & (marks.c.start_s < end_s + HOUR_S)
        self._marks_by_timeline: dict[int, list[Mark]] = defaultdict(list)
        for mark in read_site_marks(db, site, source_group, is_in_period):
            self._marks_by_timeline[mark.timeline_id].append(mark)
        self._site_keys_by_location = {}
        if ALL_UNITS in self._marks_by_timeline:
            self._site_keys_by_location = read_own_site_keys(db, site)

    def find_marked_minutes(
        self,
        stored_hours: Sequence[StoredHour],
        midpoints_s: NDArray[np.float64],
        kind: MarkKind | None = None,
    ) -> NDArray[np.bool_]:
        """Return whether each of `midpoints_s` (hour, minute) has a mark of `kind`, or of any."""
        is_marked = np.zeros(midpoints_s.shape, bool)
        for index, hour in enumerate(stored_hours):
            for mark in self._find_marks(hour.origin):
                if kind in (None, mark.kind):
                    times_s = midpoints_s[index]
                    is_marked[index] |= (mark.start_s <= times_s) & (times_s < mark.end_s)
        return is_marked

    def is_removed(self, origin: Origin, utc_s: float) -> bool:
        """Return whether what `origin` recorded at `utc_s` is removed."""
        if not self._marks_by_timeline:
            return False
        return any(
            mark.kind == "removed" and mark.start_s <= utc_s < mark.end_s
            for mark in self._find_marks(origin)
        )

    def _find_marks(self, origin: Origin) -> list[Mark]:
        own_marks = self._marks_by_timeline.get(origin.timeline_id, [])
        if origin.source == "file":
            return own_marks
        site_key = self._site_keys_by_location.get(origin.location_key)
        unit_marks = self._marks_by_timeline.get(ALL_UNITS, [])
        return own_marks + [mark for mark in unit_marks if mark.site_key == site_key]


def read_site_marks(
    db: Connection, site: Site, source_group: SourceGroup, *conditions: ColumnElement[bool]
) -> list[Mark]:
    """Return the marks of `site` and of the sites merged into it, oldest first."""
    is_at_site = marks.c.site.in_(select_merged_site_keys(site))
    return read_marks(db, is_at_site, marks.c.pool == source_group, *conditions)


def read_bad_night_reasons(db: Connection, site: Site, source_group: SourceGroup) -> dict[int, str]:
    """Return the reasons, joined by semicolons, of each night that has records marked as bad."""
    reasons_by_night: dict[int, set[str]] = defaultdict(set)
    for mark in read_site_marks(db, site, source_group, marks.c.kind == "bad"):
        reasons_by_night[site.get_night(mark.anchor_s)].add(mark.reason)
    return {night: "; ".join(sorted(reasons)) for night, reasons in reasons_by_night.items()}


def read_nights_with_removals(db: Connection, site: Site, source_group: SourceGroup) -> set[int]:
    """Return the nights from which any records of `site` are removed."""
    removals = read_site_marks(db, site, source_group, marks.c.kind == "removed")
    return {site.get_night(mark.anchor_s) for mark in removals}
