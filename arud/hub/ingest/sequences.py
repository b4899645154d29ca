"""Records which sequence numbers of each journal have been sent and received.

A row of `messages` has a `variant`, so that deduplication never discards a distinct payload:

    0                the first payload received for a sequence number
    1 + checksum     a different payload for the same number
    -1 - checksum    a provisional message, which an import built from unserialized records
"""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, case, select

from arud.hub.db.keys import CLIPS, MESSAGES, SequenceKind, compute_journal_key
from arud.hub.db.statements import RowValues, build_greatest, insert_new_rows, upsert_rows
from arud.hub.db.tables import journals, received_messages
from arud.protocol.messages import StatusMessage

PRIMARY_VARIANT = 0
_COMMIT_GRACE_S = 3  # lets another collector commit its messages before gaps are looked for


class MessageId(NamedTuple):
    """Identifies a payload by its journal, its sequence number and its CRC-32."""

    journal_key: int
    seq: int
    checksum: int


class Journal(NamedTuple):
    """One of the two sequences of a unit's journal."""

    unit: str
    journal_id: str
    kind: SequenceKind = MESSAGES

    @property
    def key(self) -> int:
        """The key in `journals`."""
        return compute_journal_key(self.unit, self.journal_id, self.kind)

    def build_initial_values(self) -> RowValues:
        """Return the row of `journals` for a sequence that nothing is known about yet."""
        return {
            "key": self.key,
            "unit": self.unit,
            "journal": self.journal_id,
            "kind": self.kind,
            "oldest_seq": 1,
            "sent_through": 0,
            "reported_s": 0,
            "complete_through": 0,
            "missing": 0,
            "asks": 0,
            "strikes": 0,
            "asked_s": 0,
            "due_s": 0,
        }


def is_provisional_variant(variant: int) -> bool:
    """Return whether `variant` marks a message that an import built."""
    return variant < PRIMARY_VARIANT


def register_journals(connection: Connection, seen_journals: Collection[Journal]) -> None:
    """Insert a row for each of `seen_journals` that has none."""
    keys = [journal.key for journal in seen_journals]
    stored_keys = set(connection.scalars(select(journals.c.key).where(journals.c.key.in_(keys))))
    new_journals = sorted(journal for journal in seen_journals if journal.key not in stored_keys)
    rows = [journal.build_initial_values() for journal in new_journals]
    insert_new_rows(connection, journals, rows)


def record_message_ids(
    connection: Connection, message_ids: Collection[MessageId], is_provisional: bool = False
) -> dict[MessageId, int]:
    """Record `message_ids` as received, and return the variant of each that is not a duplicate."""
    sorted_ids = sorted(set(message_ids))
    if is_provisional:
        variants = {message_id: -1 - message_id.checksum for message_id in sorted_ids}
        return _insert_variants(connection, variants)

    new_variants = _insert_variants(connection, dict.fromkeys(sorted_ids, PRIMARY_VARIANT))
    conflicting_variants = {}
    for message_id in sorted_ids:
        if message_id in new_variants:
            continue
        if _read_primary_checksum(connection, message_id) != message_id.checksum:
            conflicting_variants[message_id] = 1 + message_id.checksum
    return new_variants | _insert_variants(connection, conflicting_variants)


def store_sequence_state(connection: Connection, status: StatusMessage, now_s: float) -> None:
    """Store how far each journal in `status` has been sent, and schedule a check for gaps."""
    rows_by_journal: dict[Journal, RowValues] = {}

    def add_row(journal: Journal, oldest_seq: int, sent_through: int) -> None:
        rows_by_journal[journal] = {
            **journal.build_initial_values(),
            "oldest_seq": oldest_seq,
            "sent_through": sent_through,
            "reported_s": now_s,
            "due_s": now_s + _COMMIT_GRACE_S,
        }

    for state in (*status.earlier_journals, status):
        add_row(Journal(status.unit, state.journal), state.oldest_seq, state.sent_through)
        if state.clips_sent:
            add_row(Journal(status.unit, state.journal, CLIPS), 1, state.clips_sent)

    stored = journals.c
    was_complete = stored.complete_through >= stored.sent_through
    upsert_rows(
        connection,
        journals,
        list(rows_by_journal.values()),
        oldest_seq=lambda new: new.oldest_seq,
        sent_through=lambda new: build_greatest(new.sent_through, stored.sent_through),
        reported_s=lambda new: new.reported_s,
        # A status never postpones the check of a journal that is already incomplete.
        due_s=lambda new: case(
            (was_complete | (stored.due_s > new.due_s), new.due_s), else_=stored.due_s
        ),
    )


def _read_primary_checksum(connection: Connection, message_id: MessageId) -> int | None:
    query = select(received_messages.c.checksum).filter_by(
        key=message_id.journal_key, seq=message_id.seq, variant=PRIMARY_VARIANT
    )
    return connection.scalar(query)


def _insert_variants(
    connection: Connection, variants: dict[MessageId, int]
) -> dict[MessageId, int]:
    """Insert rows of `messages`, and return the entries of `variants` that were new."""
    rows = [
        {"key": journal_key, "seq": seq, "variant": variant, "checksum": checksum}
        for (journal_key, seq, checksum), variant in variants.items()
    ]
    columns = received_messages.c
    inserted_rows = insert_new_rows(
        connection, received_messages, rows, columns.key, columns.seq, columns.checksum
    )
    new_variants = {}
    for journal_key, seq, checksum in inserted_rows:
        message_id = MessageId(journal_key, seq, checksum)
        new_variants[message_id] = variants[message_id]
    return new_variants
