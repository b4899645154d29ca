"""Searches past verdicts, and finds the calls that they apply to."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, case, func, select

from arud.domain.taxonomy import resolve_label
from arud.domain.time import DAY_S
from arud.hub.counts.verdicts import (
    CALL_MATCH_TOLERANCE_MS,
    DISPUTED,
    UNSURE,
    CallKey,
    Verdict,
    find_matching_indices,
    get_effective_verdict,
    read_verdicts,
)
from arud.hub.db.labels import list_taxon_labels
from arud.hub.db.sites import Site, read_sites_by_location
from arud.hub.db.tables import calls, origins, verdicts


class CallReference(NamedTuple):
    """Identifies a call that a verdict matches. Its recorder may have been removed."""

    id: str
    site: Site
    detected_as: str
    call_key: CallKey

    @property
    def utc_ms(self) -> int:
        """The Unix time of the call, in milliseconds."""
        return self.call_key.utc_ms


def search_verdicts(
    db: Connection,
    *,
    reviewer: str = "",
    value: str = "",
    note_text: str = "",
    offset: int = 0,
    limit: int | None = None,
) -> list[Verdict]:
    """Return the matching verdicts, including undone ones, the latest first.

    Args:
        reviewer: If not empty, the exact name of the reviewer.
        value: If not empty, the taxon code or keyword that the reviewer gave.
        note_text: If not empty, a case-insensitive substring of the note.
    """
    query = select(verdicts).order_by(verdicts.c.made_s.desc(), verdicts.c.id)
    if reviewer:
        query = query.where(verdicts.c.reviewer == reviewer)
    if value:
        aliases = [label for label in list_taxon_labels(db) if resolve_label(label) == value]
        query = query.where(verdicts.c.verdict.in_([value, *aliases]))
    if note_text:
        query = query.where(verdicts.c.note.icontains(note_text, autoescape=True))
    return [Verdict.from_row(row) for row in db.execute(query.offset(offset).limit(limit))]


def list_reviewers(db: Connection) -> list[str]:
    """Return the sorted names of everyone who has given a verdict."""
    names = db.scalars(select(verdicts.c.reviewer).distinct())
    return sorted(name for name in names if name)


def find_matching_calls(db: Connection, history: Sequence[Verdict]) -> list[list[CallReference]]:
    """Return the calls that match each verdict of `history`, the nearest first.

    A verdict matches no call if a later analysis of the audio found none at its time.
    """
    # One query for a recorder's day costs less than one for each verdict.
    verdicts_by_day: dict[tuple[str, int], list[Verdict]] = defaultdict(list)
    for verdict in history:
        verdicts_by_day[verdict.recorder, verdict.utc_ms // (1000 * DAY_S)].append(verdict)
    sites_by_recorder = {
        recorder: read_sites_by_location(db, select(origins.c.place).filter_by(recorder=recorder))
        for recorder in {verdict.recorder for verdict in history}
    }
    calls_by_verdict_id = {}
    for (recorder, _), day_verdicts in verdicts_by_day.items():
        times_ms = [verdict.utc_ms for verdict in day_verdicts]
        candidates = _read_calls(db, sites_by_recorder[recorder], min(times_ms), max(times_ms))
        for verdict in day_verdicts:
            indices = find_matching_indices(candidates, verdict.call_key)
            calls_by_verdict_id[verdict.id] = [candidates[index] for index in indices]
    return [calls_by_verdict_id[verdict.id] for verdict in history]


def find_disputed_call_ids(db: Connection, limit: int) -> list[str]:
    """Return the ids of up to `limit` calls that await an owner's verdict, the latest first."""
    call_ids: list[str] = []
    for verdict in _read_conflicting_verdicts(db):
        if len(call_ids) == limit:
            break
        if not _is_disputed(db, verdict):
            continue
        [matching_calls] = find_matching_calls(db, [verdict])
        if matching_calls and matching_calls[0].id not in call_ids:
            call_ids.append(matching_calls[0].id)
    return call_ids


def _read_calls(
    db: Connection, sites_by_location: dict[int, Site], first_ms: int, last_ms: int
) -> list[CallReference]:
    """Return the calls that can match verdicts from `first_ms` through `last_ms`, by time."""
    query = (
        select(
            calls.c.id,
            calls.c.place,
            calls.c.utc_ms,
            calls.c.band,
            func.coalesce(calls.c.taxon, calls.c.band).label("detected_as"),
            origins.c.recorder,
            case((origins.c.source == "file", origins.c.line)).label("timeline_id"),
        )
        .join(origins, origins.c.key == calls.c.origin)
        .where(
            calls.c.place.in_(sites_by_location),
            calls.c.utc_ms >= first_ms - CALL_MATCH_TOLERANCE_MS,
            calls.c.utc_ms <= last_ms + CALL_MATCH_TOLERANCE_MS,
        )
        .order_by(calls.c.utc_ms)
    )
    return [
        CallReference(
            id=row.id,
            site=sites_by_location[row.place],
            detected_as=resolve_label(row.detected_as),
            call_key=CallKey(
                utc_ms=row.utc_ms, band=row.band, recorder=row.recorder, timeline_id=row.timeline_id
            ),
        )
        for row in db.execute(query).all()
    ]


def _read_conflicting_verdicts(db: Connection) -> list[Verdict]:
    """Return the verdicts that differ from another reviewer's earlier one, the latest first."""
    earlier = verdicts.alias()
    conflicts = select(earlier.c.id).where(
        earlier.c.recorder == verdicts.c.recorder,
        earlier.c.utc_ms.between(
            verdicts.c.utc_ms - CALL_MATCH_TOLERANCE_MS, verdicts.c.utc_ms + CALL_MATCH_TOLERANCE_MS
        ),
        earlier.c.made_s < verdicts.c.made_s,
        earlier.c.reviewer != verdicts.c.reviewer,
        earlier.c.verdict.not_in([verdicts.c.verdict, UNSURE]),
    )
    # With EXISTS, PostgreSQL would compare each of a recorder's verdicts with every other.
    has_conflict = conflicts.limit(1).scalar_subquery().is_not(None)
    query = (
        select(verdicts)
        .where(has_conflict, verdicts.c.undone_s.is_(None))
        .order_by(verdicts.c.made_s.desc())
    )
    return [Verdict.from_row(row) for row in db.execute(query)]


def _is_disputed(db: Connection, verdict: Verdict) -> bool:
    """Return whether the call that `verdict` applies to is currently disputed."""
    candidates = read_verdicts(db, {verdict.recorder}, verdict.utc_ms, verdict.utc_ms)
    call_history = [other for other in candidates if other.call_key.is_match(verdict.call_key)]
    return get_effective_verdict(call_history) == DISPUTED
