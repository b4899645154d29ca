"""Reserves each recording's output paths in the results directory, and writes its record there."""

import os
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from arud.batch.identity import create_recording_id
from arud.batch.options import BatchOptions
from arud.batch.recordings import Recording
from arud.formats.results.format1 import hash_output_name, is_format_1
from arud.formats.results.format2 import RECORD_SUFFIX, get_clips_directory, write_record
from arud.formats.results.reader import deduplicate_records, read_records
from arud.formats.results.records import (
    RECORDS_DIRECTORY,
    AnalyzedRecording,
    OutputManifest,
    RecordingResults,
    ResultRecord,
)

_MAX_STEM_BYTES = 180  # leaves room for a clip's suffix within the 255 bytes of a file name


@dataclass(frozen=True, kw_only=True)
class OutputReservation:
    """The id and the paths that belong to one recording in the results directory."""

    recording_id: str
    base_path: Path  # each output's suffix is appended to this
    record_path: Path
    outputs: OutputManifest  # lacks the new checksum and clips until `write_final_record`
    is_done: bool = False  # an earlier run has written up-to-date results
    legacy_record_path: Path | None = None  # a format 1 record that the new one replaces

    def get_output_path(self, suffix: str) -> Path:
        """Return the path of the output with this suffix."""
        return self.base_path.with_name(self.base_path.name + suffix)

    def write_final_record(
        self,
        analyzed: AnalyzedRecording,
        results: RecordingResults,
        table_suffix: str,
        clip_names: list[str],
        is_complete: bool,
    ) -> None:
        """Write the record of a finished analysis, and delete the files that it supersedes.

        If `is_complete` is false, the settings are left empty, so the next run tries again.
        """
        table_checksum = _compute_file_checksum(self.get_output_path(table_suffix))
        outputs = replace(
            self.outputs,
            checksums=self.outputs.checksums | {table_suffix: table_checksum},
            clips=(*self.outputs.clips, *clip_names),
        )
        if not is_complete:
            outputs = replace(outputs, settings="")
        write_record(ResultRecord(self.record_path, outputs, analyzed), results)

        if self.legacy_record_path:
            self.legacy_record_path.unlink(missing_ok=True)
        review_clips_directory = get_clips_directory(self.record_path)
        if review_clips_directory.exists():
            current_paths = {clip.path for clip in results.clips}
            for path in set(review_clips_directory.iterdir()) - current_paths:
                path.unlink()


class ResultsDirectory:
    """The output directory of `arud detect -o`, which may hold the results of earlier runs.

    Args:
        directory: The output directory; it is created if necessary.
        input_roots: The input paths. Outputs mirror the directories below their common ancestor.
        options: The options of the run.

    Attributes:
        path: The output directory.
        records: The records that existed before this run.
    """

    def __init__(self, directory: Path, input_roots: list[Path], options: BatchOptions) -> None:
        self.path = directory
        self._suffixes = options.output_suffixes
        self._common_root = _find_common_directory(input_roots)
        (directory / RECORDS_DIRECTORY).mkdir(parents=True, exist_ok=True)
        self.records = _retire_superseded_records(read_records(directory, lambda _message: None))

        self._finished_by_name_key: dict[str, ResultRecord] = {}
        self._unfinished_by_name_key: dict[str, ResultRecord] = {}
        self._used_ids: set[str] = set()
        for record in self.records:
            if record.recording:
                self._finished_by_name_key[_get_name_key(record)] = record
                self._used_ids.update((record.recording.id, record.path.stem))
            else:
                self._unfinished_by_name_key[_get_name_key(record)] = record
        self._reserved_name_keys: set[str] = set()

    def reserve_outputs(
        self, recording: Recording, previous: ResultRecord | None, settings: str
    ) -> OutputReservation:
        """Choose the recording's output name: its previous one, unless that would lose data.

        Args:
            recording: The recording.
            previous: Its record from an earlier run, if it has one.
            settings: The result of `SettingsResolver.serialize_settings`.
        """
        recording_id = self._assign_id(recording, previous)
        record_path = self.path / RECORDS_DIRECTORY / (recording_id + RECORD_SUFFIX)
        if previous and not is_format_1(previous.path):
            record_path = previous.path

        for name in self._generate_names(recording.audio.path, previous):
            key = hash_output_name(name)
            owner = self._finished_by_name_key.get(key) or self._unfinished_by_name_key.get(key)
            belongs_to_other = owner and owner.recording and owner is not previous
            if belongs_to_other or key in self._reserved_name_keys:
                continue
            reservation = OutputReservation(
                recording_id=recording_id,
                base_path=self.path / name,
                record_path=record_path,
                outputs=owner.outputs if owner else OutputManifest(),
            )
            is_previous_name = owner is not None and owner is previous
            if is_previous_name and self._is_up_to_date(reservation, recording, owner, settings):
                self._reserved_name_keys.add(key)
                return replace(reservation, is_done=True)
            if all(_may_overwrite(reservation, suffix) for suffix in self._suffixes.values()):
                self._reserved_name_keys.add(key)
                return self._begin_outputs(reservation, name, recording, previous, settings)
        raise AssertionError("_generate_names is infinite")

    def _assign_id(self, recording: Recording, previous: ResultRecord | None) -> str:
        if previous and previous.recording:
            return previous.recording.id
        recording_id = create_recording_id(recording, self._used_ids)
        self._used_ids.add(recording_id)
        return recording_id

    def _generate_names(self, audio_path: Path, previous: ResultRecord | None) -> Iterator[str]:
        """Yield candidate output names, relative to the results directory, without end."""
        if previous and previous.outputs.name:
            yield previous.outputs.name
        directory = Path(os.path.normpath(audio_path.absolute())).parent
        directory = directory.relative_to(self._common_root or directory.anchor)
        stem = os.fsdecode(os.fsencode(audio_path.stem)[:_MAX_STEM_BYTES])
        name = (directory / stem).as_posix()
        yield name
        for number in count(2):
            yield f"{name}-{number}"

    def _is_up_to_date(
        self,
        reservation: OutputReservation,
        recording: Recording,
        previous: ResultRecord | None,
        settings: str,
    ) -> bool:
        if previous is None or previous.recording is None or previous.outputs.settings != settings:
            return False
        outputs = previous.outputs
        if is_format_1(previous.path):  # which cannot store a site or coordinates
            is_unchanged = not recording.deployment.site and not recording.deployment.coordinates
        elif previous.recording.path == recording.absolute_path:
            is_unchanged = (
                outputs.audio_checksums == recording.fingerprint.checksums
                and outputs.sample_count == recording.audio.sample_count
            )
        else:  # a truncated copy must not replace the results of the whole file
            is_unchanged = recording.audio.sample_count <= outputs.sample_count
        return is_unchanged and all(
            reservation.get_output_path(suffix).exists() for suffix in self._suffixes.values()
        )

    def _begin_outputs(
        self,
        reservation: OutputReservation,
        name: str,
        recording: Recording,
        previous: ResultRecord | None,
        settings: str,
    ) -> OutputReservation:
        """Write a record that owns the outputs, but keeps any previous results until replaced."""
        old_outputs = reservation.outputs
        clip_names = old_outputs.clips
        if "clips" in self._suffixes:
            clips_directory = reservation.get_output_path(self._suffixes["clips"])
            for clip_name in clip_names:
                (clips_directory / Path(clip_name).name).unlink(missing_ok=True)
            clip_names = ()
        checksums = dict(old_outputs.checksums)
        checksums.pop(self._suffixes["table"], None)
        outputs = OutputManifest(
            name=name,
            suffixes=tuple(sorted({*old_outputs.suffixes, *self._suffixes.values()})),
            checksums=checksums,
            clips=clip_names,
            audio_checksums=recording.fingerprint.checksums,
            stated_start=recording.fingerprint.stated_start,
            sample_count=recording.audio.sample_count,
        )

        abandoned = self._unfinished_by_name_key.get(hash_output_name(name))
        if abandoned and abandoned.path.stem not in self._used_ids:
            abandoned.path.unlink()
        previous_results = None
        legacy_record_path = None
        if previous and is_format_1(previous.path):
            legacy_record_path = previous.path
        elif previous:
            previous_results = previous.recording
        reservation.base_path.parent.mkdir(parents=True, exist_ok=True)
        write_record(ResultRecord(reservation.record_path, outputs, previous_results))
        return replace(
            reservation,
            outputs=replace(outputs, settings=settings),
            legacy_record_path=legacy_record_path,
        )


def update_record_metadata(record: ResultRecord, recording: Recording) -> None:
    """Rewrite an up-to-date record whose file has moved, or has a new site or coordinates."""
    if record.recording and record.outputs.sample_count == recording.audio.sample_count:
        analyzed = copy_recording_metadata(record.recording, recording)
        if analyzed != record.recording:
            write_record(replace(record, recording=analyzed))


def copy_recording_metadata(analyzed: AnalyzedRecording, recording: Recording) -> AnalyzedRecording:
    """Return `analyzed` with the fields that can change without a new analysis of the audio."""
    return replace(
        analyzed,
        path=recording.absolute_path,
        recorder=recording.metadata.recorder,
        serial=recording.metadata.serial,
        site=recording.deployment.site,
        coordinates=recording.coordinates,
        zone=recording.deployment.zone,
        utc_offset_s=recording.utc_offset_s,
        clock_error_s=recording.deployment.clock_error_s or 0,
    )


def _find_common_directory(roots: list[Path]) -> Path | None:
    """Return the deepest directory that contains every root; None if they span several drives."""
    directories = [(root if root.is_dir() else root.parent).absolute() for root in roots]
    if len({directory.anchor for directory in directories}) != 1:
        return None
    return Path(os.path.commonpath(map(os.path.normpath, directories)))


def _retire_superseded_records(records: list[ResultRecord]) -> list[ResultRecord]:
    """Hide superseded records permanently, before a correction can make them look distinct."""
    current = {record.path: record for record in deduplicate_records(records)}
    for record in records:
        if record.path in current and current[record.path] != record:
            write_record(current[record.path])
    for record in records:
        if record.path not in current:
            record.path.replace(record.path.with_name(f".{record.path.name}.superseded"))
    return list(current.values())


def _get_name_key(record: ResultRecord) -> str:
    """Return the hash of a record's output name, which is a format 1 record's own file name."""
    if is_format_1(record.path):
        return record.path.name
    return hash_output_name(record.outputs.name)


def _may_overwrite(reservation: OutputReservation, suffix: str) -> bool:
    """Return false for a file that arud did not write, or a table since edited, as in Raven."""
    path = reservation.get_output_path(suffix)
    if not path.exists():
        return True
    checksums = reservation.outputs.checksums
    is_edited = suffix in checksums and checksums[suffix] != _compute_file_checksum(path)
    return suffix in reservation.outputs.suffixes and not is_edited


def _compute_file_checksum(path: Path) -> int:
    return zlib.crc32(path.read_bytes())
