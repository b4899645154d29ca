"""Tests of the installer's choice of a second stage."""

import pytest

from arud.unit.config.settings import Config
from arud.unit.second_stages import list_required_second_stages
from tests.support.scenes import ITHACA, UTRECHT


@pytest.mark.parametrize(
    ("coordinates", "second_stage", "expected_names"),
    [
        (ITHACA, {}, ["nighthawk"]),
        (UTRECHT, {}, ["birdnet"]),
        (UTRECHT, {"model": "nighthawk"}, ["birdnet"]),
        (UTRECHT, {"anywhere": True}, ["nighthawk"]),
        (ITHACA, {"model": "birdnet"}, ["birdnet"]),
        (None, {}, ["nighthawk", "birdnet"]),
    ],
)
def test_selects_by_location_unless_model_is_set(coordinates, second_stage, expected_names):
    location = coordinates and coordinates._asdict()
    config = Config(unit="marsh-01", location=location, second_stage=second_stage)
    assert list_required_second_stages(config) == expected_names
