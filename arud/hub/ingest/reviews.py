"""Carries a recording's verdicts, reviewed clips and confirmed calls over to its new results."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, select

from arud.domain.time import HOUR_S
from arud.hub.counts.records import StoredCall
from arud.hub.counts.retention import find_retained_indices
from arud.hub.counts.verdicts import CallKey, Verdict
from arud.hub.db.origins import Origin
from arud.hub.db.statements import RowValues
from arud.hub.db.tables import calls, clips, retained_calls, verdicts
from arud.hub.ingest.clips import delete_unreviewed_clips
from arud.hub.ingest.stored_recordings import StoredRecording


class ReviewTransfer(NamedTuple):
    """The outcome of `replace_calls`."""

    verdict_count: int  # that are not undone
    retained_times_s: list[float]  # of the old calls that stay


class _OldCall(NamedTuple):
    """A call of the earlier results, at its time and origin in the new ones."""

    utc_ms: int
    call_key: CallKey
    values: RowValues


def read_recording_verdicts(connection: Connection, recording_id: str) -> list[Verdict]:
    """Return the verdicts on a recording's calls that are not undone, oldest first."""
    query = select(verdicts).filter_by(recording=recording_id, undone_s=None)
    return [Verdict.from_row(row) for row in connection.execute(query.order_by(verdicts.c.made_s))]


def replace_calls(
    connection: Connection,
    old: StoredRecording,
    new_id: str,
    new_origin: Origin,
    new_calls: Sequence[StoredCall],
    shift_ms: int,
    now_s: float,
) -> ReviewTransfer:
    """Delete the calls and clips of `old`, except what reviewers' work must keep.

    Args:
        new_id: The id of the recording that replaces `old`.
        new_calls: Its calls, sorted by time. The caller inserts them.
        shift_ms: The correction of the recording's start.
    """
    delete_unreviewed_clips(connection, old.identity.id)
    for table in (clips, verdicts):
        update = table.update().filter_by(recording=old.identity.id)
        connection.execute(
            update.values(
                recording=new_id, recorder=new_origin.recorder, utc_ms=table.c.utc_ms + shift_ms
            )
        )
    history = read_recording_verdicts(connection, new_id)
    is_old_call = _build_calls_condition(old)
    retained = []
    if history:
        old_calls = _read_old_calls(connection, is_old_call, new_origin, shift_ms, now_s)
        indices = find_retained_indices(old_calls, new_calls, history)
        retained = [old_calls[index] for index in indices]
        old_ids = select(calls.c.id).where(is_old_call)
        connection.execute(retained_calls.delete().where(retained_calls.c.id.in_(old_ids)))

    connection.execute(calls.delete().where(is_old_call))
    if retained:
        connection.execute(calls.insert(), [call.values for call in retained])
        connection.execute(
            retained_calls.insert(), [{"id": call.values["id"]} for call in retained]
        )
    return ReviewTransfer(
        verdict_count=len(history), retained_times_s=[call.utc_ms / 1000 for call in retained]
    )


def _build_calls_condition(recording: StoredRecording) -> ColumnElement[bool]:
    # The location and the times let the database use the primary key of `calls`.
    return (
        (calls.c.place == recording.location_key)
        & (calls.c.utc_ms >= round(1000 * (recording.start_s - HOUR_S)))
        & (calls.c.utc_ms <= round(1000 * (recording.end_s + HOUR_S)))
        & (calls.c.origin == recording.timeline_id)
    )


def _read_old_calls(
    connection: Connection,
    condition: ColumnElement[bool],
    origin: Origin,
    shift_ms: int,
    now_s: float,
) -> list[_OldCall]:
    old_calls = []
    for row in connection.execute(select(calls).where(condition).order_by(calls.c.utc_ms)):
        utc_ms = row.utc_ms + shift_ms
        key = CallKey(
            utc_ms=utc_ms, band=row.band, recorder=origin.recorder, timeline_id=origin.timeline_id
        )
        values = row._asdict() | {
            "place": origin.location_key,
            "utc_ms": utc_ms,
            "origin": origin.key,
            "updated_s": now_s,
        }
        old_calls.append(_OldCall(utc_ms=utc_ms, call_key=key, values=values))
    return old_calls
