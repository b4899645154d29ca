"""Notifies of heavy migration, relative to each site's own earlier nights."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from arud.domain.bands import BANDS
from arud.domain.locations import compute_sun_elevation_deg
from arud.hub.config import HubConfig
from arud.hub.counts.daylight import is_dark
from arud.hub.counts.queries import SiteNight, list_site_nights, load_night_summaries
from arud.hub.counts.rules import CountRules
from arud.hub.counts.summaries import CountSummary
from arud.hub.counts.totals import CountTotals
from arud.hub.db.sites import Site
from arud.hub.fleet.alerts import HEAVY_MIGRATION, list_active_alerts
from arud.hub.fleet.recent_rates import RecentRate, compute_recent_rates
from arud.hub.formatting import capitalize_first, format_local_time
from arud.hub.notifications.outbox import Notification
from arud.hub.report.document import get_public_site_name
from arud.hub.report.rate_notes import describe_total_terms

_MIN_BASELINE_NIGHTS = 7
_MAX_BASELINE_NIGHTS = 365
_MIN_USABLE_S = 1800  # in each band, for a night to have a rate
_BURST_FACTOR = 2  # the rate over 10 minutes must exceed a whole night's threshold by this factor
_HEADING = "Heavy migration. Turn off the lights that you can, until dawn."


class _Baseline(NamedTuple):
    night: int  # the night for which it was computed
    calls_per_hour: float


class HeavyMigrationMonitor:
    """Produces at most one notification for each site and night."""

    def __init__(self, config: HubConfig) -> None:
        self._config = config
        self._settings = config.notifications
        self._baselines: dict[int, _Baseline] = {}  # by site key

    def check_sites(
        self,
        db: Connection,
        tonight: list[SiteNight],
        rules: CountRules,
        known_subjects: set[str],
        now_s: float,
    ) -> Iterator[Notification]:
        """Yield a notification for each site whose rate so far, or whose latest burst, is high.

        A burst is seen sooner, since the rate so far includes only completed hours.
        """
        burst_rates = self._read_burst_rates(db, now_s)
        for site_night in tonight:
            site = site_night.site
            subject = f"heavy/{site_night.night}/{site.key}"
            night_rate = _compute_night_rate(site_night.summary) or 0
            burst = burst_rates.get(site.key, RecentRate())
            if max(night_rate, burst.calls_per_hour) < self._settings.heavy_least_per_hour:
                continue
            if subject in known_subjects or not is_dark(site, now_s):
                continue
            baseline_rate = self._get_baseline_rate(db, site, site_night.night, rules)
            description = self._describe_excess(site_night.summary, burst, baseline_rate)
            if description is None:
                continue
            name = get_public_site_name(site, site_night.summary.recorders)
            yield Notification(
                subject=subject,
                topic="heavy",
                title=f"Heavy migration over {name}",
                heading=_HEADING,
                text=f"{capitalize_first(name)}, {format_local_time(site, now_s)}: {description}.",
            )

    def _describe_excess(
        self, summary: CountSummary, burst: RecentRate, baseline_rate: float | None
    ) -> str | None:
        """Describe the rate that exceeds its threshold, or return None if neither does."""
        if baseline_rate is None:
            night_threshold = burst_threshold = self._config.alerts.heavy_calls_per_hour
            comparison = "it has too few nights yet to compare with"
        else:
            night_threshold = baseline_rate
            burst_threshold = _BURST_FACTOR * baseline_rate
            percentile = self._settings.heavy_percentile
            comparison = f"{percentile:g} % of its nights have {baseline_rate:,.0f} or fewer"
        night_rate = _compute_night_rate(summary) or 0
        if night_rate > night_threshold and night_rate >= self._settings.heavy_least_per_hour:
            terms = describe_total_terms(CountTotals().add_summary(summary))
            return (
                f"{night_rate:,.0f} calls an hour so far tonight; {comparison}. "
                f"The rate comes from {terms}"
            )
        if burst.call_count and burst.calls_per_hour >= burst_threshold:
            return f"{burst.description}; {comparison}"
        return None

    def _read_burst_rates(self, db: Connection, now_s: float) -> dict[int, RecentRate]:
        """Return, by site key, the highest recent rate of a unit with a heavy migration alert."""
        alerts = [alert for alert in list_active_alerts(db) if alert.kind == HEAVY_MIGRATION]
        if not alerts:
            return {}
        rates_by_unit = compute_recent_rates(db, now_s)
        rates_by_site: dict[int, RecentRate] = defaultdict(RecentRate)
        for alert in alerts:
            if not self._is_sunlit(alert.site, now_s):  # in twilight, song is detected as calls
                unit_rate = rates_by_unit.get(alert.unit, RecentRate())
                rates_by_site[alert.site.key] = max(rates_by_site[alert.site.key], unit_rate)
        return rates_by_site

    def _is_sunlit(self, site: Site, now_s: float) -> bool:
        if site.coordinates is None:
            return False
        latitude, longitude = site.coordinates
        elevation_deg = compute_sun_elevation_deg(latitude, longitude, now_s)
        return elevation_deg >= self._config.counts.sun_below_deg

    def _get_baseline_rate(
        self, db: Connection, site: Site, night: int, rules: CountRules
    ) -> float | None:
        """Return the configured percentile of the rates before `night`, or None with too few."""
        baseline = self._baselines.get(site.key)
        if baseline and baseline.night == night:
            return baseline.calls_per_hour
        earlier_nights = [other for other in list_site_nights(db, site, "field") if other < night]
        summaries = load_night_summaries(db, site, earlier_nights[-_MAX_BASELINE_NIGHTS:], rules)
        rates = [rate for rate in map(_compute_night_rate, summaries.values()) if rate is not None]
        if len(rates) < _MIN_BASELINE_NIGHTS:
            return None
        rate = float(np.percentile(rates, self._settings.heavy_percentile, method="higher"))
        self._baselines[site.key] = _Baseline(night=night, calls_per_hour=rate)
        return rate


def _compute_night_rate(summary: CountSummary) -> float | None:
    if any(summary.get_seconds(band) < _MIN_USABLE_S for band in BANDS):
        return None
    return CountTotals().add_summary(summary).rate
