"""Writes results directories directly, which is much faster than analysing audio."""

import hashlib
import zlib
from dataclasses import dataclass
from datetime import UTC, datetime

from arud.domain.detections import Call, CallRule
from arud.domain.effort import Span
from arud.domain.locations import Coordinates
from arud.formats.results.exclusions import write_exclusions
from arud.formats.results.format2 import write_record
from arud.formats.results.identity import RecordingIdentity
from arud.formats.results.records import (
    RECORDS_DIRECTORY,
    AnalyzedRecording,
    OutputManifest,
    RecordingResults,
    ResultRecord,
)

FIRST_START_S = datetime(2026, 9, 21, 3, tzinfo=UTC).timestamp()  # the night of 20 September


@dataclass(frozen=True, kw_only=True)
class FakeRecording:
    """The inputs of one record.

    Attributes:
        audio: Any text. Recordings with equal text have equal checksums, and "" is silence.
        directory: That of the audio file, which is named after `start_s` and need not exist.
        peaks: The offset in seconds and the confidence of each peak.
    """

    audio: str
    directory: str = "/absent/card"
    serial: str | None = None
    start_s: float = FIRST_START_S
    duration_s: int = 60
    site: str | None = "Marsh"
    latitude: float = 42.48
    peaks: tuple[tuple[float, float], ...] = ((10, 0.9), (20, 0.6))
    threshold: float = 0.5
    is_excluded: bool = False

    @property
    def path(self):
        """The path of the audio file."""
        return f"{self.directory}/{datetime.fromtimestamp(self.start_s, UTC):%Y%m%d_%H%M%S}.wav"


def write_results(directory, *recordings):
    """Write a new results directory, with ids of its own, and return its path."""
    (directory / RECORDS_DIRECTORY).mkdir(parents=True)
    exclusions = []
    for index, fake in enumerate(recordings):
        recording_id = hashlib.sha256(f"{directory}/{index}".encode()).hexdigest()[:24]
        record = _build_record(directory, recording_id, fake)
        if fake.is_excluded:
            exclusions.append(RecordingIdentity.from_record(record)._replace(id="", site=None))
        else:
            write_record(record, _build_results(fake, record.recording.rule))
    write_exclusions(directory, exclusions)
    return directory


def _build_record(directory, recording_id, fake):
    stated_start = f"{datetime.fromtimestamp(fake.start_s, UTC):%Y-%m-%dT%H:%M:%S}"
    outputs = OutputManifest(
        audio_checksums=(zlib.crc32(fake.audio.encode()),),
        stated_start=stated_start,
        sample_count=24_000 * fake.duration_s,
    )
    recording = AnalyzedRecording(
        id=recording_id,
        fingerprint=f"{fake.audio} {stated_start}",
        path=fake.path,
        channel=1,
        recorder=fake.serial or fake.directory,
        serial=fake.serial,
        site=fake.site,
        coordinates=Coordinates(fake.latitude, -76.45),
        clock="utc",
        start_s=fake.start_s,
        duration_s=fake.duration_s,
        model="model",
        threshold=fake.threshold,
        rule=CallRule({"low": fake.threshold, "high": fake.threshold}),
    )
    return ResultRecord(directory / RECORDS_DIRECTORY / f"{recording_id}.json", outputs, recording)


def _build_results(fake, rule):
    calls = [
        Call(
            time_s=fake.start_s + offset_s,
            confidence=confidence,
            logit=0,
            band="high",
            freq_hz=7000,
        )
        for offset_s, confidence in fake.peaks
    ]
    spans = [Span(fake.start_s, fake.duration_s)]
    return RecordingResults(spans, [rule.classify_call(call) for call in calls])
