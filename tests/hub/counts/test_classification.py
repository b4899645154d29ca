"""Which minutes and calls are usable, and which night they belong to."""

import pytest

from arud.domain.locations import compute_sun_elevation_deg
from arud.domain.time import HOUR_S
from tests.support.count_data import NO_TAGS, ingest_hour
from tests.support.hub_harness import DARK_S, NIGHT_S, SimulatedUnit, build_call, build_minute_spans


@pytest.mark.slow
def test_excludes_twilight_faults_and_unset_clock(harness):
    unit = SimulatedUnit()
    dawn_s = NIGHT_S + 9 * HOUR_S
    dark_minutes = sum(
        compute_sun_elevation_deg(42.48, -76.45, dawn_s + 60 * minute + 30) <= -12
        for minute in range(60)
    )
    assert 40 < dark_minutes < 55
    spans = build_minute_spans(DARK_S, range(45))
    spans += build_minute_spans(DARK_S, range(45, 60), faults=("hum",))
    ingest_hour(harness, unit, DARK_S, [build_call(DARK_S + 5), build_call(DARK_S + 3000)], spans)
    ingest_hour(harness, unit, dawn_s, [build_call(dawn_s + 3400 + index) for index in range(97)])
    unit.common_fields["clock"] = "untrusted"
    ingest_hour(harness, unit, DARK_S + HOUR_S, [build_call(DARK_S + HOUR_S)])

    assert harness.get_counts("calls usable_calls listened_s usable_s", taxon="high") == [
        f"100 1 10800.0 {2700 + 60 * dark_minutes}.0"
    ]
    assert harness.get_counts("untrusted_s sunlit_s faulty_s masked_s", taxon="high") == [
        f"3600.0 {3600 - 60 * dark_minutes}.0 900.0 0"
    ]
    reasons = harness.get_cells("detections", "left_out")
    assert reasons == ["-", "faulty signal", "clock not set", *["twilight or day"] * 97]
    columns = "calls calls_per_hour faults sun_elevation_deg"
    hours = harness.get_cells("digests", columns, band="high")
    assert hours[0].startswith("2 1.333 hum:900 -4")
    assert hours[-1].startswith("97 0.0 - -1")
    assert harness.get_counts("usable_calls", taxon="high", sun_below_deg=-6) == ["98"]


@pytest.mark.slow
def test_counts_unlisted_calls_and_keeps_taxa_under_filters(harness):
    calls = [
        build_call(DARK_S + 100 * index, "OVEN", confidence=0.9 if index > 4 else 0.6)
        for index in range(30)
    ]
    spans = build_minute_spans(DARK_S, [0], window_tags=(("insects",),))
    spans += build_minute_spans(DARK_S, range(1, 60), window_tags=NO_TAGS)
    detections, digest = SimulatedUnit().build_hour_from_calls(DARK_S, calls, spans)

    harness.ingest(digest)
    columns = "taxon calls usable_calls usable_s calls_per_hour"
    assert harness.get_counts(columns, taxon="OVEN") == ["OVEN 30 30 3600.0 30.0"]
    assert harness.get_cells("digests", "calls", band="high", threshold=0.75) == ["-"]

    harness.ingest(detections)
    for filters, expected_count in (
        ({}, 30),
        ({"without": "Insects"}, 29),
        ({"threshold": 0.8}, 25),
        ({"without": "insects", "threshold": 0.55, "band": "high"}, 29),
    ):
        assert harness.get_cells("digests", "taxa", **filters)[-1] == f"OVEN:{expected_count}"
        assert harness.get_counts("calls", taxon="Ovenbird", **filters) == [str(expected_count)]
        assert len(harness.get_rows("detections", **filters)) == expected_count


def test_splits_nights_at_solar_noon_and_defaults_to_field_data(harness):
    live_unit = SimulatedUnit()
    replay_unit = SimulatedUnit(journal="j2", source="replay")
    hour_s = NIGHT_S + 17 * HOUR_S  # solar noon is at 17:06 UTC
    ingest_hour(harness, live_unit, hour_s, [build_call(hour_s + 359), build_call(hour_s + 361)])
    ingest_hour(harness, replay_unit, DARK_S, [build_call(DARK_S)] * 3)
    live_unit.common_fields["source"] = "test"
    harness.ingest(live_unit.build_detections_from_calls([build_call(DARK_S)]))

    assert harness.get_counts("night calls listened_s source", taxon="high") == [
        "2026-09-20 1 360.0 live",
        "2026-09-21 1 3240.0 live",
    ]
    assert harness.get_cells("detections", "local_time", night="2026-09-20") == [
        "2026-09-21T13:05:59.000-04:00"
    ]
    assert harness.get_counts("calls source", taxon="high", source="replay,test") == [
        "3 replay",
        "1 test",
    ]
