"""Results formats 2 and 3: two JSON lines for each recording, in the directory's `.arud/`.

The first line, the header, describes the recording and is fast to read alone. The second, the body,
has the spans, peaks and clips as arrays with times from the recording's start, and the indices of
the peaks whose clips contained speech. Format 3 adds the last field of spans and of peaks.
"""

import hashlib
import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import ConfigDict, Field, TypeAdapter

from arud.domain.bands import Band
from arud.domain.clips import ClipReason
from arud.domain.detections import Call, Peak, PeakStatus
from arud.domain.effort import Span, Tags
from arud.domain.fields import Label
from arud.domain.formatting import round_optional
from arud.domain.sensitivity import LevelDbfs, LevelMeasurement
from arud.domain.species_names import collect_names, register_names
from arud.errors import ArudError
from arud.fileio import open_atomic_text
from arud.formats.results.records import (
    AnalyzedRecording,
    OutputManifest,
    RecordingResults,
    ResultRecord,
    ScreenedClip,
)

FORMAT_VERSION = 3
RECORD_SUFFIX = ".json"

# The stored keys, in their stored order, mapped to attribute names. The keys must not change.
_OUTPUT_ATTRIBUTES = {
    "name": "name",
    "settings": "settings",
    "endings": "suffixes",
    "checksums": "checksums",
    "clips": "clips",
    "marks": "audio_checksums",
    "stated_start": "stated_start",
    "samples": "sample_count",
}
_RECORDING_ATTRIBUTES = {
    "id": "id",
    "sound": "fingerprint",
    "revision": "revision",
    "record_path": "record_path",
    "made_s": "analyzed_s",
    "path": "path",
    "channel": "channel",
    "recorder": "recorder",
    "serial": "serial",
    "site": "site",
    "place": "coordinates",
    "zone": "zone",
    "utc_offset_s": "utc_offset_s",
    "clock_error_s": "clock_error_s",
    "clock": "clock",
    "start_s": "start_s",
    "duration_s": "duration_s",
    "model": "model",
    "taxa": "taxa",
    "tagger": "tagger",
    "threshold": "threshold",
    "rule": "rule",
}

_Probability = Annotated[float, Field(ge=0, le=1)]
_NonNegative = Annotated[float, Field(ge=0, le=1e8)]
_FINITE_NUMBERS = ConfigDict(allow_inf_nan=False)


class NewerFormatError(ArudError):
    """The results directory was written by a later release."""


# The rows are stored as JSON arrays, so the order of their fields must not change.
class _SpanRow(NamedTuple):
    offset_s: _NonNegative
    duration_s: _NonNegative
    gap: str | None
    faults: tuple[str, ...]
    power: float
    window_tags: tuple[Tags, ...]
    floor_dbfs: tuple[float, float] | None
    measurements: tuple[LevelMeasurement, ...] = ()
    dropout_s: Annotated[float, Field(ge=0)] = 0


class _PeakRow(NamedTuple):
    offset_s: _NonNegative
    confidence: _Probability
    logit: float
    band: Band
    freq_hz: float
    taxon: str | None
    taxon_confidence: _Probability | None
    first_confidence: _Probability | None
    stages: Annotated[int, Field(ge=1, le=2)]
    guesses: tuple[str, ...]
    status: PeakStatus
    level_dbfs: LevelDbfs | None = None
    rarity: str | None = None


class _ClipRow(NamedTuple):
    peak_index: int
    weight: _NonNegative
    file_name: Annotated[str, Field(pattern=r"^[\w-]+\.flac$")]
    reason: ClipReason


class _Body(NamedTuple):
    spans: list[_SpanRow]
    peaks: list[_PeakRow]
    clips: list[_ClipRow]
    speech_peak_indices: list[int]
    names: dict[Label, str] | None = None  # of the species that are not in the table of taxa


def get_clips_directory(record_path: Path) -> Path:
    """Return the directory for the screened clips of the record at `record_path`."""
    return record_path.parent / "clips" / record_path.stem


def read_record(path: Path) -> ResultRecord:
    """Read the header of a record.

    Raises:
        ValueError: If it is corrupt.
        NewerFormatError: If its format is later than this release supports.
    """
    with path.open("rb") as file:
        header_line = file.readline()
    header = json.loads(header_line)
    if not isinstance(header, dict) or not isinstance(header.get("format"), int):
        raise ValueError(f"{path} has no format version")
    if header["format"] > FORMAT_VERSION:
        raise NewerFormatError(f"{path.parent.parent} was made by a newer arud; upgrade this one")

    output_values = _rename_keys(header.get("outputs"), _OUTPUT_ATTRIBUTES)
    recording_values = None
    if header.get("analysed") is not None:
        recording_values = _rename_keys(header["analysed"], _RECORDING_ATTRIBUTES)
        recording_values["record_path"] = path
        recording_values["revision"] = hashlib.sha256(header_line).hexdigest()[:16]
    outputs, recording = _get_header_adapter().validate_python((output_values, recording_values))
    return ResultRecord(path, outputs, recording)


def read_recording_results(recording: AnalyzedRecording) -> RecordingResults:
    """Read the body of a record, and register its names. Raise ValueError if it is corrupt."""
    assert recording.record_path
    body = _get_body_adapter().validate_json(_read_body_line(recording.record_path))
    register_names(body.names or {})
    peaks = [_deserialize_peak(row, recording.start_s) for row in body.peaks]
    for index in [*body.speech_peak_indices, *(row.peak_index for row in body.clips)]:
        if not 0 <= index < len(peaks):
            raise ValueError(f"a clip refers to peak {index}, but there are {len(peaks)} peaks")

    clips_directory = get_clips_directory(recording.record_path)
    clips = [
        ScreenedClip(
            call=peaks[row.peak_index].call,
            weight=row.weight,
            path=clips_directory / row.file_name,
            reason=row.reason,
        )
        for row in body.clips
    ]
    return RecordingResults(
        spans=[_deserialize_span(row, recording.start_s) for row in body.spans],
        peaks=peaks,
        clips=clips,
        speech_calls=[peaks[index].call for index in body.speech_peak_indices],
    )


def write_record(record: ResultRecord, results: RecordingResults | None = None) -> None:
    """Write a record atomically. Without `results`, the body that is already stored is kept."""
    outputs = {key: getattr(record.outputs, name) for key, name in _OUTPUT_ATTRIBUTES.items()}
    header: dict[str, object] = {"format": FORMAT_VERSION, "outputs": outputs}
    body_line = ""
    if record.recording:
        header["analysed"] = _serialize_recording(record.recording)
        if results:
            body_line = _serialize_body(results, record.recording.start_s)
        else:
            body_line = _read_body_line(record.path).decode()
    with open_atomic_text(record.path) as file:
        file.write(f"{json.dumps(header)}\n{body_line}")


def _rename_keys(stored: object, attributes: Mapping[str, str]) -> dict[str, Any]:
    if not isinstance(stored, dict):
        raise ValueError(f"expected a JSON object, not {type(stored).__name__}")
    return {name: stored[key] for key, name in attributes.items() if key in stored}


def _read_body_line(path: Path) -> bytes:
    return path.read_bytes().partition(b"\n")[2]


def _serialize_recording(recording: AnalyzedRecording) -> dict[str, object]:
    values = {key: getattr(recording, name) for key, name in _RECORDING_ATTRIBUTES.items()}
    rule = {"thresholds": dict(recording.rule.thresholds), "ignore_hz": recording.rule.ignore_hz}
    # The revision and the path are derived from the file when it is read.
    return values | {"revision": "", "record_path": None, "rule": rule}


def _serialize_body(results: RecordingResults, start_s: float) -> str:
    peak_indices = {}
    if results.clips or results.speech_calls:
        peak_indices = {peak.call: index for index, peak in enumerate(results.peaks)}
    clip_rows = [
        _ClipRow(
            peak_index=peak_indices[clip.call],
            weight=clip.weight,
            file_name=clip.path.name,
            reason=clip.reason,
        )
        for clip in results.clips
    ]
    body = _Body(
        spans=[_serialize_span(span, start_s) for span in results.spans],
        peaks=[_serialize_peak(peak, start_s) for peak in results.peaks],
        clips=clip_rows,
        speech_peak_indices=[peak_indices[call] for call in results.speech_calls],
        names=collect_names(
            code for peak in results.peaks for code in (peak.call.taxon, peak.call.rarity)
        ),
    )
    return json.dumps(body, separators=(",", ":"))


def _serialize_span(span: Span, start_s: float) -> _SpanRow:
    floor_dbfs = None
    if span.floor_dbfs:
        floor_dbfs = (round(span.floor_dbfs[0], 2), round(span.floor_dbfs[1], 2))
    return _SpanRow(
        offset_s=max(0, round(span.start_s - start_s, 6)),
        duration_s=round(span.duration_s, 6),
        gap=span.gap,
        faults=span.faults,
        power=float(f"{span.power:.4g}"),
        window_tags=span.window_tags,
        floor_dbfs=floor_dbfs,
        measurements=span.measurements,
        dropout_s=round(span.dropout_s, 6),
    )


def _deserialize_span(row: _SpanRow, start_s: float) -> Span:
    return Span(
        start_s=start_s + row.offset_s,
        duration_s=row.duration_s,
        gap=row.gap,
        faults=row.faults,
        power=row.power,
        window_tags=row.window_tags,
        floor_dbfs=row.floor_dbfs,
        measurements=row.measurements,
        dropout_s=min(row.dropout_s, row.duration_s),
    )


def _serialize_peak(peak: Peak, start_s: float) -> _PeakRow:
    call = peak.call
    return _PeakRow(
        offset_s=max(0, round(call.time_s - start_s, 6)),
        confidence=round(call.confidence, 6),
        logit=round(call.logit, 3),
        band=call.band,
        freq_hz=round(call.freq_hz),
        taxon=call.taxon,
        taxon_confidence=round_optional(call.taxon_confidence, 6),
        first_confidence=round_optional(call.first_confidence, 6),
        stages=call.stages,
        guesses=call.guesses,
        status=peak.status,
        level_dbfs=call.level_dbfs,
        rarity=call.rarity,
    )


def _deserialize_peak(row: _PeakRow, start_s: float) -> Peak:
    call = Call(
        time_s=start_s + row.offset_s,
        confidence=row.confidence,
        logit=row.logit,
        band=row.band,
        freq_hz=row.freq_hz,
        taxon=row.taxon,
        taxon_confidence=row.taxon_confidence,
        first_confidence=row.first_confidence,
        stages=row.stages,
        guesses=row.guesses,
        level_dbfs=row.level_dbfs,
        rarity=row.rarity,
    )
    return Peak(call, row.status)


@cache
def _get_header_adapter() -> TypeAdapter[tuple[OutputManifest, AnalyzedRecording | None]]:
    return TypeAdapter(tuple[OutputManifest, AnalyzedRecording | None], config=_FINITE_NUMBERS)


@cache
def _get_body_adapter() -> TypeAdapter[_Body]:
    return TypeAdapter(_Body, config=_FINITE_NUMBERS)
