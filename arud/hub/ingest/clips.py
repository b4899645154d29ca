"""Stores each clip once, whether a unit sent it or an import found it."""

from dataclasses import dataclass, replace
from typing import Self

from sqlalchemy import Connection, case, func, select

from arud.domain.bands import Band
from arud.domain.clips import ClipReason
from arud.domain.detections import label_to_taxon
from arud.hub.counts.verdicts import CALL_MATCH_TOLERANCE_MS
from arud.hub.db.keys import CLIPS
from arud.hub.db.statements import RowValues, upsert_rows
from arud.hub.db.tables import calls, clip_audio, clips, origins, verdicts
from arud.hub.ingest.calls import disambiguate_call_id
from arud.hub.ingest.sequences import Journal, MessageId, record_message_ids, register_journals
from arud.protocol.messages import ClipMessage, Reply


@dataclass(frozen=True, kw_only=True)
class ClipRow:
    """A clip to insert into `clips`.

    Attributes:
        recording_id: The imported recording that it was cut from; None for a unit's clip.
        weight: The number of calls that it represents; 0 outside the random sample.
        reason: Why it was selected.
    """

    id: str
    recorder: str
    recording_id: str | None = None
    source: str
    utc_ms: int
    band: Band
    freq_hz: int
    confidence: float
    taxon: str | None = None
    taxon_confidence: float | None = None
    weight: float
    reason: ClipReason | None = None
    alternative_taxa: tuple[str, ...] = ()

    @classmethod
    def from_message(cls, message: ClipMessage) -> Self:
        """Build the row for a unit's clip, on the unit's own clock."""
        call = message.call
        return cls(
            id=f"{message.unit}_{call.id}",  # so that no unit can overwrite another's clip
            recorder=message.unit,
            source=message.source,
            utc_ms=round(1000 * call.utc.timestamp()),
            band=call.band,
            freq_hz=call.freq_hz,
            confidence=call.confidence,
            taxon=label_to_taxon(call.taxon),
            taxon_confidence=call.taxon_confidence,
            weight=message.weight,
            reason=message.reason,
            alternative_taxa=tuple(message.guesses),
        )

    def to_values(self) -> RowValues:
        """Return the values by column name."""
        return {
            "id": self.id,
            "recorder": self.recorder,
            "recording": self.recording_id,
            "source": self.source,
            "utc_ms": self.utc_ms,
            "band": self.band,
            "freq_hz": self.freq_hz,
            "confidence": self.confidence,
            "taxon": self.taxon,
            "taxon_confidence": self.taxon_confidence,
            "weight": self.weight,
            "reason": self.reason,
            "guesses": " ".join(self.alternative_taxa),
        }


def store_clip(connection: Connection, clip: ClipRow, flac: bytes) -> None:
    """Insert `clip` and its audio. For a duplicate, merge its weight, reason and alternatives."""
    stored = clips.c
    upsert_rows(
        connection,
        clips,
        [clip.to_values()],
        # An imported SD card has every clip, so its weight of 1 replaces a sampling weight.
        # A requested clip has a weight of 0, which any other weight replaces.
        weight=lambda new: case(
            ((new.weight == 1) | (stored.weight == 0), new.weight), else_=stored.weight
        ),
        reason=lambda new: func.coalesce(stored.reason, new.reason),
        guesses=lambda new: func.coalesce(func.nullif(stored.guesses, ""), new.guesses),
    )
    upsert_rows(connection, clip_audio, [{"id": clip.id, "flac": flac}])


def store_clip_message(connection: Connection, message: ClipMessage) -> None:
    """Store a unit's clip, and record its number in the journal's sequence of clips."""
    clip = ClipRow.from_message(message)
    shift_ms = _read_clock_shift_ms(connection, message, clip.utc_ms)
    clip = replace(clip, utc_ms=clip.utc_ms + shift_ms)
    clip = _resolve_id_conflict(connection, clip, message)
    store_clip(connection, clip, message.flac)
    if message.journal and message.number:
        journal = Journal(message.unit, message.journal, CLIPS)
        register_journals(connection, [journal])
        record_message_ids(connection, [MessageId(journal.key, message.number, checksum=0)])


def record_missing_clip(connection: Connection, reply: Reply) -> None:
    """Store the reason that `reply` gives for having no clip of one of its unit's own calls."""
    if not (reply.call and reply.no_clip):
        return
    own_origin = select(origins.c.key).filter_by(key=calls.c.origin, recorder=reply.unit)
    update = calls.update().where(calls.c.id == reply.call, own_origin.exists())
    connection.execute(update.values(no_clip=reply.no_clip))


def delete_unreviewed_clips(connection: Connection, recording_id: str) -> None:
    """Delete the clips of a recording, except those that have a verdict."""
    matching_verdicts = select(verdicts.c.id).where(
        verdicts.c.recorder == clips.c.recorder,
        verdicts.c.band == clips.c.band,
        verdicts.c.utc_ms.between(
            clips.c.utc_ms - CALL_MATCH_TOLERANCE_MS, clips.c.utc_ms + CALL_MATCH_TOLERANCE_MS
        ),
    )
    is_unreviewed = (clips.c.recording == recording_id) & ~matching_verdicts.exists()
    unreviewed_ids = select(clips.c.id).where(is_unreviewed)
    connection.execute(clip_audio.delete().where(clip_audio.c.id.in_(unreviewed_ids)))
    connection.execute(clips.delete().where(is_unreviewed))


def _read_clock_shift_ms(connection: Connection, message: ClipMessage, unit_clock_ms: int) -> int:
    """Return the correction that was applied to the clip's call when a user dated its boot."""
    query = (
        select(origins.c.shift_ms)
        .join_from(calls, origins, origins.c.key == calls.c.origin)
        .where(
            calls.c.id == message.call.id,
            origins.c.recorder == message.unit,
            calls.c.utc_ms - origins.c.shift_ms == unit_clock_ms,
        )
    )
    return connection.scalar(query) or 0


def _resolve_id_conflict(connection: Connection, clip: ClipRow, message: ClipMessage) -> ClipRow:
    """Return the row to store, given that a clip at another time may have the same id."""
    query = select(clips.c.utc_ms, clip_audio.c.flac).join(clip_audio).where(clips.c.id == clip.id)
    stored = connection.execute(query).first()
    if stored is None or stored.utc_ms == clip.utc_ms:
        return clip
    # Identical audio at another time is the same call only if the unit's clock has been unset.
    if stored.flac != message.flac or not _has_unset_clock_records(connection, message.unit):
        return replace(clip, id=disambiguate_call_id(clip.id, clip.utc_ms))
    if connection.scalar(select(calls.c.id).filter_by(id=message.call.id, utc_ms=clip.utc_ms)):
        connection.execute(clips.update().filter_by(id=clip.id).values(utc_ms=clip.utc_ms))
    return clip


def _has_unset_clock_records(connection: Connection, unit: str) -> bool:
    query = select(origins.c.key).filter_by(recorder=unit).where(origins.c.boot.is_not(None))
    return connection.scalar(query.limit(1)) is not None
