"""Reads a results directory of any format, without opening the audio."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from arud.errors import ArudError
from arud.formats.results import format1, format2
from arud.formats.results.exclusions import read_exclusions
from arud.formats.results.records import (
    RECORDS_DIRECTORY,
    AnalyzedRecording,
    RecordingResults,
    ResultRecord,
)

_CORRUPTION_ERRORS = (ValueError, LookupError, TypeError, RecursionError, OSError)
_SAME_CALL_TOLERANCE_S = 0.05


def is_results_directory(directory: Path) -> bool:
    """Return whether `arud detect -o` has written to `directory`."""
    return (directory / RECORDS_DIRECTORY).is_dir()


def read_analyzed_recordings(
    directory: Path, on_problem: Callable[[str], None]
) -> list[AnalyzedRecording]:
    """Return the recordings of `read_current_records`."""
    records = read_current_records(directory, on_problem)
    return [record.recording for record in records if record.recording]


def read_current_records(directory: Path, on_problem: Callable[[str], None]) -> list[ResultRecord]:
    """Return one record for each analysed recording that is not excluded, by recorder and time.

    `on_problem` is called with a message for each corrupt record.
    """
    excluded_ids = {identity.id for identity in read_exclusions(directory)}
    entries_by_id = {}
    for record in deduplicate_records(read_records(directory, on_problem)):
        recording = record.recording
        if recording and recording.id not in excluded_ids:
            sort_key = (recording.recorder, recording.start_s, recording.id)
            entries_by_id[recording.id] = (sort_key, record)
    return [record for _, record in sorted(entries_by_id.values())]


def read_recording_results(recording: AnalyzedRecording) -> RecordingResults:
    """Read the spans, peaks and clips of a recording. Raise ArudError if they are corrupt."""
    try:
        if _is_format_1(recording):
            return format1.read_recording_results(recording)
        return format2.read_recording_results(recording)
    except _CORRUPTION_ERRORS:
        raise ArudError(
            f"the results for {recording.path} are damaged: delete {recording.record_path}, "
            "and run arud detect on that file again"
        ) from None


def read_records(directory: Path, on_problem: Callable[[str], None]) -> list[ResultRecord]:
    """Return every readable record, and call `on_problem` with a message for each corrupt one."""
    records = []
    for path in sorted((directory / RECORDS_DIRECTORY).iterdir()):
        if path.name.startswith("."):
            continue
        try:
            if path.suffix == format2.RECORD_SUFFIX:
                records.append(format2.read_record(path))
            elif format1.is_format_1(path) and path.is_file():
                records.append(format1.read_record(path))
        except _CORRUPTION_ERRORS:  # a power cut can leave a record empty
            on_problem(f"{path} is damaged, so a recording is left out; run arud detect again")
    return records


def deduplicate_records(records: list[ResultRecord]) -> list[ResultRecord]:
    """Drop the format 1 records that a later record of the same recording supersedes.

    Format 1 identified a file by its bytes and path, so it did not recognise a file that had
    changed or moved. A format 2 record takes the id of the record that it supersedes, because a
    hub may already store that id.
    """
    if not any(format1.is_format_1(record.path) for record in records):
        return records
    recordings = [record.recording for record in records if record.recording]
    recordings.sort(key=lambda recording: (_is_format_1(recording), -recording.analyzed_s))

    retained_by_name: dict[tuple[str, int], list[AnalyzedRecording]] = defaultdict(list)
    inherited_ids: dict[str, str] = {}
    for recording in recordings:
        namesakes = retained_by_name[Path(recording.path).stem, recording.channel]
        successor = _find_successor(recording, namesakes)
        if successor is None:
            namesakes.append(recording)
        elif not _is_format_1(successor):
            inherited_ids.setdefault(successor.id, recording.id)

    retained_by_path = {}
    for namesakes in retained_by_name.values():
        for recording in namesakes:
            final_id = inherited_ids.get(recording.id, recording.id)
            retained_by_path[recording.record_path] = replace(recording, id=final_id)
    return [
        replace(record, recording=retained_by_path.get(record.path))
        for record in records
        if record.path in retained_by_path or not record.recording
    ]


def _is_format_1(recording: AnalyzedRecording) -> bool:
    return recording.record_path is not None and format1.is_format_1(recording.record_path)


def _find_successor(
    recording: AnalyzedRecording, candidates: list[AnalyzedRecording]
) -> AnalyzedRecording | None:
    if _is_format_1(recording):
        for candidate in candidates:
            if _is_same_recording(candidate, recording):
                return candidate
    return None


def _is_same_recording(new: AnalyzedRecording, old: AnalyzedRecording) -> bool:
    is_same_directory = Path(new.path).parent == Path(old.path).parent
    may_have_moved = new.start_s == old.start_s and old.is_audio_missing
    if not is_same_directory and not may_have_moved:
        return False
    if new.fingerprint == old.fingerprint:
        return True
    try:
        old_calls = format1.read_best_calls(old)
        new_peaks = read_recording_results(new).peaks
    except (ArudError, *_CORRUPTION_ERRORS):
        return False
    if not old_calls:  # without calls to compare, the new file may be from another SD card
        has_changed = new.path != old.path or abs(new.duration_s - old.duration_s) > 1
        return is_same_directory and has_changed

    new_times_s = [peak.call.time_s - new.start_s for peak in new_peaks]
    shared_count = 0
    for call in old_calls:
        if any(abs(call.time_s - time_s) < _SAME_CALL_TOLERANCE_S for time_s in new_times_s):
            shared_count += 1
    return 2 * shared_count > len(old_calls)
