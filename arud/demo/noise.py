"""Simulated background noise, and the calls that it hides. No value here was measured."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from arud.demo.migration import Weather
from arud.domain.bands import BANDS, get_band
from arud.domain.detections import Call
from arud.domain.digests import Digest
from arud.domain.sensitivity import CURVE_WIDTH_DB, LEVEL_SCALE_DB, PITCHES_HZ, Sensitivity
from arud.domain.time import HOUR_S, MINUTE_S

_QUIET_FLOORS_DBFS = np.array([[-58], [-55]])  # (band, 1)
_QUIET_DETECTION_LEVELS_DBFS = np.array([[-61], [-59]])
_MINUTE_SPREAD_DB = 0.8
_PROBES_PER_BAND = 180
_PROBE_ERROR_DB = 0.2


def simulate_rises_db(
    rng: Generator, weather: Weather, from_midnight_h: float
) -> NDArray[np.float64]:
    """Return an hour's noise over that of a quiet night, with shape (band, minute)."""
    rises_db = rng.normal(0, _MINUTE_SPREAD_DB, HOUR_S // MINUTE_S) * np.ones((len(BANDS), 1))
    if round(from_midnight_h) in weather.rain_hours:
        rises_db += weather.rain_db
    # Insects sing in the high band, and fall silent as the night cools.
    rises_db[BANDS.index("high")] += weather.insects_db * np.clip((1 - from_midnight_h) / 5, 0, 1)
    return rises_db


def select_audible_calls(
    rng: Generator, calls: list[Call], rises_db: NDArray[np.float64]
) -> list[Call]:
    """Give each of an hour's calls a level, and return those that are over their minute's noise."""
    audible_calls = []
    for call in calls:
        band_index = BANDS.index(call.band)
        margin_db = rng.exponential(LEVEL_SCALE_DB)
        if margin_db > rises_db[band_index, int(call.time_s % HOUR_S // MINUTE_S)]:
            level_dbfs = float(_QUIET_DETECTION_LEVELS_DBFS[band_index, 0] + margin_db)
            audible_calls.append(replace(call, level_dbfs=round(level_dbfs)))
    return audible_calls


def add_noise_levels(digest: Digest, rises_db: NDArray[np.float64]) -> Digest:
    """Return `digest` with the floors and the detection levels that `rises_db` imply."""
    low_floors_dbfs, high_floors_dbfs = (_QUIET_FLOORS_DBFS + rises_db).round(1).tolist()
    minutes = digest.minutes.model_copy(
        update={"low_floor_dbfs": low_floors_dbfs, "high_floor_dbfs": high_floors_dbfs}
    )
    levels_dbfs = (_QUIET_DETECTION_LEVELS_DBFS + rises_db).round(1).tolist()
    sensitivity = Sensitivity(
        levels_dbfs={hz: levels_dbfs[BANDS.index(get_band(hz))] for hz in PITCHES_HZ},
        probes=dict.fromkeys(BANDS, _PROBES_PER_BAND),
        error_db=dict.fromkeys(BANDS, _PROBE_ERROR_DB),
        width_db=CURVE_WIDTH_DB,
    )
    return digest.model_copy(update={"minutes": minutes, "sensitivity": sensitivity})
