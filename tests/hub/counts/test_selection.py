"""The filters of exports."""

from dataclasses import replace

import pytest

from tests.support.hub_harness import DARK_S, SimulatedUnit, build_call

EXPORT_NAMES = ("counts", "detections", "digests")


@pytest.fixture
def harness(harness):
    """A hub with one call, and six more peaks at or above 0.2 that are under its threshold."""
    unit = SimulatedUnit(site_name="Sapsucker Woods")
    detections, digest = unit.build_hour_from_calls(DARK_S, [build_call(DARK_S)])
    payload = digest.payload.replace(b'"high": [1, 1,', b'"high": [9, 7,')
    harness.ingest(detections, replace(digest, payload=payload))
    return harness


def test_only_digests_count_below_recorder_threshold(harness):
    assert harness.get_cells("digests", "calls", threshold=0.2, band="high") == ["7"]
    for name in ("counts", "detections"):
        assert "kept only calls of 0.5 or more" in harness.get_error_text(name, threshold=0.2)


def test_rejects_invalid_filters_with_explanation(harness):
    for filters, expected_message in (
        ({"without": "rain"}, "no tagger heard marsh-01"),
        ({"without": "rian"}, "did you mean rain"),
        ({"site": "sapsucker"}, "did you mean Sapsucker Woods"),
        ({"unit": "marsh-1"}, "did you mean marsh-01"),
        ({"taxon": "Ovenbrid"}, "did you mean Ovenbird"),
        ({"source": "files"}, "did you mean file"),
        ({"since": "2026-09-22", "until": "2026-09-21"}, "since is not before until"),
        ({"night": "20 Sep"}, "20 Sep is not a date"),
    ):
        for name in EXPORT_NAMES:
            assert expected_message in harness.get_error_text(name, **filters)
