"""Explains why a call has no clip, and requests clips from units."""

from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import Connection, select

from arud.domain.clips import NO_CLIP_DESCRIPTIONS
from arud.domain.time import DAY_S
from arud.hub.counts.records import StoredCall
from arud.hub.db.tables import commands, units
from arud.hub.fleet.commands import enqueue_command
from arud.hub.ingest.calls import get_original_call_id
from arud.hub.review.items import ReviewItem
from arud.protocol.messages import Command, SendClipRequest, StatusMessage

# A clip that a unit agreed to send can be requested again after this.
_UPLOAD_TIMEOUT_S = 2 * DAY_S


@dataclass(frozen=True)
class MissingClip:
    """The state of a call that has no clip.

    Attributes:
        reason: The explanation to show to a reviewer.
        can_request: Whether a new request could obtain the clip.
        is_pending: Whether the clip has been requested and is still expected.
    """

    reason: str
    can_request: bool = False
    is_pending: bool = False


@dataclass(frozen=True)
class _ClipCommand:
    """The latest command that requested a call's clip."""

    is_accepted: bool | None  # None until the unit replies
    reply_detail: str | None
    sent_s: float | None
    expires_s: float


def get_missing_clips(
    db: Connection, items: Collection[ReviewItem], now_s: float
) -> dict[str, MissingClip]:
    """Return the state of each of `items` that has no clip, by call id."""
    calls = [item.call for item in items if item.clip is None]
    recorders = {call.origin.recorder for call in calls}
    statuses = _read_statuses(db, recorders)
    clip_commands = _read_clip_commands(db, recorders)
    missing_clips = {}
    for call in calls:
        unit = call.origin.recorder
        reason = _get_unavailability_reason(call, statuses.get(unit))
        if reason is None:
            command = clip_commands.get((unit, get_original_call_id(call.id)))
            missing_clips[call.id] = _get_request_state(command, now_s)
        else:
            missing_clips[call.id] = MissingClip(reason)
    return missing_clips


def request_clips(
    db: Connection, items: Collection[ReviewItem], requested_by: str, now_s: float
) -> None:
    """Queue a command for each of `items` whose clip can be requested. This is idempotent."""
    missing_clips = get_missing_clips(db, items, now_s)
    for item in items:
        missing_clip = missing_clips.get(item.call.id)
        if missing_clip is not None and missing_clip.can_request:
            request = SendClipRequest(call=get_original_call_id(item.call.id))
            enqueue_command(db, item.call.origin.recorder, request, now_s, issued_by=requested_by)


def _read_statuses(db: Connection, unit_names: set[str]) -> dict[str, StatusMessage]:
    query = select(units.c.unit, units.c.status).where(units.c.unit.in_(unit_names))
    return {row.unit: StatusMessage.model_validate_json(row.status) for row in db.execute(query)}


def _read_clip_commands(
    db: Connection, unit_names: set[str]
) -> dict[tuple[str, str], _ClipCommand]:
    """Return the latest clip command for each unit name and call id."""
    query = (
        select(commands)
        .where(commands.c.unit.in_(unit_names), commands.c.action == "clip")
        .order_by(commands.c.made_s)
    )
    clip_commands = {}
    for row in db.execute(query):
        request = Command.model_validate_json(row.payload).request
        if isinstance(request, SendClipRequest):
            clip_commands[row.unit, request.call] = _ClipCommand(
                is_accepted=row.ok,
                reply_detail=row.detail,
                sent_s=row.sent_s,
                expires_s=row.expires_s,
            )
    return clip_commands


def _get_unavailability_reason(call: StoredCall, status: StatusMessage | None) -> str | None:
    """Return why no request can obtain the clip of `call`, or None if one can."""
    if call.no_clip:
        return NO_CLIP_DESCRIPTIONS[call.no_clip]
    if call.origin.source == "file":
        return f"it was not among those chosen; the sound is in {call.origin.journal}"
    if status is None:
        return "its unit has never reported to this hub, so cannot be asked"
    if status.clips_mb_per_day == 0:
        return "its unit may not send sound; the clip may be on its card"
    return None


def _get_request_state(command: _ClipCommand | None, now_s: float) -> MissingClip:
    if command is not None:
        if command.is_accepted is None and command.expires_s > now_s:
            reason = "asked for; it comes when the unit is next in touch"
            return MissingClip(reason, is_pending=True)
        if command.is_accepted and now_s - (command.sent_s or 0) < _UPLOAD_TIMEOUT_S:
            reason = "the unit will send it, within its daily allowance"
            return MissingClip(reason, is_pending=True)
        if command.is_accepted is False:
            return MissingClip(f"the unit refused: {command.reply_detail}", can_request=True)
    return MissingClip("the unit has not sent it", can_request=True)
