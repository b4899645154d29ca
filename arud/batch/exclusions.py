"""Keeps a results directory's list of excluded recordings in step with the deployments sheet."""

from pathlib import Path

from arud.batch.deployment_matching import ExcludedRecording
from arud.batch.identity import build_identity, match_previous_records
from arud.batch.recordings import Recording
from arud.batch.results_directory import ResultsDirectory
from arud.batch.warnings import WarningLog
from arud.formats.results.exclusions import read_exclusions, write_exclusions
from arud.formats.results.identity import RecordingIdentity, match_identities
from arud.formats.results.records import ResultRecord


def update_exclusions(
    results_directory: ResultsDirectory,
    recordings: list[Recording],
    previous_records: dict[Path, ResultRecord],
    excluded: list[ExcludedRecording],
    warnings: WarningLog,
) -> list[Recording]:
    """List `excluded`, and return `recordings` without those that stay excluded.

    An earlier exclusion lasts until a run gives the recording a site.

    Args:
        previous_records: The record of each of `recordings` that has one, by its path.
    """
    stored = read_exclusions(results_directory.path)
    if not stored and not excluded:
        return recordings
    identities = [_identify(recording, previous_records) for recording in recordings]
    obsolete_indices = set()
    skipped_paths = set()
    for index, stored_index in _match_exclusions(identities, stored).items():
        recording = recordings[index]
        if recording.deployment.site:
            obsolete_indices.add(stored_index)
        else:
            skipped_paths.add(recording.audio.path)
            warnings.add_file_warning(
                recording.audio.path,
                "left out, as an earlier sheet left it out; give --site or --deployments",
            )

    matched_paths = {record.path for record in previous_records.values()}
    unmatched = [record for record in results_directory.records if record.path not in matched_paths]
    additions = _identify_excluded(excluded, unmatched)
    obsolete_indices.update(_match_exclusions(additions, stored).values())
    exclusions = [entry for index, entry in enumerate(stored) if index not in obsolete_indices]
    if exclusions + additions != stored:
        write_exclusions(results_directory.path, exclusions + additions)
    return [recording for recording in recordings if recording.audio.path not in skipped_paths]


def _identify(recording: Recording, records: dict[Path, ResultRecord]) -> RecordingIdentity:
    record = records.get(recording.audio.path)
    if record:
        return RecordingIdentity.from_record(record)
    return build_identity(recording)


def _identify_excluded(
    excluded: list[ExcludedRecording], records: list[ResultRecord]
) -> list[RecordingIdentity]:
    """Return the identities to list.

    A file that no row names may belong to another sheet, or be a backup. So it is listed only if
    this directory has results for that very file.
    """
    own_records = match_previous_records([item.recording for item in excluded], records)
    identities = []
    for recording, is_named_in_sheet in excluded:
        record = own_records.get(recording.audio.path)
        analyzed = record.recording if record else None
        is_analyzed_file = analyzed is not None and (
            analyzed.path == recording.absolute_path or analyzed.is_audio_missing
        )
        if is_named_in_sheet or is_analyzed_file:
            identities.append(_identify(recording, own_records))
    return identities


def _match_exclusions(
    identities: list[RecordingIdentity], stored: list[RecordingIdentity]
) -> dict[int, int]:
    """Match as `match_identities` does, except that a record matches only its own entry."""
    matches = match_identities(identities, stored, across_directories=False)
    return {
        index: stored_index
        for index, stored_index in matches.items()
        if identities[index].id == stored[stored_index].id
    }
