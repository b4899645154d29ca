"""Finds sequence numbers that a unit has sent and the database lacks, and requests them again.

Requests back off exponentially. A range is recorded as lost when the unit no longer has it, or
after too many failed attempts.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from sqlalchemy import Connection, Row, func, select

from arud.domain.time import HOUR_S
from arud.hub.db.keys import CLIPS, MESSAGES, SequenceKind, compute_journal_key
from arud.hub.db.statements import upsert_rows
from arud.hub.db.tables import journals, lost_ranges, received_messages, units
from arud.hub.fleet.commands import build_command
from arud.hub.fleet.units import UnitRow
from arud.hub.ingest.sequences import PRIMARY_VARIANT
from arud.protocol.messages import MAX_RANGES, Command, Reply, ResendClipsRequest, ResendRequest
from arud.protocol.ranges import SeqRange, find_missing_ranges


class _Backoff(NamedTuple):
    multiplier: int
    max_delay_s: float


_INITIAL_DELAY_S = 5
_BACKOFF_BY_KIND = {
    MESSAGES: _Backoff(multiplier=2, max_delay_s=600),
    CLIPS: _Backoff(multiplier=4, max_delay_s=6 * HOUR_S),  # may need the next day's upload quota
}
_MAX_BACKOFF_EXPONENT = 20
_MAX_FAILED_ATTEMPTS = 12  # about an hour for messages, and a day and a half for clips
_INVALID_RESPONSE_PENALTY = 4  # the failed attempts that one dead-lettered response counts as
_REQUEST_LIFETIME_S = 600
_JOURNAL_BATCH_SIZE = 200


@dataclass(frozen=True, kw_only=True)
class _JournalState:
    """A row of `journals`, joined with its unit.

    Attributes:
        complete_through: Every sequence number up to this one is stored or lost.
        missing_count: How many were missing at the last check.
        request_count: The requests that have been made since the last progress.
        failed_attempts: Those of the requests that the unit should have been able to satisfy.
        requested_s: The time of the last request; 0 if the unit was offline at the last check.
        due_s: The time of the next check.
        last_rejection_s: When a message from the unit was last dead-lettered, or 0.
    """

    key: int
    unit: UnitRow
    journal_id: str
    kind: SequenceKind
    oldest_seq: int
    sent_through: int
    complete_through: int
    missing_count: int
    request_count: int
    failed_attempts: int
    requested_s: float
    due_s: float
    last_rejection_s: float

    @classmethod
    def from_row(cls, row: Row[Any]) -> Self:
        return cls(
            key=row.key,
            unit=UnitRow.from_row(row),
            journal_id=row.journal,
            kind=row.kind,
            oldest_seq=row.oldest_seq,
            sent_through=row.sent_through,
            complete_through=row.complete_through,
            missing_count=row.missing,
            request_count=row.asks,
            failed_attempts=row.strikes,
            requested_s=row.asked_s,
            due_s=row.due_s,
            last_rejection_s=row.garbled_s or 0,
        )


def build_resend_commands(connection: Connection, now_s: float) -> Iterator[tuple[str, Command]]:
    """Check the incomplete journals that are due, and yield each unit's name and command."""
    unit_columns = [column for column in units.c if column.name != "unit"]
    query = (
        select(journals, *unit_columns)
        .join(units, units.c.unit == journals.c.unit)
        .where(journals.c.complete_through < journals.c.sent_through, journals.c.due_s <= now_s)
        .order_by(journals.c.key)
        .limit(_JOURNAL_BATCH_SIZE)
    )
    for row in connection.execute(query).all():
        journal = _JournalState.from_row(row)
        if not _claim_journal(connection, journal, now_s):
            continue
        missing_ranges = _check_journal(connection, journal, now_s)
        if missing_ranges and journal.unit.is_online:
            yield journal.unit.name, _build_resend_command(journal, missing_ranges, now_s)


def count_missing_messages(connection: Connection) -> Counter[str]:
    """Count, by unit, the messages that the last check found missing and that have not come since.

    The stored count alone is stale, since the next check can be many minutes away.
    """
    query = select(journals).where(journals.c.missing > 0, journals.c.kind == MESSAGES)
    counts: Counter[str] = Counter()
    for row in connection.execute(query).all():
        expected_range = (row.complete_through + 1, row.sent_through)
        missing_ranges = _read_missing_ranges(connection, row.key, expected_range)
        counts[row.unit] += min(row.missing, _count_sequence_numbers(missing_ranges))
    return counts


def record_deleted_ranges(connection: Connection, reply: Reply, now_s: float) -> None:
    """Record as lost the missing messages and clips that `reply` says the unit no longer has."""
    unit_row = connection.execute(select(units).filter_by(unit=reply.unit)).first()
    if not reply.journal or unit_row is None:
        return
    if UnitRow.from_row(unit_row).has_name_conflict(now_s):
        return  # the other unit of this name may still have them
    deleted_ranges_by_kind: dict[SequenceKind, list[SeqRange]] = {
        MESSAGES: reply.gone,
        CLIPS: reply.gone_clips,
    }
    for kind, deleted_ranges in deleted_ranges_by_kind.items():
        if not deleted_ranges:
            continue
        key = compute_journal_key(reply.unit, reply.journal, kind)
        sent_through = connection.scalar(select(journals.c.sent_through).filter_by(key=key)) or 0
        for first_seq, last_seq in deleted_ranges:
            _record_deleted_range(connection, key, (first_seq, min(last_seq, sent_through)))
        connection.execute(journals.update().filter_by(key=key).values(due_s=0))


def retry_abandoned_ranges(connection: Connection) -> None:
    """Make the ranges whose attempts ran out missing again.

    The hub calls this when it starts, since an upgrade or a repaired broker may let them arrive.
    """
    journal_keys = select(lost_ranges.c.key).filter_by(is_gone=False)
    update = journals.update().where(journals.c.key.in_(journal_keys))
    connection.execute(update.values(complete_through=0, asks=0, strikes=0, due_s=0))
    connection.execute(lost_ranges.delete().filter_by(is_gone=False))


def _claim_journal(connection: Connection, journal: _JournalState, now_s: float) -> bool:
    """Advance `due_s`. Return False if another collector has done so, and will make the request."""
    update = journals.update().filter_by(key=journal.key, due_s=journal.due_s)
    return connection.execute(update.values(due_s=now_s + _INITIAL_DELAY_S)).rowcount > 0


def _build_resend_command(journal: _JournalState, ranges: list[SeqRange], now_s: float) -> Command:
    request: ResendRequest | ResendClipsRequest
    if journal.kind == MESSAGES:
        request = ResendRequest(journal=journal.journal_id, ranges=ranges[:MAX_RANGES])
    else:
        request = ResendClipsRequest(journal=journal.journal_id, ranges=ranges[:MAX_RANGES])
    return build_command(request, now_s + _REQUEST_LIFETIME_S)


def _check_journal(connection: Connection, journal: _JournalState, now_s: float) -> list[SeqRange]:
    """Update the journal's progress and next check, and return the ranges that are missing."""
    first_seq = journal.complete_through + 1
    last_deleted_seq = min(journal.sent_through, journal.oldest_seq - 1)
    _record_deleted_range(connection, journal.key, (first_seq, last_deleted_seq))
    expected_range = (first_seq, journal.sent_through)
    missing_ranges = _read_missing_ranges(connection, journal.key, expected_range)

    request_count = 0
    failed_attempts = 0
    if 0 < journal.missing_count <= _count_sequence_numbers(missing_ranges):  # no progress
        request_count = min(journal.request_count + 1, _MAX_BACKOFF_EXPONENT)
        failed_attempts = journal.failed_attempts + _count_new_failures(journal, now_s)
    if failed_attempts >= _MAX_FAILED_ATTEMPTS:
        # Abandon only the numbers that were already missing at the last request.
        abandoned_ranges = _truncate_ranges(missing_ranges[:MAX_RANGES], journal.missing_count)
        _record_lost_ranges(connection, journal.key, abandoned_ranges, is_deleted=False)
        missing_ranges = _read_missing_ranges(connection, journal.key, expected_range)
        request_count = 0
        failed_attempts = 0

    complete_through = journal.sent_through
    if missing_ranges:
        first_missing_seq, _ = missing_ranges[0]
        complete_through = first_missing_seq - 1
    backoff = _BACKOFF_BY_KIND[journal.kind]
    delay_s = min(_INITIAL_DELAY_S * backoff.multiplier**request_count, backoff.max_delay_s)
    values = {
        "complete_through": complete_through,
        "missing": _count_sequence_numbers(missing_ranges),
        "asks": request_count,
        "strikes": failed_attempts,
        "asked_s": now_s if journal.unit.is_online else 0,
        "due_s": now_s + delay_s,
    }
    connection.execute(journals.update().filter_by(key=journal.key).values(values))
    return missing_ranges


def _count_new_failures(journal: _JournalState, now_s: float) -> int:
    """Return the failed attempts to add for the last request, which brought no progress.

    A request does not fail while the unit is unreachable, or has a backlog to send first.
    """
    if not journal.requested_s or journal.unit.is_silent(now_s):
        return 0
    if journal.kind == MESSAGES and journal.last_rejection_s >= journal.requested_s:
        return _INVALID_RESPONSE_PENALTY
    status = journal.unit.parse_status()
    if status.backlog or "broker" in status.problems:
        return 0
    return 1


def _count_sequence_numbers(ranges: list[SeqRange]) -> int:
    return sum(last_seq - first_seq + 1 for first_seq, last_seq in ranges)


def _truncate_ranges(ranges: list[SeqRange], max_count: int) -> list[SeqRange]:
    """Return the ranges that cover the first `max_count` sequence numbers of `ranges`."""
    truncated_ranges = []
    remaining_count = max_count
    for first_seq, last_seq in ranges:
        if remaining_count <= 0:
            break
        truncated_ranges.append((first_seq, min(last_seq, first_seq + remaining_count - 1)))
        remaining_count -= last_seq - first_seq + 1
    return truncated_ranges


def _read_missing_ranges(
    connection: Connection, journal_key: int, expected_range: SeqRange
) -> list[SeqRange]:
    """Return the parts of `expected_range` that are neither stored nor recorded as lost."""
    first_seq, last_seq = expected_range
    if first_seq > last_seq:
        return []
    # The difference between `seq` and its rank is constant within a run of consecutive numbers.
    seq = received_messages.c.seq
    runs = (
        select(seq, (seq - func.row_number().over(order_by=seq)).label("run"))
        .filter_by(key=journal_key, variant=PRIMARY_VARIANT)
        .where(seq.between(first_seq, last_seq))
        .subquery()
    )
    stored_query = select(func.min(runs.c.seq), func.max(runs.c.seq)).group_by(runs.c.run)
    lost_query = select(lost_ranges.c.first, lost_ranges.c.last).filter_by(key=journal_key)
    known_ranges: list[SeqRange] = []
    for query in (stored_query, lost_query):
        known_ranges += [(first, last) for first, last in connection.execute(query)]
    return list(find_missing_ranges(expected_range, sorted(known_ranges)))


def _record_deleted_range(connection: Connection, journal_key: int, deleted: SeqRange) -> None:
    """Record as lost whatever is missing from a range that the unit no longer has."""
    missing_ranges = _read_missing_ranges(connection, journal_key, deleted)
    _record_lost_ranges(connection, journal_key, missing_ranges, is_deleted=True)


def _record_lost_ranges(
    connection: Connection, journal_key: int, ranges: list[SeqRange], is_deleted: bool
) -> None:
    rows = [
        {"key": journal_key, "first": first_seq, "last": last_seq, "is_gone": is_deleted}
        for first_seq, last_seq in ranges
    ]
    upsert_rows(connection, lost_ranges, rows)
