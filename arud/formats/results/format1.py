"""Reads results format 1, which stored per-minute sums and the best dozen calls of a recording.

The other calls are recovered from the recording's table. If that is missing or edited, or is a
BirdVoxDetect checklist, which has no bands, calls are synthesized from the sums instead, and are
placed in the middle of their minutes.
"""

import csv
import hashlib
import json
import os
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from arud.domain.bands import BANDS, Band, get_band
from arud.domain.detections import Call, CallRule, Peak, label_to_taxon
from arud.domain.effort import DEAD_SIGNAL, Span
from arud.domain.taxonomy import load_taxa
from arud.domain.time import MINUTE_S
from arud.formats.results.records import (
    AnalyzedRecording,
    OutputManifest,
    RecordingResults,
    ResultRecord,
)

_FINGERPRINT_EXCERPT_BYTES = 32_768
_FINGERPRINT_EXCERPT_COUNT = 8
_TYPICAL_FREQ_HZ = {"low": 3000, "high": 7000}
_CSV_SUFFIX = "_calls.csv"
_RAVEN_SUFFIX = ".Table.1.selections.txt"
_AUDACITY_SUFFIX = "_labels.txt"
_AUDACITY_LABEL = re.compile(
    r"(?P<start_s>.+)\t(?P<end_s>.+)\t(?P<label>\S+) \((?P<confidence>.+)\)\n"
    r"\\\t(?P<low_hz>.+)\t(?P<high_hz>.+)"
)
# The settings are the repr of a tuple, whose second element is the taxon classifier's id.
_TAXA_MODEL_IN_SETTINGS = re.compile(r"\('[^']*', '([^']*)'")
_FAULT_PREFIX = "fault "
_TAXON_PREFIX = "taxon "

# The sums of one minute: "listened_s", "dead_s", each band, "fault NAME" and "taxon CODE".
_MinuteSums = dict[str, float]


def is_format_1(record_path: Path) -> bool:
    """Return whether `record_path` is the name of a format 1 record, which has no suffix."""
    return not record_path.suffix


def hash_output_name(name: str) -> str:
    """Return the file name of the record for the outputs called `name`."""
    return hashlib.sha256(os.fsencode(name.casefold())).hexdigest()[:24]


def compute_format1_fingerprint(audio_path: Path) -> str:
    """Return the `fingerprint` that a format 1 record of this file has, from the file's bytes."""
    size = audio_path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    stride = max(_FINGERPRINT_EXCERPT_BYTES, size // _FINGERPRINT_EXCERPT_COUNT)
    with audio_path.open("rb") as file:
        for offset in range(0, size, stride):
            file.seek(offset)
            digest.update(file.read(_FINGERPRINT_EXCERPT_BYTES))
    return _append_name_hash(digest.hexdigest()[:32], audio_path)


def read_record(path: Path) -> ResultRecord:
    """Read a record. Its outputs have no `name`, since only the hash of that was stored."""
    content = path.read_bytes()
    stored = json.loads(content)
    outputs = OutputManifest(
        settings=stored["settings"],
        suffixes=tuple(stored["endings"]),
        checksums=stored["checksums"],
        clips=tuple(stored["clips"]),
    )
    summary = stored["summary"]
    if not summary:
        return ResultRecord(path, outputs, None)
    taxa_match = _TAXA_MODEL_IN_SETTINGS.match(stored["settings"])
    recording = AnalyzedRecording(
        id=hash_output_name(repr((stored["fingerprint"], summary["path"], summary["channel"]))),
        fingerprint=_append_name_hash(stored["fingerprint"], Path(summary["path"])),
        revision=hashlib.sha256(content).hexdigest()[:16],
        record_path=path,
        analyzed_s=path.stat().st_mtime,
        path=summary["path"],
        channel=summary["channel"],
        recorder=summary["recorder"],
        clock=summary["clock"],
        start_s=summary["start_s"],
        duration_s=summary["heard_s"],
        model=summary["model"],
        taxa=taxa_match[1] if taxa_match else None,
        threshold=summary["threshold"],
        rule=CallRule(dict.fromkeys(BANDS, summary["threshold"])),
    )
    return ResultRecord(path, outputs, recording)


def read_recording_results(recording: AnalyzedRecording) -> RecordingResults:
    """Reconstruct the spans and the counted calls of a recording."""
    assert recording.record_path
    stored = json.loads(recording.record_path.read_bytes())
    sums_by_minute_s: dict[int, _MinuteSums] = {
        MINUTE_S * int(minute): sums for minute, sums in stored["summary"]["minutes"].items()
    }
    calls = _read_table_calls(recording.record_path, stored["checksums"], stored["settings"])
    if calls is None:
        calls = _synthesize_calls(recording, sums_by_minute_s, read_best_calls(recording))
    calls = [replace(call, time_s=recording.start_s + call.time_s) for call in calls]
    calls.sort(key=lambda call: call.time_s)

    spans: list[Span] = []
    for minute_s, sums in sorted(sums_by_minute_s.items()):
        spans += _build_minute_spans(max(minute_s, recording.start_s), sums)
    return RecordingResults(spans, [Peak(call, "counted") for call in calls])


def read_best_calls(recording: AnalyzedRecording) -> list[Call]:
    """Return the calls that the record itself stores, with times from the recording's start."""
    assert recording.record_path
    entries = json.loads(recording.record_path.read_bytes())["summary"]["best"]
    return [_parse_call(entry[-1]) for entry in entries]


def _append_name_hash(content_hash: str, audio_path: Path) -> str:
    """Include the name, because recordings of a dead signal have identical content."""
    return f"{content_hash}-{hash_output_name(audio_path.name)[:8]}"


def _parse_call(values: list[Any]) -> Call:
    """Parse the fields of a call, which are JSON values or cells of CSV."""
    time_s, confidence, logit, band, freq_hz, label, taxon_confidence = values
    return Call(
        time_s=float(time_s),
        confidence=float(confidence),
        logit=float(logit),
        band=band,
        freq_hz=float(freq_hz),
        taxon=label_to_taxon(label),
        taxon_confidence=float(taxon_confidence) if taxon_confidence else None,
    )


def _parse_box(cells: list[str]) -> Call:
    """Parse a selection box of Raven or Audacity, which has no logit and no band."""
    start_s, end_s, low_hz, high_hz, label, confidence, taxon_confidence = cells
    time_s = (float(start_s) + float(end_s)) / 2
    freq_hz = (float(low_hz) + float(high_hz)) / 2
    band = label if label in BANDS else get_band(freq_hz)
    return _parse_call([time_s, confidence, 0, band, freq_hz, label, taxon_confidence])


def _build_minute_spans(start_s: float, sums: _MinuteSums) -> Iterator[Span]:
    """Yield the spans of one minute. Faults come first, since only their durations were stored."""
    fault_durations_s = {
        name.removeprefix(_FAULT_PREFIX): seconds
        for name, seconds in sums.items()
        if name.startswith(_FAULT_PREFIX)
    }
    dead_durations_s = {
        name: fault_durations_s.pop(name) for name in ("dead", "stuck") if name in fault_durations_s
    }
    listened_s = sums.get("listened_s", 0)
    boundaries_s = {min(seconds, listened_s) for seconds in fault_durations_s.values()}

    offset_s = 0.0
    for end_s in sorted({listened_s, *boundaries_s} - {0}):
        faults = tuple(name for name, seconds in fault_durations_s.items() if seconds > offset_s)
        yield Span(start_s + offset_s, end_s - offset_s, faults=faults)
        offset_s = end_s
    if dead_s := sums.get("dead_s"):
        for name, seconds in (dead_durations_s or {"dead": dead_s}).items():
            yield Span(start_s + offset_s, seconds, gap=DEAD_SIGNAL, faults=(name,))
            offset_s += seconds


def _read_table_calls(
    record_path: Path, checksums: dict[str, int], settings: str
) -> list[Call] | None:
    """Return the calls in the record's table, or None if it has no unmodified table."""
    tables = _index_tables(record_path.parent.parent).get(record_path.name, {})
    for suffix, path in tables.items():
        is_from_earlier_run = len(checksums) > 1 and suffix not in settings
        if is_from_earlier_run or not path.is_file():
            continue
        content = path.read_bytes()
        if zlib.crc32(content) == checksums.get(suffix):
            return _parse_table(content.decode(errors="replace"), suffix)
    return None


def _parse_table(text: str, suffix: str) -> list[Call]:
    if suffix == _CSV_SUFFIX:
        rows = list(csv.reader(text.replace("\r", " ").splitlines(keepends=True)))
        return [_parse_call([time_s, *rest]) for _file, time_s, _utc, *rest in rows[1:]]
    if suffix == _RAVEN_SUFFIX:
        rows = list(csv.reader(text.splitlines(), delimiter="\t"))
        return [_parse_box(row[3:10]) for row in rows[1:]]
    groups = ("start_s", "end_s", "low_hz", "high_hz", "label", "confidence")
    return [_parse_box([*match.group(*groups), ""]) for match in _AUDACITY_LABEL.finditer(text)]


@lru_cache(maxsize=1)
def _index_tables(results_directory: Path) -> dict[str, dict[str, Path]]:
    """Return the paths of all tables, by the name of their record and then by suffix."""
    index: dict[str, dict[str, Path]] = {}
    for path in results_directory.rglob("*.*"):
        for suffix in (_CSV_SUFFIX, _RAVEN_SUFFIX, _AUDACITY_SUFFIX):
            if path.name.endswith(suffix):
                name = path.relative_to(results_directory).as_posix().removesuffix(suffix)
                index.setdefault(hash_output_name(name), {})[suffix] = path
    return index


def _synthesize_calls(
    recording: AnalyzedRecording, sums_by_minute_s: dict[int, _MinuteSums], known_calls: list[Call]
) -> list[Call]:
    """Return `known_calls`, and a placeholder for every other call that the sums count."""
    calls = list(known_calls)
    for minute_s, sums in sums_by_minute_s.items():
        start_s = minute_s - recording.start_s
        end_s = start_s + MINUTE_S
        remaining = Counter({name: int(count) for name, count in sums.items()})
        for call in known_calls:
            if start_s <= call.time_s < end_s:
                remaining.subtract([call.band, f"{_TAXON_PREFIX}{call.taxon}"])

        middle_s = (max(0, start_s) + min(recording.duration_s, end_s)) / 2
        for band, taxon in _assign_bands(remaining):
            placeholder = Call(
                time_s=middle_s,
                confidence=recording.threshold,
                logit=0,
                band=band,
                freq_hz=_TYPICAL_FREQ_HZ[band],
                taxon=taxon,
            )
            calls.append(placeholder)
    return calls


def _assign_bands(counts: Counter[str]) -> Iterator[tuple[Band, str | None]]:
    """Yield a band and a taxon for each call. The sums count bands and taxa separately."""
    band_counts = {band: counts[band] for band in BANDS}
    for name in counts.elements():
        if not name.startswith(_TAXON_PREFIX):
            continue
        code = name.removeprefix(_TAXON_PREFIX)
        taxon = load_taxa().get(code)
        typical_band = taxon.band if taxon else None
        best_band = max(
            BANDS, key=lambda band: (band_counts[band] > 0, band == typical_band, band_counts[band])
        )
        band_counts[best_band] -= 1
        yield best_band, code
    for band in BANDS:
        for _ in range(band_counts[band]):
            yield band, None
