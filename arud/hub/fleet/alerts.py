"""Alerts for units' faults and for heavy migration: raising, ending and listing them."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Final, Literal, NamedTuple

from sqlalchemy import Connection, Select, null, select

from arud.domain.time import format_utc, get_night, to_datetime
from arud.hub.config import AlertSettings
from arud.hub.db.keys import compute_location_key
from arud.hub.db.origins import is_in_service
from arud.hub.db.sites import Site, read_sites_by_location
from arud.hub.db.statements import build_insert, upsert_rows
from arud.hub.db.tables import alerts, nights, past_alerts, units
from arud.hub.fleet.microphones import (
    ADVICE_BY_FAULT_KIND,
    LOSING_SENSITIVITY,
    MICROPHONE_FAULT_KINDS,
    MicrophoneFault,
    MicrophoneFaultKind,
    find_faults,
    load_fault_history,
)
from arud.hub.fleet.recent_rates import RecentRate, compute_recent_rates, is_rate_sustained
from arud.hub.fleet.units import (
    ADVICE_BY_CAUSE,
    UnitRow,
    describe_microphone_fault,
    read_out_of_service_flags,
    read_units,
)
from arud.hub.formatting import format_local_time, format_short_date
from arud.protocol.messages import Alert, StatusMessage

type AlertKind = Literal["silent", "deaf", "heavy migration"] | MicrophoneFaultKind

HEAVY_MIGRATION: Final = "heavy migration"
# Worst first.
ALERT_KINDS: tuple[AlertKind, ...] = ("silent", "deaf", *MICROPHONE_FAULT_KINDS, HEAVY_MIGRATION)

_MAX_SITE_NAME_LENGTH = 100  # in a message


@dataclass(frozen=True)
class AlertRecord:
    """An active or past alert."""

    unit: str
    site: Site
    kind: str
    cause: str
    since_s: float  # when the condition began, which can be long before the hub knew of it
    until_s: float | None  # None while it is active

    @property
    def description(self) -> str:
        """The cause and its period, in the site's local time."""
        start = format_local_time(self.site, self.since_s)
        if self.kind in MICROPHONE_FAULT_KINDS:  # they are dated only to the night
            start = f"the night of {format_short_date(self.site.get_night(self.since_s))}"
        if self.until_s is None:
            return f"{self.cause} since {start}"
        return f"{self.cause} from {start} to {format_local_time(self.site, self.until_s)}"

    @property
    def advice(self) -> str:
        """What the unit's owner should check; empty if there is nothing."""
        return ADVICE_BY_FAULT_KIND.get(self.kind) or ADVICE_BY_CAUSE.get(self.cause, "")


class _Condition(NamedTuple):
    """Why an alert should be active."""

    cause: str
    since_s: float


class _ActiveAlert(NamedTuple):
    """A row of `alerts`."""

    unit: str
    kind: AlertKind
    condition: _Condition
    location_key: int

    def to_values(self) -> dict[str, str | float]:
        """Return the values to store in `alerts`."""
        return {
            "unit": self.unit,
            "kind": self.kind,
            "what": self.condition.cause,
            "since_s": self.condition.since_s,
            "place": self.location_key,
        }


def list_active_alerts(db: Connection) -> list[AlertRecord]:
    """Return the active alerts of the units in service, worst first."""
    records = _read_alert_records(db, _select_active_alerts())
    return sorted(records, key=lambda record: (ALERT_KINDS.index(record.kind), record.unit))


def list_alert_history(
    db: Connection, start_s: float, end_s: float, unit: str | None = None
) -> list[AlertRecord]:
    """Return the past and active alerts that overlap `start_s` to `end_s`, newest first."""
    past_query = select(past_alerts).where(past_alerts.c.until_s > start_s)
    records = []
    for base_query in (past_query, _select_active_alerts()):
        columns = base_query.selected_columns
        query = base_query.where(columns.since_s < end_s)
        if unit is not None:
            query = query.where(columns.unit == unit)
        records += _read_alert_records(db, query)
    return sorted(records, key=lambda record: -record.since_s)


def update_alerts(db: Connection, settings: AlertSettings, now_s: float) -> Iterator[Alert]:
    """Raise and end alerts to match the units' state, and yield a message for each change.

    If several hub processes run this at once, only the one that stores a change yields it.
    """
    active_alerts = _read_active_alerts_by_unit(db)
    rates = compute_recent_rates(db, now_s)
    out_of_service = read_out_of_service_flags(db)
    for unit in read_units(db):
        unit_alerts = active_alerts[unit.name]
        if unit.name not in out_of_service:  # `update_microphone_alerts` has the other kinds
            unit_alerts = _select_alerts(unit_alerts, is_microphone_fault=False)
        rate = rates.get(unit.name, RecentRate())
        conditions = {}
        if unit.name not in out_of_service:
            conditions = _find_outage_conditions(unit, unit_alerts, settings, now_s)
            heavy_alert = unit_alerts.get(HEAVY_MIGRATION)
            heavy_condition = _find_heavy_condition(db, unit, heavy_alert, rate, settings, now_s)
            if heavy_condition:
                conditions[HEAVY_MIGRATION] = heavy_condition
        if conditions or unit_alerts:
            status = unit.parse_status()
            yield from _update_unit_alerts(db, status, conditions, unit_alerts, rate, now_s)


def find_microphone_faults(db: Connection, now_s: float) -> dict[str, list[MicrophoneFault]]:
    """Return the faults of each unit in service whose nights are all measured, by name.

    This reads months of levels, so give it a snapshot rather than a transaction that writes.
    """
    fading_since = {
        alert.unit: alert.site.get_night(alert.since_s)
        for alert in list_active_alerts(db)
        if alert.kind == LOSING_SENSITIVITY
    }
    nights_by_recorder = load_fault_history(db, get_night(now_s, 0), fading_since)
    stale_site_keys = set(db.scalars(select(nights.c.site).filter_by(is_stale=True).distinct()))
    faults_by_unit = {}
    for name in db.scalars(select(units.c.unit).where(is_in_service(units.c.unit))):
        unit_nights = nights_by_recorder.get(name)
        if unit_nights and unit_nights[-1].site_key not in stale_site_keys:
            faults_by_unit[name] = find_faults(unit_nights, fading_since.get(name))
    return faults_by_unit


def update_microphone_alerts(
    db: Connection, faults_by_unit: Mapping[str, list[MicrophoneFault]], now_s: float
) -> Iterator[Alert]:
    """Like `update_alerts`, for the result of `find_microphone_faults`."""
    active_alerts = _read_active_alerts_by_unit(db)
    for unit in read_units(db, units.c.unit.in_(faults_by_unit)):
        faults = faults_by_unit[unit.name]
        unit_alerts = _select_alerts(active_alerts[unit.name], is_microphone_fault=True)
        if not (faults or unit_alerts):
            continue
        status = unit.parse_status()
        [site] = read_sites_by_location(db, [compute_location_key(status.site)]).values()
        conditions: dict[AlertKind, _Condition] = {
            fault.kind: _Condition(fault.cause, site.get_night_start_s(fault.first_night) + 1)
            for fault in faults
        }
        yield from _update_unit_alerts(db, status, conditions, unit_alerts, RecentRate(), now_s)


def _select_alerts(
    unit_alerts: dict[AlertKind, _ActiveAlert], is_microphone_fault: bool
) -> dict[AlertKind, _ActiveAlert]:
    return {
        kind: alert
        for kind, alert in unit_alerts.items()
        if (kind in MICROPHONE_FAULT_KINDS) == is_microphone_fault
    }


def _select_active_alerts() -> Select[Any]:
    return select(alerts, null().label("until_s"))


def _read_alert_records(db: Connection, query: Select[Any]) -> list[AlertRecord]:
    rows = db.execute(query.where(is_in_service(query.selected_columns.unit))).all()
    if not rows:
        return []
    sites = read_sites_by_location(db, {row.place for row in rows})
    return [
        AlertRecord(
            unit=row.unit,
            site=sites[row.place],
            kind=row.kind,
            cause=row.what,
            since_s=row.since_s,
            until_s=row.until_s,
        )
        for row in rows
        if row.place in sites
    ]


def _read_active_alerts_by_unit(db: Connection) -> defaultdict[str, dict[AlertKind, _ActiveAlert]]:
    alerts_by_unit: defaultdict[str, dict[AlertKind, _ActiveAlert]] = defaultdict(dict)
    for row in db.execute(select(alerts)):
        condition = _Condition(cause=row.what, since_s=row.since_s)
        alerts_by_unit[row.unit][row.kind] = _ActiveAlert(
            unit=row.unit, kind=row.kind, condition=condition, location_key=row.place
        )
    return alerts_by_unit


def _find_outage_conditions(
    unit: UnitRow, active_kinds: Collection[AlertKind], settings: AlertSettings, now_s: float
) -> dict[AlertKind, _Condition]:
    conditions: dict[AlertKind, _Condition] = {}
    for outage in unit.list_outages(now_s):
        if outage.kind in active_kinds or now_s - outage.since_s >= settings.after_s:
            conditions[outage.kind] = _Condition(cause=outage.cause, since_s=outage.since_s)
    return conditions


def _find_heavy_condition(
    db: Connection,
    unit: UnitRow,
    active_alert: _ActiveAlert | None,
    rate: RecentRate,
    settings: AlertSettings,
    now_s: float,
) -> _Condition | None:
    if active_alert is None:
        if rate.calls_per_hour >= settings.heavy_calls_per_hour:
            return _Condition(cause=HEAVY_MIGRATION, since_s=now_s)
        return None
    end_rate = settings.heavy_calls_per_hour / 2  # hysteresis, so that the alert does not flap
    if rate.calls_per_hour >= end_rate or is_rate_sustained(db, unit, end_rate, now_s):
        return _Condition(cause=HEAVY_MIGRATION, since_s=active_alert.condition.since_s)
    return None


def _update_unit_alerts(
    db: Connection,
    status: StatusMessage,
    conditions: dict[AlertKind, _Condition],
    active_alerts: dict[AlertKind, _ActiveAlert],
    rate: RecentRate,
    now_s: float,
) -> Iterator[Alert]:
    now = to_datetime(now_s)
    for kind in ALERT_KINDS:
        condition = conditions.get(kind)
        if status.source != "live" and kind != HEAVY_MIGRATION:
            condition = None  # the end of a replay is not an outage
        stored_alert = active_alerts.get(kind)
        if condition is None:
            if stored_alert and _end_alert(db, stored_alert, now_s):
                yield _build_message(db, status, kind, now, is_active=False, detail="over")
            continue

        location_key = compute_location_key(status.site)
        alert = _ActiveAlert(
            unit=status.unit, kind=kind, condition=condition, location_key=location_key
        )
        if stored_alert is None:
            if _insert_alert(db, alert):
                detail = _describe_alert(status, alert, rate)
                yield _build_message(db, status, kind, now, is_active=True, detail=detail)
        elif stored_alert != alert:
            statement = alerts.update().filter_by(unit=alert.unit, kind=kind)
            db.execute(statement.values(alert.to_values()))


def _insert_alert(db: Connection, alert: _ActiveAlert) -> bool:
    """Store a new alert. Return False if another process has just done so."""
    statement = build_insert(db, alerts).values(alert.to_values()).on_conflict_do_nothing()
    return db.execute(statement.returning(alerts.c.unit)).first() is not None


def _end_alert(db: Connection, alert: _ActiveAlert, now_s: float) -> bool:
    """Move an alert to `past_alerts`. Return False if another process has just done so."""
    if not db.execute(alerts.delete().filter_by(unit=alert.unit, kind=alert.kind)).rowcount:
        return False
    upsert_rows(db, past_alerts, [alert.to_values() | {"until_s": now_s}])
    return True


def _describe_alert(status: StatusMessage, alert: _ActiveAlert, rate: RecentRate) -> str:
    if alert.kind == HEAVY_MIGRATION:
        return rate.description
    start = format_utc(alert.condition.since_s)[: len("YYYY-MM-DDTHH:MM")].replace("T", " ")
    detail = f"{alert.condition.cause} since {start} UTC"
    microphone_fault = describe_microphone_fault(status)
    if alert.kind == "deaf" and microphone_fault:
        detail += f" ({microphone_fault})"
    return detail


def _build_message(
    db: Connection,
    status: StatusMessage,
    kind: AlertKind,
    now: datetime,
    is_active: bool,
    detail: str,
) -> Alert:
    location_key = compute_location_key(status.site)
    site = read_sites_by_location(db, [location_key]).get(location_key)
    site_name = site.name[:_MAX_SITE_NAME_LENGTH] if site else status.site
    return Alert(
        unit=status.unit, site=site_name, kind=kind, active=is_active, utc=now, detail=detail
    )
