"""The dates of a passage."""

from arud.hub.counts.seasons import compute_passage_nights


def test_interpolates_short_gap():
    assert compute_passage_nights({0: 1, 4: 1}) == [0, 2, 4]


def test_skips_long_gap():
    assert compute_passage_nights({0: 1, 1: 8, 2: 1, 60: 1}) == [1, 1, 2]
