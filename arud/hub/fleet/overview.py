"""The state of each unit and the reasons for it, for the Fleet page and /api/units."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from arud.domain.bands import BANDS
from arud.domain.effort import OFF_SCHEDULE
from arud.domain.formatting import format_count
from arud.domain.locations import Coordinates
from arud.domain.time import format_utc
from arud.hub.config import CountSettings
from arud.hub.counts.effort import Effort
from arud.hub.counts.queries import load_latest_summaries
from arud.hub.counts.rules import GROUP_BY_SOURCE
from arud.hub.counts.summaries import CountSummary, RecorderCount
from arud.hub.db.keys import CLIPS, MESSAGES, compute_location_key
from arud.hub.db.origins import is_in_service
from arud.hub.db.sites import Site, read_sites_by_location
from arud.hub.db.tables import (
    counters,
    dead_letters,
    enrolments,
    journals,
    lost_ranges,
    received_messages,
    units,
)
from arud.hub.fleet.alerts import AlertRecord, list_active_alerts
from arud.hub.fleet.microphones import MICROPHONE_FAULT_KINDS
from arud.hub.fleet.units import (
    ADVICE_BY_CAUSE,
    Outage,
    UnitRow,
    describe_microphone_fault,
    read_units,
)
from arud.hub.formatting import format_local_time
from arud.hub.ingest.missing_ranges import count_missing_messages
from arud.hub.report.rate_notes import describe_rate_terms
from arud.protocol.messages import StatusMessage

# The states of a unit, as pages and the API give them.
SILENT = "silent"
DEAF = "deaf"
LOW_DISK = "short of disk"
BEHIND = "behind"
NEEDS_ATTENTION = "needs a look"
LISTENING = "listening"
RESTING = "resting"
# Worst first.
STATES = (
    SILENT,
    DEAF,
    *MICROPHONE_FAULT_KINDS,
    LOW_DISK,
    BEHIND,
    NEEDS_ATTENTION,
    LISTENING,
    RESTING,
)

_MIN_FREE_MB = 200
_MAX_BACKLOG_MESSAGES = 50
_DEAD_LETTER_COUNTER = "set aside"  # its name in the `counters` table


class DeliveryCounts(NamedTuple):
    """What the hub lacks from one unit."""

    missing_messages: int  # requested again, and still expected
    lost_messages: int
    lost_clips: int
    lost_calls: int  # on the unit's own disk


@dataclass(frozen=True)
class UnitOverview:
    """The condition of one unit.

    Attributes:
        state: One of `STATES`.
        reasons: Explanations of the state and of any lesser problems, worst first.
        microphone_alert: The worst active alert of `MICROPHONE_FAULT_KINDS`.
        night_count: Its effort and calls tonight or, by day, last night.
    """

    status: StatusMessage
    site: Site
    state: str
    reasons: list[str]
    seen_s: float
    outages: list[Outage]
    microphone_alert: AlertRecord | None
    delivery: DeliveryCounts
    night_count: RecorderCount

    @property
    def listened_tonight_s(self) -> float:
        """The seconds that it listened in the night."""
        return self.night_count.listened_s

    @property
    def calls_per_hour(self) -> float | None:
        """The night's corrected rate, or None with too little usable time."""
        return self.night_count.rate

    @property
    def rate_terms(self) -> str | None:
        """The calls and the time that `calls_per_hour` comes from, or None without a rate."""
        if self.calls_per_hour is None:
            return None
        count = self.night_count
        efforts = {band: Effort(count.usable_s[band], count.effective_s[band]) for band in BANDS}
        return describe_rate_terms(count.usable_calls, efforts)

    @property
    def advice(self) -> str:
        """What the unit's owner should check; empty without an outage."""
        return " ".join(ADVICE_BY_CAUSE.get(outage.cause, "") for outage in self.outages)

    @property
    def night_summary(self) -> str:
        """The night's activity in a few words. A rate is known only once an hour has ended."""
        if self.calls_per_hour is not None:
            return f"{format_count(round(self.calls_per_hour), 'call')} an hour"
        if self.status.health == "listening" and not self.outages:
            return f"{format_count(self.status.calls_tonight, 'call')} so far"
        if self.listened_tonight_s:
            return "too little usable time"
        return "not listened"

    def to_json(self) -> dict[str, object]:
        """Return the unit's entry in /api/units."""
        since = None
        if self.outages:
            since = format_utc(self.outages[0].since_s)
        calls_per_hour = None
        if self.calls_per_hour is not None:
            calls_per_hour = round(self.calls_per_hour, 1)
        causes_by_kind = {outage.kind: outage.cause for outage in self.outages}
        return self.status.model_dump(mode="json") | {
            "site": self.site.name,
            "state": self.state,
            "reasons": self.reasons,
            "since": since,
            "deaf": causes_by_kind.get("deaf"),
            "seen": format_utc(self.seen_s),
            "missing": self.delivery.missing_messages,
            "lost": self.delivery.lost_messages,
            "lost_clips": self.delivery.lost_clips,
            "lost_calls": self.delivery.lost_calls,
            "listened_tonight_s": round(self.listened_tonight_s),
            "calls_per_hour": calls_per_hour,
        }


@dataclass(frozen=True)
class PendingUnit:
    """A unit whose configuration file the hub has made, but which has sent no status."""

    name: str
    site: Site
    created_s: float


class DeadLetter(NamedTuple):
    """A message that the hub could not store."""

    received_s: float
    topic: str
    reason: str


class DeadLetterSummary(NamedTuple):
    """The number of dead letters so far, and the latest of them, newest first."""

    total: int
    latest: list[DeadLetter]


class _Finding(NamedTuple):
    """A problem, and the state that it implies."""

    state: str
    reason: str


def list_unit_overviews(
    db: Connection, settings: CountSettings, now_s: float, name: str | None = None
) -> list[UnitOverview]:
    """Return the units in service, worst first; with `name`, only that one."""
    conditions = [is_in_service(units.c.unit)]
    if name is not None:
        conditions.append(units.c.unit == name)
    unit_rows = read_units(db, *conditions)
    statuses = [unit.parse_status() for unit in unit_rows]
    sites = read_sites_by_location(db, {compute_location_key(status.site) for status in statuses})
    sites_by_key = {site.key: site for site in sites.values()}
    summaries = load_latest_summaries(db, sites_by_key, settings, now_s)
    missing_counts = count_missing_messages(db)
    lost_counts = _count_lost_items(db)
    microphone_alerts: dict[str, AlertRecord] = {}
    for alert in list_active_alerts(db):
        if alert.kind in MICROPHONE_FAULT_KINDS:
            microphone_alerts.setdefault(alert.unit, alert)

    overviews = []
    for unit, status in zip(unit_rows, statuses, strict=True):
        site = sites[compute_location_key(status.site)]
        summary = summaries.get((site.key, GROUP_BY_SOURCE[status.source])) or CountSummary()
        recorder_count = summary.recorders.get(unit.name) or RecorderCount()
        delivery = DeliveryCounts(
            missing_messages=missing_counts[unit.name],
            lost_messages=lost_counts[unit.name, MESSAGES],
            lost_clips=lost_counts[unit.name, CLIPS],
            lost_calls=unit.lost_calls,
        )
        microphone_alert = microphone_alerts.get(unit.name)
        findings = _assess_health(unit, status, site, microphone_alert, delivery, now_s)
        reasons = [finding.reason for finding in findings] + _describe_losses(delivery, status)
        overviews.append(
            UnitOverview(
                status=status,
                site=site,
                state=_get_state(unit, findings),
                reasons=reasons,
                seen_s=unit.seen_s,
                outages=unit.list_outages(now_s),
                microphone_alert=microphone_alert,
                delivery=delivery,
                night_count=recorder_count,
            )
        )
    overviews.sort(key=lambda overview: (STATES.index(overview.state), overview.status.unit))
    return overviews


def list_pending_units(db: Connection, name: str | None = None) -> list[PendingUnit]:
    """Return the registered units that have sent no status, by name; with `name`, only that one."""
    query = select(enrolments).where(enrolments.c.unit.not_in(select(units.c.unit)))
    if name is not None:
        query = query.where(enrolments.c.unit == name)
    return [
        PendingUnit(
            name=row.unit,
            site=Site.from_coordinates(Coordinates(row.latitude, row.longitude), row.site),
            created_s=row.made_s,
        )
        for row in db.execute(query.order_by(enrolments.c.unit))
    ]


def summarize_dead_letters(db: Connection, limit: int) -> DeadLetterSummary:
    """Return the number of messages that could not be stored, and the latest `limit` of them."""
    query = (
        select(dead_letters.c.utc_s, dead_letters.c.topic, dead_letters.c.reason)
        .order_by(dead_letters.c.utc_s.desc())
        .limit(limit)
    )
    latest = [
        DeadLetter(received_s=row.utc_s, topic=row.topic, reason=row.reason)
        for row in db.execute(query)
    ]
    total = db.scalar(select(counters.c["count"]).filter_by(name=_DEAD_LETTER_COUNTER))
    return DeadLetterSummary(total=total or 0, latest=latest)


def _count_lost_items(db: Connection) -> Counter[tuple[str, str]]:
    """Count, by unit and kind, the messages and clips given up as lost that have not come since."""
    received_count = (
        select(func.count())
        .where(
            received_messages.c.key == lost_ranges.c.key,
            received_messages.c.seq.between(lost_ranges.c.first, lost_ranges.c.last),
            received_messages.c.variant == 0,
        )
        .scalar_subquery()
    )
    range_length = lost_ranges.c.last - lost_ranges.c.first + 1
    query = select(journals.c.unit, journals.c.kind, range_length - received_count)
    counts: Counter[tuple[str, str]] = Counter()
    for unit, kind, lost_count in db.execute(query.join_from(lost_ranges, journals)):
        counts[unit, kind] += lost_count
    return counts


def _get_state(unit: UnitRow, findings: list[_Finding]) -> str:
    if findings:
        return findings[0].state
    if unit.health == OFF_SCHEDULE:
        return RESTING
    return LISTENING


def _assess_health(
    unit: UnitRow,
    status: StatusMessage,
    site: Site,
    microphone_alert: AlertRecord | None,
    delivery: DeliveryCounts,
    now_s: float,
) -> list[_Finding]:
    """Return a unit's problems, worst first."""
    findings = _find_outages(unit, status, site, now_s)
    if microphone_alert:
        findings.append(_Finding(microphone_alert.kind, microphone_alert.description))
    findings += [
        *_find_disk_problems(status),
        *_find_delivery_problems(status, delivery),
        *_find_other_problems(unit, status, site, now_s),
    ]
    if not findings or findings[0].state != SILENT:
        return findings

    # The last status is out of date, and what it said of the backlog and the broker is obsolete.
    silence, *others = findings
    earlier_reasons = [finding.reason for finding in others if finding.state != BEHIND]
    if not earlier_reasons:
        return [silence]
    return [silence, _Finding(SILENT, f"before that: {'; '.join(earlier_reasons)}")]


def _find_outages(unit: UnitRow, status: StatusMessage, site: Site, now_s: float) -> list[_Finding]:
    findings = []
    microphone_fault = describe_microphone_fault(status)
    for outage in unit.list_outages(now_s):
        reason = f"{outage.cause} since {format_local_time(site, outage.since_s)}"
        if outage.kind == DEAF and microphone_fault:
            reason += f" ({microphone_fault})"
        findings.append(_Finding(outage.kind, reason))
    return findings


def _find_disk_problems(status: StatusMessage) -> list[_Finding]:
    reasons = []
    if status.problems.get("disk"):
        reasons.append(status.problems["disk"])
    if status.disk_free_mb is not None and status.disk_free_mb < _MIN_FREE_MB:
        reasons.append(f"{status.disk_free_mb} MB free")
    return [_Finding(LOW_DISK, reason) for reason in reasons]


def _find_delivery_problems(status: StatusMessage, delivery: DeliveryCounts) -> list[_Finding]:
    reasons = []
    if status.backlog > _MAX_BACKLOG_MESSAGES:
        reasons.append(f"{status.backlog:,} messages unsent")
    if delivery.missing_messages:
        reasons.append(f"{delivery.missing_messages:,} messages asked for again")
    if status.problems.get("broker"):
        reasons.append(status.problems["broker"])
    return [_Finding(BEHIND, reason) for reason in reasons]


def _find_other_problems(
    unit: UnitRow, status: StatusMessage, site: Site, now_s: float
) -> list[_Finding]:
    reasons = []
    if unit.has_name_conflict(now_s):
        reasons.append("two units are using this name")
    if status.clock != "trusted":
        reasons.append("its clock is not set")
    if site.is_removed:
        reasons.append("its site is removed, so nothing it hears counts")
    if status.under_voltage:
        reasons.append("under-voltage")

    reported_components = {"disk", "broker"}
    if unit.deaf_cause:
        reported_components.add("microphone")
    elif status.faults:
        reasons.append(f"signal: {', '.join(status.faults)}")
    for component, problem in status.problems.items():
        if component not in reported_components:
            reasons.append(f"{component}: {problem}")
    return [_Finding(NEEDS_ATTENTION, reason) for reason in reasons]


def _describe_losses(delivery: DeliveryCounts, status: StatusMessage) -> list[str]:
    """Return notes on permanent losses, which do not affect a unit's state."""
    notes = []
    if delivery.lost_messages:
        notes.append(f"{format_count(delivery.lost_messages, 'message')} can no longer be had")
    if delivery.lost_clips:
        notes.append(f"{format_count(delivery.lost_clips, 'clip')} can no longer be had")
    if delivery.lost_calls:
        note = f"{delivery.lost_calls:,} calls were lost on its card"
        if status.lost and not status.lost.is_exact:
            note = f"at least {note}"
        notes.append(note)
    return notes
