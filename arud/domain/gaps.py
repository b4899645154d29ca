"""Completes an hour's spans with the gaps between them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from arud.domain.digests import SPAN_TOLERANCE_S
from arud.domain.effort import Span
from arud.domain.time import HOUR_S


def fill_gaps(
    spans: Sequence[Span], hour_s: int, covered_until_s: float, get_reason: Callable[[int], str]
) -> list[Span]:
    """Return `spans`, with a gap span for each interval before one of them that none covers.

    The first new gap may start before the hour. Gaps among `spans` are clipped to the hour.

    Args:
        spans: The spans that overlap the hour from `hour_s`, in order of time.
        covered_until_s: The end of the span before them, or `hour_s` if there is none.
        get_reason: Returns the reason for the gap before the span with the given index.
    """
    filled_spans = []
    for index, span in enumerate(spans):
        # An interval that ends before this hour belongs to an earlier digest.
        min_gap_start_s = hour_s if span.start_s < hour_s else 0
        if span.start_s > max(covered_until_s, min_gap_start_s) + SPAN_TOLERANCE_S:
            gap_s = span.start_s - covered_until_s
            filled_spans.append(Span(covered_until_s, gap_s, get_reason(index)))
            covered_until_s = span.start_s

        if span.gap:
            start_s = max(covered_until_s, hour_s)
            end_s = min(span.end_s, hour_s + HOUR_S)
            if end_s > start_s:
                filled_spans.append(replace(span, start_s=start_s, duration_s=end_s - start_s))
        else:
            filled_spans.append(span)
        covered_until_s = max(covered_until_s, span.end_s)
    return filled_spans
