"""Each live unit's rate of migrants' calls over the last few minutes, for heavy migration alerts.

The detection probability of those minutes is known only once their hour's digest has arrived. So
the rate uses elapsed time, and the unit's mean probability in the night's completed hours.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, func, select

from arud.domain.bands import BANDS, Band
from arud.domain.formatting import format_count
from arud.domain.taxonomy import is_resident
from arud.domain.time import HOUR_S
from arud.hub.counts.rates import compute_rate
from arud.hub.db.keys import compute_location_key
from arud.hub.db.sites import Site, read_sites_by_location
from arud.hub.db.summary_tables import recorder_summaries
from arud.hub.db.tables import calls, locations, origins
from arud.hub.fleet.units import UnitRow
from arud.hub.formatting import format_percent

RATE_WINDOW_S = 600
_MAX_CLOCK_SKEW_S = 60
_MAX_BATCH_INTERVAL_S = HOUR_S + 300
_BATCH_ARRIVAL_S = 15  # the time for all messages of one batch to be stored
_IS_LIVE_ORIGIN = (origins.c.source == "live") & (origins.c.clock == "trusted")


class RecentRate(NamedTuple):
    """The calls in `RATE_WINDOW_S`, and their rate corrected for detection probability."""

    calls_per_hour: float = 0
    call_count: int = 0

    @property
    def description(self) -> str:
        """The rate, followed by its terms if it is corrected."""
        minute_count = RATE_WINDOW_S // 60
        text = f"{self.calls_per_hour:,.0f} calls an hour over the last {minute_count} minutes"
        raw_rate = compute_rate(self.call_count, RATE_WINDOW_S)
        if round(raw_rate) == round(self.calls_per_hour):
            return text
        share = format_percent(raw_rate / self.calls_per_hour)
        return (
            f"{text} ({format_count(self.call_count, 'call')}, when about {share} could be heard)"
        )


def compute_recent_rates(db: Connection, now_s: float) -> dict[str, RecentRate]:
    """Return the rate by unit, from the calls of the last window that have arrived."""
    location_keys = list(db.scalars(select(locations.c.key)))  # so that the index on them is used
    is_recent = _is_call_between(now_s - RATE_WINDOW_S, now_s + _MAX_CLOCK_SKEW_S)
    return _compute_rates(db, calls.c.place.in_(location_keys) & is_recent, now_s)


def is_rate_sustained(db: Connection, unit: UnitRow, min_rate: float, now_s: float) -> bool:
    """Return whether a unit may still have `min_rate` calls per hour, given that it sends batches.

    This uses the last window whose calls have all arrived. That window ends at the last delivery,
    or at a later status which shows that the unit has no unsent calls.
    """
    status = unit.parse_status()
    origin_keys = select(origins.c.key).where(origins.c.recorder == unit.name, _IS_LIVE_ORIGIN)
    is_at_site = calls.c.place == compute_location_key(status.site)
    is_unit_call = is_at_site & calls.c.origin.in_(origin_keys)

    latest_query = select(func.max(calls.c.updated_s), func.max(calls.c.utc_ms)).where(
        is_unit_call, _is_call_between(now_s - _MAX_BATCH_INTERVAL_S, now_s)
    )
    delivered_s, last_call_ms = db.execute(latest_query).one()
    if last_call_ms is None or not unit.is_online:
        return False
    if now_s - delivered_s < _BATCH_ARRIVAL_S:
        return True

    window_end_s = max(delivered_s, unit.seen_s)
    if status.last_call and 1000 * status.last_call.timestamp() > last_call_ms + 1:
        window_end_s = delivered_s  # the unit has unsent calls
    is_in_window = _is_call_between(window_end_s - RATE_WINDOW_S, now_s)
    rates = _compute_rates(db, is_unit_call & is_in_window, now_s)
    return rates.get(unit.name, RecentRate()).calls_per_hour >= min_rate


def _compute_rates(
    db: Connection, is_in_window: ColumnElement[bool], now_s: float
) -> dict[str, RecentRate]:
    """Return the rate by live unit, for a condition on `calls` that selects one window."""
    keys = calls.c["origin", "place", "band", "taxon"]
    counts = (
        select(*keys, func.count().label("calls")).where(is_in_window).group_by(*keys).subquery()
    )
    query = select(origins.c.recorder, counts).join_from(
        counts, origins, origins.c.key == counts.c.origin
    )
    rows = db.execute(query.where(_IS_LIVE_ORIGIN)).all()
    if not rows:
        return {}

    sites = read_sites_by_location(db, {row.place for row in rows})
    sites_by_unit = {row.recorder: sites[row.place] for row in rows}
    probabilities = _read_tonight_probabilities(db, sites_by_unit, now_s)
    counts_by_unit: dict[str, Counter[Band]] = defaultdict(Counter)
    for row in rows:
        if not is_resident(row.taxon or row.band):
            counts_by_unit[row.recorder][row.band] += row.calls

    rates = {}
    for unit, band_counts in counts_by_unit.items():
        calls_per_hour = sum(
            compute_rate(call_count, RATE_WINDOW_S * probabilities.get((unit, band), 1))
            for band, call_count in band_counts.items()
        )
        rates[unit] = RecentRate(calls_per_hour=calls_per_hour, call_count=band_counts.total())
    return rates


def _read_tonight_probabilities(
    db: Connection, sites_by_unit: Mapping[str, Site], now_s: float
) -> dict[tuple[str, Band], float]:
    """Return the mean detection probability by unit and band, where tonight has usable time."""
    keys = {(site.key, site.get_night(now_s), unit) for unit, site in sites_by_unit.items()}
    columns = recorder_summaries.c
    query = select(recorder_summaries).where(
        columns.site.in_({site_key for site_key, _, _ in keys}),
        columns.pool == "field",
        columns.night.in_({night for _, night, _ in keys}),
        columns.rain != "excluded",
    )
    probabilities = {}
    for row in db.execute(query).mappings():
        if (row["site"], row["night"], row["recorder"]) not in keys:
            continue
        for band in BANDS:
            if usable_s := row[f"{band}_usable_s"]:
                probabilities[row["recorder"], band] = row[f"{band}_effective_s"] / usable_s
    return probabilities


def _is_call_between(start_s: float, end_s: float) -> ColumnElement[bool]:
    return calls.c.utc_ms.between(round(1000 * start_s), round(1000 * end_s))
