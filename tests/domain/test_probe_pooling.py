"""Pooling of probes' outcomes into detection levels."""

import math

import pytest

from arud.domain.probe_pooling import merge_measurements, pool_probes
from arud.domain.sensitivity import INAUDIBLE_DBFS, LEVEL_SCALE_DB, LevelMeasurement, ProbeOutcome


def build_measurement(level_dbfs, excess_db=(), round_count=1, duration_s=60):
    outcomes = tuple(ProbeOutcome(index, value) for index, value in enumerate(excess_db))
    return LevelMeasurement(duration_s, (level_dbfs,) * 8, outcomes * round_count)


def pool_minutes(*measurements):
    """Pool one measurement, or None, for each of the first minutes."""
    by_minute = [[item] if item else [] for item in measurements]
    padding = 60 - len(by_minute)
    return pool_probes(by_minute + [[]] * padding, [60] * len(by_minute) + [0] * padding)


def test_hour_without_measurements_has_no_sensitivity():
    assert pool_minutes(None) is None


def test_many_probes_override_prediction_at_one_pitch():
    sensitivity = pool_minutes(build_measurement(-70, (0, 10, 0, 0), round_count=15))
    levels_dbfs = [levels[0] for levels in sensitivity.levels_dbfs.values()]
    assert levels_dbfs == pytest.approx([-70, -60, *[-70] * 6], abs=0.3)
    assert sensitivity.probes == {"low": 60, "high": 0}
    assert sensitivity.error_db["low"] < 0.3 < sensitivity.error_db["high"]


def test_scatter_of_few_probes_hardly_moves_prediction():
    sensitivity = pool_minutes(build_measurement(-70, (2, -1, 1.5, 0)))
    assert sensitivity.levels_dbfs[2500][0] == pytest.approx(-70, abs=0.2)


def test_probes_reach_similar_minutes_only():
    probed = build_measurement(-60, (6, 6, 6, 6), round_count=4)
    sensitivity = pool_minutes(probed, build_measurement(-60), build_measurement(-75))
    assert sensitivity.levels_dbfs[2950][:3] == pytest.approx([-54, -54, -75], abs=0.3)


def test_unmeasured_minute_takes_level_of_adjacent_one():
    levels_dbfs = pool_minutes(None, build_measurement(-70), None, None).levels_dbfs[2500]
    assert levels_dbfs[:5] == [-70, -70, -70, None, None]


def test_inaudible_pitch_stays_inaudible():
    sensitivity = pool_minutes(build_measurement(INAUDIBLE_DBFS, (-9, -9), round_count=9))
    assert sensitivity.levels_dbfs[2500][0] == INAUDIBLE_DBFS


def test_half_a_minute_of_deafening_noise_halves_the_calls():
    merged = merge_measurements([build_measurement(-80), build_measurement(-10)])
    assert merged.duration_s == 120
    assert merged.expected_dbfs[0] == pytest.approx(-80 + LEVEL_SCALE_DB * math.log(2), abs=0.1)
