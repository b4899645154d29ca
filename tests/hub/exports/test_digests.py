"""The `digests` export."""

import pytest

from arud.domain.time import HOUR_S
from tests.support.hub_harness import DARK_S, SimulatedUnit


@pytest.mark.parametrize(
    ("filters", "expected_rows"),
    [
        ({}, ["3 3600.0 AMRE:3 rain:15 wind:30", "0 3600.0 - rain:60"]),
        ({"without": "Rain, frogs"}, ["0 2700.0 - rain:15 wind:30", "- 0 - rain:60"]),
    ],
)
def test_lists_taxa_and_tags(sqlite_harness, filters, expected_rows):
    unit = SimulatedUnit()
    shower_tags = [["rain", "wind"]] * 15 + [["wind"]] * 15 + [[]] * 30
    sqlite_harness.ingest(
        unit.build_detections(DARK_S, [0.9] * 6),
        unit.build_digest(DARK_S, [0.9] * 6, tags=shower_tags),
        unit.build_digest(DARK_S + HOUR_S, tags=[["rain"]] * 60),
    )
    rows = sqlite_harness.get_cells("digests", "calls listened_s taxa tags", band="high", **filters)
    assert rows == expected_rows
