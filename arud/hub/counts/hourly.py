"""Hourly summaries of a site, which are always computed from its records."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, func, select

from arud.domain.bands import BANDS, Band
from arud.domain.time import HOUR_S, floor_to_hour
from arud.hub.counts.classification import ClassifiedPeriod
from arud.hub.counts.records import StoredHour, build_origin_condition
from arud.hub.counts.rules import CountRules, ExclusionReason
from arud.hub.counts.summaries import MIDDLE_MINUTE, CountSummary, summarize_period
from arud.hub.db.origins import Origin
from arud.hub.db.sites import Site, read_location_keys
from arud.hub.db.tables import hours, origins


@dataclass
class BandExposure:
    """The time in one band that is usable or masked, and so has a detection probability."""

    duration_s: float = 0
    weighted_s: float = 0  # each second times its detection probability

    @property
    def mean_probability(self) -> float | None:
        """The mean detection probability, or None without such time."""
        if not self.duration_s:
            return None
        return self.weighted_s / self.duration_s


def create_band_exposures() -> dict[Band, BandExposure]:
    """Return an empty exposure for each band."""
    return {band: BandExposure() for band in BANDS}


@dataclass
class HourSummary:
    """The counts of one UTC hour, and the details that only its digests have."""

    counts: CountSummary = field(default_factory=CountSummary)
    hours: list[StoredHour] = field(default_factory=list)  # those whose middle is in this hour
    taxa_by_band: dict[Band, Counter[str]] = field(
        default_factory=lambda: {band: Counter() for band in BANDS}
    )
    tagged_s: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # by tag
    exposures: dict[Band, BandExposure] = field(default_factory=create_band_exposures)


def summarize_hours(period: ClassifiedPeriod, sources: tuple[str, ...]) -> dict[int, HourSummary]:
    """Summarize the records of `sources` that have a trusted clock, by the hour's UTC start."""
    period = _select_trusted_records(period, sources)
    summaries = {
        start_s: HourSummary(counts)
        for start_s, counts in summarize_period(period, _floor_to_hours).items()
    }

    listened_s = period.listened_s
    for index in np.flatnonzero(period.is_included.any(axis=1)):
        hour = period.minutes.hours[index]
        starts_s = _floor_to_hours(period.minutes.midpoints_s[index]).tolist()
        if period.is_included[index, MIDDLE_MINUTE]:
            summaries[starts_s[MIDDLE_MINUTE]].hours.append(hour)
        minutes = zip(hour.digest.minutes.tags, starts_s, listened_s[index].tolist(), strict=True)
        for tags, start_s, seconds in minutes:
            if tags and seconds:
                for tag in set(tags):
                    summaries[start_s].tagged_s[tag] += seconds
    _add_exposures(summaries, period)

    for call in period.calls:
        if call.label != call.band and not call.is_rejected:
            summaries[floor_to_hour(call.utc_s)].taxa_by_band[call.band][call.label] += (
                call.call_count
            )
    return summaries


def read_report_times(
    db: Connection, site: Site, rules: CountRules, max_gap_s: float
) -> dict[tuple[str, int], float]:
    """Return when the hub last stored each hour, by source and the hour's UTC start.

    An hour in a gap shorter than `max_gap_s` gets the time of the next hour, whose arrival showed
    that it was missing.
    """
    query = (
        select(origins.c.source, hours.c.start_s, func.max(hours.c.updated_s))
        .join(origins)
        .where(
            hours.c.place.in_(read_location_keys(db, [site.key])),
            build_origin_condition(rules),
            origins.c.clock == "trusted",
        )
        .group_by(origins.c.source, hours.c.start_s)
        .order_by(origins.c.source, hours.c.start_s)
    )
    report_times_s = {}
    previous_ends_s: dict[str, int] = {}
    for source, start_s, updated_s in db.execute(query):
        # The hour of a clock that was dated afterwards can overlap two UTC hours.
        first_hour_s = floor_to_hour(start_s + 30)
        end_s = floor_to_hour(start_s + HOUR_S - 30) + HOUR_S
        if source in previous_ends_s and first_hour_s - previous_ends_s[source] < max_gap_s:
            first_hour_s = min(first_hour_s, previous_ends_s[source])
        for hour_s in range(first_hour_s, end_s, HOUR_S):
            report_times_s[source, hour_s] = updated_s
        previous_ends_s[source] = end_s
    return report_times_s


def _add_exposures(summaries: dict[int, HourSummary], period: ClassifiedPeriod) -> None:
    minutes = period.minutes
    has_probability = np.isin(minutes.reasons, (ExclusionReason.NONE, ExclusionReason.MASKED))
    durations_s = period.listened_s * has_probability  # (band, hour, minute)
    weighted_s = durations_s * minutes.probabilities
    minute_hours_s = _floor_to_hours(minutes.midpoints_s)
    for start_s, summary in summaries.items():
        is_in_hour = minute_hours_s == start_s
        for band_index, band in enumerate(BANDS):
            summary.exposures[band] = BandExposure(
                duration_s=float(durations_s[band_index, is_in_hour].sum()),
                weighted_s=float(weighted_s[band_index, is_in_hour].sum()),
            )


def _select_trusted_records(period: ClassifiedPeriod, sources: tuple[str, ...]) -> ClassifiedPeriod:
    def is_selected(origin: Origin) -> bool:
        return origin.source in sources and origin.clock == "trusted"

    is_hour_selected = np.array([is_selected(hour.origin) for hour in period.minutes.hours], bool)
    return replace(
        period,
        is_included=period.is_included & is_hour_selected.reshape(-1, 1),
        calls=[call for call in period.calls if is_selected(call.origin)],
        unknown_counts=[count for count in period.unknown_counts if count.source in sources],
    )


def _floor_to_hours(times_s: NDArray[np.float64]) -> NDArray[np.int64]:
    return (times_s // HOUR_S * HOUR_S).astype(np.int64)
