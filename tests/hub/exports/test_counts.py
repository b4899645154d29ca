"""The `counts` export."""

from arud.domain.time import DAY_S
from tests.support.count_data import NIGHTHAWK_BUNDLE_ID, ingest_hour
from tests.support.hub_harness import DARK_S, SimulatedUnit, build_call


def test_has_row_for_each_night_and_taxon_with_true_zeros(harness):
    unit = SimulatedUnit(site_name="Marsh", model=NIGHTHAWK_BUNDLE_ID)
    calls = [build_call(DARK_S + 400 * index, "OVEN") for index in range(3)]
    ingest_hour(harness, unit, DARK_S, [*calls, build_call(DARK_S + 9, band="low")])
    ingest_hour(harness, unit, DARK_S + DAY_S)
    ingest_hour(harness, unit, DARK_S + 2 * DAY_S, gap="dead signal")
    ingest_hour(harness, unit, DARK_S + 3 * DAY_S, gap="off schedule")

    assert harness.get_counts("night taxon calls listened_s calls_per_hour deaf_s") == [
        "2026-09-20 OVEN 3 3600.0 3.0 0",
        "2026-09-20 high 0 3600.0 0.0 0",
        "2026-09-20 low 1 3600.0 1.0 0",
        "2026-09-21 OVEN 0 3600.0 0.0 0",
        "2026-09-21 high 0 3600.0 0.0 0",
        "2026-09-21 low 0 3600.0 0.0 0",
        "2026-09-22 OVEN - 0.0 - 3600.0",
        "2026-09-22 high - 0.0 - 3600.0",
        "2026-09-22 low - 0.0 - 3600.0",
    ]
    [row] = harness.get_rows("counts", night="2026-09-20", taxon="ovenbird", site="MARSH")
    assert (row["site"], row["scientific"]) == ("Marsh", "Seiurus aurocapilla")
    assert (row["calls_per_hour_low"], row["calls_per_hour_high"]) == ("0.619", "8.767")

    filters = {"night": "2026-09-20..2026-09-21", "taxon": ["Parulidae", "Veery"]}
    expected_rows = ["OVEN 3", "Parulidae 0", "VEER 0", "OVEN 0", "Parulidae 0", "VEER 0"]
    assert harness.get_counts("taxon calls", **filters) == expected_rows
