"""Chooses which of the journal's messages to send next.

Each kind of message in each journal database forms a queue, which is sent strictly in order.
"""

import time
from collections import defaultdict, deque
from dataclasses import dataclass, field
from functools import partial

from arud.protocol.messages import build_topic
from arud.protocol.ranges import SeqRange
from arud.unit.journal.database import JournalDatabase
from arud.unit.journal.messages import (
    count_unsent_messages,
    find_deleted_ranges,
    get_newest_digest_key,
    iter_messages,
    list_messages_after,
)
from arud.unit.journal.rows import Journal
from arud.unit.journal.serializer import MESSAGE_KINDS
from arud.unit.journal.store import JournalStore

_INITIAL_RETRY_DELAY_S = 5
_MAX_RETRY_DELAY_S = 600


@dataclass(frozen=True)
class OutboundMessage:
    """A message to publish.

    Attributes:
        kind: "detections", "digest", "clip", "discovery" and so on, where handling depends on it.
        database_id: For the first delivery of a stored message, the database that contains it.
        row_key: Its key in that database. It is 0 for every other message.
    """

    topic: str
    payload: bytes
    retain: bool = False
    kind: str = ""
    database_id: str = ""
    row_key: int = 0


@dataclass
class _QueueState:
    in_flight_keys: deque[int] = field(default_factory=deque)
    paused_until_s: float = 0.0
    retry_delay_s: float = _INITIAL_RETRY_DELAY_S


class Outbox:
    """Tracks one connection's messages. The next connection resends any left unacknowledged."""

    def __init__(self, store: JournalStore) -> None:
        self._store = store
        self._queues: dict[tuple[str, str], _QueueState] = defaultdict(_QueueState)
        self._resend_ranges: dict[str, list[SeqRange]] = {}  # by journal id

    def take_messages(
        self, max_count: int, kinds: tuple[str, ...] = MESSAGE_KINDS
    ) -> list[OutboundMessage]:
        """Return up to `max_count` messages, and mark them as in flight.

        Earlier `kinds` have priority. Resends come last, and only if all kinds are allowed.
        """
        messages: list[OutboundMessage] = []
        for kind in kinds:
            for database in self._store.publishable_databases:
                state = self._queues[database.id, kind]
                if len(messages) < max_count and time.monotonic() >= state.paused_until_s:
                    query = partial(self._take_unsent, kind, state, max_count - len(messages))
                    messages += self._store.read(query, database.id) or []
        if kinds != MESSAGE_KINDS:
            return messages
        for journal_id in list(self._resend_ranges):
            if len(messages) < max_count:
                resend_query = partial(self._take_resends, max_count - len(messages))
                messages += self._store.read_journal(journal_id, resend_query) or []
            if not self._resend_ranges[journal_id]:
                del self._resend_ranges[journal_id]
        return messages

    def request_resend(self, journal_id: str, ranges: list[SeqRange]) -> list[SeqRange]:
        """Send these ranges of `seq` again, replacing any earlier request for that journal.

        Returns:
            The parts of `ranges` that are no longer stored.
        """
        missing_ranges = self._store.read_journal(
            journal_id, partial(find_deleted_ranges, ranges=ranges)
        )
        if missing_ranges is None:
            # The journal is unknown, but may yet be recovered from a damaged file.
            return [] if self._store.is_recovering else ranges
        self._resend_ranges[journal_id] = sorted(ranges)
        return missing_ranges

    def mark_acknowledged(self, message: OutboundMessage) -> None:
        """Record the delivery of `message` if it is the oldest in flight in its queue."""
        state = self._queues.get((message.database_id, message.kind))
        if state and state.in_flight_keys and state.in_flight_keys[0] == message.row_key:
            state.in_flight_keys.popleft()
            self._store.acknowledge_message(message.database_id, message.kind, message.row_key)
            state.retry_delay_s = _INITIAL_RETRY_DELAY_S

    def mark_refused(self, message: OutboundMessage) -> None:
        """Pause the queue of `message`, and then restart it from there. Other queues continue."""
        state = self._queues.get((message.database_id, message.kind))
        if state and message.row_key in state.in_flight_keys:
            state.in_flight_keys.clear()
            state.paused_until_s = time.monotonic() + state.retry_delay_s
            state.retry_delay_s = min(2 * state.retry_delay_s, _MAX_RETRY_DELAY_S)

    def _take_unsent(
        self, kind: str, state: _QueueState, max_count: int, database: JournalDatabase
    ) -> list[OutboundMessage]:
        last_key = state.in_flight_keys[-1] if state.in_flight_keys else database.acked_keys[kind]
        stored_messages = list_messages_after(database, kind, last_key, max_count)
        retained_key = None  # only the unit's latest digest is retained
        if stored_messages and kind == "digest" and database is self._store.current_database:
            retained_key = get_newest_digest_key(database)
        state.in_flight_keys.extend(stored.key for stored in stored_messages)
        return [
            OutboundMessage(
                topic=build_topic(database.unit, kind),
                payload=stored.payload,
                retain=stored.key == retained_key,
                kind=kind,
                database_id=database.id,
                row_key=stored.key,
            )
            for stored in stored_messages
        ]

    def _take_resends(
        self, max_count: int, database: JournalDatabase, journal: Journal
    ) -> list[OutboundMessage]:
        ranges = self._resend_ranges[journal.id]
        messages: list[OutboundMessage] = []
        while ranges and len(messages) < max_count:
            first_seq, last_seq = ranges.pop(0)
            keys = (journal.base_key + first_seq, journal.base_key + last_seq)
            stored_messages = list(iter_messages(database, keys, max_count - len(messages)))
            for stored in stored_messages:
                messages.append(
                    OutboundMessage(build_topic(database.unit, stored.kind), stored.payload)
                )
            if stored_messages:
                next_seq = stored_messages[-1].key + 1 - journal.base_key
                if next_seq <= last_seq:
                    ranges.insert(0, (next_seq, last_seq))
        return messages


def count_backlog(store: JournalStore) -> int:
    """Return the number of unsent messages, excluding databases whose topics the broker refuses."""

    def count_in_database(database: JournalDatabase) -> int:
        return 0 if database.id in store.rejected_database_ids else count_unsent_messages(database)

    return sum(store.read_all(count_in_database))
