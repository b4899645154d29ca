"""Reads stored clips, and matches them to calls."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, select

from arud.domain.clips import ClipReason
from arud.hub.counts.records import StoredCall
from arud.hub.counts.verdicts import CALL_MATCH_TOLERANCE_MS, CallKey, find_matching_indices
from arud.hub.db.keys import hash_key
from arud.hub.db.tables import clip_audio, clips

_AUDIO_QUERY = select(clip_audio.c.flac).filter_by(id=bindparam("id"))


class StoredClip(NamedTuple):
    """A row of the `clips` table.

    Attributes:
        recording_id: The imported recording that it was cut from, or None if a unit sent it.
        weight: The number of calls that it represents in the random sample, or 0 outside it.
        reason: Why the unit sent it.
        alternative_taxa: The codes of the classifier's next most probable taxa, best first.
    """

    id: str
    utc_ms: int
    band: str
    recorder: str
    recording_id: str | None
    source: str
    weight: float
    reason: ClipReason | None
    alternative_taxa: list[str]

    @property
    def call_key(self) -> CallKey:
        """The key of the call at its centre."""
        return CallKey.from_recording(self.utc_ms, self.band, self.recorder, self.recording_id)

    @property
    def is_sampled(self) -> bool:
        """Whether it belongs to the random sample of live calls."""
        return self.weight > 0 and self.source == "live"

    @property
    def shuffle_key(self) -> int:
        """A sort key that gives clips a random but permanent order."""
        return hash_key(self.id)


def read_clips(db: Connection, *conditions: ColumnElement[bool]) -> list[StoredClip]:
    """Return the rows of `clips` that match `conditions`, sorted by time."""
    query = select(clips).where(*conditions).order_by(clips.c.utc_ms)
    return [
        StoredClip(
            id=row.id,
            utc_ms=row.utc_ms,
            band=row.band,
            recorder=row.recorder,
            recording_id=row.recording,
            source=row.source,
            weight=row.weight,
            reason=row.reason,
            alternative_taxa=row.guesses.split(),
        )
        for row in db.execute(query)
    ]


def read_recorder_clips(
    db: Connection, recorders: set[str], first_ms: int, last_ms: int
) -> list[StoredClip]:
    """Return the clips that can match calls from `first_ms` through `last_ms`, sorted by time."""
    is_in_period = clips.c.utc_ms.between(
        first_ms - CALL_MATCH_TOLERANCE_MS, last_ms + CALL_MATCH_TOLERANCE_MS
    )
    return read_clips(db, clips.c.recorder.in_(recorders), is_in_period)


def read_clips_by_call_id(db: Connection, calls: Sequence[StoredCall]) -> dict[str, StoredClip]:
    """Return the clip of each of the time-sorted `calls` that has one.

    If a call has several clips, one from the random sample takes precedence.
    """
    if not calls:
        return {}
    recorders = {call.origin.recorder for call in calls}
    candidates = read_recorder_clips(db, recorders, calls[0].utc_ms, calls[-1].utc_ms)
    clips_by_call_id = {}
    for clip in sorted(candidates, key=lambda clip: clip.is_sampled):
        indices = find_matching_indices(calls, clip.call_key)
        if indices:
            clips_by_call_id[calls[indices[0]].id] = clip
    return clips_by_call_id


def read_clip_audio(db: Connection, clip_id: str) -> bytes | None:
    """Return the FLAC data of a clip, or None if `clip_id` is unknown."""
    return db.scalar(_AUDIO_QUERY, {"id": clip_id})
