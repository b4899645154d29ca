"""Notifies of calls of watched taxa, with a link to a clip where possible."""

from collections.abc import Iterator

from sqlalchemy import Connection

from arud.domain.formatting import format_count
from arud.domain.taxonomy import get_taxon
from arud.hub.counts.queries import SiteNight
from arud.hub.counts.rules import CountRules
from arud.hub.formatting import format_local_time, format_taxon
from arud.hub.notifications.outbox import Notification
from arud.hub.report.document import build_page_url, get_public_site_name
from arud.hub.review.clip_requests import get_missing_clips, request_clips
from arud.hub.review.items import ReviewItem, read_night_items
from arud.hub.review.rarity import read_rare_calls

_CLIP_TIMEOUT_S = 300  # after the first call, the notification is sent without a clip


class WatchListMonitor:
    """Produces at most one notification for each taxon, site and night.

    Args:
        codes: The watched taxa. A group includes its members.
        hub_url: The base of links.
    """

    def __init__(self, codes: list[str], hub_url: str) -> None:
        self._watched_codes = frozenset(codes)
        self._hub_url = hub_url
        self._requested_items: dict[str, ReviewItem] = {}  # by subject, while its clip is awaited

    def check_sites(
        self,
        db: Connection,
        tonight: list[SiteNight],
        rules: CountRules,
        known_subjects: set[str],
        now_s: float,
    ) -> Iterator[Notification]:
        """Yield the notifications that are ready. This may request clips, and commit `db`."""
        for site_night in tonight:
            subjects_by_taxon = self._find_new_subjects(db, site_night, rules, known_subjects)
            if not subjects_by_taxon:
                continue
            night_items = read_night_items(db, site_night.site, site_night.night, rules)
            for taxon, subject in subjects_by_taxon.items():
                items = [item for item in night_items if _matches_taxon(item, taxon)]
                if items and not self._poll_clip_request(db, subject, items, now_s):
                    self._requested_items.pop(subject, None)
                    yield self._build_notification(subject, taxon, items, site_night)

    def _find_new_subjects(
        self, db: Connection, site_night: SiteNight, rules: CountRules, known_subjects: set[str]
    ) -> dict[str, str]:
        """Return the subject of each watched taxon that has calls but no notification yet."""
        if not self._watched_codes:
            return {}
        labels = {label for label, count in site_night.summary.taxa.items() if count.calls}
        rare_calls = read_rare_calls(db, site_night.site, site_night.night, rules)
        labels.update(call.rarity for call in rare_calls)
        subjects_by_taxon = {}
        for taxon in sorted(filter(self._is_watched, labels)):
            subject = f"watch/{site_night.night}/{site_night.site.key}/{taxon}"
            if subject not in known_subjects:
                subjects_by_taxon[taxon] = subject
        return subjects_by_taxon

    def _is_watched(self, label: str) -> bool:
        taxon = get_taxon(label)
        return taxon is not None and not self._watched_codes.isdisjoint(taxon.lineage)

    def _poll_clip_request(
        self, db: Connection, subject: str, items: list[ReviewItem], now_s: float
    ) -> bool:
        """Request a clip once if no item has one, and return whether to keep waiting for it."""
        best_item = _select_best_item(items)
        if best_item.clip:
            return False
        if subject not in self._requested_items:
            self._requested_items[subject] = best_item
            request_clips(db, [best_item], "(watch list)", now_s)
            db.commit()
        first_received_s = min(item.call.updated_s for item in items)
        if now_s - first_received_s >= _CLIP_TIMEOUT_S:
            return False
        missing_clips = get_missing_clips(db, [self._requested_items[subject]], now_s)
        return any(missing_clip.is_pending for missing_clip in missing_clips.values())

    def _build_notification(
        self, subject: str, taxon: str, items: list[ReviewItem], site_night: SiteNight
    ) -> Notification:
        best_item = _select_best_item(items)
        call, site, summary = best_item.call, best_item.site, site_night.summary
        title = f"{format_taxon(taxon)} at {get_public_site_name(site, summary.recorders)}"
        review_status = "unchecked"
        if taxon not in summary.taxa:
            review_status = "unchecked, and out of range"
        elif summary.taxa[taxon].confirmed:
            review_status = "confirmed"
        link_label = "Listen" if best_item.clip else "No clip has come yet"
        text = (
            f"{title}, {format_local_time(site, call.utc_ms / 1000)}: "
            f"{format_count(len(items), 'call')} so far ({review_status}). "
            f"{link_label}: {self._hub_url}/{build_page_url('review', call=call.id)}"
        )
        return Notification(
            subject=subject, topic="watch", title=title, heading="On your watch list", text=text
        )


def _matches_taxon(item: ReviewItem, taxon: str) -> bool:
    """Return whether the call counts under `taxon`, or has it as a rarity that awaits review."""
    call = item.call
    if call.rarity == taxon and call.review_status == "unchecked":
        return True
    return call.label == taxon and call.review_status != "rejected"


def _select_best_item(items: list[ReviewItem]) -> ReviewItem:
    """Return the highest-ranked item, preferring those that have a clip."""
    return max(items, key=lambda item: (item.clip is not None, item.ranking_score))
