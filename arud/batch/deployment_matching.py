"""Assigns each recording its row of the deployments sheet, by directory, serial and date."""

import os
from collections import defaultdict
from dataclasses import replace
from datetime import date, datetime
from pathlib import Path
from typing import NamedTuple

from arud.batch.deployments import DeploymentRow, normalize_serial, split_directory
from arud.batch.recordings import Deployment, Recording, get_local_night
from arud.batch.warnings import WarningLog
from arud.domain.time import night_to_date

_SERIAL_ONLY_DEPTH = 0
_MAX_ROWS_PER_MESSAGE = 3


class ExcludedRecording(NamedTuple):
    """A recording for which the sheet gives no deployment, or several."""

    recording: Recording
    is_named_in_sheet: bool  # a row has its directory or serial


class _RowMatch(NamedTuple):
    """A row whose directory or serial matches a file."""

    row: DeploymentRow
    depth: int  # the path components up to the end of the row's directory; or _SERIAL_ONLY_DEPTH


class _MatchQuery(NamedTuple):
    """What a file is matched by. Files in one directory usually have equal queries."""

    directory: Path
    serials: frozenset[str]
    has_stated_serial: bool


class _RowIndex:
    """Finds rows by directory and serial, without scanning the whole sheet for each file."""

    def __init__(self, rows: list[DeploymentRow]) -> None:
        self._rows_by_name: dict[str, list[DeploymentRow]] = defaultdict(list)
        for row in rows:
            for name in {*row.directory_parts[-1:], row.serial} - {""}:
                self._rows_by_name[name].append(row)
        self._matches_by_query: dict[_MatchQuery, list[_RowMatch]] = {}

    def find_matches(self, recording: Recording) -> list[_RowMatch]:
        """Return the rows that match the recording, whatever their dates."""
        path = recording.audio.path
        serial = recording.stated_metadata.serial or ""
        # A recorder that writes no serial in its headers often begins its file names with it.
        name_prefix = path.stem.partition("_")[0]
        query = _MatchQuery(
            directory=path.absolute().parent,
            serials=frozenset({normalize_serial(serial), normalize_serial(name_prefix)}),
            has_stated_serial=bool(serial),
        )
        if query not in self._matches_by_query:
            self._matches_by_query[query] = self._search_rows(query)
        return self._matches_by_query[query]

    def _search_rows(self, query: _MatchQuery) -> list[_RowMatch]:
        path_parts = split_directory(Path(os.path.normpath(query.directory)).as_posix())
        rows_by_source = {}
        for name in (*path_parts, *query.serials):
            for row in self._rows_by_name.get(name, ()):
                rows_by_source[row.source] = row
        matches = []
        for row in rows_by_source.values():
            depth = _get_match_depth(row, path_parts, query)
            if depth is not None:
                matches.append(_RowMatch(row=row, depth=depth))
        return matches


def assign_deployments(
    recordings: list[Recording],
    rows: list[DeploymentRow],
    defaults: Deployment,
    errors: WarningLog,
) -> tuple[list[Recording], list[ExcludedRecording]]:
    """Return the recordings that have exactly one deployment, with it assigned, and the others.

    Args:
        recordings: Recordings with no deployment.
        rows: The deployments sheet.
        defaults: Values for a row's empty cells.
        errors: Receives the reason why each other recording is left out.
    """
    index = _RowIndex(rows)
    assigned, excluded = [], []
    for recording in recordings:
        matches = index.find_matches(recording)
        covering_rows = _select_covering_rows(recording, matches, defaults)
        deployments = {row.deployment.apply_defaults(defaults) for row in covering_rows}
        if len(deployments) == 1:
            assigned.append(replace(recording, deployment=deployments.pop()))
        else:
            matching_rows = [match.row for match in matches]
            reason = _explain_exclusion(recording, matching_rows, covering_rows)
            errors.add_file_warning(recording.audio.path, reason)
            excluded.append(ExcludedRecording(recording, is_named_in_sheet=bool(matches)))
    return assigned, excluded


def _get_match_depth(
    row: DeploymentRow, path_parts: tuple[str, ...], query: _MatchQuery
) -> int | None:
    """Return the depth at which a row matches, or None if it does not."""
    directory_depth = _find_directory_depth(row.directory_parts, path_parts)
    is_serial_match = bool(row.serial) and row.serial in query.serials
    if row.matches_either or not row.directory_parts:
        if directory_depth is None and is_serial_match:
            return _SERIAL_ONLY_DEPTH
        return directory_depth
    if row.serial and query.has_stated_serial and not is_serial_match:
        return None
    return directory_depth


def _find_directory_depth(
    directory_parts: tuple[str, ...], path_parts: tuple[str, ...]
) -> int | None:
    """Return the end index of the last occurrence of `directory_parts` in `path_parts`."""
    part_count = len(directory_parts)
    if not part_count:
        return None
    for end in range(len(path_parts), part_count - 1, -1):
        if path_parts[end - part_count : end] == directory_parts:
            return end
    return None


def _select_covering_rows(
    recording: Recording, matches: list[_RowMatch], defaults: Deployment
) -> list[DeploymentRow]:
    """Return the rows whose nights cover the recording, or else those whose calendar days do.

    Of the rows that match by directory, only those nearest to the file are returned.
    """
    for by_night in (True, False):
        covering = []
        for match in matches:
            # The row's zone and clock error determine when the recording starts.
            deployed = replace(recording, deployment=match.row.deployment.apply_defaults(defaults))
            if _covers_recording(match.row, deployed, by_night):
                covering.append(match)
        if not covering:
            continue
        max_depth = max(match.depth for match in covering)
        rows = [match.row for match in covering if match.depth in (_SERIAL_ONLY_DEPTH, max_depth)]
        return [row for row in rows if not any(_is_superseded(row, other) for other in rows)]
    return []


def _is_superseded(row: DeploymentRow, successor: DeploymentRow) -> bool:
    """Return whether `successor` begins on the day that `row` ends, and so owns that night."""
    if not row.last_date or not successor.first_date or row.first_date == successor.first_date:
        return False
    if row.last_date.has_time and successor.first_date.has_time:
        return False
    return row.last_date.value.date() == successor.first_date.value.date()


def _covers_recording(row: DeploymentRow, recording: Recording, by_night: bool) -> bool:
    first, last = row.first_date, row.last_date
    start = recording.metadata.start
    if start is None:
        return not first and not last
    day = _get_evening_date(recording) if by_night else start.date()

    if first:
        is_too_early = day < first.value.date()
        if first.has_time:
            is_too_early = _is_before(start, first.value)
        if is_too_early:
            return False
    if not last:
        return True
    if last.has_time:
        return _is_before(start, last.value)
    return day <= last.value.date()


def _get_evening_date(recording: Recording) -> date:
    night = get_local_night(
        recording.start_s, recording.timebase, recording.coordinates, recording.local_offset_s
    )
    return night_to_date(night)


def _is_before(start: datetime, limit: datetime) -> bool:
    """Compare two times; if either has no zone, by their wall-clock values."""
    if start.tzinfo and limit.tzinfo:
        return start < limit
    return start.replace(tzinfo=None) < limit.replace(tzinfo=None)


def _explain_exclusion(
    recording: Recording, matching_rows: list[DeploymentRow], covering_rows: list[DeploymentRow]
) -> str:
    metadata = recording.stated_metadata
    if covering_rows:
        return f"left out, since {_format_lines(covering_rows)} overlap there; correct one of them"
    if not matching_rows:
        criteria = "the folder"
        if metadata.serial:
            criteria += f" or the serial {metadata.serial}"
        return f"left out, since no row of the sheet has {criteria}; add a row"
    lines = _format_lines(matching_rows)
    if not metadata.start:
        return f"left out, since there is no start time to compare with the dates of {lines}"
    return f"left out, since the dates of {lines} do not cover that time"


def _format_lines(rows: list[DeploymentRow]) -> str:
    other_lines = [row.line_label for row in rows[1:_MAX_ROWS_PER_MESSAGE]]
    return " and ".join([rows[0].source, *other_lines])
