"""Subtraction of inclusive ranges of sequence numbers."""

import numpy as np
import pytest

from arud.protocol.ranges import find_missing_ranges


def expand_ranges(ranges):
    return {seq for first_seq, last_seq in ranges for seq in range(first_seq, last_seq + 1)}


@pytest.mark.parametrize("seed", range(10))
def test_missing_ranges_are_complement_of_present_ranges(seed):
    rng = np.random.default_rng(seed)
    present_ranges = sorted((start, start + rng.integers(4)) for start in rng.integers(0, 60, 12))
    missing_ranges = find_missing_ranges((10, 50), present_ranges)
    assert expand_ranges(missing_ranges) == set(range(10, 51)) - expand_ranges(present_ranges)
