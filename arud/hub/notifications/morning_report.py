"""Decides when a night's report is sent, which happens once for the whole hub."""

from sqlalchemy import Connection, func, select

from arud.domain.time import DAY_S, HOUR_S, night_to_date
from arud.hub.counts.periods import get_night_period
from arud.hub.counts.queries import SiteFilter, list_recorded_nights
from arud.hub.db.sites import Site, read_location_keys
from arud.hub.db.tables import hours, nights, origins
from arud.hub.fleet.units import list_live_unit_sites
from arud.hub.notifications.outbox import Notification
from arud.hub.report.builder import build_report, get_last_completed_night
from arud.hub.report.document import build_page_url

_IMPORT_QUIET_PERIOD_S = 300  # more recordings of the same night may still be imported


def build_report_notification(
    db: Connection, site_filter: SiteFilter, known_subjects: set[str], hub_url: str, now_s: float
) -> Notification | None:
    """Return the report that is due, unless its subject is in `known_subjects`."""
    if live_sites := list_live_unit_sites(db):
        night = _find_completed_night(db, site_filter, live_sites, now_s)
    else:
        night = _find_imported_night(db, site_filter, now_s)
    subject = f"report/{night}"
    if night is None or subject in known_subjects:
        return None
    report = build_report(db, site_filter, night, now_s)
    page_url = build_page_url("report", night=night_to_date(night))
    text = f"{report.body}\n\n{hub_url}/{page_url}"
    return Notification(subject=subject, topic="report", title=report.title, heading="", text=text)


def _find_completed_night(
    db: Connection, site_filter: SiteFilter, live_sites: list[Site], now_s: float
) -> int | None:
    """Return the last night that has ended at every live site, even if no unit listened.

    The result is None if the hub has no records from that night or earlier.
    """
    night = min(get_last_completed_night(site, now_s) for site in live_sites)
    query = select(nights.c.night).where(site_filter.nights_condition, nights.c.night <= night)
    if db.scalar(query.limit(1)) is None:
        return None
    return night


def _find_imported_night(db: Connection, site_filter: SiteFilter, now_s: float) -> int | None:
    """For a hub with no live unit, return the latest night if it was imported in the last day."""
    sites = site_filter.sites
    last_night = min((get_last_completed_night(site, now_s) for site in sites), default=0)
    recorded_nights = list_recorded_nights(db, site_filter, range(last_night + 1), limit=1)
    if not recorded_nights:
        return None
    night = recorded_nights[0]
    periods = [get_night_period(site, night, night) for site in sites]
    start_s, _ = min(periods)
    _, end_s = max(periods)
    query = (
        select(func.max(hours.c.updated_s))
        .join(origins)
        .where(
            origins.c.source == "file",
            hours.c.place.in_(read_location_keys(db, site_filter.sites_by_key)),
            hours.c.start_s.between(start_s - HOUR_S, end_s),
        )
    )
    imported_s = db.scalar(query) or 0
    if _IMPORT_QUIET_PERIOD_S <= now_s - imported_s < DAY_S:
        return night
    return None
