"""A call's margin over the detection level."""

import pytest

from arud.domain.detections import Call
from arud.hub.sensitivity.margins import MAX_MARGIN_DB, MIN_MARGIN_DB, compute_margin_db


@pytest.mark.parametrize(
    ("level_dbfs", "first_confidence", "expected_db"),
    [
        (-55, 0.999, 20),
        (-55, 0.9, 9),
        (-55, 0.4, 4),
        (-73, 0.9, 2),
        (-55, 0.01, 20),  # a salient sound
        (-55, None, 20),
        (-99, 0.999, MIN_MARGIN_DB),
        (-1, 0.999, MAX_MARGIN_DB),
    ],
)
def test_confidence_limits_margin(level_dbfs, first_confidence, expected_db):
    call = Call(0, 0.9, 2, "high", 7000, first_confidence=first_confidence, level_dbfs=level_dbfs)
    assert compute_margin_db(call, detection_dbfs=-75) == expected_db
