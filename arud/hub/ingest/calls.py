"""Stores each call once, however many messages or imports contain it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection, select

from arud.domain.clips import NoClipReason
from arud.domain.detections import Call, label_to_taxon
from arud.hub.counts.invalidation import RecordChange
from arud.hub.counts.model_taxa import register_named_taxa
from arud.hub.counts.records import StoredCall
from arud.hub.db.labels import store_taxon_labels
from arud.hub.db.origins import Origin
from arud.hub.db.statements import RowValues, insert_new_rows
from arud.hub.db.tables import calls, origins
from arud.protocol.messages import DetectionsMessage

_DISAMBIGUATION_SEPARATOR = "_at_"


def convert_sent_call(
    message: DetectionsMessage, index: int, origin: Origin, now_s: float
) -> StoredCall:
    """Build the row for the call at `index` in a unit's detections message."""
    call = message.detections[index]
    first_confidence = call.first_confidence
    if call.stages == 1:  # the message omits the field, since it equals `confidence`
        first_confidence = call.confidence
    return StoredCall(
        id=call.id,
        origin=origin,
        utc_ms=round(1000 * call.utc.timestamp()) + origin.shift_ms,
        seq=message.seq,
        band=call.band,
        freq_hz=call.freq_hz,
        confidence=call.confidence,
        first_confidence=first_confidence,
        stages=call.stages,
        taxon=label_to_taxon(call.taxon),
        taxon_confidence=call.taxon_confidence,
        updated_s=now_s,
        no_clip=call.no_clip,
        rarity=call.rarity,
        level_dbfs=message.get_level_dbfs(index),
    )


def convert_file_call(
    call: Call,
    origin: Origin,
    *,
    call_id: str,
    utc_ms: int,
    no_clip: NoClipReason | None,
    now_s: float,
) -> StoredCall:
    """Build the row for a call in an imported recording."""
    return StoredCall(
        id=call_id,
        origin=origin,
        utc_ms=utc_ms,
        seq=None,
        band=call.band,
        freq_hz=round(call.freq_hz),
        confidence=call.confidence,
        first_confidence=call.first_confidence,
        stages=call.stages,
        taxon=call.taxon,
        taxon_confidence=call.taxon_confidence,
        updated_s=now_s,
        no_clip=no_clip,
        rarity=call.rarity,
        level_dbfs=call.level_dbfs,
    )


def _serialize_call(call: StoredCall) -> RowValues:
    """Return the values of a row of `calls`, by column name."""
    return {
        "place": call.origin.location_key,
        "utc_ms": call.utc_ms,
        "id": call.id,
        "origin": call.origin.key,
        "seq": call.seq,
        "band": call.band,
        "freq_hz": call.freq_hz,
        "confidence": call.confidence,
        "first_confidence": call.first_confidence,
        "stages": call.stages,
        "taxon": call.taxon,
        "taxon_confidence": call.taxon_confidence,
        "updated_s": call.updated_s,
        "no_clip": call.no_clip,
        "level_dbfs": call.level_dbfs,
        "rarity": call.rarity,
    }


@dataclass
class StoreCallsResult:
    """The outcome of `store_calls`.

    Attributes:
        new_count: The number of calls that were inserted.
        changes: The former times of stored calls that have moved. The caller must invalidate
            those nights, as well as the nights of the calls that it passed.
    """

    new_count: int
    changes: list[RecordChange] = field(default_factory=list)


def disambiguate_call_id(call_id: str, utc_ms: int) -> str:
    """Return the id under which to store a call whose `call_id` belongs to a different call."""
    return f"{call_id}{_DISAMBIGUATION_SEPARATOR}{utc_ms}"


def get_original_call_id(stored_id: str) -> str:
    """Return the id by which a unit knows a call. This undoes `disambiguate_call_id`."""
    return stored_id.partition(_DISAMBIGUATION_SEPARATOR)[0]


def store_calls(connection: Connection, rows: Sequence[StoredCall]) -> StoreCallsResult:
    """Insert the `rows` that are not duplicates. Their origins must be stored already."""
    values = [_serialize_call(row) for row in rows]
    inserted_rows = insert_new_rows(
        connection, calls, values, calls.c.id, calls.c.utc_ms, calls.c.origin
    )
    reported_taxa = {row.taxon for row in rows if row.taxon}
    store_taxon_labels(connection, reported_taxa | {row.rarity for row in rows if row.rarity})
    register_named_taxa(connection, ((row.origin.model, row.taxon) for row in rows if row.taxon))

    result = StoreCallsResult(new_count=len(inserted_rows))
    if len(inserted_rows) < len(rows):
        inserted_keys = set(map(tuple, inserted_rows))
        for row in rows:
            if (row.id, row.utc_ms, row.origin.key) not in inserted_keys:
                _resolve_id_conflict(connection, row, result)
    return result


def _resolve_id_conflict(connection: Connection, row: StoredCall, result: StoreCallsResult) -> None:
    """Skip, redate or rename `row`, whose id is already stored, and update `result`."""
    query = select(calls, origins.c.clock, origins.c.source, origins.c.recorder).join(
        origins, origins.c.key == calls.c.origin
    )
    stored = connection.execute(query.where(calls.c.id == row.id)).one()
    is_same_recorder_and_band = stored.recorder == row.origin.recorder and stored.band == row.band
    if is_same_recorder_and_band and stored.utc_ms == row.utc_ms:
        return

    # An SD card that was imported before its clock was set holds the same call at another time.
    is_same_detection = (
        is_same_recorder_and_band
        and stored.confidence == row.confidence
        and stored.freq_hz == row.freq_hz
    )
    if is_same_detection and stored.clock != row.origin.clock:
        if row.origin.clock == "trusted":
            connection.execute(calls.update().filter_by(id=row.id), _serialize_call(row))
            result.changes.append(RecordChange(stored.place, stored.source, stored.utc_ms / 1000))
        return

    renamed_row = row._replace(id=disambiguate_call_id(row.id, row.utc_ms))
    inserted_rows = insert_new_rows(connection, calls, [_serialize_call(renamed_row)], calls.c.id)
    result.new_count += len(inserted_rows)
