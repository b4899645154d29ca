"""Splitting of intervals at boundaries, and accumulation of spans."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from arud.detection.spans import SpanAccumulator, split_at_boundaries
from arud.domain.effort import DEAD_SIGNAL, Span

START_S = 1_789_963_080  # on a whole minute
SIGNAL_STATES = (
    Span(0, 0, power=1e-4, floor_dbfs=(-60, -55)),
    Span(0, 0, faults=("clipped",), power=0.5, floor_dbfs=(-10, -8)),
    Span(0, 0, gap=DEAD_SIGNAL, faults=("dead",)),
)


def accumulate_spans(spans):
    accumulator = SpanAccumulator()
    for span in spans:
        accumulator.add_span(span)
    return accumulator.get_spans()


def generate_timeline(rng):
    """Return spans of random lengths, each in another state than the last, some after a pause."""
    spans = []
    start_s = START_S + rng.uniform(0, 60)
    state_index = 0
    for _ in range(8):
        state_index = (state_index + rng.integers(1, 3)) % len(SIGNAL_STATES)
        duration_s = rng.uniform(0.1, 150)
        spans.append(replace(SIGNAL_STATES[state_index], start_s=start_s, duration_s=duration_s))
        start_s += duration_s + rng.choice([0, 7.5])
    return spans


def split_randomly(spans, rng):
    for span in spans:
        cuts_s = np.sort(rng.uniform(span.start_s, span.end_s, rng.integers(1, 40)))
        for start_s, end_s in pairwise([span.start_s, *cuts_s.tolist(), span.end_s]):
            yield replace(span, start_s=start_s, duration_s=end_s - start_s)


@pytest.mark.parametrize("seed", range(20))
def test_spans_do_not_depend_on_block_boundaries(seed):
    rng = np.random.default_rng(seed)
    timeline = generate_timeline(rng)
    expected = accumulate_spans(timeline)
    actual = accumulate_spans(split_randomly(timeline, rng))

    for span, expected_span in zip(actual, expected, strict=True):
        assert (span.gap, span.faults) == (expected_span.gap, expected_span.faults)
        assert span.start_s == pytest.approx(expected_span.start_s, abs=2e-5)
        assert span.duration_s == pytest.approx(expected_span.duration_s, abs=2e-5)
        assert span.power == pytest.approx(expected_span.power)
        assert span.floor_dbfs == expected_span.floor_dbfs
        assert span.start_s % 60 + span.duration_s < 60 + 2e-5
    total_s = sum(span.duration_s for span in timeline)
    assert sum(span.duration_s for span in actual) == pytest.approx(total_s, abs=1e-4)


def test_averages_power_over_time():
    [span] = accumulate_spans([Span(0, 3, power=1), Span(3, 1, power=5)])
    assert (span.duration_s, span.power) == (4, 2)


def test_does_not_merge_across_a_pause():
    spans = accumulate_spans([Span(0, 1), Span(2, 1)])
    assert [span.start_s for span in spans] == [0, 2]


def test_assigns_tags_to_the_minute_in_which_a_span_ends():
    spans = accumulate_spans([Span(59.5, 1, window_tags=(("rain",),))])
    assert [span.window_tags for span in spans] == [(), (("rain",),)]


def test_splits_at_boundaries_of_the_offset_clock():
    parts = split_at_boundaries(10, 130, period_s=60, clock_offset_s=START_S + 45)
    assert list(parts) == [(10, 5), (15, 60), (75, 60), (135, 5)]


def test_yields_no_part_shorter_than_the_tolerance():
    assert list(split_at_boundaries(60 - 1e-6, 1, period_s=60)) == [(60 - 1e-6, 1)]
    assert list(split_at_boundaries(0, 60 + 1e-6, period_s=60)) == [(0, 60)]
