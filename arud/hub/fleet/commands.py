"""The queue of commands for units.

A command waits in the database, and is sent whenever its unit is online, until the unit replies,
the command expires or it is withdrawn.
"""

import json
import secrets
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, Self

from sqlalchemy import ColumnElement, Connection, Row, bindparam, select

from arud.domain.time import DAY_S, to_datetime
from arud.errors import ArudError
from arud.hub.counts.lookup import build_unknown_name_error, normalize_name
from arud.hub.db.origins import is_in_service
from arud.hub.db.statements import COMMANDS_LOCK, acquire_advisory_lock
from arud.hub.db.tables import commands, outbox, units
from arud.hub.fleet.units import UnitRow
from arud.protocol.messages import (
    Command,
    Reply,
    ResendClipsRequest,
    ResendRequest,
    SendClipRequest,
    TuneRequest,
    build_topic,
)

ALL_UNITS = "*"
DEFAULT_LIFETIME_S = 7 * DAY_S

# The states of a command, as users see them. The last two are also stored, in `withdrawn`.
WAITING = "waiting for the unit"
DONE = "done"
REFUSED = "refused"
EXPIRED = "expired"
CANCELLED = "cancelled"
REPLACED = "replaced by a later change"

_NO_REPLY_DETAIL = "it was online but never answered; it may need upgrading"  # stored
_ALREADY_SENT_DETAIL = "it had already gone out, and may have reached the unit"
_MIN_RETRY_DELAY_S = 5
_MAX_RETRY_DELAY_S = 600
_MAX_IGNORED_DELIVERIES = 6
_MAX_DETAIL_LENGTH = 1000
_ID_BYTES = 8


@dataclass(frozen=True)
class CommandRecord:
    """A command and its outcome so far."""

    unit: str
    created_s: float
    issued_by: str | None
    settings: dict[str, object]  # empty in a request for a clip
    state: str
    detail: str  # the text of the unit's reply, if there is one

    @classmethod
    def from_row(cls, row: Row[Any], now_s: float) -> Self:
        """Build it from a row of `commands`."""
        detail = ""
        if row.ok is not None:  # a reply counts even if the command was withdrawn too late
            state = DONE if row.ok else REFUSED
            detail = row.detail
        elif row.withdrawn:
            state = row.withdrawn
            if state == CANCELLED and row.sent_s > 0:
                detail = _ALREADY_SENT_DETAIL
        elif row.expires_s > now_s:
            state = WAITING
        else:
            state = EXPIRED
        return cls(
            unit=row.unit,
            created_s=row.made_s,
            issued_by=row.given_by,
            settings=json.loads(row.payload)["request"].get("settings", {}),
            state=state,
            detail=detail,
        )

    @property
    def is_waiting(self) -> bool:
        """Whether the command is still to be delivered or answered."""
        return self.state == WAITING

    @property
    def has_failed(self) -> bool:
        """Whether the command was refused or has expired."""
        return self.state in (REFUSED, EXPIRED)

    @property
    def outcome(self) -> str:
        """The state, followed by the detail if there is one."""
        if not self.detail:
            return self.state
        return f"{self.state}: {self.detail}"


def build_command(
    request: ResendRequest | ResendClipsRequest | TuneRequest | SendClipRequest, expires_s: float
) -> Command:
    """Wrap `request` in a command with a new id."""
    command_id = secrets.token_hex(_ID_BYTES)
    return Command(id=command_id, expires=to_datetime(expires_s), request=request)


def resolve_unit_names(db: Connection, name: str) -> list[str]:
    """Return the unit that a user's `name` matches, or all units in service for `ALL_UNITS`.

    Raises:
        ArudError: No unit matches, or several match and none exactly.
    """
    if name == ALL_UNITS:
        names = sorted(db.scalars(select(units.c.unit).where(is_in_service(units.c.unit))))
        if not names:
            raise ArudError("no unit in service has reported to this hub")
        return names
    known_names = list(db.scalars(select(units.c.unit)))
    if name in known_names:
        return [name]
    matches = [
        known_name
        for known_name in known_names
        if normalize_name(known_name) == normalize_name(name)
    ]
    if len(matches) != 1:
        raise build_unknown_name_error("unit", name, known_names)
    return matches


def enqueue_command(
    db: Connection,
    unit: str,
    request: TuneRequest | SendClipRequest,
    now_s: float,
    lifetime_s: float = DEFAULT_LIFETIME_S,
    issued_by: str | None = None,
) -> list[str]:
    """Queue `request` for `unit`, which may be `ALL_UNITS`, and return the new commands' ids.

    A change of a setting replaces any waiting change of that setting, which is then never sent.
    """
    unit_names = resolve_unit_names(db, unit)
    if isinstance(request, TuneRequest):
        withdraw_changes(db, unit_names, request.settings, REPLACED, now_s)
    expires_s = now_s + lifetime_s
    command_ids = []
    rows = []
    for unit_name in unit_names:
        command = build_command(request, expires_s)
        command_ids.append(command.id)
        rows.append(
            {
                "id": command.id,
                "unit": unit_name,
                "payload": command.model_dump_json(),
                "action": request.action,
                "given_by": issued_by,
                "made_s": now_s,
                "expires_s": expires_s,
                "sent_s": 0,
                "ignored": 0,
                "detail": "",
            }
        )
    db.execute(commands.insert(), rows)
    return command_ids


def withdraw_changes(
    db: Connection, unit_names: Collection[str], keys: Collection[str], state: str, now_s: float
) -> dict[str, bool]:
    """Remove the settings `keys` from the units' waiting commands, and from the outbox.

    Args:
        state: `CANCELLED` or `REPLACED`, for a command that has no other settings left.

    Returns:
        For each affected unit, whether such a command had been sent and so may still arrive.
    """
    acquire_advisory_lock(db, COMMANDS_LOCK)
    query = select(commands).where(
        commands.c.action == "tune", commands.c.unit.in_(unit_names), _is_waiting(now_s)
    )
    was_sent_by_unit: dict[str, bool] = {}
    updates = []
    outbox_messages = []
    for row in db.execute(query).all():
        command = Command.model_validate_json(row.payload)
        assert isinstance(command.request, TuneRequest)
        settings = command.request.settings
        remaining_settings = {key: value for key, value in settings.items() if key not in keys}
        if len(remaining_settings) == len(settings):
            continue
        if remaining_settings:
            request = TuneRequest(settings=remaining_settings)
            payload = command.model_copy(update={"request": request}).model_dump_json()
            updates.append({"command_id": row.id, "payload": payload, "withdrawn": None})
        else:
            payload = command.model_dump_json()
            updates.append({"command_id": row.id, "payload": payload, "withdrawn": state})
        topic = build_topic(row.unit, "command")
        outbox_messages.append({"old_topic": topic, "old_payload": command.encode()})
        was_sent_by_unit[row.unit] = was_sent_by_unit.get(row.unit, False) or row.sent_s > 0

    if updates:
        db.execute(commands.update().filter_by(id=bindparam("command_id")), updates)
        delete_message = outbox.delete().filter_by(
            topic=bindparam("old_topic"), payload=bindparam("old_payload")
        )
        db.execute(delete_message, outbox_messages)
    return was_sent_by_unit


def claim_due_commands(db: Connection, now_s: float) -> Iterator[tuple[str, Command]]:
    """Mark the commands that are due as sent, and yield each with its unit's name.

    Only each unit's oldest waiting command is due, so that they are executed in order. Retries
    back off, and a command fails once an online unit has ignored it several times.
    """
    unit_columns = [column for column in units.c if column is not units.c.unit]
    query = (
        select(commands, *unit_columns)
        .join(units, units.c.unit == commands.c.unit)
        .where(_is_waiting(now_s), units.c.online)
        .order_by(commands.c.made_s.desc())
    )
    oldest_rows = {row.unit: row for row in db.execute(query)}
    for row in oldest_rows.values():
        unit = UnitRow.from_row(row)
        age_s = now_s - max(row.made_s, unit.health_since_s)
        retry_delay_s = min(max(_MIN_RETRY_DELAY_S, age_s / 2), _MAX_RETRY_DELAY_S)
        if now_s - row.sent_s < retry_delay_s:
            continue

        ignored_count = 0
        if row.sent_s >= unit.health_since_s and not unit.is_silent(now_s):
            ignored_count = row.ignored + 1
        # This matches no row if another process has just sent, changed or withdrawn the command.
        claim = (
            commands.update()
            .filter_by(id=row.id, sent_s=row.sent_s, payload=row.payload)
            .where(_is_waiting(now_s))
        )
        # A dead connection that has not timed out gives no reply either, so require a later status.
        if ignored_count >= _MAX_IGNORED_DELIVERIES and unit.seen_s > row.sent_s:
            db.execute(claim.values(ok=False, detail=_NO_REPLY_DETAIL))
        elif db.execute(claim.values(sent_s=now_s, ignored=ignored_count)).rowcount:
            yield unit.name, Command.model_validate_json(row.payload)


def record_reply(db: Connection, reply: Reply) -> None:
    """Store the first reply to a command, even if the hub has already given up on it."""
    is_unanswered = commands.c.ok.is_(None) | (commands.c.detail == _NO_REPLY_DETAIL)
    statement = commands.update().filter_by(id=reply.id, unit=reply.unit).where(is_unanswered)
    detail = reply.detail[:_MAX_DETAIL_LENGTH].replace("\0", "")  # PostgreSQL rejects NUL
    db.execute(statement.values(ok=reply.ok, detail=detail))


def read_commands(
    db: Connection, command_ids: Collection[str], now_s: float
) -> list[CommandRecord]:
    """Return the commands with `command_ids`, sorted by unit."""
    query = select(commands).where(commands.c.id.in_(command_ids)).order_by(commands.c.unit)
    return [CommandRecord.from_row(row, now_s) for row in db.execute(query)]


def list_tuning_history(db: Connection, unit: str, now_s: float, limit: int) -> list[CommandRecord]:
    """Return the latest `limit` tuning commands of `unit`, newest first."""
    query = select(commands).filter_by(unit=unit, action="tune").order_by(commands.c.made_s.desc())
    return [CommandRecord.from_row(row, now_s) for row in db.execute(query.limit(limit))]


def list_current_tuning_commands(db: Connection, now_s: float) -> list[CommandRecord]:
    """Return each unit's latest tuning command, and all waiting ones, oldest first."""
    latest_id = (
        select(commands.c.id)
        .where(commands.c.unit == units.c.unit, commands.c.action == "tune")
        .order_by(commands.c.made_s.desc())
        .limit(1)
        .scalar_subquery()
    )
    waiting_ids = select(commands.c.id).filter_by(action="tune").where(_is_waiting(now_s))
    command_ids = select(latest_id).select_from(units).union_all(waiting_ids.correlate(None))
    query = select(commands).where(commands.c.id.in_(command_ids)).order_by(commands.c.made_s)
    return [CommandRecord.from_row(row, now_s) for row in db.execute(query)]


def _is_waiting(now_s: float) -> ColumnElement[bool]:
    return commands.c.ok.is_(None) & commands.c.withdrawn.is_(None) & (commands.c.expires_s > now_s)
