"""Inclusive ranges of sequence numbers."""

from collections.abc import Iterable, Iterator

from arud.domain.intervals import iter_gaps

SeqRange = tuple[int, int]


def find_missing_ranges(expected: SeqRange, present: Iterable[SeqRange]) -> Iterator[SeqRange]:
    """Yield the parts of `expected` that no range in `present` covers. `present` must be sorted."""
    first, last = expected
    half_open_ranges = ((start, end + 1) for start, end in present)
    for start, end in iter_gaps(half_open_ranges, (first, last + 1)):
        yield start, end - 1
