"""Splitting of time at minute boundaries, and accumulation of short spans into longer ones."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from arud.domain.effort import Span, Tags

MINUTE_S = 60
TOLERANCE_S = 1e-5  # times closer than this are equal; a float UTC timestamp resolves 0.2 µs


def split_at_boundaries(
    start_s: float, duration_s: float, period_s: float, clock_offset_s: float = 0
) -> Iterator[tuple[float, float]]:
    """Split an interval wherever its clock reaches a multiple of `period_s`.

    Args:
        start_s: Start of the interval.
        duration_s: Length of the interval.
        period_s: Distance between boundaries, such as a minute or an hour.
        clock_offset_s: Offset from the timebase of `start_s` to the clock that defines the
            boundaries, such as from monotonic time to UTC.

    Yields:
        The start and the duration of each part, in the timebase of `start_s`. No part is shorter
        than `TOLERANCE_S`.
    """
    while duration_s > TOLERANCE_S:
        clock_s = start_s + clock_offset_s
        period_end_s = get_period_start_s(clock_s, period_s) + period_s
        part_s = min(duration_s, period_end_s - clock_s)
        yield start_s, part_s
        start_s += part_s
        duration_s -= part_s


def get_period_start_s(clock_s: float, period_s: float) -> float:
    """Return the last multiple of `period_s` at or before `clock_s`, within `TOLERANCE_S`."""
    return (clock_s + TOLERANCE_S) // period_s * period_s


@dataclass
class _SpanTotals:
    """The running totals of one accumulated span."""

    start_s: float
    gap: str | None
    faults: tuple[str, ...]
    duration_s: float = 0
    energy: float = 0  # power integrated over time
    dropout_s: float = 0
    floors_dbfs: list[tuple[float, float]] = field(default_factory=list)
    tags: list[Tags] = field(default_factory=list)

    def can_extend(self, start_s: float, span: Span) -> bool:
        """Return whether the part of `span` that begins at `start_s` continues this span."""
        return (
            self.gap == span.gap
            and self.faults == span.faults
            and start_s - self.start_s - self.duration_s < TOLERANCE_S
            and get_period_start_s(self.start_s, MINUTE_S) == get_period_start_s(start_s, MINUTE_S)
        )

    def to_span(self) -> Span:
        floor_dbfs = None
        if self.floors_dbfs:
            low_dbfs, high_dbfs = zip(*self.floors_dbfs, strict=True)
            floor_dbfs = (sum(low_dbfs) / len(low_dbfs), sum(high_dbfs) / len(high_dbfs))
        return Span(
            start_s=self.start_s,
            duration_s=self.duration_s,
            gap=self.gap,
            faults=self.faults,
            power=self.energy / self.duration_s,
            window_tags=tuple(self.tags),
            floor_dbfs=floor_dbfs,
            dropout_s=self.dropout_s,
        )


class SpanAccumulator:
    """Merges adjacent spans with equal faults into spans that never cross a minute boundary.

    Power is averaged over time. The noise floor is the mean of the measurements, in decibels.
    """

    def __init__(self) -> None:
        self._totals: list[_SpanTotals] = []

    def add_span(self, span: Span) -> None:
        """Add the next span, in order of time. Its tags go to the minute in which it ends."""
        for start_s, duration_s in split_at_boundaries(span.start_s, span.duration_s, MINUTE_S):
            if not self._totals or not self._totals[-1].can_extend(start_s, span):
                self._totals.append(_SpanTotals(start_s=start_s, gap=span.gap, faults=span.faults))
            totals = self._totals[-1]
            totals.duration_s += duration_s
            totals.energy += span.power * duration_s
            totals.dropout_s += span.dropout_fraction * duration_s
            if span.floor_dbfs:
                totals.floors_dbfs.append(span.floor_dbfs)
        if self._totals:
            self._totals[-1].tags.extend(span.window_tags)

    def get_spans(self) -> list[Span]:
        """Return the accumulated spans, in order of time."""
        return [totals.to_span() for totals in self._totals]
