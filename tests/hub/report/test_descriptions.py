"""How a night is ranked within its season."""

import pytest

from arud.hub.report.descriptions import describe_rank


@pytest.mark.parametrize(
    ("rate", "expected_rank"),
    [
        (40, "the busiest"),
        (30, "the joint busiest"),
        (25, "the 2nd busiest"),
        (20, "the joint 2nd busiest"),
        (10, "the joint quietest"),
        (5, "the quietest"),
    ],
)
def test_ranks_night_among_earlier_nights(rate, expected_rank):
    assert describe_rank({1: 10, 2: 20, 3: 30, 4: rate}, night=4) == (
        f"{rate} calls an hour, {expected_rank} of 4 nights so far this season (the usual is 20)"
    )


def test_night_without_rate_has_no_rank():
    assert describe_rank({1: 10, 2: 20, 3: 30}, night=4) is None
