"""One night across sites: the sites ranked by rate, and the totals by local hour."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby

from sqlalchemy import Connection

from arud.domain.bands import Band
from arud.domain.locations import compute_sun_elevation_deg
from arud.domain.time import HOUR_S, floor_to_hour
from arud.hub.counts.classification import classify_period
from arud.hub.counts.hourly import BandExposure, HourSummary, create_band_exposures, summarize_hours
from arud.hub.counts.periods import get_night_period
from arud.hub.counts.queries import SiteFilter, load_site_nights
from arud.hub.counts.rules import CountRules
from arud.hub.counts.summaries import CountSummary
from arud.hub.counts.totals import CountTotals, sum_totals
from arud.hub.db.sites import Site

_ZENITH_DEG = 90


@dataclass(frozen=True)
class RankedSite:
    """A site that has records on the night."""

    site: Site
    summary: CountSummary

    @cached_property
    def totals(self) -> CountTotals:
        """The summary in the form that pages show."""
        return CountTotals().add_summary(self.summary, self.site.key)

    @property
    def sort_key(self) -> tuple[bool, float, int, str]:
        """Sorts by descending rate. Sites without a rate follow, by descending calls."""
        rate = self.totals.rate
        return rate is None, -(rate or 0), -self.summary.call_count, self.site.name.casefold()

    @property
    def has_changed_settings(self) -> bool:
        """Whether a recorder's model or settings changed during the night."""
        return len(self.summary.settings) > len(self.summary.recorders)


@dataclass(frozen=True)
class NightOverview:
    """The sites of one night, and their total."""

    ranked_sites: list[RankedSite]
    total: CountTotals
    is_stale: bool  # some of the summaries are out of date


def load_night_overview(db: Connection, site_filter: SiteFilter, night: int) -> NightOverview:
    """Return the overview of `night` for the filter's sites."""
    site_nights = load_site_nights(db, site_filter, [night])
    total = CountTotals()
    ranked_sites = []
    for site_night in site_nights:
        total.add_summary(site_night.summary, site_night.site.key)
        if not site_night.summary.is_empty:
            ranked_sites.append(RankedSite(site_night.site, site_night.summary))
    return NightOverview(
        ranked_sites=sorted(ranked_sites, key=lambda ranked: ranked.sort_key),
        total=total,
        is_stale=not all(site_night.is_current for site_night in site_nights),
    )


@dataclass
class HourSlot:
    """One hour of local time across sites, or several consecutive hours of full daylight."""

    hour: int | None  # None for merged hours of daylight
    totals: CountTotals = field(default_factory=CountTotals)
    tagged_s: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # by tag
    exposures: dict[Band, BandExposure] = field(default_factory=create_band_exposures)
    sun_elevations_deg: list[float] = field(default_factory=list)  # at each site, at both ends
    has_started: bool = False
    has_ended: bool = True

    @property
    def is_day(self) -> bool:
        """Whether the sun is up for the whole slot at every site."""
        return min(self.sun_elevations_deg, default=0) > 0

    def is_dark(self, rules: CountRules) -> bool:
        """Return whether the whole slot is dark enough to count. False without coordinates."""
        if not self.sun_elevations_deg:
            return False
        return max(self.sun_elevations_deg) <= rules.settings.sun_below_deg

    def add_site_hour(
        self, site: Site, start_s: int, summary: HourSummary | None, now_s: float
    ) -> None:
        """Add the hour from `start_s` at `site`. `summary` is None if it has no records."""
        end_s = start_s + HOUR_S
        self.has_started |= start_s <= now_s or summary is not None
        self.has_ended &= end_s <= now_s
        if site.coordinates:
            for utc_s in (start_s, end_s):
                self.sun_elevations_deg.append(compute_sun_elevation_deg(*site.coordinates, utc_s))
        if summary:
            self.totals.add_summary(summary.counts)
            for tag, seconds in summary.tagged_s.items():
                self.tagged_s[tag] += seconds
            for band, exposure in summary.exposures.items():
                self.exposures[band].duration_s += exposure.duration_s
                self.exposures[band].weighted_s += exposure.weighted_s


def compute_hour_slots(
    db: Connection, sites: list[Site], night: int, rules: CountRules, now_s: float
) -> list[HourSlot]:
    """Return the hours of `night`. Sites in different time zones are aligned by local time."""
    slots: dict[tuple[int, int, int], HourSlot] = {}
    for site in sites:
        start_s, end_s = get_night_period(site, night, night)
        summaries = summarize_hours(classify_period(db, site, start_s, end_s, rules), rules.sources)
        for hour_s in range(floor_to_hour(start_s), round(end_s), HOUR_S):
            local_time = site.to_local_time(hour_s)
            key = (local_time.toordinal(), local_time.hour, local_time.fold)
            slot = slots.setdefault(key, HourSlot(local_time.hour))
            slot.add_site_hour(site, hour_s, summaries.get(hour_s), now_s)

    ordered_slots = [slots[key] for key in sorted(slots)]
    if all(slot.is_day for slot in ordered_slots):
        return ordered_slots
    return _trim_empty_twilight(_merge_daylight(ordered_slots), rules)


def _merge_daylight(slots: list[HourSlot]) -> list[HourSlot]:
    """Replace each run of daylight hours by one slot, or by none if it has no calls."""
    merged_slots: list[HourSlot] = []
    for is_day, run in groupby(slots, lambda slot: slot.is_day):
        if not is_day:
            merged_slots += run
            continue
        totals = sum_totals(slot.totals for slot in run)
        if totals.calls:
            merged_slots.append(
                HourSlot(None, totals, sun_elevations_deg=[_ZENITH_DEG], has_started=True)
            )
    return merged_slots


def _trim_empty_twilight(slots: list[HourSlot], rules: CountRules) -> list[HourSlot]:
    """Drop the twilight slots without records at both ends, to save space on a phone."""
    indices = [
        index for index, slot in enumerate(slots) if slot.totals.has_records or slot.is_dark(rules)
    ]
    if not indices:
        return slots
    return slots[indices[0] : indices[-1] + 1]
