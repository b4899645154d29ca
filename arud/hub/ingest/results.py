"""Imports a results directory of `arud detect`. An interrupted import resumes when it is rerun."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath

from sqlalchemy import Connection, Engine

from arud.domain.locations import Coordinates
from arud.errors import ArudError
from arud.formats.results.identity import RecordingIdentity
from arud.formats.results.reader import read_recording_results
from arud.formats.results.records import AnalyzedRecording, RecordingResults, ResultRecord
from arud.hub.db.sites import Site, read_sites_by_location
from arud.hub.db.tables import recordings
from arud.hub.ingest.locations import ReportedLocation, resolve_sites
from arud.hub.ingest.origins import replace_invalid_characters
from arud.hub.ingest.recordings import CarriedOver, PlannedImport, RecordingWriter
from arud.hub.ingest.reviews import read_recording_verdicts
from arud.hub.ingest.site_corrections import LocationChange, correct_sites
from arud.hub.ingest.stored_recordings import (
    EXCLUDED_REVISION,
    StoredRecording,
    find_previous_imports,
    serialize_recording,
)

_COMMIT_INTERVAL_S = 0.5
_PAUSE_AFTER_COMMIT_S = 0.03  # SQLite has one writer, and a running hub needs the lock too
_DURATION_TOLERANCE_S = 1


@dataclass
class ImportSummary:
    """What an import did. The per-site fields cover only new and replaced recordings.

    Attributes:
        undated_recordings: The recordings that were skipped because their UTC start is unknown.
        untagged_sites: The sites with a recording that was analysed without a tagger.
        site_aliases: Each site name in the results that differs from the name of its site.
        site_messages: A sentence for each site whose position or name was corrected.
        moved_counts: The recordings that changed site, by the names of the old and the new site.
        redated_count: The recordings whose start changed.
        older_count: Those that replaced the results of a later analysis.
        truncated_count: Those that were skipped as shorter copies of stored ones.
        marked_count: The new and replaced recordings that are marked as bad or removed.
        verdict_count: The verdicts on the replaced recordings.
        retained_call_count: The reviewed calls that stay although the new results lack them.
        excluded_count: The stored recordings that left the counts.
        excluded_verdict_count: The verdicts on those.
    """

    new_count: int = 0
    replaced_count: int = 0
    unchanged_count: int = 0
    undated_recordings: list[AnalyzedRecording] = field(default_factory=list)
    call_count_by_site: Counter[Site] = field(default_factory=Counter)
    listened_s_by_site: Counter[Site] = field(default_factory=Counter)
    untagged_sites: set[Site] = field(default_factory=set)
    site_aliases: set[tuple[str, Site]] = field(default_factory=set)
    site_messages: list[str] = field(default_factory=list)
    moved_counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    redated_count: int = 0
    older_count: int = 0
    truncated_count: int = 0
    marked_count: int = 0
    verdict_count: int = 0
    retained_call_count: int = 0
    excluded_count: int = 0
    excluded_verdict_count: int = 0

    def add_results(
        self,
        recording: AnalyzedRecording,
        results: RecordingResults,
        site: Site,
        carried_over: CarriedOver,
    ) -> None:
        """Add a new or replaced recording to the per-site fields and to what was carried over."""
        listened_s = sum(span.listened_s for span in results.spans)
        self.listened_s_by_site[site] += round(listened_s)
        self.call_count_by_site[site] += sum(peak.status == "counted" for peak in results.peaks)
        if not recording.tagger:
            self.untagged_sites.add(site)
        if recording.site and recording.site.casefold() != site.name.casefold():
            self.site_aliases.add((recording.site, site))
        self.marked_count += carried_over.is_marked
        self.verdict_count += carried_over.verdict_count
        self.retained_call_count += carried_over.retained_call_count


def import_results(
    engine: Engine,
    records: Sequence[ResultRecord],
    exclusions: Sequence[RecordingIdentity],
    on_error: Callable[[str], None],
    on_progress: Callable[[], object],
    default_site_name: str | None = None,
    default_coordinates: Coordinates | None = None,
) -> ImportSummary:
    """Store the recordings that are new or have changed, committing about twice a second.

    The caller must hold the import lock, because recordings are matched before any is written.

    Args:
        records: The result of `read_current_records`.
        exclusions: The result of `read_exclusions` for the same directory.
        on_error: Receives the message for each recording that cannot be read.
        on_progress: Is called for each recording.
        default_site_name: The site of the recordings that name none.
        default_coordinates: The position of the recordings that have none.
    """
    summary = ImportSummary()
    dated_records = []
    for record in records:
        assert record.recording
        if record.recording.clock == "utc":
            recording = _normalize_recording(
                record.recording, default_site_name, default_coordinates
            )
            dated_records.append(replace(record, recording=recording))
        else:
            summary.undated_recordings.append(record.recording)
    with engine.begin() as connection:
        remaining_imports = iter(_prepare_import(connection, dated_records, exclusions, summary))

    is_finished = False
    while not is_finished:
        commit_deadline_s = time.monotonic() + _COMMIT_INTERVAL_S
        with engine.begin() as connection:
            batch = _ImportBatch(connection, summary)
            for planned in remaining_imports:
                try:
                    batch.import_recording(planned)
                except ArudError as error:
                    on_error(str(error))
                on_progress()
                if time.monotonic() > commit_deadline_s:
                    break
            else:
                is_finished = True
            batch.flush()
        time.sleep(_PAUSE_AFTER_COMMIT_S)
    return summary


def _prepare_import(
    connection: Connection,
    records: list[ResultRecord],
    exclusions: Sequence[RecordingIdentity],
    summary: ImportSummary,
) -> list[PlannedImport]:
    """Correct the sites and apply `exclusions`, and return the recordings to import."""
    identities = [RecordingIdentity.from_record(record) for record in records]
    previous_by_index, excluded = find_previous_imports(connection, identities, exclusions)
    planned_imports = []
    location_changes: Counter[LocationChange] = Counter()
    for index, record in enumerate(records):
        assert record.recording
        previous = previous_by_index.get(index)
        planned = PlannedImport(record.recording, identities[index], previous)
        if _is_truncated_copy(planned):
            summary.truncated_count += 1
            continue
        planned_imports.append(planned)
        location = _get_reported_location(planned)
        if previous and location and location.key != previous.location_key:
            location_changes[LocationChange(previous.location_key, location)] += 1
    summary.site_messages = correct_sites(connection, location_changes)

    writer = RecordingWriter(connection)
    for stored in excluded:
        if stored.revision != EXCLUDED_REVISION:
            writer.exclude_recording(stored, time.time())
            summary.excluded_count += 1
            verdicts = read_recording_verdicts(connection, stored.identity.id)
            summary.excluded_verdict_count += len(verdicts)
    writer.flush()
    return planned_imports


def _is_truncated_copy(planned: PlannedImport) -> bool:
    """Return whether the hub has more of the same audio, from another file."""
    previous = planned.previous
    if previous is None or previous.identity.path in ("", planned.identity.path):
        return False
    previous_duration_s = previous.end_s - previous.start_s
    return planned.recording.duration_s < previous_duration_s - _DURATION_TOLERANCE_S


class _ImportBatch:
    """Imports recordings within one transaction, and caches their sites meanwhile."""

    def __init__(self, connection: Connection, summary: ImportSummary) -> None:
        self._connection = connection
        self._summary = summary
        self._writer = RecordingWriter(connection)
        self._resolved_locations: set[ReportedLocation] = set()
        self._sites_by_location: dict[int, Site] = {}

    def import_recording(self, planned: PlannedImport) -> None:
        recording, identity, previous = planned
        location_key = self._resolve_location_key(planned)
        version = (recording.id, recording.revision, location_key)
        if previous and version == (previous.identity.id, previous.revision, previous.location_key):
            self._summary.unchanged_count += 1
            if not previous.identity.path:  # an earlier release did not store the identity
                values = serialize_recording(recording, identity, location_key)
                self._connection.execute(recordings.update().filter_by(id=recording.id), values)
            return
        results = read_recording_results(recording)
        site = self._get_site(location_key)
        carried_over = self._writer.add_recording(planned, results, location_key, site, time.time())
        self._summary.add_results(recording, results, site, carried_over)
        if previous:
            self._count_replacement(planned, previous, site)
        else:
            self._summary.new_count += 1

    def flush(self) -> None:
        self._writer.flush()

    def _count_replacement(
        self, planned: PlannedImport, previous: StoredRecording, site: Site
    ) -> None:
        summary = self._summary
        summary.replaced_count += 1
        summary.redated_count += planned.shift_ms != 0
        summary.older_count += planned.recording.analyzed_s < previous.analyzed_s
        previous_site = self._get_site(previous.location_key)
        if previous_site.key != site.key:
            summary.moved_counts[previous_site.name, site.name] += 1

    def _resolve_location_key(self, planned: PlannedImport) -> int:
        location = _get_reported_location(planned)
        if location is None:
            assert planned.previous
            return planned.previous.location_key
        location_key = location.key
        if location not in self._resolved_locations:
            resolve_sites(self._connection, [location])
            self._resolved_locations.add(location)
            self._sites_by_location.pop(location_key, None)
        return location_key

    def _get_site(self, location_key: int) -> Site:
        if location_key not in self._sites_by_location:
            self._sites_by_location |= read_sites_by_location(self._connection, [location_key])
        return self._sites_by_location[location_key]


def _normalize_recording(
    recording: AnalyzedRecording,
    default_site_name: str | None,
    default_coordinates: Coordinates | None,
) -> AnalyzedRecording:
    """Apply the defaults, and shorten a recorder that is identified by a path to its last part."""
    recorder_name = recording.serial or PurePath(recording.recorder).name or "files"
    return replace(
        recording,
        site=recording.site or default_site_name,
        coordinates=recording.coordinates or default_coordinates,
        recorder=replace_invalid_characters(recorder_name),
    )


def _get_reported_location(planned: PlannedImport) -> ReportedLocation | None:
    """Return the recording's location, whose label is hashed into a stored key.

    Returns:
        None if it states none, and so keeps the location of its earlier import.
    """
    recording = planned.recording
    site_name = recording.site
    coordinates = recording.coordinates
    if planned.previous and not (site_name or coordinates):
        return None
    if site_name and coordinates:
        label = f"{site_name}, {coordinates.name}"
    elif coordinates:
        label = coordinates.name
    else:
        label = site_name or recording.recorder
    return ReportedLocation(label=label, coordinates=coordinates, name=site_name)
