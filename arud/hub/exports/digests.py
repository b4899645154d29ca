"""The `digests` export: a row for each site, source, hour and band."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from statistics import median
from typing import NamedTuple

from sqlalchemy import Connection

from arud.domain.bands import BANDS, Band
from arud.domain.digests import Digest
from arud.domain.locations import compute_sun_elevation_deg
from arud.domain.taxonomy import get_taxon_names
from arud.domain.time import DAY_S, HOUR_S, format_utc, night_to_date
from arud.formats.tables import format_counts_cell
from arud.hub.counts.classification import classify_period
from arud.hub.counts.hourly import HourSummary, read_report_times, summarize_hours
from arud.hub.counts.marks import read_nights_with_removals
from arud.hub.counts.periods import batch_nights, get_night_period
from arud.hub.counts.queries import list_site_nights
from arud.hub.counts.rates import compute_rate
from arud.hub.counts.rules import CountRules
from arud.hub.counts.selection import Selection
from arud.hub.db.sites import Site
from arud.hub.exports.columns import (
    BAND_COLUMN,
    EFFORT_COLUMNS,
    EXCLUDED_TIME_COLUMNS,
    NIGHT_COLUMN,
    POSITION_COLUMNS,
    PROBABILITY_SOURCE_COLUMN,
    PROVENANCE_COLUMNS,
    UPDATED_COLUMN,
    build_excluded_time_cells,
    build_position_cells,
)
from arud.hub.exports.writers import Export, ExportRow

_MAX_GAP_S = 400 * DAY_S  # a longer gap comes from a wrong date, not from a pause in the study
_ISO_SECONDS_LENGTH = len("YYYY-MM-DDTHH:MM:SS")
_COLUMNS = {
    **NIGHT_COLUMN,
    "hour": "the hour's start (UTC)",
    **BAND_COLUMN,
    "calls": "of migrants; empty, never zero, if nothing was heard or the count cannot be known",
    "listened_s": "seconds listened, with a trusted clock, by all of the site's recorders",
    "calls_per_hour": "usable_calls for each hour of effective_s; empty if there was none",
    "taxa": "the named calls, as AMRE:3 OVEN:1, with those of residents such as owls",
    "tags": "minutes with each tag, as rain:12, whether or not they are left out",
    "threshold": "the least confidence counted; the highest, if it changed within the hour",
    "unit": "the units and recorders that reported the hour",
    **PROVENANCE_COLUMNS,
    **UPDATED_COLUMN,
    "local_time": "the hour's start in the site's zone",
    "usable_calls": "the calls in usable minutes",
    "usable_s": "the seconds that are usable; the next five columns are the rest of listened_s",
    **EXCLUDED_TIME_COLUMNS,
    "sun_elevation_deg": "in the middle of the hour",
    "faults": "seconds with each fault of the signal, as hum:120",
    "gaps": "seconds not listened, by reason, as dead_signal:60",
    "noise_dbfs": "the median level while listening",
    "floor_dbfs": "the median of the minutes' noise floors in this band",
    "english": "the named calls, as Ovenbird:1; American Redstart:3",
    "scientific": "the same, by their scientific names",
    **EFFORT_COLUMNS,
    **POSITION_COLUMNS,
    **PROBABILITY_SOURCE_COLUMN,
}


class _ReportedHour(NamedTuple):
    start_s: int
    source: str
    updated_s: float


class _BandCounts(NamedTuple):
    """The counts of one hour and band. None means unknown, which is not zero."""

    calls: int | None
    usable_calls: int | None
    rate: float | None
    taxa: dict[str, int]  # the most calls first


def _generate_rows(db: Connection, selection: Selection) -> Iterator[ExportRow]:
    for site in selection.sites:
        for rules in selection.group_rules:
            yield from _generate_site_rows(db, selection, site, rules)


def _generate_site_rows(
    db: Connection, selection: Selection, site: Site, rules: CountRules
) -> Iterator[ExportRow]:
    hours_by_night = _select_hours(db, selection, site, rules)
    nights_with_removals = read_nights_with_removals(db, site, rules.source_group)
    for batch in batch_nights(hours_by_night):
        start_s, end_s = get_night_period(site, batch[0], batch[-1])
        # An hour belongs to the night in which it starts.
        period = classify_period(db, site, _ceil_to_hour(start_s), _ceil_to_hour(end_s), rules)
        summaries = {source: summarize_hours(period, (source,)) for source in rules.sources}
        for night in batch:
            for hour in hours_by_night[night]:
                summary = summaries[hour.source].get(hour.start_s) or HourSummary()
                if night in nights_with_removals and not summary.hours:
                    continue
                hour = hour._replace(updated_s=summary.counts.updated_s or hour.updated_s)
                if hour.updated_s >= selection.updated_since_s:
                    yield from _generate_hour_rows(site, hour, summary, rules)


def _ceil_to_hour(utc_s: float) -> int:
    return math.ceil(utc_s / HOUR_S) * HOUR_S


def _select_hours(
    db: Connection, selection: Selection, site: Site, rules: CountRules
) -> dict[int, list[_ReportedHour]]:
    """Return the selected hours by night, with the empty ones between those that were reported."""
    report_times_s = read_report_times(db, site, rules, _MAX_GAP_S)
    hours = sorted(
        _ReportedHour(start_s=start_s, source=source, updated_s=updated_s)
        for (source, start_s), updated_s in report_times_s.items()
        if selection.period.start_s <= start_s < selection.period.end_s
    )
    changed_nights = set(list_site_nights(db, site, rules.source_group, selection.updated_since_s))

    hours_by_night = defaultdict(list)
    for hour in hours:
        night = site.get_night(hour.start_s)
        if selection.has_night(site, night):
            hours_by_night[night].append(hour)
            if hour.updated_s >= selection.updated_since_s:
                changed_nights.add(night)
    return {night: hours_by_night[night] for night in hours_by_night.keys() & changed_nights}


def _generate_hour_rows(
    site: Site, hour: _ReportedHour, summary: HourSummary, rules: CountRules
) -> Iterator[ExportRow]:
    """Yield a row for each selected band."""
    counts = summary.counts
    digests = [stored_hour.digest for stored_hour in summary.hours]
    tagged_minutes = {tag: round(seconds / 60, 1) for tag, seconds in summary.tagged_s.items()}
    sun_elevation_deg = None
    if site.coordinates:
        middle_s = hour.start_s + HOUR_S / 2
        sun_elevation_deg = round(compute_sun_elevation_deg(*site.coordinates, middle_s), 1)

    for band in BANDS:
        if rules.band not in (None, band):
            continue
        band_counts = _count_band(summary, band)
        yield (
            night_to_date(site.get_night(hour.start_s)),
            format_utc(hour.start_s)[:_ISO_SECONDS_LENGTH] + "Z",
            band,
            band_counts.calls,
            counts.listened_s or 0,
            band_counts.rate,
            format_counts_cell(band_counts.taxa),
            format_counts_cell(tagged_minutes),
            _get_threshold(summary, band, rules),
            " ".join(sorted(counts.recorders)),
            site.name,
            hour.source,
            " ".join(sorted(counts.models)),
            " ".join(sorted(counts.settings)),
            format_utc(hour.updated_s),
            site.to_local_time(hour.start_s).isoformat(timespec="seconds"),
            band_counts.usable_calls,
            counts.get_seconds(band),
            *build_excluded_time_cells(counts, band),
            sun_elevation_deg,
            *_build_fault_and_gap_cells(digests),
            _compute_median_dbfs(digest.noise_dbfs for digest in digests),
            _compute_median_floor_dbfs(digests, band),
            *_build_name_cells(band_counts.taxa),
            *_build_effort_cells(summary, band),
            *build_position_cells(site),
            " ".join(sorted(counts.probability_sources)),
        )


def _count_band(summary: HourSummary, band: Band) -> _BandCounts:
    counts = summary.counts
    is_total_known = counts.unknown_bands.get(band, True)
    if not (counts.listened_s and is_total_known):
        return _BandCounts(calls=None, usable_calls=None, rate=None, taxa={})
    calls = counts.calls_by_band[band]
    taxa = dict(summary.taxa_by_band[band].most_common())
    if band in counts.unknown_bands:
        return _BandCounts(calls=calls, usable_calls=None, rate=None, taxa=taxa)
    rate = None
    if effective_s := counts.get_effort(band).effective_s:
        rate = round(compute_rate(counts.usable_calls[band], effective_s), 3)
    return _BandCounts(calls=calls, usable_calls=counts.usable_calls[band], rate=rate, taxa=taxa)


def _build_effort_cells(summary: HourSummary, band: Band) -> tuple[float | None, float]:
    """Return the cells of `EFFORT_COLUMNS`."""
    effort = summary.counts.get_effort(band)
    if effort.probability is None:
        return None, 0
    return round(effort.probability, 3), round(effort.effective_s, 2)


def _get_threshold(summary: HourSummary, band: Band, rules: CountRules) -> float | None:
    if rules.threshold is not None:
        return rules.threshold
    return max((hour.thresholds[band] for hour in summary.hours), default=None)


def _build_fault_and_gap_cells(digests: list[Digest]) -> tuple[str, str]:
    fault_s: dict[str, float] = defaultdict(float)
    gap_s: dict[str, float] = defaultdict(float)
    for digest in digests:
        for fault in digest.faults:
            fault_s[fault.fault] += fault.duration_s
        for reason, seconds in digest.gap_s.items():
            gap_s[reason.replace(" ", "_")] += seconds
    return format_counts_cell(fault_s), format_counts_cell(gap_s)


def _build_name_cells(calls_by_label: dict[str, int]) -> tuple[str, str]:
    """Return the cells `english` and `scientific`."""
    english_items, scientific_items = [], []
    for label, call_count in calls_by_label.items():
        english_name, scientific_name = get_taxon_names(label)
        english_items.append(f"{english_name}:{call_count}")
        scientific_items.append(f"{scientific_name or english_name}:{call_count}")
    return "; ".join(english_items), "; ".join(scientific_items)


def _compute_median_floor_dbfs(digests: list[Digest], band: Band) -> float | None:
    floors_dbfs = []
    for digest in digests:
        floors_dbfs += getattr(digest.minutes, f"{band}_floor_dbfs")
    return _compute_median_dbfs(floors_dbfs)


def _compute_median_dbfs(levels_dbfs: Iterable[float | None]) -> float | None:
    measured_dbfs = [level_dbfs for level_dbfs in levels_dbfs if level_dbfs is not None]
    if not measured_dbfs:
        return None
    return round(median(measured_dbfs), 1)


DIGESTS_EXPORT = Export(
    row_description="site, source, hour and band",
    columns=_COLUMNS,
    generate_rows=_generate_rows,
    needs_stored_calls=False,
)
