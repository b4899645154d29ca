"""Paginates a night's calls for review, grouped by taxon and site.

A call's position does not depend on its verdict, so giving verdicts and then following the cursor
to the next page skips no call.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from sqlalchemy import Connection

from arud.hub.counts.rules import CountRules
from arud.hub.db.sites import Site
from arud.hub.review.items import ReviewItem, read_night_items
from arud.hub.review.rarity import TaxonOccurrence

PAGE_SIZE = 60
_BEST_CALL_COUNT = 6  # of each taxon that is not rare
_MAX_SITES_PER_PAGE = 8  # the whole night is read for each

CallFilter = Literal[
    "best", "all", "unchecked", "sample", "unsure", "disputed", "confirmed", "rejected"
]


class Cursor(NamedTuple):
    """The position at which a page starts: an occurrence, and a call of that occurrence."""

    occurrence_index: int = 0
    item_index: int = 0


@dataclass(frozen=True)
class AlbumQuery:
    """Selects one page of an album.

    Attributes:
        includes_renamed: Whether a renamed call is also listed under its new taxon. It is always
            listed under the detector's taxon.
        local_hour: If not None, only calls in this hour of the site's local time are listed.
    """

    night: int
    rules: CountRules
    call_filter: CallFilter
    cursor: Cursor
    includes_renamed: bool
    local_hour: int | None


class ItemGroup(NamedTuple):
    """The calls of one occurrence on a page."""

    occurrence: TaxonOccurrence
    items: list[ReviewItem]


class UnlistedCalls(NamedTuple):
    """Calls that digests have counted, but that have not arrived individually."""

    occurrence: TaxonOccurrence
    call_count: int


@dataclass
class AlbumPage:
    """One page of an album. `next_cursor` is None on the last page."""

    groups: list[ItemGroup] = field(default_factory=list)
    unlisted: list[UnlistedCalls] = field(default_factory=list)
    next_cursor: Cursor | None = None


def read_album_page(
    db: Connection, occurrences: list[TaxonOccurrence], query: AlbumQuery
) -> AlbumPage:
    """Return up to `PAGE_SIZE` calls of `occurrences`, in their order, from `query.cursor` on."""
    page = AlbumPage()
    capacity = PAGE_SIZE
    items_by_site: dict[Site, list[ReviewItem]] = {}
    for occurrence_index in range(query.cursor.occurrence_index, len(occurrences)):
        occurrence = occurrences[occurrence_index]
        if not _can_match(occurrence, query.call_filter):
            continue
        is_new_site = occurrence.site not in items_by_site
        if capacity == 0 or (is_new_site and len(items_by_site) == _MAX_SITES_PER_PAGE):
            page.next_cursor = Cursor(occurrence_index)
            break
        if is_new_site:
            items_by_site[occurrence.site] = _read_site_items(db, occurrence.site, query)
        site_items = items_by_site[occurrence.site]

        detected_items = [item for item in site_items if item.call.detected_as == occurrence.taxon]
        unlisted_count = occurrence.counts.detected - len(detected_items)
        if query.local_hour is None and unlisted_count > 0:
            page.unlisted.append(UnlistedCalls(occurrence, unlisted_count))

        items = _order_items(detected_items, occurrence, query.call_filter)
        if query.includes_renamed and query.call_filter != "sample":
            items += [item for item in site_items if _is_renamed_to(item, occurrence.taxon)]
        indices = _find_visible_indices(items, occurrence_index, query)
        if indices:
            page_items = [items[index] for index in indices[:capacity]]
            page.groups.append(ItemGroup(occurrence, page_items))
        if len(indices) > capacity:
            page.next_cursor = Cursor(occurrence_index, indices[capacity])
            break
        capacity -= len(indices)
    return page


def _can_match(occurrence: TaxonOccurrence, call_filter: CallFilter) -> bool:
    """Return False if the counts show that no call matches, which saves reading the night."""
    counts = occurrence.counts
    known_counts = {
        "unsure": counts.unsure,
        "disputed": counts.disputed,
        "rejected": counts.rejected,
    }
    return call_filter not in known_counts or known_counts[call_filter] > 0


def _read_site_items(db: Connection, site: Site, query: AlbumQuery) -> list[ReviewItem]:
    items = read_night_items(db, site, query.night, query.rules)
    if query.local_hour is None:
        return items
    return [item for item in items if site.to_local_time(item.utc_s).hour == query.local_hour]


def _order_items(
    items: list[ReviewItem], occurrence: TaxonOccurrence, call_filter: CallFilter
) -> list[ReviewItem]:
    """Select and sort `items` by the criteria that no verdict changes."""
    if call_filter == "sample":
        shuffle_keys = {
            item.call.id: item.clip.shuffle_key
            for item in items
            if item.clip and item.clip.is_sampled
        }
        sampled_items = [item for item in items if item.call.id in shuffle_keys]
        return sorted(sampled_items, key=lambda item: shuffle_keys[item.call.id])
    ranked_items = sorted(
        items, key=lambda item: (not item.call.rarity, item.clip is None, -item.ranking_score)
    )
    if call_filter == "best" and not occurrence.is_rare:
        return ranked_items[: occurrence.out_of_range_count + _BEST_CALL_COUNT]
    return ranked_items


def _is_renamed_to(item: ReviewItem, taxon: str) -> bool:
    return item.call.review_status == "renamed" and item.call.label == taxon


def _find_visible_indices(
    items: list[ReviewItem], occurrence_index: int, query: AlbumQuery
) -> list[int]:
    """Return the indices of the `items` that are past the cursor and have the requested status."""
    first_index = 0
    if occurrence_index == query.cursor.occurrence_index:
        first_index = query.cursor.item_index
    indices = range(first_index, len(items))
    return [index for index in indices if _has_status(items[index], query.call_filter)]


def _has_status(item: ReviewItem, call_filter: CallFilter) -> bool:
    if call_filter in ("best", "all", "sample"):
        return True
    if call_filter == "confirmed":
        return item.call.review_status in ("confirmed", "renamed")
    return item.call.review_status == call_filter
