"""Stores batches of messages. One that cannot be stored goes to the dead letter table."""

import time
import uuid
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from itertools import batched
from typing import NamedTuple

from sqlalchemy import Connection, Engine, select
from sqlalchemy.exc import DataError

from arud.hub.db.statements import upsert_rows
from arud.hub.db.tables import counters, dead_letters, units
from arud.hub.fleet.commands import record_reply
from arud.hub.ingest.clips import record_missing_clip, store_clip_message
from arud.hub.ingest.locations import ReportedLocation, resolve_sites
from arud.hub.ingest.missing_ranges import record_deleted_ranges
from arud.hub.ingest.sequenced import IngestCounts, ParsedMessage, store_sequenced_messages
from arud.hub.ingest.statuses import record_name_conflict, store_status
from arud.hub.ingest.validation import InboundMessage, InvalidMessageError, parse_message
from arud.protocol.messages import ClipMessage, Reply, SequencedMessage, StatusMessage

_DEAD_LETTER_COUNTER = "set aside"  # the name of a stored row of `counters`
_MAX_DEAD_LETTERS = 1000
_MAX_DEAD_LETTER_BYTES = 2000
_MAX_TOPIC_LENGTH = 200
_MAX_REASON_LENGTH = 300
_JOURNAL_HISTORY_LENGTH = 10
_IMPORT_BATCH_SIZE = 200


class _DeadLetter(NamedTuple):
    message: InboundMessage
    reason: str


class Intake:
    """Validates messages and stores them idempotently. No message content can make it raise."""

    def __init__(self, engine: Engine, clock: Callable[[], float] = time.time) -> None:
        self._engine = engine
        self._clock = clock
        self._recent_journals_by_unit: dict[str, deque[str]] = defaultdict(
            lambda: deque(maxlen=_JOURNAL_HISTORY_LENGTH)
        )

    def store_batch(
        self, messages: Sequence[InboundMessage], is_provisional: bool = False
    ) -> IngestCounts:
        """Commit `messages`, and return the numbers of new sequenced messages and calls.

        Args:
            messages: Messages of any kind, in order of arrival.
            is_provisional: Whether an import built the messages from records that their unit had
                not yet serialized. The unit may later send other messages with the same `seq`.
        """
        try:
            with self._engine.begin() as connection:
                return self._store_messages(connection, messages, is_provisional)
        except DataError, OverflowError, ValueError:  # a value that the database cannot hold
            return self._isolate_rejected_messages(messages, is_provisional)

    def _isolate_rejected_messages(
        self, messages: Sequence[InboundMessage], is_provisional: bool
    ) -> IngestCounts:
        """Retry a failed batch one message at a time, and dead-letter each that fails alone."""
        counts = IngestCounts()
        if len(messages) > 1:
            for message in messages:
                counts += self.store_batch([message], is_provisional)
        else:
            dead_letter = _DeadLetter(messages[0], "the database refused a value in it")
            with self._engine.begin() as connection:
                _store_dead_letters(connection, [dead_letter], self._clock())
        return counts

    def _store_messages(
        self, connection: Connection, messages: Sequence[InboundMessage], is_provisional: bool
    ) -> IngestCounts:
        now_s = self._clock()
        sequenced_messages: list[ParsedMessage] = []
        rejected_messages: list[_DeadLetter] = []
        reported_locations: list[ReportedLocation] = []
        for inbound in messages:
            if not inbound.payload:  # an empty payload clears a retained message
                continue
            try:
                message = parse_message(inbound)
            except InvalidMessageError as error:
                rejected_messages.append(_DeadLetter(inbound, str(error)))
                continue
            match message:
                case SequencedMessage():
                    sequenced_messages.append(ParsedMessage(message, inbound.payload))
                case StatusMessage():
                    store_status(connection, message, inbound.is_retained, now_s)
                    reported_locations.append(ReportedLocation.from_message(message))
                    if message.online:
                        self._detect_name_conflict(connection, message, now_s)
                case ClipMessage():
                    store_clip_message(connection, message)
                case Reply():
                    record_reply(connection, message)
                    record_missing_clip(connection, message)
                    record_deleted_ranges(connection, message, now_s)
        resolve_sites(connection, reported_locations)
        _store_dead_letters(connection, rejected_messages, now_s)
        return store_sequenced_messages(connection, sequenced_messages, now_s, is_provisional)

    def _detect_name_conflict(
        self, connection: Connection, status: StatusMessage, now_s: float
    ) -> None:
        """Record a conflict if `status` returns to an earlier journal, as one unit never does."""
        recent_journals = self._recent_journals_by_unit[status.unit]
        if recent_journals and recent_journals[-1] == status.journal:
            return
        if status.journal in recent_journals:
            record_name_conflict(connection, status.unit, now_s)
        recent_journals.append(status.journal)


def import_journal(
    engine: Engine,
    messages: Iterable[tuple[str, bytes]],
    provisional_messages: Iterable[tuple[str, bytes]],
) -> IngestCounts:
    """Store a journal that was read from a unit's SD card.

    Args:
        messages: The topic and payload of each message that the unit serialized.
        provisional_messages: The same for records that it had not yet serialized. If the unit
            later sends those records, they still count once.
    """
    intake = Intake(engine)
    counts = IngestCounts()
    for pairs, is_provisional in ((messages, False), (provisional_messages, True)):
        inbound_messages = (InboundMessage(topic, payload) for topic, payload in pairs)
        for batch in batched(inbound_messages, _IMPORT_BATCH_SIZE, strict=False):
            counts += intake.store_batch(batch, is_provisional)
    return counts


def _store_dead_letters(
    connection: Connection, rejected_messages: list[_DeadLetter], now_s: float
) -> None:
    """Count `rejected_messages`, keep the newest for inspection, and flag their units."""
    if not rejected_messages:
        return
    rows = [
        {
            "id": uuid.uuid4().hex,
            "utc_s": now_s,
            "topic": message.topic[:_MAX_TOPIC_LENGTH],
            "reason": reason[:_MAX_REASON_LENGTH].replace("\0", ""),
            "payload": message.payload[:_MAX_DEAD_LETTER_BYTES],
        }
        for message, reason in rejected_messages[-_MAX_DEAD_LETTERS:]
    ]
    connection.execute(dead_letters.insert(), rows)
    ids_newest_first = select(dead_letters.c.id).order_by(dead_letters.c.utc_s.desc())
    is_excess = dead_letters.c.id.not_in(ids_newest_first.limit(_MAX_DEAD_LETTERS))
    connection.execute(dead_letters.delete().where(is_excess))

    upsert_rows(
        connection,
        counters,
        [{"name": _DEAD_LETTER_COUNTER, "count": len(rejected_messages)}],
        count=lambda new: new["count"] + counters.c["count"],
    )
    unit_names = {message.topic_parts.unit for message, _ in rejected_messages}
    connection.execute(units.update().where(units.c.unit.in_(unit_names)).values(garbled_s=now_s))
