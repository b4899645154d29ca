"""The data that a results directory stores for each recording, independent of its format."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from arud.domain.clips import ClipReason
from arud.domain.detections import Call, CallRule, Peak
from arud.domain.effort import Span
from arud.domain.locations import Coordinates
from arud.domain.time import floor_to_hour

# The clock of a recording's times: UTC, a recorder's clock in an unknown zone, or seconds from the
# start of an undated file.
Timebase = Literal["utc", "recorder", "elapsed"]

RECORDS_DIRECTORY = ".arud"  # within a results directory

_END_MARGIN_S = 1e-4


@dataclass(frozen=True, kw_only=True)
class AnalyzedRecording:
    """Describes a recording that the detector has processed. Its audio is not needed again.

    Attributes:
        id: Stays the same when the file grows or moves, or its site or time is corrected.
        fingerprint: Equal for files with the same opening audio and stated start, in any directory.
        revision: Changes whenever anything in the record changes.
        record_path: The file that the record was read from.
        analyzed_s: When it was analysed.
        path: The last known path of the audio.
        channel: The channel that was analysed.
        recorder: The serial, or else the directory and the file's name without its time.
        serial: The recorder's serial number.
        site: The site's name.
        coordinates: The recorder's position.
        zone: The zone of the recorder's clock, as the user gave it.
        utc_offset_s: The offset of that clock at the start.
        clock_error_s: How far that clock was ahead. It is already subtracted from every time.
        clock: The clock of `start_s`, and of the times of the spans and peaks.
        start_s: The start of the recording.
        duration_s: The time to its end, including any that a triggered recorder omitted.
        model: The id of the model bundle.
        taxa: The id of the taxon classifier.
        tagger: The id of the tagger.
        threshold: The threshold for a band that has none of its own.
        rule: The rule that gave the peaks their status.
    """

    id: str
    fingerprint: str
    revision: str = ""
    record_path: Path | None = None
    analyzed_s: float = 0

    path: str
    channel: int
    recorder: str
    serial: str | None = None
    site: str | None = None
    coordinates: Coordinates | None = None
    zone: str | None = None
    utc_offset_s: float = 0
    clock_error_s: float = 0
    clock: Timebase
    start_s: float
    duration_s: float

    model: str
    taxa: str | None = None
    tagger: str | None = None
    threshold: float
    rule: CallRule

    @property
    def end_s(self) -> float:
        """The end of the recording, on the same clock as `start_s`."""
        return self.start_s + self.duration_s

    @property
    def is_audio_missing(self) -> bool:
        """Whether the audio is no longer at `path`, or is inaccessible there."""
        return not os.access(self.path, os.F_OK)


@dataclass(frozen=True)
class ScreenedClip:
    """A clip for review, in which the speech screen found no speech."""

    call: Call
    weight: float  # the number of calls that it represents; 0 if it is not in the sample
    path: Path  # a FLAC file with the call at its centre
    reason: ClipReason = "sample"


@dataclass(frozen=True)
class RecordingResults:
    """The output for one recording, on its clock. No span crosses the end of a minute."""

    spans: list[Span]
    peaks: list[Peak]
    clips: list[ScreenedClip] = field(default_factory=list)
    speech_calls: list[Call] = field(default_factory=list)  # whose clips were withheld for speech


@dataclass(frozen=True, kw_only=True)
class OutputManifest:
    """What `arud detect` needs in order to resume, and to overwrite only its own files.

    Attributes:
        name: The outputs' path within the results directory, without their suffixes.
        settings: Everything that the outputs depend on. It is empty until they are complete.
        suffixes: The suffix of each output.
        checksums: The CRC-32 of each table as it was written, by suffix.
        clips: The names of the clip files.
        audio_checksums: Checksums of excerpts of the audio, which identify the recording.
        stated_start: The start on the recorder's own clock, which also identifies it.
        sample_count: The length of the audio.
    """

    name: str = ""
    settings: str = ""
    suffixes: tuple[str, ...] = ()
    checksums: dict[str, int] = field(default_factory=dict)
    clips: tuple[str, ...] = ()
    audio_checksums: tuple[int, ...] = ()
    stated_start: str = ""
    sample_count: int = 0


@dataclass(frozen=True)
class ResultRecord:
    """The header of one record file. `read_recording_results` reads the spans and peaks."""

    path: Path
    outputs: OutputManifest
    recording: AnalyzedRecording | None  # None until the first analysis is complete


class HourResults(NamedTuple):
    """The arguments of `build_digest` for one hour."""

    spans: list[Span]
    peaks: list[Peak]


def group_by_hour(recordings: Iterable[RecordingResults]) -> dict[int, HourResults]:
    """Return the spans and peaks of each hour that has audio, by its start, in time order."""
    hours: dict[int, HourResults] = defaultdict(lambda: HourResults([], []))
    for results in recordings:
        for span in results.spans:
            hours[floor_to_hour(span.start_s + span.duration_s / 2)].spans.append(span)
        # A call on a file's last sample belongs to the hour that ends there.
        latest_s = results.spans[-1].end_s - _END_MARGIN_S if results.spans else math.inf
        for peak in results.peaks:
            hours[floor_to_hour(min(peak.call.time_s, latest_s))].peaks.append(peak)
    for hour in hours.values():
        hour.spans.sort(key=lambda span: span.start_s)
    return dict(sorted(hours.items()))
