"""Finds the copies among a run's files, and the record that an earlier run made of each file.

`formats/results/identity.py` has the rules by which a file and a record are one recording.
"""

import re
from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from itertools import count
from pathlib import Path

from arud.batch.recordings import (
    Deployment,
    Fingerprint,
    Recording,
    compute_stored_hash,
)
from arud.formats.results.format1 import compute_format1_fingerprint, is_format_1
from arud.formats.results.identity import (
    RecordingIdentity,
    is_name_conflict,
    is_same_audio,
    match_identities,
)
from arud.formats.results.records import AnalyzedRecording, ResultRecord

_DURATION_TOLERANCE_S = 0.5  # a lossy codec pads both ends
_LOSSY_SUFFIXES = (".mp3", ".ogg", ".oga", ".opus", ".m4a", ".aac", ".wma", ".webm", ".3gp", ".amr")
_BACKUP_PATTERN = re.compile(
    r"back.?up|(?<![a-z])(copy|copies|bak)(?![a-z])|\(\d+\)", re.IGNORECASE
)

# Recordings are compared only if they share a key, which keeps large archives fast.
LookupKey = tuple[object, ...]


def create_recording_id(recording: Recording, used_ids: Container[str]) -> str:
    """Return a reproducible id that is not in `used_ids`."""
    metadata = recording.stated_metadata
    owner = metadata.serial or recording.deployment.site or metadata.series
    content_id = recording.fingerprint.content_id
    candidates = (compute_stored_hash(content_id, owner, attempt) for attempt in count())
    return next(candidate for candidate in candidates if candidate not in used_ids)


def find_duplicates(recordings: list[Recording]) -> list[Recording]:
    """Return the files that are copies of others in the list, such as a FLAC beside its WAV.

    Of each set of copies, the longest is the original; see `_rank_as_original`.
    """
    by_start = defaultdict(list)
    for recording in recordings:
        by_start[recording.fingerprint.start_or_stem].append(recording)
    return [
        duplicate
        for candidates in by_start.values()
        if len(candidates) > 1
        for duplicate in _find_duplicates_with_same_start(candidates)
    ]


def _find_duplicates_with_same_start(candidates: list[Recording]) -> list[Recording]:
    backup_paths = _find_backup_paths([recording.audio.path for recording in candidates])
    ranked = sorted(
        candidates,
        key=lambda recording: (_rank_as_original(recording), recording.audio.path in backup_paths),
    )
    groups: dict[LookupKey, list[Recording]] = defaultdict(list)
    duplicates = []
    for recording in ranked:
        keys = list(_get_duplicate_keys(recording, has_backup=bool(backup_paths)))
        if any(_is_duplicate(recording, other) for key in keys for other in groups[key]):
            duplicates.append(recording)
        for key in keys:
            groups[key].append(recording)
    return duplicates


def _find_backup_paths(paths: list[Path]) -> set[Path]:
    """Return the paths with a directory that is named like a backup, and that not all share."""
    names_by_path = {path: set(path.absolute().parent.parts) for path in paths}
    shared_names = set.intersection(*names_by_path.values())
    return {
        path
        for path, names in names_by_path.items()
        if any(_BACKUP_PATTERN.search(name) for name in names - shared_names)
    }


def _rank_as_original(recording: Recording) -> tuple[float, ...]:
    """Return a sort key that puts the most complete and least processed file first."""
    audio = recording.audio
    suffix = audio.path.suffix.lower()
    return (
        suffix in _LOSSY_SUFFIXES,
        -audio.duration_s,
        not audio.metadata.serial,
        suffix != ".wav",
    )


def _get_duplicate_keys(recording: Recording, has_backup: bool) -> Iterator[LookupKey]:
    """Yield keys, of which a copy shares at least one."""
    metadata = recording.stated_metadata
    site = recording.deployment.site
    fingerprint = recording.fingerprint
    start = fingerprint.start_or_stem

    yield "directory", str(recording.audio.path.absolute().parent), start
    if metadata.series:
        yield "series", metadata.series, start
    if metadata.serial:
        yield "serial", metadata.serial, start
    if site and metadata.start:
        yield "site", site, start
    elif site:
        # A site can have thousands of undated files of one name, so include the first checksum.
        yield "site", site, start, fingerprint.checksums[0]
    if has_backup:  # a backup with no serial and no site shares none of the keys above
        yield "audio", start, fingerprint.checksums[0]


def _is_duplicate(first: Recording, second: Recording) -> bool:
    first_metadata, second_metadata = first.stated_metadata, second.stated_metadata
    if is_name_conflict(first_metadata.serial, second_metadata.serial):
        return False
    if first.deployment.site != second.deployment.site:
        return False

    is_same_series = first_metadata.series == second_metadata.series
    is_same_duration = abs(first.audio.duration_s - second.audio.duration_s) < _DURATION_TOLERANCE_S
    if is_same_series and is_same_duration and first.fingerprint.stated_start:
        return True  # one recorder cannot record the same time twice, so the audio may differ

    has_serial = first_metadata.serial or second_metadata.serial
    if not is_same_series and not has_serial and first.fingerprint.is_silent:
        return False  # silent files match whatever their source
    return is_same_audio(first.fingerprint.checksums, second.fingerprint.checksums)


def build_identity(recording: Recording) -> RecordingIdentity:
    """Return the identity of a file, without an id."""
    fingerprint = recording.fingerprint
    return RecordingIdentity(
        id="",
        path=recording.absolute_path,
        channel=recording.audio.channel,
        fingerprint=fingerprint.content_id,
        serial=recording.stated_metadata.serial,
        site=recording.deployment.site,
        checksums=fingerprint.checksums,
        stated_start=fingerprint.stated_start,
        sample_count=recording.audio.sample_count,
    )


def match_previous_records(
    recordings: list[Recording], records: list[ResultRecord]
) -> dict[Path, ResultRecord]:
    """Return the record that an earlier run made of each recording, by the recording's path.

    No record is matched twice. If a recording's microphone was found on a later channel, it also
    matches a record of the unused first channel, so that its results replace that one's.
    """
    matches = _match_records(recordings, records)
    first_channels = [
        _select_first_channel(recording)
        for recording in recordings
        if recording.audio.is_first_channel_skipped and recording.audio.path not in matches
    ]
    if first_channels:
        matched_paths = {record.path for record in matches.values()}
        unmatched = [record for record in records if record.path not in matched_paths]
        matches |= _match_records(first_channels, unmatched)
    return matches


def _select_first_channel(recording: Recording) -> Recording:
    audio = replace(recording.audio, channel=1)
    return replace(recording, audio=audio, fingerprint=Fingerprint(audio))


def _match_records(
    recordings: list[Recording], records: list[ResultRecord]
) -> dict[Path, ResultRecord]:
    records = [record for record in records if record.recording]
    if not records:
        return {}
    identities = [build_identity(recording) for recording in recordings]
    if any(is_format_1(record.path) for record in records):
        identities = [
            identity._replace(fingerprint=compute_format1_fingerprint(Path(identity.path)))
            for identity in identities
        ]
    record_identities = [RecordingIdentity.from_record(record) for record in records]
    matches = match_identities(identities, record_identities, across_directories=False)
    return {
        recordings[index].audio.path: records[record_index]
        for index, record_index in matches.items()
    }


def inherit_metadata(recording: Recording, previous: AnalyzedRecording) -> Recording:
    """Fill in the serial, deployment and start time that only an earlier run was given."""
    previous_deployment = Deployment(
        site=previous.site,
        coordinates=previous.coordinates,
        zone=previous.zone,
        clock_error_s=previous.clock_error_s,
    )
    metadata = recording.stated_metadata
    metadata = replace(metadata, serial=metadata.serial or previous.serial)
    deployment = recording.deployment.apply_defaults(previous_deployment)
    merged = replace(recording, stated_metadata=metadata, deployment=deployment)

    if previous.clock == "utc" and merged.timebase != "utc" and not recording.deployment.zone:
        zone = timezone(timedelta(seconds=previous.utc_offset_s))
        start = datetime.fromtimestamp(previous.start_s + previous.clock_error_s, zone)
        return replace(merged, stated_metadata=replace(metadata, start=start, is_zone_stated=True))
    return merged


def disambiguate_recorders(
    recordings: list[Recording], others: list[AnalyzedRecording]
) -> list[Recording]:
    """Add a number to the name of a recorder with no serial whose times collide with `others`.

    Such a recorder is named after its directory, and different SD cards are mounted at one path.
    """
    used_starts = {
        (other.recorder, other.site, other.start_s) for other in others if other.clock != "elapsed"
    }
    by_recorder = defaultdict(list)
    for recording in recordings:
        by_recorder[recording.metadata.recorder].append(recording)

    def has_collision(name: str, series: list[Recording]) -> bool:
        return any(
            (name, recording.deployment.site, recording.start_s) in used_starts
            for recording in series
        )

    unique_names = {}
    for recorder, series in by_recorder.items():
        name, number = recorder, 1
        while has_collision(name, series):
            number += 1
            name = f"{recorder} ({number})"
        unique_names[recorder] = name

    renamed = []
    for recording in recordings:
        metadata = recording.stated_metadata
        name = unique_names[metadata.recorder]
        if not metadata.serial and name != metadata.series:
            recording = replace(recording, stated_metadata=replace(metadata, series=name))
        renamed.append(recording)
    return renamed
