"""The reconnection backoff."""

import pytest

from arud.unit.uplink.rate_limits import compute_backoff_s


@pytest.mark.parametrize(("outage_s", "expected_s"), [(0, 1), (100, 20), (10**6, 300)])
def test_backoff_grows_with_outage(outage_s, expected_s):
    assert compute_backoff_s(outage_s, jitter=0.5) == expected_s


def test_jitter_varies_backoff_by_half():
    assert compute_backoff_s(10**6, jitter=0) == 150
    assert compute_backoff_s(10**6, jitter=1) == 450
