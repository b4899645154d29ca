"""The hourly digest: the only way that spans and peaks are summed, on a unit and for files.

The field names are part of the MQTT protocol and of stored data. A new field needs a default.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

from pydantic import Field

from arud.domain.bands import BANDS, Band
from arud.domain.detections import CONFIDENCE_STEPS, Call, Peak
from arud.domain.effort import DEAD_SIGNAL, Span, Tags, get_persistent_tags, power_to_dbfs
from arud.domain.fields import Count, FrozenModel, Label, Seconds, Timestamp, UtcTimestamp
from arud.domain.sensitivity import LevelMeasurement, Sensitivity
from arud.domain.time import HOUR_S, MINUTE_S, to_datetime

MAX_GAPS = 100  # listed in one digest; `gap_s` still includes all of them
SPAN_TOLERANCE_S = 0.002  # spans that are closer than this are contiguous
_MINUTES_PER_HOUR = 60


class Gap(FrozenModel):
    """An interval without usable audio, and its reason."""

    start: UtcTimestamp
    duration_s: float
    reason: str


class Fault(FrozenModel):
    """The total duration of one signal fault, and the minutes of the hour that it affected."""

    fault: str
    duration_s: float
    minutes: list[int]


class Minutes(FrozenModel):
    """Per-minute values for one hour. Each list has 60 elements."""

    listened_s: list[Seconds]
    low: list[Count]
    high: list[Count]
    tags: list[list[Label] | None]  # None for a minute that was not tagged
    # The noise floor in each band. None for a minute without audio; empty if never measured.
    low_floor_dbfs: list[float | None] = Field(default=[])
    high_floor_dbfs: list[float | None] = Field(default=[])


class PeakCounts(FrozenModel):
    """The number of peaks at or above each confidence, independent of the threshold."""

    confidence: list[float]
    low: list[Count]
    high: list[Count]


class Digest(FrozenModel):
    """The call counts, effort and signal conditions of one hour."""

    hour: Timestamp
    through: UtcTimestamp  # the end of the hour, or the end of the last span if that is earlier
    calls: Count
    calls_by_band: dict[Band, Count]
    calls_by_taxon: dict[Band, dict[Label, Count]]  # only the calls that have a taxon
    listened_s: Seconds
    minutes: Minutes
    peaks: PeakCounts
    gaps: list[Gap]
    gap_s: dict[str, float]  # by reason
    noise_dbfs: float | None
    faults: list[Fault]
    sensitivity: Sensitivity | None = None  # None if no probes ran


class _GapInterval(NamedTuple):
    start_s: float
    end_s: float
    reason: str

    @property
    def duration_s(self) -> float:
        return self.end_s - self.start_s


def build_digest(hour_s: int, spans: Sequence[Span], peaks: Sequence[Peak]) -> Digest:
    """Sum the spans and peaks of one hour.

    Args:
        hour_s: The start of the hour.
        spans: The spans that overlap the hour, in time order. Gaps are not clipped to the hour,
            so a gap that no earlier digest contains can start before it.
        peaks: The peaks within the hour.
    """
    calls = [peak.call for peak in peaks if peak.status == "counted"]
    low_counts = _count_calls_by_minute(calls, hour_s, "low")
    high_counts = _count_calls_by_minute(calls, hour_s, "high")
    recorded_spans = [span for span in spans if not span.gap]
    listened_s = _sum_listened_by_minute(recorded_spans, hour_s)
    gaps = _merge_gaps(spans)
    last_end_s = max((span.end_s for span in spans), default=hour_s)
    return Digest(
        hour=to_datetime(hour_s),
        through=to_datetime(min(hour_s + HOUR_S, last_end_s)),
        calls=len(calls),
        calls_by_band={"low": sum(low_counts), "high": sum(high_counts)},
        calls_by_taxon={band: _count_calls_by_taxon(calls, band) for band in BANDS},
        listened_s=round(sum(listened_s), 2),
        minutes=Minutes(
            listened_s=[round(seconds, 2) for seconds in listened_s],
            low=low_counts,
            high=high_counts,
            tags=_get_tags_by_minute(recorded_spans, hour_s),
            low_floor_dbfs=_average_floor_by_minute(recorded_spans, hour_s, "low"),
            high_floor_dbfs=_average_floor_by_minute(recorded_spans, hour_s, "high"),
        ),
        peaks=PeakCounts(
            confidence=list(CONFIDENCE_STEPS),
            low=_count_peaks_by_confidence(peaks, "low"),
            high=_count_peaks_by_confidence(peaks, "high"),
        ),
        gaps=_list_longest_gaps(gaps),
        gap_s=_sum_gaps_by_reason(gaps, sum(span.dropout_s for span in recorded_spans)),
        noise_dbfs=power_to_dbfs(median([span.power for span in recorded_spans] or [0])),
        faults=_summarize_faults(spans, hour_s),
        sensitivity=_estimate_sensitivity(recorded_spans, hour_s, listened_s),
    )


def _get_minute_index(time_s: float, hour_s: int) -> int:
    minute = int((time_s - hour_s) // MINUTE_S)
    return min(max(minute, 0), _MINUTES_PER_HOUR - 1)


def _count_calls_by_minute(calls: Sequence[Call], hour_s: int, band: Band) -> list[int]:
    counts = [0] * _MINUTES_PER_HOUR
    for call in calls:
        if call.band == band:
            counts[_get_minute_index(call.time_s, hour_s)] += 1
    return counts


def _count_calls_by_taxon(calls: Sequence[Call], band: Band) -> dict[str, int]:
    return Counter(call.taxon for call in calls if call.taxon and call.band == band)


def _count_peaks_by_confidence(peaks: Sequence[Peak], band: Band) -> list[int]:
    confidences = [
        peak.call.confidence
        for peak in peaks
        if peak.call.band == band and peak.status != "ignored"
    ]
    return [sum(confidence >= step for confidence in confidences) for step in CONFIDENCE_STEPS]


def _split_by_minute(span: Span, hour_s: int) -> Iterator[tuple[int, float]]:
    """Yield the index of each minute that `span` overlaps, and the overlap in seconds."""
    start_s = span.start_s - hour_s
    end_s = span.end_s - hour_s
    first_minute = max(0, int(start_s // MINUTE_S))
    last_minute = min(_MINUTES_PER_HOUR - 1, int(end_s // MINUTE_S))
    for minute in range(first_minute, last_minute + 1):
        overlap_s = min(end_s, MINUTE_S * (minute + 1)) - max(start_s, MINUTE_S * minute)
        yield minute, max(0, overlap_s)


def _sum_seconds_by_minute(spans: Sequence[Span], hour_s: int) -> list[float]:
    seconds = [0.0] * _MINUTES_PER_HOUR
    for span in spans:
        for minute, overlap_s in _split_by_minute(span, hour_s):
            seconds[minute] += overlap_s
    return seconds


def _sum_listened_by_minute(spans: Sequence[Span], hour_s: int) -> list[float]:
    seconds = [0.0] * _MINUTES_PER_HOUR
    for span in spans:
        for minute, overlap_s in _split_by_minute(span, hour_s):
            seconds[minute] += overlap_s * (1 - span.dropout_fraction)
    return seconds


def _average_floor_by_minute(spans: Sequence[Span], hour_s: int, band: Band) -> list[float | None]:
    """Average in decibels, so that one loud transient does not make a minute appear noisy."""
    band_index = BANDS.index(band)
    weighted_sums = [0.0] * _MINUTES_PER_HOUR
    measured_s = [0.0] * _MINUTES_PER_HOUR
    for span in spans:
        if not span.floor_dbfs:
            continue
        for minute, overlap_s in _split_by_minute(span, hour_s):
            weighted_sums[minute] += span.floor_dbfs[band_index] * overlap_s
            measured_s[minute] += overlap_s
    if not any(measured_s):
        return []

    floors_dbfs: list[float | None] = [None] * _MINUTES_PER_HOUR
    for minute, seconds in enumerate(measured_s):
        if seconds > SPAN_TOLERANCE_S:
            floors_dbfs[minute] = round(weighted_sums[minute] / seconds, 1)
    return floors_dbfs


def _get_tags_by_minute(spans: Sequence[Span], hour_s: int) -> list[list[str] | None]:
    windows_by_minute: list[list[Tags]] = [[] for _ in range(_MINUTES_PER_HOUR)]
    for span in spans:
        # A span whose timestamp was assigned later may straddle two minutes.
        centre_s = span.start_s + span.duration_s / 2
        windows_by_minute[_get_minute_index(centre_s, hour_s)] += span.window_tags
    return [get_persistent_tags(windows) if windows else None for windows in windows_by_minute]


def _estimate_sensitivity(
    spans: Sequence[Span], hour_s: int, listened_s: Sequence[float]
) -> Sensitivity | None:
    from arud.domain.probe_pooling import pool_probes  # reading a message needs no NumPy

    measurements: list[list[LevelMeasurement]] = [[] for _ in range(_MINUTES_PER_HOUR)]
    for span in spans:
        centre_s = span.start_s + span.duration_s / 2
        measurements[_get_minute_index(centre_s, hour_s)] += span.measurements
    return pool_probes(measurements, listened_s)


def _merge_gaps(spans: Sequence[Span]) -> list[_GapInterval]:
    """Return the gaps among `spans`, merging contiguous gaps that have the same reason."""
    gaps: list[_GapInterval] = []
    for span in spans:
        if not span.gap:
            continue
        if (
            gaps
            and gaps[-1].reason == span.gap
            and span.start_s - gaps[-1].end_s < SPAN_TOLERANCE_S
        ):
            gaps[-1] = gaps[-1]._replace(end_s=span.end_s)
        else:
            gaps.append(_GapInterval(span.start_s, span.end_s, span.gap))
    return gaps


def _list_longest_gaps(gaps: Sequence[_GapInterval]) -> list[Gap]:
    """Return the `MAX_GAPS` longest gaps, in time order."""
    longest = sorted(gaps, key=lambda gap: -gap.duration_s)[:MAX_GAPS]
    return [
        Gap(start=to_datetime(gap.start_s), duration_s=round(gap.duration_s, 2), reason=gap.reason)
        for gap in sorted(longest)
    ]


def _sum_gaps_by_reason(gaps: Sequence[_GapInterval], dropout_s: float) -> dict[str, float]:
    """Count dropouts as dead signal. They are too many and too short to be listed as gaps."""
    seconds_by_reason: dict[str, float] = defaultdict(float)
    if round(dropout_s, 2):
        seconds_by_reason[DEAD_SIGNAL] = dropout_s
    for gap in gaps:
        seconds_by_reason[gap.reason] += gap.duration_s
    return {reason: round(seconds, 2) for reason, seconds in seconds_by_reason.items()}


def _summarize_faults(spans: Sequence[Span], hour_s: int) -> list[Fault]:
    faults = []
    for name in sorted({name for span in spans for name in span.faults}):
        affected_spans = [span for span in spans if name in span.faults]
        seconds = _sum_seconds_by_minute(affected_spans, hour_s)
        minutes = [minute for minute, value in enumerate(seconds) if value > SPAN_TOLERANCE_S]
        faults.append(Fault(fault=name, duration_s=round(sum(seconds), 2), minutes=minutes))
    return faults
