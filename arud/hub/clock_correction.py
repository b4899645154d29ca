"""Dates the records that a unit made with an unset clock, given one true time in their boot."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from arud.domain.time import HOUR_S, format_utc
from arud.errors import ArudError
from arud.hub.counts.invalidation import find_recorder_sites, rebuild_site_nights
from arud.hub.db.marks import move_marks
from arud.hub.db.origins import Origin
from arud.hub.db.statements import upsert_rows
from arud.hub.db.tables import boots, calls, clips, hours, origins, verdicts

# A user may have read the unit's clock this long after the last record that the hub has.
_MAX_READING_DELAY_S = 24 * HOUR_S
_FUTURE_TOLERANCE_S = 2 * HOUR_S


@dataclass(frozen=True, kw_only=True)
class UnsetClockBoot:
    """A boot with an unset clock. If the clock was stepped, each step has its own entry.

    Attributes:
        booted_s: The time of the boot, on the unit's clock.
        end_s: The end of its last record, on the unit's clock.
        true_start_s: The true time of the boot, if a user has dated it.
    """

    boot_id: str
    booted_s: float
    end_s: float
    call_count: int
    true_start_s: float | None


class ClockReading(NamedTuple):
    """What a unit's unset clock showed at some point in a boot."""

    boot_id: str
    unit_clock_s: float


def read_unset_clock_boots(connection: Connection, unit: str) -> list[UnsetClockBoot]:
    """Return the boots in which `unit` made records with an unset clock, sorted by `booted_s`."""
    dated_boots = connection.execute(select(boots).filter_by(recorder=unit))
    true_starts_s = {row.boot: row.start_s for row in dated_boots}
    origins_by_boot: dict[tuple[str, float], list[Origin]] = defaultdict(list)
    for origin in _read_unset_clock_origins(connection, unit):
        assert origin.boot is not None and origin.booted_s is not None
        origins_by_boot[origin.boot, origin.booted_s].append(origin)

    unset_boots = []
    for (boot_id, booted_s), boot_origins in origins_by_boot.items():
        call_count = 0
        end_s = booted_s
        for origin in boot_origins:
            origin_call_count, record_ends_s = _read_origin_extent(connection, origin)
            call_count += origin_call_count
            end_s = max([end_s, *record_ends_s])
        unset_boots.append(
            UnsetClockBoot(
                boot_id=boot_id,
                booted_s=booted_s,
                end_s=end_s,
                call_count=call_count,
                true_start_s=true_starts_s.get(boot_id),
            )
        )
    return sorted(unset_boots, key=lambda boot: boot.booted_s)


def read_clock_at_call(connection: Connection, unit: str, call_id: str) -> ClockReading:
    """Return what the unit's unset clock showed when it detected a call.

    Raises:
        ArudError: If `unit` did not detect `call_id` with an unset clock.
    """
    query = (
        select(origins.c.boot, (calls.c.utc_ms - origins.c.shift_ms).label("unit_clock_ms"))
        .join_from(calls, origins, origins.c.key == calls.c.origin)
        .where(calls.c.id == call_id, origins.c.recorder == unit)
    )
    row = connection.execute(query).first()
    if row is None or row.boot is None:
        raise ArudError(f"{call_id} is not a call that {unit} heard with an unset clock")
    return ClockReading(boot_id=row.boot, unit_clock_s=row.unit_clock_ms / 1000)


def date_boot(
    connection: Connection,
    unit: str,
    boot_prefix: str | None,
    unit_clock_s: float | None,
    true_time_s: float,
    now_s: float,
) -> str:
    """Shift a boot's records to true time, and return a message for the user.

    Args:
        boot_prefix: The start of the boot id, if the user has chosen a boot.
        unit_clock_s: What the unit's clock showed at `true_time_s`; None if it booted then.

    Raises:
        ArudError: If no single boot matches, or its records would end in the future.
    """
    unset_boots = read_unset_clock_boots(connection, unit)
    if not unset_boots:
        raise ArudError(
            f"{unit} has no records from a known boot with an unset clock; "
            "a unit of the first release does not say which boot they are from"
        )
    boot = _choose_boot(unit, unset_boots, boot_prefix, unit_clock_s)
    true_start_s = true_time_s
    if unit_clock_s is not None:
        true_start_s -= unit_clock_s - boot.booted_s
    if true_start_s + boot.end_s - boot.booted_s > now_s + _FUTURE_TOLERANCE_S:
        raise ArudError(
            "that would put its last records in the future; check the time and its zone"
        )

    row = {"recorder": unit, "boot": boot.boot_id, "start_s": true_start_s}
    upsert_rows(connection, boots, [row], start_s=lambda new: new.start_s)
    steps_ms = {}  # by timeline id, which several origins can share
    for origin in _read_unset_clock_origins(connection, unit):
        if origin.boot == boot.boot_id and origin.booted_s is not None:
            shift_ms = round(1000 * (true_start_s - origin.booted_s))
            _shift_records(connection, origin, shift_ms, now_s)
            steps_ms[origin.timeline_id] = shift_ms - origin.shift_ms
    for timeline_id, step_ms in steps_ms.items():
        move_marks(connection, timeline_id, step_ms / 1000)
    for site in find_recorder_sites(connection, unit):
        rebuild_site_nights(connection, site.key)

    call_count = sum(entry.call_count for entry in unset_boots if entry.boot_id == boot.boot_id)
    return (
        f"Boot {boot.boot_id} of {unit} began at {format_utc(true_start_s)}. "
        f"Its {call_count:,} calls and its time listened now count."
    )


def _read_unset_clock_origins(connection: Connection, unit: str) -> list[Origin]:
    query = select(origins).filter_by(recorder=unit).where(origins.c.boot.is_not(None))
    return [Origin.from_row(row) for row in connection.execute(query)]


def _read_origin_extent(connection: Connection, origin: Origin) -> tuple[int, list[float]]:
    """Return the origin's call count, and when its calls and its hours end on the unit's clock."""
    calls_query = select(func.count(), func.max(calls.c.utc_ms)).filter_by(
        place=origin.location_key, origin=origin.key
    )
    call_count, last_call_ms = connection.execute(calls_query).one()
    last_hour_s = connection.scalar(select(func.max(hours.c.hour_s)).filter_by(origin=origin.key))
    ends_s = []
    if call_count:
        ends_s.append((last_call_ms - origin.shift_ms) / 1000)
    if last_hour_s is not None:
        ends_s.append(last_hour_s + HOUR_S)
    return call_count, ends_s


def _choose_boot(
    unit: str,
    unset_boots: list[UnsetClockBoot],
    boot_prefix: str | None,
    unit_clock_s: float | None,
) -> UnsetClockBoot:
    """Return the last matching entry, provided that all matching entries are of one boot."""
    candidates = [boot for boot in unset_boots if boot.boot_id.startswith(boot_prefix or "")]
    if unit_clock_s is not None:
        started_boots = [boot for boot in candidates if boot.booted_s <= unit_clock_s]
        covering_boots = [boot for boot in started_boots if unit_clock_s <= boot.end_s]
        recent_boots = [
            boot for boot in started_boots if unit_clock_s <= boot.end_s + _MAX_READING_DELAY_S
        ]
        if covering_boots:
            candidates = covering_boots
        elif recent_boots:
            candidates = recent_boots
        elif not boot_prefix:  # a boot that the user named need not cover the reading
            candidates = []

    hint = f"`arud hub unit date {unit}` lists them"
    if not candidates:
        raise ArudError(f"{unit}: none of its boots fits. {hint}")
    if len({boot.boot_id for boot in candidates}) > 1:
        raise ArudError(f"{unit}: several of its boots fit; add --boot. {hint}")
    return candidates[-1]


def _shift_records(connection: Connection, origin: Origin, shift_ms: int, now_s: float) -> None:
    """Set the origin's `shift_ms`, and move its calls, clips, verdicts and hours to match."""
    step_ms = shift_ms - origin.shift_ms
    is_own_call = (calls.c.place == origin.location_key) & (calls.c.origin == origin.key)
    call_times_ms = select(calls.c.utc_ms).where(is_own_call)
    for table in (clips, verdicts):
        connection.execute(
            table.update()
            .where(table.c.recorder == origin.recorder, table.c.utc_ms.in_(call_times_ms))
            .values(utc_ms=table.c.utc_ms + step_ms)
        )
    connection.execute(
        calls.update().where(is_own_call).values(utc_ms=calls.c.utc_ms + step_ms, updated_s=now_s)
    )
    connection.execute(
        hours.update()
        .filter_by(origin=origin.key)
        .values(start_s=hours.c.hour_s + shift_ms / 1000, updated_s=now_s)
    )
    connection.execute(
        origins.update().filter_by(key=origin.key).values(shift_ms=shift_ms, clock="trusted")
    )
