"""Queries on a journal database's messages: delivery state, eviction and permanent losses."""

import json
import math
from collections.abc import Iterable, Iterator
from itertools import islice

from arud.domain.time import HOUR_S, floor_to_hour
from arud.protocol.messages import MAX_RANGES, LossCounts, SequencedMessage, SequenceState
from arud.protocol.ranges import SeqRange, find_missing_ranges
from arud.unit.journal.database import MESSAGE_CURSOR_KEY, JournalDatabase
from arud.unit.journal.repository import adjust_call_count
from arud.unit.journal.rows import Journal, StoredMessage
from arud.unit.journal.schema import MAX_KEY
from arud.unit.journal.serializer import MESSAGE_KINDS, deserialize_message, serialize_message

NO_LIMIT = -1  # for SQLite's LIMIT

_LOSS_KEY = "lost"  # each database stores its own loss, so that it stays reported
_EVICTION_BATCH_SIZE = 300  # a delete needs disk space too


def insert_message(
    database: JournalDatabase, journal: Journal, kind: str, utc_s: float, message: SequencedMessage
) -> None:
    """Store `message` as the newest of `journal`."""
    values = serialize_message(kind, utc_s, message)
    values["seq"] = journal.base_key + message.seq
    database.insert_row("messages", values)
    sql = "UPDATE journals SET newest_seq = ? WHERE number = ?"
    database.execute(sql, message.seq, journal.number)


def iter_messages(
    database: JournalDatabase, key_range: SeqRange = (0, MAX_KEY), limit: int = NO_LIMIT
) -> Iterator[StoredMessage]:
    """Yield up to `limit` messages in `key_range` (inclusive), in order."""
    sql = "SELECT * FROM messages WHERE seq BETWEEN ? AND ? ORDER BY seq LIMIT ?"
    return map(deserialize_message, database.execute(sql, *key_range, limit))


def list_messages_after(
    database: JournalDatabase, kind: str, key: int, limit: int
) -> list[StoredMessage]:
    """Return up to `limit` messages of `kind` that follow `key`, in order."""
    sql = "SELECT * FROM messages WHERE seq > ? AND kind = ? ORDER BY seq LIMIT ?"
    return [deserialize_message(row) for row in database.fetch_rows(sql, key, kind, limit)]


def get_newest_digest_key(database: JournalDatabase) -> int:
    """Return the key of the newest digest, or 0 if there is none."""
    return database.fetch_value("SELECT max(seq) FROM messages WHERE kind = 'digest'") or 0


def find_deleted_ranges(
    database: JournalDatabase, journal: Journal, ranges: list[SeqRange]
) -> list[SeqRange]:
    """Return the parts of `ranges` of `seq` that `journal` no longer has, up to `MAX_RANGES`."""
    sql = (
        "SELECT seq - ?1, seq - ?1 FROM messages WHERE seq BETWEEN ?1 + ?2 AND ?1 + ?3 ORDER BY seq"
    )
    missing_ranges: list[SeqRange] = []
    for first, last in ranges:
        stored_ranges = database.execute(sql, journal.base_key, first, last)
        remaining_count = MAX_RANGES - len(missing_ranges)
        missing_ranges += islice(find_missing_ranges((first, last), stored_ranges), remaining_count)
    return missing_ranges


def count_unsent_messages(database: JournalDatabase) -> int:
    """Return the number of messages that the broker has not acknowledged."""
    sql = "SELECT count(*) FROM messages WHERE seq > ? AND kind = ?"
    return sum(database.fetch_value(sql, database.acked_keys[kind], kind) for kind in MESSAGE_KINDS)


def list_sequence_states(database: JournalDatabase) -> list[SequenceState]:
    """Return which messages each journal has, and has delivered, oldest journal first."""
    first_unsent_key = _get_first_unsent_key(database)
    sql = "SELECT seq FROM messages WHERE seq BETWEEN ? AND ? ORDER BY seq LIMIT 1"
    states = []
    for journal in database.list_journals():
        oldest_key = database.fetch_value(sql, *journal.key_range)
        oldest_seq = journal.newest_seq + 1
        if oldest_key:
            oldest_seq = oldest_key - journal.base_key
        last_sent_seq = min(journal.newest_seq, first_unsent_key - journal.base_key - 1)
        states.append(
            SequenceState(
                journal=journal.id,
                oldest_seq=oldest_seq,
                sent_through=int(max(0, last_sent_seq)),
                clips_sent=journal.clips_sent,
            )
        )
    return states


def evict_oldest_messages(database: JournalDatabase, include_unsent: bool = False) -> bool:
    """Delete a batch of the oldest messages and their records. Return whether there were any.

    SQLite reuses the freed pages, so the file stops growing. Sent messages are deleted first. With
    `include_unsent`, detections follow, and digests last, since they are small and hold the counts.
    """
    # The newest message and rows always stay, because the next keys are derived from them.
    max_key = (database.fetch_value("SELECT max(seq) FROM messages") or 0) - 1
    max_sent_key = min(_get_first_unsent_key(database) - 1, max_key)
    if _evict_batch(database, max_sent_key, include_digests=True):
        return True
    if not include_unsent:
        return False
    if _evict_batch(database, max_key, include_digests=False):
        return True
    return _evict_batch(database, max_key, include_digests=True)


def get_loss(database: JournalDatabase) -> LossCounts | None:
    """Return the calls and messages that `database` has permanently lost, if any."""
    return database.get_metadata(_LOSS_KEY, LossCounts)


def record_loss(database: JournalDatabase, loss: LossCounts) -> None:
    """Add `loss` to the database's stored total."""
    database.set_metadata(_LOSS_KEY, sum_losses([get_loss(database), loss]))


def sum_losses(losses: Iterable[LossCounts | None]) -> LossCounts | None:
    """Return the total of `losses`, or None if it is certain that nothing was lost."""
    actual_losses = [loss for loss in losses if loss and loss != LossCounts()]
    if not actual_losses:
        return None
    return LossCounts(
        calls=sum(loss.calls for loss in actual_losses),
        messages=sum(loss.messages for loss in actual_losses),
        is_exact=all(loss.is_exact for loss in actual_losses),
    )


def describe_loss(loss: LossCounts | None) -> str:
    """Return a clause that tells a user how many calls were lost."""
    if loss is None or (loss.is_exact and not loss.calls):
        return "no call was lost"
    if loss.is_exact:
        return f"{loss.calls:,} calls were lost"
    if loss.calls:
        return f"at least {loss.calls:,} calls were lost"
    return "calls may have been lost"


def _get_first_unsent_key(database: JournalDatabase) -> float:
    """Return the key of the oldest unacknowledged message, or infinity if there is none."""
    sql = "SELECT seq FROM messages WHERE seq > ? AND kind = ? ORDER BY seq LIMIT 1"
    keys = [database.fetch_value(sql, database.acked_keys[kind], kind) for kind in MESSAGE_KINDS]
    return min(key or math.inf for key in keys)


def _evict_batch(database: JournalDatabase, max_key: float, include_digests: bool) -> bool:
    condition = (
        "seq IN (SELECT seq FROM messages WHERE seq <= ? AND (? OR kind = 'detections') LIMIT ?)"
    )
    parameters = (max_key, include_digests, _EVICTION_BATCH_SIZE)
    rows = database.fetch_rows(
        f"SELECT seq, kind, payload FROM messages WHERE {condition}", *parameters
    )
    if not rows:
        return False
    database.execute(f"DELETE FROM messages WHERE {condition}", *parameters)
    _delete_old_records(database)

    unsent_rows = [row for row in rows if row["seq"] > database.acked_keys[row["kind"]]]
    if unsent_rows:
        payloads = (json.loads(row["payload"]) for row in unsent_rows)
        call_count = sum(len(payload.get("detections", [])) for payload in payloads)
        record_loss(database, LossCounts(calls=call_count, messages=len(unsent_rows)))
    return True


def _delete_old_records(database: JournalDatabase) -> None:
    """Delete the spans and peaks that precede all remaining detections and undigested hours."""
    oldest_needed_s = database.fetch_value(
        "SELECT min(utc_s) FROM (SELECT hour_s AS utc_s FROM undigested UNION ALL"
        " SELECT * FROM (SELECT utc_s FROM messages WHERE kind = 'detections' LIMIT 1) UNION ALL"
        " SELECT * FROM (SELECT utc_s FROM messages ORDER BY seq DESC LIMIT 1))"
    )
    cutoff_s = floor_to_hour(oldest_needed_s) - HOUR_S
    condition = (
        "utc_s < ? AND trust != 0 AND (id < ? OR NOT is_call) AND id < (SELECT max(id) FROM peaks)"
    )
    parameters = (cutoff_s, database.get_metadata_strict(MESSAGE_CURSOR_KEY, int, default=0))
    call_count = database.fetch_value(
        f"SELECT count(*) FROM peaks WHERE {condition} AND is_call", *parameters
    )
    database.execute(f"DELETE FROM peaks WHERE {condition}", *parameters)
    database.execute(
        "DELETE FROM spans WHERE utc_s < ? AND trust != 0 AND id < (SELECT max(id) FROM spans)",
        cutoff_s,
    )
    adjust_call_count(database, -call_count)
