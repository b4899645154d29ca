"""Arithmetic on half-open intervals, of time or of sequence numbers."""

import math
from collections.abc import Iterable, Iterator

Interval = tuple[float, float]  # start_s, end_s


def iter_gaps[Number: (int, float)](
    intervals: Iterable[tuple[Number, Number]], within: tuple[Number, Number]
) -> Iterator[tuple[Number, Number]]:
    """Yield the parts of `within` that none of `intervals` covers.

    `intervals` must be sorted, and may overlap. It is consumed only as far as is needed.
    """
    covered_until, limit = within
    for start, end in intervals:
        if start >= limit:
            break
        if start > covered_until:
            yield covered_until, start
        covered_until = max(covered_until, end)
    if limit > covered_until:
        yield covered_until, limit


def find_gaps(
    intervals: Iterable[Interval], within: Interval = (-math.inf, math.inf)
) -> list[Interval]:
    """Return the parts of `within` that none of `intervals` covers. They may be in any order."""
    return list(iter_gaps(sorted(intervals), within))


def intersect_intervals(first: Iterable[Interval], second: Iterable[Interval]) -> list[Interval]:
    """Return the time that both sets of intervals cover, in order."""
    return find_gaps([*find_gaps(first), *find_gaps(second)])


def sum_durations_s(intervals: Iterable[Interval]) -> float:
    """Return the total duration of disjoint `intervals`."""
    return sum(end_s - start_s for start_s, end_s in intervals)
