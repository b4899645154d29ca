"""The rows of the `units` table, and the outages that they show: a unit is silent or deaf."""

import json
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

from sqlalchemy import ColumnElement, Connection, Row, select

from arud.domain.effort import DEAD_SIGNAL, NO_MICROPHONE
from arud.domain.time import DAY_S
from arud.hub.db.keys import compute_location_key
from arud.hub.db.origins import is_in_service
from arud.hub.db.sites import Site, read_sites_by_location
from arud.hub.db.tables import recorder_flags, units
from arud.protocol.messages import StatusMessage

_STATUS_TIMEOUT_S = 25 * 60  # two missed statuses
_CAPPED_STATUS_TIMEOUT_S = 130 * 60  # a unit near its monthly cap connects only once an hour

_OFFLINE = "offline"
_NO_STATUS = "nothing heard"
_CONNECTION_ADVICE = (
    "Check its power and its link. If it has power, it is keeping its records to send later."
)
ADVICE_BY_CAUSE = {
    _OFFLINE: _CONNECTION_ADVICE,
    _NO_STATUS: _CONNECTION_ADVICE,
    NO_MICROPHONE: "Check the microphone's plug, its cable and the sound card.",
    DEAD_SIGNAL: "Check the microphone for water, a broken lead or a muted input.",
}


class Outage(NamedTuple):
    """An ongoing failure. A silent unit does not reach the hub; a deaf one records no audio."""

    kind: Literal["silent", "deaf"]
    cause: str
    since_s: float


class ReceivedStatus(NamedTuple):
    """A unit's latest status message, and when the hub last heard from the unit."""

    status: StatusMessage
    seen_s: float


@dataclass(frozen=True)
class UnitRow:
    """A row of `units`: what the hub knows of a unit from its status messages."""

    name: str
    status_json: str  # parsed only on demand, since the scheduler reads every row often
    is_online: bool
    health: str
    health_since_s: float
    seen_s: float
    name_conflict_s: float | None  # when two units last shared this name
    lost_calls: int
    deaf_cause: str | None
    deaf_since_s: float  # meaningful only with `deaf_cause`

    @classmethod
    def from_row(cls, row: Row[Any]) -> Self:
        """Build it from a result row that includes the columns of `units`."""
        return cls(
            name=row.unit,
            status_json=row.status,
            is_online=row.online,
            health=row.health,
            health_since_s=row.health_since_s,
            seen_s=row.seen_s,
            name_conflict_s=row.clash_s,
            lost_calls=row.lost_calls,
            deaf_cause=row.deaf,
            deaf_since_s=row.deaf_since_s,
        )

    def parse_status(self) -> StatusMessage:
        """Return the latest status message."""
        return StatusMessage.model_validate_json(self.status_json)

    def is_silent(self, now_s: float) -> bool:
        """Return whether the unit is offline, or its next status is overdue."""
        elapsed_s = now_s - self.seen_s
        if not self.is_online or elapsed_s > _CAPPED_STATUS_TIMEOUT_S:
            return True
        if elapsed_s <= _STATUS_TIMEOUT_S:
            return False
        broker_problem = json.loads(self.status_json)["problems"].get("broker", "")
        return "monthly cap" not in broker_problem

    def has_name_conflict(self, now_s: float) -> bool:
        """Return whether two units have used this name within the last day."""
        return self.name_conflict_s is not None and now_s - self.name_conflict_s < DAY_S

    def list_outages(self, now_s: float) -> list[Outage]:
        """Return the ongoing outages, worst first. A deaf unit that goes silent has both."""
        outages = []
        if not self.is_online:
            since_s = self.health_since_s
            if since_s - self.seen_s > _STATUS_TIMEOUT_S:  # silent before its last will arrived
                since_s = self.seen_s
            outages.append(Outage(kind="silent", cause=_OFFLINE, since_s=since_s))
        elif self.is_silent(now_s):
            outages.append(Outage(kind="silent", cause=_NO_STATUS, since_s=self.seen_s))
        if self.deaf_cause:
            outages.append(Outage(kind="deaf", cause=self.deaf_cause, since_s=self.deaf_since_s))
        return outages


def read_units(db: Connection, *conditions: ColumnElement[bool]) -> list[UnitRow]:
    """Return the units that meet all `conditions` on `units`, sorted by name."""
    query = select(units).where(*conditions).order_by(units.c.unit)
    return [UnitRow.from_row(row) for row in db.execute(query)]


def read_latest_status(db: Connection, unit: str) -> ReceivedStatus | None:
    """Return the latest status of `unit`, or None if it has never sent one."""
    for row in read_units(db, units.c.unit == unit):
        return ReceivedStatus(status=row.parse_status(), seen_s=row.seen_s)
    return None


def read_out_of_service_flags(db: Connection) -> dict[str, str]:
    """Map the name of each recorder that is out of service to "retired" or "removed"."""
    query = select(recorder_flags.c.recorder, recorder_flags.c.mark)
    return {row.recorder: row.mark for row in db.execute(query.order_by(recorder_flags.c.recorder))}


def list_live_unit_sites(db: Connection) -> list[Site]:
    """Return the sites, other than removed ones, that have a live unit in service."""
    location_keys = set()
    for status_json in db.scalars(select(units.c.status).where(is_in_service(units.c.unit))):
        status = json.loads(status_json)
        if status["source"] == "live":
            location_keys.add(compute_location_key(status["site"]))
    sites = set(read_sites_by_location(db, location_keys).values())
    return [site for site in sites if not site.is_removed]


def describe_microphone_fault(status: StatusMessage) -> str:
    """Return the unit's own explanation of why it is deaf; empty if it gives none."""
    return status.problems.get("microphone") or ", ".join(status.faults)
