"""Stores detections and digest messages idempotently, in any order of arrival."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Connection, select

from arud.domain.species_names import register_names
from arud.domain.time import MINUTE_S
from arud.hub.counts.invalidation import RecordChange, record_changes
from arud.hub.counts.records import StoredCall
from arud.hub.db.keys import compute_journal_key
from arud.hub.db.origins import Origin
from arud.hub.db.statements import RowValues, compress_json
from arud.hub.db.tables import digests, journals
from arud.hub.ingest.calls import convert_sent_call, store_calls
from arud.hub.ingest.hours import HourKey, recompute_hours
from arud.hub.ingest.locations import ReportedLocation, resolve_sites
from arud.hub.ingest.origins import (
    apply_boot_times,
    build_unit_origin,
    find_new_origin_keys,
    store_origins,
)
from arud.hub.ingest.sequences import Journal, MessageId, record_message_ids, register_journals
from arud.protocol.messages import DetectionsMessage, DigestMessage, SequencedMessage

_MINUTE_MS = 1000 * MINUTE_S


@dataclass(frozen=True)
class IngestCounts:
    """The numbers of sequenced messages and of calls that were new to the database."""

    message_count: int = 0
    call_count: int = 0

    def __add__(self, other: IngestCounts) -> IngestCounts:
        return IngestCounts(
            message_count=self.message_count + other.message_count,
            call_count=self.call_count + other.call_count,
        )


class ParsedMessage(NamedTuple):
    """A validated message, and the bytes that it was parsed from."""

    message: SequencedMessage
    payload: bytes


class _DigestRow(NamedTuple):
    """A row of `digests`."""

    hour_key: HourKey
    message_id: MessageId
    variant: int
    payload: bytes

    def to_values(self, now_s: float) -> RowValues:
        return {
            "line": self.hour_key.timeline_id,
            "hour_s": self.hour_key.hour_s,
            "seq": self.message_id.seq,
            "variant": self.variant,
            "key": self.message_id.journal_key,
            "updated_s": now_s,
            "message": compress_json(self.payload),
        }


def store_sequenced_messages(
    connection: Connection, batch: Sequence[ParsedMessage], now_s: float, is_provisional: bool
) -> IngestCounts:
    """Store the messages of `batch` that are not duplicates, and invalidate their nights."""
    if not batch:
        return IngestCounts()
    parsed_by_id = {_get_message_id(parsed): parsed for parsed in batch}
    messages = [parsed.message for parsed in parsed_by_id.values()]
    origins_by_id = dict(zip(parsed_by_id, _resolve_origins(connection, messages), strict=True))
    new_variants = record_message_ids(connection, parsed_by_id, is_provisional)

    call_rows: list[StoredCall] = []
    digest_rows: list[_DigestRow] = []
    changes: set[RecordChange] = set()
    for message_id, variant in new_variants.items():
        message, payload = parsed_by_id[message_id]
        origin = origins_by_id[message_id]
        if isinstance(message, DetectionsMessage):
            register_names(message.names)
            rows = [
                convert_sent_call(message, index, origin, now_s)
                for index in range(len(message.detections))
            ]
            call_rows += rows
            for minute in {row.utc_ms // _MINUTE_MS for row in rows}:
                changes.add(RecordChange(origin.location_key, origin.source, minute * MINUTE_S))
        elif isinstance(message, DigestMessage):
            hour_key = HourKey(origin.timeline_id, round(message.hour.timestamp()))
            digest_rows.append(_DigestRow(hour_key, message_id, variant, payload))

    call_result = store_calls(connection, call_rows)
    hour_changes = _store_digests(connection, digest_rows, now_s)
    record_changes(connection, [*changes, *call_result.changes, *hour_changes])
    return IngestCounts(message_count=len(new_variants), call_count=call_result.new_count)


def _get_message_id(parsed: ParsedMessage) -> MessageId:
    message = parsed.message
    journal_key = compute_journal_key(message.unit, message.journal)
    return MessageId(journal_key, message.seq, zlib.crc32(parsed.payload))


def _resolve_origins(connection: Connection, messages: list[SequencedMessage]) -> list[Origin]:
    """Return the origin of each message, storing new origins with their journals and sites."""
    message_origins = apply_boot_times(connection, list(map(build_unit_origin, messages)))
    new_keys = find_new_origin_keys(connection, message_origins)
    if not new_keys:  # a stored origin already has its journal and its location
        return message_origins

    new_origins = set()
    reported_locations = set()
    for message, origin in zip(messages, message_origins, strict=True):
        if origin.key in new_keys:
            new_origins.add(origin)
            reported_locations.add(ReportedLocation.from_sequenced_message(message))
    new_journals = {Journal(origin.recorder, origin.journal) for origin in new_origins}
    register_journals(connection, new_journals)
    resolve_sites(connection, reported_locations)
    store_origins(connection, new_origins)
    return message_origins


def _store_digests(
    connection: Connection, rows: list[_DigestRow], now_s: float
) -> list[RecordChange]:
    """Insert `rows`, recompute their hours, and return the changes to those hours."""
    if not rows:
        return []
    # Lock the journals, so that only one collector at a time recomputes their hours.
    journal_keys = {row.message_id.journal_key for row in rows}
    query = select(journals.c.key).where(journals.c.key.in_(journal_keys)).order_by(journals.c.key)
    connection.execute(query.with_for_update(key_share=True))
    connection.execute(digests.insert(), [row.to_values(now_s) for row in rows])
    return recompute_hours(connection, {row.hour_key for row in rows})
