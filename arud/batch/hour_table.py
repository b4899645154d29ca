"""Builds `hours.csv`: each recorder's hours, from the same digests as a unit's."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TextIO

from arud.domain.digests import Digest, build_digest
from arud.domain.effort import DEAD_SIGNAL
from arud.domain.taxonomy import get_taxon_names
from arud.domain.time import DAY_S, HOUR_S, to_datetime
from arud.formats.results.records import (
    AnalyzedRecording,
    RecordingResults,
    Timebase,
    group_by_hour,
)
from arud.formats.tables import format_counts_cell, write_csv

ResultsLoader = Callable[[AnalyzedRecording], RecordingResults]


class HourRow(NamedTuple):
    """A row of `hours.csv`. The field names are its columns."""

    recorder: str
    clock: Timebase
    hour: str | int  # a timestamp, or the index of the hour in an undated file
    listened_s: float
    calls: int | None
    low: int | None
    high: int | None
    calls_per_hour: float | None
    taxa: str
    dead_s: float
    faults: str
    model: str
    threshold: float
    site: str
    english: str
    scientific: str


class _GroupKey(NamedTuple):
    """The recordings that share rows on one day. The field order is the table's sort order."""

    recorder: str
    timebase: Timebase
    day: int
    model: str
    threshold: float
    site: str


def write_hour_table(
    file: TextIO, recordings: Iterable[AnalyzedRecording], load_results: ResultsLoader
) -> None:
    """Write a row for each recorder and each hour that has audio."""
    write_csv(file, HourRow._fields, _generate_rows(recordings, load_results))


def _generate_rows(
    recordings: Iterable[AnalyzedRecording], load_results: ResultsLoader
) -> Iterator[HourRow]:
    # Group by day, so that only one day's results are in memory at a time.
    groups = defaultdict(list)
    for recording in recordings:
        recorder = recording.path if recording.clock == "elapsed" else recording.recorder
        for day in range(int(recording.start_s // DAY_S), int(recording.end_s // DAY_S) + 1):
            key = _GroupKey(
                recorder=recorder,
                timebase=recording.clock,
                day=day,
                model=recording.model,
                threshold=recording.threshold,
                site=recording.site or "",
            )
            groups[key].append(recording)
    for key in sorted(groups):
        for hour_s, (spans, peaks) in group_by_hour(map(load_results, groups[key])).items():
            if hour_s // DAY_S == key.day:
                yield _build_row(key, hour_s, build_digest(hour_s, spans, peaks))


def _build_row(key: _GroupKey, hour_s: int, digest: Digest) -> HourRow:
    taxon_counts: Counter[str] = Counter()
    for band_counts in digest.calls_by_taxon.values():
        taxon_counts += Counter(band_counts)
    names = [get_taxon_names(code) for code in sorted(taxon_counts)]
    scientific_names = [scientific for _, scientific in names]

    row = HourRow(
        recorder=key.recorder,
        clock=key.timebase,
        hour=_format_hour(hour_s, key.timebase),
        listened_s=digest.listened_s or 0,
        calls=digest.calls,
        low=digest.calls_by_band["low"],
        high=digest.calls_by_band["high"],
        calls_per_hour=round(digest.calls / (digest.listened_s or 1) * HOUR_S, 2),
        taxa=format_counts_cell(taxon_counts),
        dead_s=digest.gap_s.get(DEAD_SIGNAL, 0),
        faults=format_counts_cell({fault.fault: fault.duration_s for fault in digest.faults}),
        model=key.model,
        threshold=key.threshold,
        site=key.site,
        english="; ".join(english for english, _ in names),
        scientific="; ".join(scientific_names) if any(scientific_names) else "",
    )
    if not digest.listened_s and not digest.calls:
        # With no listening time, the counts are unknown rather than zero.
        return row._replace(calls=None, low=None, high=None, calls_per_hour=None)
    return row


def _format_hour(hour_s: int, timebase: Timebase) -> str | int:
    if timebase == "elapsed":
        return hour_s // HOUR_S
    timestamp = to_datetime(hour_s).replace(tzinfo=None).isoformat(timespec="seconds")
    if timebase == "utc":
        return timestamp + "Z"
    return timestamp
