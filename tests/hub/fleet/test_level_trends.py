"""The test for a gradual loss of sensitivity, on seeded simulated seasons."""

import numpy as np
import pytest

from arud.hub.fleet.level_trends import BandLevels, find_gradual_loss

NIGHTS = np.arange(90)
ONSET_NIGHT = 30
NO_CHANGE = np.zeros(len(NIGHTS))
AMBIENT_DBFS = (-62, -66)  # of the low and the high band
HISS_DBFS = -76
CALL_DBFS = -52
CALL_SPREAD_DB = 7
DETECTION_MARGIN_DB = 6  # over the floor


def build_step_db(change_db, night_count=np.inf):
    elapsed_nights = NIGHTS - ONSET_NIGHT
    return change_db * ((elapsed_nights >= 0) & (elapsed_nights < night_count))


def build_ramp_db(change_db, night_count):
    return change_db * np.clip((NIGHTS - ONSET_NIGHT) / night_count, 0, 1)


def simulate_season(
    seed, calls_per_night, microphone_db=NO_CHANGE, gain_db=NO_CHANGE, ambient_db=(0, 0)
):
    """Return each band's levels. The weather moves both floors, with a correlation of 0.6."""
    rng = np.random.default_rng(seed)
    weather_db = rng.normal(0, 1.6, len(NIGHTS))
    for night in NIGHTS[1:]:
        weather_db[night] += 0.6 * weather_db[night - 1]
    call_counts = rng.poisson(calls_per_night * rng.lognormal(0, 0.8, len(NIGHTS)))

    bands = []
    for ambient_dbfs, change_db in zip(AMBIENT_DBFS, ambient_db, strict=True):
        ambients_dbfs = ambient_dbfs + change_db + weather_db + microphone_db
        floors_dbfs = 10 * np.log10(10 ** (ambients_dbfs / 10) + 10 ** (HISS_DBFS / 10))
        calls_dbfs = np.full(len(NIGHTS), np.nan)
        for night in NIGHTS:
            levels = rng.normal(
                CALL_DBFS + microphone_db[night], CALL_SPREAD_DB, call_counts[night]
            )
            found = levels[levels > floors_dbfs[night] + DETECTION_MARGIN_DB]
            if len(found) >= 5:
                calls_dbfs[night] = np.quantile(found, 0.9)
        bands.append(BandLevels(floors_dbfs + gain_db, calls_dbfs + gain_db))
    return bands


def find_alert_night(bands):
    """Return the first night on which a loss is found, or None."""
    for end in range(ONSET_NIGHT, len(NIGHTS) + 1):
        elapsed = [band.select_nights(slice(end)) for band in bands]
        if find_gradual_loss(NIGHTS[:end], elapsed):
            return end - 1
    return None


HARMLESS_CHANGES = {
    "nothing": {},
    "gain down": {"gain_db": build_step_db(-12)},
    "gain up": {"gain_db": build_step_db(12)},
    "calm spell": {"ambient_db": (build_step_db(-8, 12),) * 2},
    "insects end in the high band": {"ambient_db": (0, 15 + build_ramp_db(-15, 30))},
    "insects end in both bands": {
        "ambient_db": (8 + build_ramp_db(-8, 30), 15 + build_ramp_db(-15, 30))
    },
    "first frost": {"ambient_db": (10 + build_step_db(-10), 12 + build_step_db(-12))},
    "chorus grows": {"ambient_db": (build_ramp_db(10, 30), build_ramp_db(10, 30))},
}


@pytest.mark.slow
@pytest.mark.parametrize("calls_per_night", [0, 100])
@pytest.mark.parametrize("change", HARMLESS_CHANGES)
def test_harmless_change_is_no_loss(change, calls_per_night):
    for seed in range(2):
        bands = simulate_season(seed, calls_per_night, **HARMLESS_CHANGES[change])
        assert find_alert_night(bands) is None, seed


@pytest.mark.slow
@pytest.mark.parametrize("loss_db_per_night", [0.3, 0.5, 1])
def test_gradual_loss_is_found_before_20_db(loss_db_per_night):
    microphone_db = build_ramp_db(-60 * loss_db_per_night, 60)
    for seed in range(3):
        night = find_alert_night(simulate_season(seed, 100, microphone_db))
        assert -20 < microphone_db[night] < -3, seed
