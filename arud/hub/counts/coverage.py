"""The intervals that a digest covers, and digests restricted to a part of them.

All intervals are by the digest's own clock.
"""

from collections import defaultdict

from arud.domain.digests import Digest, PeakCounts
from arud.domain.intervals import Interval, find_gaps, intersect_intervals, sum_durations_s
from arud.domain.time import HOUR_S

_WHOLE_MINUTE_FRACTION = 0.9999  # 1, allowing for rounding


def get_recorded_intervals(digest: Digest) -> list[Interval]:
    """Return the intervals of the digest's hour that are outside its listed gaps."""
    gaps = [(gap.start.timestamp(), gap.start.timestamp() + gap.duration_s) for gap in digest.gaps]
    return find_gaps(gaps, (digest.hour.timestamp(), digest.through.timestamp()))


def restrict_digest(digest: Digest, intervals: list[Interval]) -> Digest:
    """Return a copy of `digest` that covers only `intervals`.

    Its counts are a lower bound: a minute that is partly covered loses all of its calls, and the
    peak counts are dropped.
    """
    fractions = _compute_covered_fractions(digest, intervals)
    listened_s = [
        round(seconds * fraction, 2)
        for seconds, fraction in zip(digest.minutes.listened_s, fractions, strict=True)
    ]
    low_counts = _zero_partial_minutes(digest.minutes.low, fractions)
    high_counts = _zero_partial_minutes(digest.minutes.high, fractions)

    gap_s: dict[str, float] = defaultdict(float)
    for gap in digest.gaps:
        start_s = gap.start.timestamp()
        overlap = intersect_intervals([(start_s, start_s + gap.duration_s)], intervals)
        gap_s[gap.reason] += sum_durations_s(overlap)

    minutes = digest.minutes.model_copy(
        update={"listened_s": listened_s, "low": low_counts, "high": high_counts}
    )
    return digest.model_copy(
        update={
            "listened_s": round(sum(listened_s), 2),
            "minutes": minutes,
            "calls": sum(low_counts) + sum(high_counts),
            "calls_by_band": {"low": sum(low_counts), "high": sum(high_counts)},
            "peaks": PeakCounts(confidence=[], low=[], high=[]),
            "gap_s": {reason: round(seconds, 2) for reason, seconds in gap_s.items() if seconds},
        }
    )


def _compute_covered_fractions(digest: Digest, intervals: list[Interval]) -> list[float]:
    """Return, for each minute, the fraction of its recorded time that `intervals` cover."""
    hour_s = round(digest.hour.timestamp())
    recorded_intervals = get_recorded_intervals(digest)
    fractions = []
    for start_s in range(hour_s, hour_s + HOUR_S, 60):
        minute: list[Interval] = [(start_s, start_s + 60)]
        recorded = intersect_intervals(recorded_intervals, minute) or minute
        covered = intersect_intervals(recorded, intervals)
        fractions.append(sum_durations_s(covered) / sum_durations_s(recorded))
    return fractions


def _zero_partial_minutes(counts: list[int], fractions: list[float]) -> list[int]:
    return [
        count if fraction > _WHOLE_MINUTE_FRACTION else 0
        for count, fraction in zip(counts, fractions, strict=True)
    ]
