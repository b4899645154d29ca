"""A simulated migration: which taxa call when, and the weather. No value here was measured."""

from datetime import date
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from arud.domain.bands import Band
from arud.domain.detections import Call, confidence_to_logit
from arud.domain.time import HOUR_S, date_to_night, night_to_date

AUTUMN_NIGHTS = 54
_RECENT_NIGHTS = 5
_CALLS_PER_HOUR = 15  # at an average site, in the middle of an average night
_ODD_YEAR_DELAY_NIGHTS = 4
_RAIN_PROBABILITY = 0.14


class Migrant(NamedTuple):
    """A taxon's passage, which is a Gaussian curve over the nights of the autumn."""

    code: str | None  # None for unnamed calls
    band: Band
    relative_rate: float
    peak_night: int  # counted from the start of the autumn
    spread_nights: int


MIGRANTS = (
    Migrant("VEER", "low", 0.12, 9, 6),
    Migrant("BOBO", "low", 0.05, 7, 7),
    Migrant("AMRE", "high", 0.16, 13, 8),
    Migrant("OVEN", "high", 0.10, 18, 8),
    Migrant("ZEEP", "high", 0.16, 20, 11),
    Migrant("RBGR", "low", 0.06, 22, 7),
    Migrant("SWTH", "low", 0.50, 25, 8),
    Migrant("BTBW", "high", 0.05, 28, 9),
    Migrant("GCTH", "low", 0.12, 32, 6),
    Migrant("SAVS", "high", 0.12, 38, 9),
    Migrant("WTSP", "high", 0.28, 44, 7),
    Migrant("HETH", "low", 0.14, 48, 6),
    Migrant(None, "low", 0.05, 27, 25),
    Migrant(None, "high", 0.09, 27, 25),
)
RARITY = Migrant("DICK", "low", 0, 0, 1)


class Weather(NamedTuple):
    """The conditions of one night, which are the same at every site."""

    intensity: float  # of migration, relative to an average night
    rain_hours: range  # counted from solar midnight
    rain_db: float = 0  # the rise of the noise in those hours
    insects_db: float = 0  # the rise of the noise at dusk


@cache
def simulate_weather(night: int, current_night: int) -> Weather:
    """Return the weather of `night`. `current_night` has heavy migration, in much noise."""
    if night == current_night:
        return Weather(intensity=2.6, rain_hours=range(-4, -3), rain_db=4, insects_db=5)
    rng = np.random.default_rng(night)
    if rng.random() < _RAIN_PROBABILITY:
        first_hour = -6 if rng.random() < 0.5 else -2
        return Weather(intensity=0.3, rain_hours=range(first_hour, 6), rain_db=16)
    intensity = float(rng.lognormal(-0.1, 0.65))
    return Weather(intensity, rain_hours=range(0), insects_db=max(0, rng.normal(0, 5)))


def list_simulated_nights(current_night: int, season_start: int) -> list[int]:
    """Return the nights of two autumns, and the last few of the current season."""
    last_year = night_to_date(current_night).year
    if current_night < _get_autumn_start(last_year) + AUTUMN_NIGHTS // 2:
        last_year -= 1
    nights = set(range(max(current_night - _RECENT_NIGHTS + 1, season_start), current_night + 1))
    for year in (last_year - 1, last_year):
        start = _get_autumn_start(year)
        nights.update(range(start, min(start + AUTUMN_NIGHTS, current_night + 1)))
    return sorted(nights)


def simulate_hour_calls(
    rng: Generator, night: int, hour_s: int, from_midnight_h: float, intensity: float
) -> list[Call]:
    """Return the calls of the hour that starts at `hour_s`, in time order.

    A night before the autumn has the taxa of mid-autumn.
    """
    year = night_to_date(night).year
    autumn_night = night - _get_autumn_start(year) - _ODD_YEAR_DELAY_NIGHTS * (year % 2)
    if autumn_night <= -5:
        autumn_night = AUTUMN_NIGHTS // 2
    autumn_night = min(autumn_night, AUTUMN_NIGHTS)
    calls = []
    for migrant in MIGRANTS:
        peak_h = 2.5 if migrant.band == "low" else -1.5  # thrushes call as they descend
        night_distance = (autumn_night - migrant.peak_night) / migrant.spread_nights
        hour_distance = (from_midnight_h - peak_h) / 3
        density = np.exp(-(night_distance**2 + hour_distance**2) / 2)
        for _ in range(rng.poisson(_CALLS_PER_HOUR * intensity * migrant.relative_rate * density)):
            calls.append(simulate_call(rng, migrant, hour_s + rng.uniform(1, HOUR_S - 1)))
    return sorted(calls, key=lambda call: call.time_s)


def simulate_call(rng: Generator, migrant: Migrant, utc_s: float) -> Call:
    """Return a call of `migrant` with random confidences."""
    confidence = round(rng.uniform(0.55, 0.99), 2)
    taxon_confidence = round(rng.uniform(0.7, 0.99), 2)
    return Call(
        time_s=utc_s,
        confidence=confidence,
        logit=confidence_to_logit(confidence),
        band=migrant.band,
        freq_hz=3000 if migrant.band == "low" else 7200,
        taxon=migrant.code,
        taxon_confidence=taxon_confidence if migrant.code else None,
    )


def _get_autumn_start(year: int) -> int:
    return date_to_night(date(year, 8, 25))
