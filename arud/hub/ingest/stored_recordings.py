"""Rows of `recordings`, and the search for the row that holds an earlier import of a recording."""

import json
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import Any, NamedTuple, Self

from sqlalchemy import ColumnElement, Connection, Row, select

from arud.formats.results.identity import (
    START_TOLERANCE_S,
    RecordingIdentity,
    match_identities,
    parse_identity,
)
from arud.formats.results.records import AnalyzedRecording
from arud.hub.db.keys import compute_recording_timeline_id
from arud.hub.db.statements import RowValues
from arud.hub.db.tables import locations, recordings
from arud.hub.ingest.site_corrections import parse_site_name

EXCLUDED_REVISION = ""  # differs from any record's, so that including the recording imports it

_QUERY_BATCH_SIZE = 500


class StoredRecording(NamedTuple):
    """A row of `recordings`.

    Attributes:
        identity: Has no path and no checksums if an earlier release imported the recording.
        revision: Changes whenever the recording's results do.
        analyzed_s: When it was analysed; 0 if an earlier release imported it.
    """

    identity: RecordingIdentity
    revision: str
    location_key: int
    start_s: float
    end_s: float
    analyzed_s: float

    @classmethod
    def from_row(cls, row: Row[Any]) -> Self:
        """Build a recording from a row of `recordings` with the `label` of its location."""
        if row.identity:
            identity = parse_identity(json.loads(row.identity))
        else:
            identity = RecordingIdentity(
                id=row.id,
                path="",
                channel=row.channel,
                fingerprint=row.sound,
                serial=row.serial,
                site=parse_site_name(row.label),
                utc_s=row.start_s,
            )
        return cls(
            identity=identity,
            revision=row.revision,
            location_key=row.place,
            start_s=row.start_s,
            end_s=row.end_s,
            analyzed_s=row.made_s or 0,
        )

    @property
    def timeline_id(self) -> int:
        """The timeline id, which is also the key of the recording's origin."""
        return compute_recording_timeline_id(self.identity.id)


def serialize_recording(
    recording: AnalyzedRecording, identity: RecordingIdentity, location_key: int
) -> RowValues:
    """Return the values of a row of `recordings`, by column name."""
    return {
        "id": recording.id,
        "sound": recording.fingerprint,
        "revision": recording.revision,
        "place": location_key,
        "serial": recording.serial,
        "channel": recording.channel,
        "start_s": recording.start_s,
        "end_s": recording.end_s,
        "made_s": recording.analyzed_s,
        "identity": json.dumps(identity),
        "first_checksum": next(iter(identity.checksums), None),
    }


def find_previous_imports(
    connection: Connection,
    included: Sequence[RecordingIdentity],
    excluded: Sequence[RecordingIdentity],
) -> tuple[dict[int, StoredRecording], list[StoredRecording]]:
    """Match the recordings of one results directory to the stored ones.

    Returns:
        The match of each of `included` that has one, by its index, and the matches of `excluded`.
    """
    identities = [*included, *excluded]
    stored_by_id: dict[str, StoredRecording] = {}
    for batch in batched(identities, _QUERY_BATCH_SIZE, strict=False):
        is_listed = recordings.c.id.in_([identity.id for identity in batch])
        stored_by_id |= _read_recordings(connection, is_listed)
    unknown_identities = [identity for identity in identities if identity.id not in stored_by_id]
    for batch in batched(unknown_identities, _QUERY_BATCH_SIZE, strict=False):
        for condition in _build_candidate_conditions(batch):
            stored_by_id |= _read_recordings(connection, condition)

    candidates = sorted(stored_by_id.values(), key=lambda stored: stored.start_s)
    included_matches = _match_candidates(included, candidates)
    # The included recordings go first, since an excluded file can be a copy of one of them.
    matched_ids = {stored.identity.id for stored in included_matches.values()}
    candidates = [stored for stored in candidates if stored.identity.id not in matched_ids]
    return included_matches, list(_match_candidates(excluded, candidates).values())


def _match_candidates(
    identities: Sequence[RecordingIdentity], candidates: list[StoredRecording]
) -> dict[int, StoredRecording]:
    stored_identities = [stored.identity for stored in candidates]
    matches = match_identities(identities, stored_identities, across_directories=True)
    return {index: candidates[stored_index] for index, stored_index in matches.items()}


def _build_candidate_conditions(
    identities: Sequence[RecordingIdentity],
) -> Iterator[ColumnElement[bool]]:
    """Yield conditions, of which any row that can match one of `identities` meets at least one."""
    yield recordings.c.sound.in_([identity.fingerprint for identity in identities])
    first_checksums = {identity.checksums[0] for identity in identities if identity.checksums}
    yield recordings.c.first_checksum.in_(first_checksums)
    for serial in {identity.serial for identity in identities} - {None}:
        starts_s = [item.utc_s for item in identities if item.serial == serial and item.utc_s]
        if starts_s:
            bounds_s = (min(starts_s) - START_TOLERANCE_S, max(starts_s) + START_TOLERANCE_S)
            yield (recordings.c.serial == serial) & recordings.c.start_s.between(*bounds_s)


def _read_recordings(
    connection: Connection, condition: ColumnElement[bool]
) -> dict[str, StoredRecording]:
    query = select(recordings, locations.c.label).join(locations).where(condition)
    return {row.id: StoredRecording.from_row(row) for row in connection.execute(query)}
