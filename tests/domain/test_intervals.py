"""Interval arithmetic, compared with set arithmetic on integers."""

import random
from itertools import pairwise

from arud.domain.intervals import find_gaps, intersect_intervals, sum_durations_s


def generate_intervals(rng):
    starts = [rng.randrange(60) for _ in range(rng.randrange(8))]
    return [(start, start + rng.randrange(1, 12)) for start in starts]


def to_integers(intervals):
    return {number for start, end in intervals for number in range(start, end)}


def test_gaps_are_the_ordered_set_difference():
    rng = random.Random(0)
    for _ in range(200):
        intervals = generate_intervals(rng)
        gaps = find_gaps(intervals, within=(10, 50))
        expected = set(range(10, 50)) - to_integers(intervals)
        assert to_integers(gaps) == expected
        assert sum_durations_s(gaps) == len(expected)
        assert all(earlier[1] < later[0] for earlier, later in pairwise(gaps))


def test_intersection_is_the_set_intersection():
    rng = random.Random(0)
    for _ in range(200):
        first, second = generate_intervals(rng), generate_intervals(rng)
        expected = to_integers(first) & to_integers(second)
        assert to_integers(intersect_intervals(first, second)) == expected
