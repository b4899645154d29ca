"""Reads calls together with their sites and clips, as they are presented for review."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, select

from arud.errors import ArudError
from arud.hub.config import CountSettings
from arud.hub.counts.periods import get_night_period
from arud.hub.counts.queries import load_night_summaries
from arud.hub.counts.records import StoredCall, read_records
from arud.hub.counts.rules import GROUP_BY_SOURCE, CountRules
from arud.hub.db.sites import Site, read_location_keys, read_sites_by_location
from arud.hub.db.tables import calls, origins
from arud.hub.review.clips import StoredClip, read_clips_by_call_id
from arud.hub.review.media import VIEWPORTS, Zoom

_MAX_BASS_HZ = 500
_MAX_SEARCHED_NIGHTS = 5
# Calls just outside a period are read too, or their verdicts and clips would match calls inside.
_PERIOD_MARGIN_S = 1


class UnknownCallError(ArudError):
    """The hub has no call with a requested id."""


class ReviewItem(NamedTuple):
    """A call with its site, and with its clip if the hub has one."""

    call: StoredCall
    site: Site
    clip: StoredClip | None

    @property
    def utc_s(self) -> float:
        """The Unix time of the call."""
        return self.call.utc_ms / 1000

    @property
    def night(self) -> int:
        """The night of the call at its site."""
        return self.site.get_night(self.utc_s)

    @property
    def zoom(self) -> Zoom:
        """The zoom of the call's band, unless the call is above that band's viewport."""
        if self.call.freq_hz > VIEWPORTS[self.call.band].max_hz:
            return "whole"
        return self.call.band

    @property
    def needs_bass(self) -> bool:
        """Whether the usual high-pass filter of playback would remove the call."""
        return self.call.freq_hz < _MAX_BASS_HZ

    @property
    def ranking_score(self) -> float:
        """The estimated probability that this is a call, and of its taxon if it has one."""
        return self.call.confidence * (self.call.taxon_confidence or 1)


def read_items(
    db: Connection, site: Site, start_s: float, end_s: float, rules: CountRules
) -> list[ReviewItem]:
    """Return the calls at `site` from `start_s` up to `end_s`, sorted by time."""
    location_keys = read_location_keys(db, [site.key])
    _, stored_calls = read_records(
        db, location_keys, start_s - _PERIOD_MARGIN_S, end_s + _PERIOD_MARGIN_S, rules
    )
    clips_by_call_id = read_clips_by_call_id(db, stored_calls)
    return [
        ReviewItem(call=call, site=site, clip=clips_by_call_id.get(call.id))
        for call in stored_calls
        if start_s <= call.utc_ms / 1000 < end_s
    ]


def read_night_items(db: Connection, site: Site, night: int, rules: CountRules) -> list[ReviewItem]:
    """Return the calls at `site` during `night`, sorted by time."""
    start_s, end_s = get_night_period(site, night, night)
    return read_items(db, site, start_s, end_s, rules)


def find_items_by_id(db: Connection, call_ids: Collection[str]) -> list[ReviewItem]:
    """Return the calls with `call_ids`, in that order and without duplicates.

    Unknown ids are omitted, and so are the calls of removed recorders.
    """
    query = (
        select(calls.c.place, calls.c.utc_ms, origins.c.source)
        .join(origins, origins.c.key == calls.c.origin)
        .where(calls.c.id.in_(call_ids))
    )
    rows = db.execute(query).all()
    sites_by_location = read_sites_by_location(db, {row.place for row in rows})
    times_by_group: dict[tuple[Site, int, str], list[float]] = defaultdict(list)
    for row in rows:
        site = sites_by_location[row.place]
        utc_s = row.utc_ms / 1000
        times_by_group[site, site.get_night(utc_s), row.source].append(utc_s)

    items_by_id = {}
    for (site, _, source), times_s in times_by_group.items():
        rules = CountRules(CountSettings(), GROUP_BY_SOURCE[source], source)
        end_s = max(times_s) + 0.001  # exclusive, so 1 ms after the last call
        for item in read_items(db, site, min(times_s), end_s, rules):
            items_by_id[item.call.id] = item
    return [items_by_id[call_id] for call_id in dict.fromkeys(call_ids) if call_id in items_by_id]


def get_items_by_id(db: Connection, call_ids: Collection[str]) -> list[ReviewItem]:
    """Return the same as `find_items_by_id`, but raise `UnknownCallError` for an omitted id."""
    items = find_items_by_id(db, call_ids)
    known_ids = {item.call.id for item in items}
    for call_id in call_ids:
        if call_id not in known_ids:
            raise UnknownCallError(
                f"there is no call {call_id}; if its audio was imported again, load the page again"
            )
    return items


def find_best_clips(
    db: Connection, site: Site, nights: list[int], taxon: str, rules: CountRules, limit: int = 3
) -> list[ReviewItem]:
    """Return up to `limit` calls of `taxon` that have clips: confirmed first, none rejected.

    Only the `nights` with the most confirmed calls, and then the most calls, are searched.
    """
    summaries = load_night_summaries(db, site, nights, rules)
    counts = {
        night: summary.taxa[taxon] for night, summary in summaries.items() if taxon in summary.taxa
    }
    best_nights = sorted(counts, key=lambda night: (-counts[night].confirmed, -counts[night].calls))
    items = []
    for night in best_nights[:_MAX_SEARCHED_NIGHTS]:
        for item in read_night_items(db, site, night, rules):
            if item.clip and item.call.label == taxon and item.call.review_status != "rejected":
                items.append(item)
        if len(items) >= limit:
            break
    items.sort(key=lambda item: (not _is_confirmed(item), -item.ranking_score))
    return items[:limit]


def _is_confirmed(item: ReviewItem) -> bool:
    """Return whether a reviewer gave the call the label that it counts under."""
    return item.call.review_status in ("confirmed", "renamed")
