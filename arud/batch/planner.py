"""Turns a run's recordings into independent tasks.

Consecutive files from one recorder share the detector's context, so they form one task. A long
series is split into several tasks, which can run in parallel. The splits depend only on the files,
so the results are the same for any number of jobs.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from arud.batch.deployment_matching import ExcludedRecording
from arud.batch.exclusions import update_exclusions
from arud.batch.identity import (
    disambiguate_recorders,
    find_duplicates,
    inherit_metadata,
    match_previous_records,
)
from arud.batch.options import SettingsResolver
from arud.batch.overlaps import MAX_OVERLAP_S
from arud.batch.recordings import Deployment, Recording
from arud.batch.results_directory import (
    OutputReservation,
    ResultsDirectory,
    update_record_metadata,
)
from arud.batch.sites import check_coordinates, resolve_sites
from arud.batch.warnings import WarningLog, check_daylight_saving, check_recording
from arud.domain.time import HOUR_S
from arud.features.context import LONG_GAP_S
from arud.formats.results.records import ResultRecord

TASK_DURATION_S = 2 * HOUR_S  # a series is split at the first file boundary after this
WARM_UP_S = 300  # of the audio before a split is read again, to rebuild the context


@dataclass(kw_only=True)
class Task:
    """Consecutive recordings that are analysed in order, with one context."""

    recordings: list[Recording] = field(default_factory=list)
    warm_up_recordings: list[Recording] = field(default_factory=list)  # the previous task's last
    # By audio path; empty without a results directory.
    reservations: dict[Path, OutputReservation] = field(default_factory=dict)
    core_count: int = 1  # that the task may use

    def get_reservation(self, recording: Recording) -> OutputReservation | None:
        """Return the recording's output paths; None without a results directory."""
        return self.reservations.get(recording.audio.path)

    def is_done(self, recording: Recording) -> bool:
        """Return whether an earlier run has written up-to-date results for the recording."""
        reservation = self.get_reservation(recording)
        return reservation is not None and reservation.is_done

    @property
    def pending_recordings(self) -> list[Recording]:
        """The recordings that need analysis."""
        return [recording for recording in self.recordings if not self.is_done(recording)]

    @property
    def pending_duration_s(self) -> float:
        """The total duration of `pending_recordings`."""
        return sum(recording.audio.duration_s for recording in self.pending_recordings)


def plan_tasks(
    recordings: list[Recording],
    excluded: list[ExcludedRecording],
    sheet_deployments: list[Deployment],
    resolver: SettingsResolver,
    results_directory: ResultsDirectory | None,
    warnings: WarningLog,
) -> list[Task]:
    """Return the tasks that have work to do, with their outputs reserved.

    Args:
        recordings: The input files, each with its deployment.
        excluded: The other input files, which the sheet leaves out.
        sheet_deployments: Every deployment in the sheet, as a source of sites' coordinates.
        resolver: The models for each recording.
        results_directory: None if the results are printed.
        warnings: Receives warnings about the recordings.
    """
    recordings = _drop_duplicates(recordings, warnings)
    records = results_directory.records if results_directory else []
    previous_records = match_previous_records(recordings, records)
    if results_directory:
        recordings = update_exclusions(
            results_directory, recordings, previous_records, excluded, warnings
        )
    recordings = _complete_metadata(recordings, sheet_deployments, records, previous_records)

    check_coordinates(recordings, warnings)
    check_daylight_saving(recordings, warnings)
    for recording in recordings:
        check_recording(recording, warnings)
        for message in resolver.get_model_warnings(recording):
            warnings.add_warning(message)

    tasks = _group_into_tasks(recordings)
    if results_directory:
        for task in tasks:
            _reserve_task_outputs(task, resolver, results_directory, previous_records)
    done_count = len(recordings) - sum(len(task.pending_recordings) for task in tasks)
    if done_count:
        warnings.add_warning(f"{done_count:,} of {len(recordings):,} files are done already")
    return [task for task in tasks if task.pending_recordings]


def _drop_duplicates(recordings: list[Recording], warnings: WarningLog) -> list[Recording]:
    duplicate_paths = set()
    for duplicate in find_duplicates(recordings):
        duplicate_paths.add(duplicate.audio.path)
        warnings.add_file_warning(
            duplicate.audio.path, "a copy of another file, so it is not counted again"
        )
    return [recording for recording in recordings if recording.audio.path not in duplicate_paths]


def _complete_metadata(
    recordings: list[Recording],
    sheet_deployments: list[Deployment],
    records: list[ResultRecord],
    previous_records: dict[Path, ResultRecord],
) -> list[Recording]:
    """Fill in each recording's metadata from earlier runs and from other files of its site."""
    merged = []
    for recording in recordings:
        previous = previous_records.get(recording.audio.path)
        if previous and previous.recording:
            recording = inherit_metadata(recording, previous.recording)
        merged.append(recording)

    matched_paths = {record.path for record in previous_records.values()}
    known_deployments = list(sheet_deployments)
    unmatched = []
    for record in records:
        analyzed = record.recording
        if analyzed is None:
            continue
        known_deployments.append(Deployment(site=analyzed.site, coordinates=analyzed.coordinates))
        if record.path not in matched_paths:
            unmatched.append(analyzed)
    return disambiguate_recorders(resolve_sites(merged, known_deployments), unmatched)


def _reserve_task_outputs(
    task: Task,
    resolver: SettingsResolver,
    results_directory: ResultsDirectory,
    previous_records: dict[Path, ResultRecord],
) -> None:
    for recording in task.recordings:
        previous = previous_records.get(recording.audio.path)
        settings = resolver.serialize_settings(recording)
        reservation = results_directory.reserve_outputs(recording, previous, settings)
        if reservation.is_done and previous:
            update_record_metadata(previous, recording)
        task.reservations[recording.audio.path] = reservation


def _group_into_tasks(recordings: list[Recording]) -> list[Task]:
    by_recorder = defaultdict(list)
    for recording in recordings:
        recorder: str | Path = recording.metadata.recorder
        if recording.timebase == "elapsed":  # undated files cannot be put in order
            recorder = recording.audio.path
        by_recorder[recorder, recording.deployment.site, recording.timebase].append(recording)
    return [task for series in by_recorder.values() for task in _split_series(series)]


def _split_series(series: list[Recording]) -> list[Task]:
    """Split one recorder's files at long gaps, and after every `TASK_DURATION_S` of audio."""
    tasks: list[Task] = []
    task_duration_s = 0.0
    for recording in sorted(series, key=lambda recording: recording.start_s):
        if not tasks or not _is_consecutive(tasks[-1].recordings[-1], recording):
            tasks.append(Task())
            task_duration_s = 0
        elif task_duration_s >= TASK_DURATION_S:
            tasks.append(Task(warm_up_recordings=_select_warm_up(tasks[-1].recordings)))
            task_duration_s = 0
        tasks[-1].recordings.append(recording)
        task_duration_s += recording.audio.duration_s
    return tasks


def _is_consecutive(previous: Recording, recording: Recording) -> bool:
    return -MAX_OVERLAP_S <= recording.compute_gap_s(previous) < LONG_GAP_S


def _select_warm_up(recordings: list[Recording]) -> list[Recording]:
    """Return the fewest final recordings that together last at least `WARM_UP_S`."""
    selected: list[Recording] = []
    for recording in reversed(recordings):
        selected.insert(0, recording)
        if sum(other.audio.duration_s for other in selected) >= WARM_UP_S:
            break
    return selected
