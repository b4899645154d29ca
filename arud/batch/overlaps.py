"""Finds series of files that overlap in time, because their headers understate the sample rate.

Such audio plays too slowly and too low, so it would give no calls in more time than was recorded.
The true rate cannot be inferred, since the recorder may have paused between files.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

from arud.batch.recordings import Recording
from arud.features.context import LONG_GAP_S

MAX_OVERLAP_S = 5  # file names are rounded to the second, and sound cards' clocks drift

_COMMON_RATES_HZ = (
    *(11_025, 12_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000, 64_000, 88_200, 96_000),
    *(176_400, 192_000, 250_000, 256_000, 384_000, 500_000),
)
_MIN_RATIO = 1.04  # the closest two of those rates differ by more
_RATIO_TOLERANCE = 0.01
_START_TOLERANCE_S = 1
_MIN_TOTAL_OVERLAP_S = 2


class OverlappingSeries(NamedTuple):
    """Consecutive files of one recorder that each last `ratio` times the interval between them."""

    recordings: list[Recording]
    ratio: float

    def describe_cause(self) -> str:
        """Return the error message, which names the first file."""
        audio = self.recordings[0].audio
        return (
            f"{audio.path} and {len(self.recordings) - 1:,} more: not analysed, since they "
            f"overlap: each lasts {self.ratio:.2f} times the interval between their starts. The "
            f"sample rate in their headers, {audio.rate_hz:,} Hz, is probably wrong, and should be "
            f"{audio.rate_hz * self.ratio:,.0f} Hz or more; correct it with "
            "`sox -r RATE in.wav out.wav`. If they are several recorders' files, give each "
            "recorder its own directory"
        )


def find_overlapping_series(recordings: list[Recording]) -> Iterator[OverlappingSeries]:
    """Yield each run of files in which most overlap the next by the same ratio."""
    by_recorder = defaultdict(list)
    for recording in recordings:
        if recording.timebase != "elapsed":
            key = (recording.metadata.recorder, recording.timebase, recording.audio.rate_hz)
            by_recorder[key].append(recording)
    for series in by_recorder.values():
        for run in _split_at_gaps(series):
            if ratio := _measure_overlap_ratio(run):
                yield OverlappingSeries(recordings=run, ratio=ratio)


def _split_at_gaps(series: list[Recording]) -> list[list[Recording]]:
    series = sorted(series, key=lambda recording: recording.start_s)
    runs = [series[:1]]
    for earlier, later in pairwise(series):
        if later.start_s - earlier.start_s > earlier.audio.duration_s + LONG_GAP_S:
            runs.append([])
        runs[-1].append(later)
    return runs


def _measure_overlap_ratio(run: list[Recording]) -> float | None:
    """Return None unless the overlap is systematic, as a clock change or an excerpt's is not."""
    pairs = [
        (earlier.audio.duration_s, later.start_s - earlier.start_s)
        for earlier, later in pairwise(run)
        if later.start_s - earlier.start_s >= _START_TOLERANCE_S  # or else they are copies
    ]
    if not pairs:
        return None
    ratio = median_low(duration_s / interval_s for duration_s, interval_s in pairs)
    if ratio < _MIN_RATIO:
        return None
    overlaps_s = [
        duration_s - interval_s
        for duration_s, interval_s in pairs
        if abs(duration_s / ratio - interval_s)
        <= _START_TOLERANCE_S + _RATIO_TOLERANCE * interval_s
    ]
    if 2 * len(overlaps_s) <= len(pairs) or sum(overlaps_s) <= _MIN_TOTAL_OVERLAP_S:
        return None
    rate_hz = run[0].audio.rate_hz * ratio
    is_common_rate = any(abs(rate_hz / hz - 1) < _RATIO_TOLERANCE for hz in _COMMON_RATES_HZ)
    is_long_overlap = len(overlaps_s) > 1 and min(overlaps_s) > MAX_OVERLAP_S
    return ratio if is_common_rate or is_long_overlap else None
