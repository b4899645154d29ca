"""Notifies of units' faults: when an outage starts, before each dusk, and when it ends.

An outage's subject is its kind and unit, such as "deaf/marsh-01". A subject's even revisions report
the start of an outage, and its odd revisions report the end.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import Connection, select

from arud.domain.time import DAY_S, HOUR_S
from arud.hub.counts.daylight import is_dark
from arud.hub.db.sites import Site
from arud.hub.db.tables import notifications
from arud.hub.fleet.alerts import (
    HEAVY_MIGRATION,
    AlertRecord,
    list_active_alerts,
    list_alert_history,
)
from arud.hub.fleet.microphones import LOSING_SENSITIVITY
from arud.hub.notifications.outbox import Notification

_REMINDER_PREFIX = "before dusk"
_REMINDER_LEAD_S = 4 * HOUR_S  # before sunset
_MIN_REMINDER_AGE_S = 3 * HOUR_S  # an outage that was reported more recently needs no reminder
# The second outage within a day is reported only once it has lasted this long. The delay doubles
# with each further one, so that a flapping link causes few messages.
_FLAPPING_DELAY_S = 1800


class _Revision(NamedTuple):
    number: int
    created_s: float

    @property
    def is_start(self) -> bool:
        return self.number % 2 == 0


def read_active_outages(db: Connection) -> dict[str, AlertRecord]:
    """Return the alerts of the units that now have a fault, by subject."""
    alerts = list_active_alerts(db)
    return {
        f"{alert.kind}/{alert.unit}": alert for alert in alerts if alert.kind != HEAVY_MIGRATION
    }


def build_outage_notifications(db: Connection, hub_url: str, now_s: float) -> list[Notification]:
    """Return the notifications of starts, ends and reminders that are due and not yet stored."""
    outages = read_active_outages(db)
    revisions_by_subject = _read_revisions(db)
    # The subjects whose start has been reported, but not their end.
    open_revisions = {
        subject: revisions[-1]
        for subject, revisions in revisions_by_subject.items()
        if revisions[-1].is_start
    }
    results = []
    long_outages = []
    for subject, outage in outages.items():
        revisions = revisions_by_subject.get(subject, [])
        if subject in open_revisions:
            is_urgent = outage.kind != LOSING_SENSITIVITY  # that one is reported only once
            if is_urgent and now_s - open_revisions[subject].created_s > _MIN_REMINDER_AGE_S:
                long_outages.append(outage)
        elif _has_outlasted_flapping_delay(outage, revisions, now_s):
            revision = revisions[-1].number + 1 if revisions else 0
            results.append(_build_start_notification(subject, revision, outage, hub_url))

    for subject in sorted(open_revisions.keys() - outages.keys()):
        if subject.startswith(_REMINDER_PREFIX):
            continue
        start = open_revisions[subject]
        if notification := _build_end_notification(db, subject, start, outages, now_s):
            results.append(notification)

    for reminder in _build_reminders(long_outages, hub_url, now_s):
        if reminder.subject not in revisions_by_subject:
            results.append(reminder)
    return results


def _read_revisions(db: Connection) -> dict[str, list[_Revision]]:
    """Return the stored revisions of each subject, in order."""
    query = (
        select(notifications.c.subject, notifications.c.turn, notifications.c.made_s)
        .filter_by(topic="trouble")
        .order_by(notifications.c.turn)
    )
    revisions_by_subject = defaultdict(list)
    for row in db.execute(query):
        revisions_by_subject[row.subject].append(_Revision(number=row.turn, created_s=row.made_s))
    return dict(revisions_by_subject)


def _has_outlasted_flapping_delay(
    outage: AlertRecord, revisions: list[_Revision], now_s: float
) -> bool:
    recent_revisions = [revision for revision in revisions if now_s - revision.created_s < DAY_S]
    recovery_count = sum(not revision.is_start for revision in recent_revisions)
    if recovery_count == 0:
        return True
    delay_s: float = _FLAPPING_DELAY_S * 2 ** (recovery_count - 1)
    return now_s - outage.since_s >= delay_s


def _build_start_notification(
    subject: str, revision: int, outage: AlertRecord, hub_url: str
) -> Notification:
    text = _describe_outage(outage)
    if outage.kind != "silent":  # silent units come in crowds, and their pages add nothing
        text += f". {hub_url}/fleet/{outage.unit}"
    return Notification(
        subject=subject,
        revision=revision,
        topic="trouble",
        title=f"{outage.unit} is {outage.kind}{_format_site_suffix(outage)}",
        heading=f"{outage.kind.capitalize()}. {outage.advice} {hub_url}/fleet",
        text=text,
    )


def _build_end_notification(
    db: Connection, subject: str, start: _Revision, outages: dict[str, AlertRecord], now_s: float
) -> Notification | None:
    """Return the notification of a recovery, or None for a retired unit, which has no history."""
    kind, unit = subject.split("/")
    history = list_alert_history(db, start.created_s - 1, now_s, unit)
    ended_outage = next((alert for alert in history if alert.kind == kind), None)
    if ended_outage is None:
        return None
    text = _describe_outage(ended_outage)
    if kind == "silent":
        title, heading = f"{unit} is back", "Back in touch"
        if deaf_outage := outages.get(f"deaf/{unit}"):
            title += ", but still deaf"
            text += f"; still deaf: {deaf_outage.description}"
    else:
        title, heading = f"{unit} hears again", "Hearing again"
    return Notification(
        subject=subject,
        revision=start.number + 1,
        topic="trouble",
        title=title,
        heading=heading,
        text=text,
    )


def _build_reminders(
    outages: list[AlertRecord], hub_url: str, now_s: float
) -> Iterator[Notification]:
    """Yield reminders for all the outages in a time zone as soon as the first of them is due."""
    night_by_zone = {
        outage.site.timezone: outage.site.get_night(now_s)
        for outage in outages
        if _is_shortly_before_dusk(outage.site, now_s)
    }
    for outage in outages:
        if night := night_by_zone.get(outage.site.timezone):
            yield Notification(
                subject=f"{_REMINDER_PREFIX}/{night}/{outage.kind}/{outage.unit}",
                topic="trouble",
                title=f"{outage.unit} is still {outage.kind}, and dusk is near",
                heading=f"Still {outage.kind}, and dusk is near. {outage.advice} {hub_url}/fleet",
                text=_describe_outage(outage),
            )


def _is_shortly_before_dusk(site: Site, now_s: float) -> bool:
    noon_s = site.get_night_start_s(site.get_night(now_s))
    is_afternoon = now_s - noon_s < DAY_S / 2
    return is_afternoon and not is_dark(site, now_s) and is_dark(site, now_s + _REMINDER_LEAD_S)


def _describe_outage(outage: AlertRecord) -> str:
    return f"{outage.unit}{_format_site_suffix(outage)}: {outage.description}"


def _format_site_suffix(outage: AlertRecord) -> str:
    """Return ", at" and the site's name, unless the site is named after the unit."""
    if outage.site.name == outage.unit:
        return ""
    return f", at {outage.site.name}"
