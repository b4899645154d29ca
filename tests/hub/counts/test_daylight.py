"""Sunlit minutes."""

import numpy as np
import pytest

from arud.domain.locations import Coordinates, compute_sun_elevation_deg
from arud.domain.time import DAY_S, HOUR_S
from arud.hub.counts.daylight import compute_sunlit_minutes
from tests.support.hub_harness import NIGHT_S


@pytest.mark.parametrize("latitude", [0, 42.48, 54.6, 70])
def test_bisection_matches_elevation_of_every_minute(latitude):
    coordinates = Coordinates(latitude, 10)
    for start_s in NIGHT_S - 92 * DAY_S + 7 * HOUR_S * np.arange(48):
        expected = [
            compute_sun_elevation_deg(*coordinates, start_s + 60 * minute + 30) > -12
            for minute in range(60)
        ]
        assert compute_sunlit_minutes(coordinates, start_s, -12) == bytes(expected)
