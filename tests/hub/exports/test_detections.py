"""The `detections` export."""

from tests.support.hub_harness import DARK_S, SimulatedUnit


def test_filters_by_taxon_code_in_any_case(sqlite_harness):
    sqlite_harness.ingest(*SimulatedUnit().build_hour(DARK_S, [0.9] * 6))
    rows = sqlite_harness.get_cells("detections", "taxon taxon_confidence", taxon="amre")
    assert rows == ["AMRE 0.8"] * 3
