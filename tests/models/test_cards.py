"""Tests of model cards."""

import json
from importlib.resources import files

import pytest

from arud.models.cards import Fusion, Region


@pytest.mark.parametrize(("longitude", "expected"), [(170, True), (-176, True), (0, False)])
def test_region_spans_date_line(longitude, expected):
    region = Region(south=-50, north=-30, west=165, east=-175)
    assert region.contains_point(-44, longitude) == expected


def test_fusion_keeps_stored_keys():
    stored = json.loads((files("arud.models.nighthawk") / "fusion.json").read_text())
    fusion = Fusion.model_validate(stored)
    assert fusion.min_candidate_confidence == stored["least_candidate"]
    assert json.loads(fusion.model_dump_json()) == stored
