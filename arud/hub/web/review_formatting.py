"""Formats verdicts for the review pages and for the review API's responses."""

from datetime import UTC, datetime
from typing import TypedDict

from arud.domain.bands import BANDS
from arud.hub.counts.verdicts import (
    IS_CALL,
    REJECTED,
    UNSURE,
    ReviewStatus,
    Verdict,
    get_active_verdicts,
)
from arud.hub.db.sites import Site
from arud.hub.formatting import format_taxon
from arud.hub.review.items import ReviewItem

_KEYWORD_DESCRIPTIONS = {IS_CALL: "a flight call", REJECTED: "not a call", UNSURE: "unsure"}
_STATUS_BADGES: dict[ReviewStatus, str] = {
    "unchecked": "",
    "confirmed": "✓ Confirmed",
    "renamed": "✓ Renamed",
    "rejected": "✕ Rejected",
    "unsure": "? Unsure",
    "disputed": "! Disputed",
}


class CallState(TypedDict):
    """Everything shown for a call that a verdict can change. The keys are part of the API."""

    call: str  # the id
    check: ReviewStatus
    verdict: str | None  # the effective one
    taxon: str  # the label that the call counts under
    detected_as: str
    english: str  # the name of `taxon`
    stamp: str  # the text of the status badge
    lines: list[str]  # the original taxon if it was changed, and each active verdict


def serialize_call_state(item: ReviewItem) -> CallState:
    """Return the review state of a call, for its template and for `review.js`."""
    call = item.call
    return CallState(
        call=call.id,
        check=call.review_status,
        verdict=call.verdict,
        taxon=call.label,
        detected_as=call.detected_as,
        english=format_taxon(call.label),
        stamp=_STATUS_BADGES[call.review_status],
        lines=_format_verdict_lines(item),
    )


def format_verdict(value: str) -> str:
    """Return a verdict's keyword, band or taxon code in English."""
    if value in BANDS:
        return "a call with no name"
    if value in _KEYWORD_DESCRIPTIONS:
        return _KEYWORD_DESCRIPTIONS[value]
    return format_taxon(value)


def format_reviewer(verdict: Verdict) -> str:
    """Return the reviewer's name. Verdicts that were migrated from release 0.1.0 have none."""
    if not verdict.made_s:
        return "Someone"
    return verdict.reviewer


def format_review_time(verdict: Verdict, site: Site | None, include_time: bool = True) -> str:
    """Return when `verdict` was given, in the time zone of `site` or else in UTC."""
    if not verdict.made_s:
        return "before the hub's upgrade"
    if site is None:
        review_time = datetime.fromtimestamp(verdict.made_s, UTC)
    else:
        review_time = site.to_local_time(verdict.made_s)
    if include_time:
        return f"{review_time.day} {review_time:%b %Y, %H:%M %Z}"
    return f"{review_time.day} {review_time:%b}"


def _format_verdict_lines(item: ReviewItem) -> list[str]:
    call = item.call
    lines = []
    if call.label != call.detected_as:
        lines.append(f"Detected as {format_taxon(call.detected_as)}")
    active_verdicts = get_active_verdicts(call.verdicts)
    has_disagreement = len({verdict.verdict for verdict in active_verdicts}) > 1
    is_shown_by_badge = len(active_verdicts) == 1 and call.review_status != "unchecked"
    for verdict in active_verdicts:
        line = format_reviewer(verdict)
        if not is_shown_by_badge:
            line += f": {format_verdict(verdict.verdict)}"
        if verdict.settles and has_disagreement:
            line += " (settled)"
        line += f", {format_review_time(verdict, item.site, include_time=False)}"
        if verdict.note:
            line += f" “{verdict.note}”"
        lines.append(line)
    return lines
