"""Stores each unit's latest status, and derives its health and the state of its microphone."""

from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Self

from sqlalchemy import Connection, Row, Select, select

from arud.domain.digests import Digest
from arud.domain.effort import DEAD_SIGNAL, NO_MICROPHONE, TEST
from arud.domain.time import HOUR_S
from arud.hub.counts.coverage import get_recorded_intervals
from arud.hub.db.keys import compute_location_key
from arud.hub.db.statements import RowValues, decompress_json, upsert_rows
from arud.hub.db.tables import hours, origins, units
from arud.hub.ingest.sequences import store_sequence_state
from arud.protocol.messages import StatusMessage

_FAULT_SEARCH_HOURS = 30  # after the last audio: a day off schedule, and the start of a night
_FAULT_TOLERANCE_S = 5


@dataclass(frozen=True, kw_only=True)
class _MicrophoneState:
    """The microphone's fault, which lasts until the unit confirms that it has audio again."""

    fault: str | None = None
    fault_start_s: float | None = None
    last_audio_s: float = 0


@dataclass(frozen=True, kw_only=True)
class _UnitState:
    """The columns of `units` that a status sets.

    Attributes:
        seen_s: The time of the last evidence that the unit was online.
        lost_call_count: The highest number of lost calls that the unit has reported.
    """

    status: StatusMessage
    microphone: _MicrophoneState
    health: str
    health_since_s: float
    seen_s: float
    lost_call_count: int

    @classmethod
    def from_row(cls, row: Row[Any]) -> Self:
        return cls(
            status=StatusMessage.model_validate_json(row.status),
            microphone=_MicrophoneState(
                fault=row.deaf, fault_start_s=row.deaf_since_s, last_audio_s=row.heard_s
            ),
            health=row.health,
            health_since_s=row.health_since_s,
            seen_s=row.seen_s,
            lost_call_count=row.lost_calls,
        )

    def to_values(self) -> RowValues:
        return {
            "unit": self.status.unit,
            "status": self.status.model_dump_json(),
            "online": self.status.online,
            "health": self.health,
            "seen_s": self.seen_s,
            "health_since_s": self.health_since_s,
            "lost_calls": self.lost_call_count,
            "deaf": self.microphone.fault,
            "deaf_since_s": self.microphone.fault_start_s,
            "heard_s": self.microphone.last_audio_s,
        }


def store_status(
    connection: Connection, status: StatusMessage, is_retained: bool, now_s: float
) -> None:
    """Update the rows of `units` and `journals` from `status`."""
    stored_row = connection.execute(select(units).filter_by(unit=status.unit)).first()
    previous = None
    if stored_row:
        previous = _UnitState.from_row(stored_row)
    values = _build_unit_state(connection, previous, status, is_retained, now_s).to_values()
    updates = {name: attrgetter(name) for name in values if name != "unit"}
    upsert_rows(connection, units, [values], **updates)
    store_sequence_state(connection, status, now_s)


def record_name_conflict(connection: Connection, unit: str, now_s: float) -> None:
    """Record that two units were using the name `unit` at `now_s`."""
    connection.execute(units.update().filter_by(unit=unit).values(clash_s=now_s))


def _build_unit_state(
    connection: Connection,
    previous: _UnitState | None,
    status: StatusMessage,
    is_retained: bool,
    now_s: float,
) -> _UnitState:
    reported_s = now_s
    if is_retained and status.clock == "trusted":
        # The broker redelivers a retained status at each connection, even if it is months old.
        reported_s = min(now_s, status.utc.timestamp())

    microphone = _MicrophoneState()
    seen_s = 0.0
    lost_call_count = 0
    if previous:
        microphone = previous.microphone
        seen_s = previous.seen_s
        lost_call_count = previous.lost_call_count

    is_redelivery = previous is not None and is_retained and status == previous.status
    if previous and not status.online and not _is_newer(status, previous.status):
        # A last will is composed when the unit connects, so only its `online` flag is current.
        status = previous.status.model_copy(update={"online": False, "health": status.health})
    elif not is_redelivery:
        seen_s = max(seen_s, reported_s)
        microphone = _update_microphone_state(connection, microphone, status, reported_s)

    health = "offline"
    if status.online:
        health = microphone.fault or status.health
    health_since_s = max(reported_s, seen_s)
    if previous and previous.health == health:
        health_since_s = previous.health_since_s
    if status.lost:
        lost_call_count = max(lost_call_count, status.lost.calls)
    return _UnitState(
        status=status,
        microphone=microphone,
        health=health,
        health_since_s=health_since_s,
        seen_s=seen_s,
        lost_call_count=lost_call_count,
    )


def _is_newer(status: StatusMessage, other: StatusMessage) -> bool:
    if status.booted and other.booted and status.boot == other.boot:
        return status.utc - status.booted > other.utc - other.booted  # immune to clock steps
    return status.utc > other.utc


def _update_microphone_state(
    connection: Connection, previous: _MicrophoneState, status: StatusMessage, reported_s: float
) -> _MicrophoneState:
    if not status.deaf:
        if status.heard or status.health in ("listening", TEST):
            return _MicrophoneState(last_audio_s=reported_s)
        return previous  # the unit has not tried its microphone since it started
    if status.deaf_since:
        return _MicrophoneState(
            fault=status.deaf,
            fault_start_s=min(reported_s, status.deaf_since.timestamp()),
            last_audio_s=previous.last_audio_s,
        )

    # The fault began while the unit's clock was unset. Use the earliest evidence of it.
    last_audio_s = max(previous.last_audio_s, _read_last_audio_s(connection, status, reported_s))
    evidence_times_s = _read_fault_gap_starts_s(connection, status, last_audio_s)
    if previous.fault_start_s:
        evidence_times_s.append(previous.fault_start_s)
    fault_start_s = reported_s
    for time_s in evidence_times_s:
        if time_s >= last_audio_s - _FAULT_TOLERANCE_S:
            fault_start_s = min(fault_start_s, time_s)
    return _MicrophoneState(
        fault=status.deaf, fault_start_s=fault_start_s, last_audio_s=last_audio_s
    )


def _select_unit_digests(status: StatusMessage) -> Select[Any]:
    """Return a query for the unit's digests with a trusted clock, at its current site."""
    return (
        select(hours.c.digest)
        .join(origins)
        .filter_by(recorder=status.unit, source=status.source, clock="trusted")
        .where(hours.c.place == compute_location_key(status.site))
    )


def _read_last_audio_s(connection: Connection, status: StatusMessage, reported_s: float) -> float:
    """Return the time of the unit's last audio up to `reported_s`, or 0 if none is known."""
    query = _select_unit_digests(status).where(hours.c.listened_s > 0, hours.c.start_s < reported_s)
    stored_digest = connection.scalar(query.order_by(hours.c.start_s.desc()).limit(1))
    audio_times_s = []
    if stored_digest is not None:
        digest = Digest.model_validate_json(decompress_json(stored_digest))
        audio_times_s += [end_s for _, end_s in get_recorded_intervals(digest)]
    if status.last_call and status.clock == "trusted":
        audio_times_s.append(status.last_call.timestamp())
    return max((time_s for time_s in audio_times_s if time_s <= reported_s), default=0)


def _read_fault_gap_starts_s(
    connection: Connection, status: StatusMessage, last_audio_s: float
) -> list[float]:
    """Return the starts of the microphone-fault gaps in the hours from `last_audio_s` on."""
    query = _select_unit_digests(status).where(hours.c.start_s > last_audio_s - HOUR_S)
    starts_s = []
    for stored in connection.scalars(query.order_by(hours.c.start_s).limit(_FAULT_SEARCH_HOURS)):
        for gap in Digest.model_validate_json(decompress_json(stored)).gaps:
            if gap.reason in (DEAD_SIGNAL, NO_MICROPHONE):
                starts_s.append(gap.start.timestamp())
    return starts_s
