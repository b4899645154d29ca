"""Prepares what pages draw, and serves the chart library.

Templates call these functions through the global `plots`. `static/charts.js` draws the charts.
"""

import gzip
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.resources import files

from flask import Blueprint, Response, request

from arud.domain.bands import BANDS
from arud.domain.effort import DEAD_SIGNAL, NO_MICROPHONE, OFF_SCHEDULE
from arud.domain.time import DAY_S, date_to_night, night_to_date
from arud.hub.counts.references import RecorderNight
from arud.hub.counts.seasons import SeasonTotals
from arud.hub.counts.totals import CountTotals
from arud.hub.fleet.history import FAULTY, LISTENED
from arud.hub.formatting import format_short_date

_MAX_SHADE = 6  # `static/figures.css` has a class for each
_MIN_AXIS_NIGHTS = 14
_MAX_WEEKLY_TICK_NIGHTS = 44
_MAX_FORTNIGHTLY_TICK_NIGHTS = 99
_MAX_UNMARKED_LOSS_S = 300  # a unit's hour that lost more is drawn as lost
_LIBRARY_MAX_AGE_S = 7 * DAY_S

blueprint = Blueprint("library", __name__)


@blueprint.get("/library/chart.js")
def get_chart_library() -> Response:
    """Serve Chart.js from the package that bundles it, so that pages need no internet access."""
    is_compressed = "gzip" in request.accept_encodings
    headers = {"Cache-Control": f"private, max-age={_LIBRARY_MAX_AGE_S}", "Vary": "Accept-Encoding"}
    if is_compressed:
        headers["Content-Encoding"] = "gzip"
    return Response(_read_chart_library(is_compressed), mimetype="text/javascript", headers=headers)


@cache
def _read_chart_library(is_compressed: bool) -> bytes:
    source = (files("chartkick") / "django/static/chartkick/Chart.bundle.js").read_bytes()
    return gzip.compress(source) if is_compressed else source


def compute_shade(value: float | None, max_value: float) -> int:
    """Return a shade from 0 to `_MAX_SHADE`, on a square-root scale so that small values show."""
    if not (value and max_value):
        return 0
    return min(_MAX_SHADE, math.ceil(_MAX_SHADE * math.sqrt(value / max_value)))


def find_max_taxon_calls(parts: Iterable[CountTotals]) -> int:
    """Return the highest count of any taxon in any of `parts`."""
    return max((taxon.calls for totals in parts for taxon in totals.taxa.values()), default=0)


def shift_to_year(night: int, year: int) -> int:
    """Return the night with the same date in `year`. 29 February becomes 28 February."""
    evening = night_to_date(night)
    if (evening.month, evening.day) == (2, 29) and evening.year != year:
        evening = evening.replace(day=28)
    return date_to_night(evening.replace(year=year))


def merge_nights(seasons: Iterable[SeasonTotals]) -> dict[int, CountTotals]:
    """Return the nightly totals of all `seasons`."""
    return {night: totals for season in seasons for night, totals in season.by_night.items()}


def compute_axis(season: SeasonTotals, other_seasons: list[SeasonTotals]) -> range:
    """Return the nights of `season` that span the dates on which any of the seasons has records."""
    nights = [
        shift_to_year(night, season.year)
        for compared_season in (season, *other_seasons)
        for night in compared_season.by_night
    ]
    last_night = max(nights, default=season.night_range[-1])
    first_night = min([last_night - _MIN_AXIS_NIGHTS + 1, *nights])
    return range(first_night, last_night + 1)


def select_axis_ticks(axis: range) -> list[int]:
    """Return the nights to label: at most seven, and none in the last tenth of `axis`."""
    if len(axis) <= _MAX_WEEKLY_TICK_NIGHTS:
        tick_days = [1, 8, 15, 22]
    elif len(axis) <= _MAX_FORTNIGHTLY_TICK_NIGHTS:
        tick_days = [1, 15]
    else:
        tick_days = [1]
    margin = math.ceil(len(axis) / 10)
    return [night for night in axis[:-margin] if night_to_date(night).day in tick_days]


def build_strip_paths(values: Mapping[int, float], axis: range) -> dict[str, str]:
    """Return SVG paths by CSS class, with a unit square for each night of `axis`."""
    max_value = max(values.values(), default=0)
    paths: dict[str, str] = defaultdict(str)
    for index, night in enumerate(axis):
        css_class = "unheard"
        if night in values:
            css_class = f"shade-{compute_shade(values[night], max_value)}"
        paths[css_class] += f"M{index} 0h1v1h-1z"
    return paths


def build_nightly_chart(
    season: SeasonTotals, other_season: SeasonTotals | None, axis: range, label: str | None
) -> dict[str, object]:
    """Return the data of the nightly chart: of the taxon `label` with intervals, or of all."""
    nightly_totals = [season.by_night.get(night) for night in axis]
    chart: dict[str, object] = {
        "first": str(night_to_date(axis.start)),
        "labels": [format_short_date(night) for night in axis],
        "name": season.year,
        "rates": [_get_chart_rate(totals, label) for totals in nightly_totals],
        "intervals": None,
        "other": None,
    }
    if label:
        chart["intervals"] = [_get_chart_interval(totals, label) for totals in nightly_totals]
    if other_season:
        other_nights = [shift_to_year(night, other_season.year) for night in axis]
        rates = [_get_chart_rate(other_season.by_night.get(night), label) for night in other_nights]
        chart["other"] = {"name": other_season.year, "rates": rates}
    return chart


def _get_chart_rate(totals: CountTotals | None, label: str | None) -> float | None:
    if totals is None:
        return None
    if label:
        rate = totals.get_taxon_rate(label)
        return _round_for_chart(rate.value if rate else None)
    return _round_for_chart(totals.rate)


def _get_chart_interval(totals: CountTotals | None, label: str) -> list[float | None]:
    rate = totals.get_taxon_rate(label) if totals else None
    if rate is None:
        return [None, None]
    return [_round_for_chart(rate.low), _round_for_chart(rate.high)]


def _round_for_chart(value: float | None) -> float | None:
    if value is None:
        return None
    return round(float(value), 2)


def build_level_chart(recorder_nights: list[RecorderNight]) -> dict[str, object]:
    """Return each band's floor and call level, for each night from the first to the last."""
    by_night = {night.night: night for night in recorder_nights}
    axis = range(min(by_night), max(by_night) + 1)
    no_levels = dict.fromkeys(BANDS)
    floors, calls = [], []
    for night in map(by_night.get, axis):
        floors_dbfs = night.floors_dbfs if night else no_levels
        calls_dbfs = night.call_levels_dbfs if night else no_levels
        floors.append([_round_for_chart(floors_dbfs[band]) for band in BANDS])
        calls.append([_round_for_chart(calls_dbfs[band]) for band in BANDS])
    return {"labels": list(map(format_short_date, axis)), "floors": floors, "calls": calls}


def classify_unit_hour(seconds: Counter[str] | None) -> str:
    """Return the CSS class of a unit's hour, given its seconds in each state."""
    if not seconds:
        return "unheard"
    deaf_s = seconds[NO_MICROPHONE] + seconds[DEAD_SIGNAL]
    explained_s = sum(seconds[state] for state in (LISTENED, FAULTY, OFF_SCHEDULE))
    lost_s = seconds.total() - deaf_s - explained_s
    worst_s, worst_class = max((deaf_s, "deaf"), (seconds[FAULTY], "faulty"), (lost_s, "lost"))
    if worst_s > min(_MAX_UNMARKED_LOSS_S, seconds[LISTENED]):
        return worst_class
    return "listened" if seconds[LISTENED] else "resting"
