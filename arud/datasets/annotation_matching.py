"""Matches annotation tables to a user's audio files.

A table applies to a file if it is named after the file, or if its rows list the file. Recorders on
one schedule produce identical file names, so directories break ties, and ambiguity is an error.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePath, PurePosixPath
from typing import NamedTuple

from arud.errors import ArudError
from arud.formats.annotations import Selection, read_selections
from arud.formats.tables import UnrecognizedTableError

_TABLE_SUFFIXES = {".txt", ".csv", ".tsv"}
_TOOL_SUFFIX_PATTERN = re.compile(
    r"([._ -](table(\.\d+)?|band\.limited\.energy\.detector|selections?|labels|annotations|raven"
    r"|audacity|detections|birdnet|results|wav|flac))*$"
)
_DETECTOR_OUTPUT_PATTERN = re.compile(r"_detections\.|\.birdnet\.", re.IGNORECASE)

type _AudioIndex = dict[str, list[Path]]  # audio paths by normalised stem
type _RowsByAudio = dict[Path, list[Selection]]


class _Proximity(NamedTuple):
    """How close a table is to an audio file. A greater value is closer."""

    is_same_directory: bool
    shared_name_count: int  # so labels/marsh is closer to audio/marsh than to audio/ridge


class _TablePriority(NamedTuple):
    """The rank of a table that is named after an audio file. The greatest one is used."""

    proximity: _Proximity
    is_manual: bool  # it is not a detector's output
    is_editable_output: bool  # it is a detector's output that Raven can edit


class _FileMatch(NamedTuple):
    """A path that a table lists, which may refer to a particular audio file."""

    listed_path: PurePosixPath
    shared_directory_count: int
    best_audio_paths: list[Path]  # all audio files that match `listed_path` equally well


def match_annotations(audio_paths: list[Path], files: Iterable[Path]) -> _RowsByAudio:
    """Return the annotation rows of each audio file that has a table.

    Args:
        audio_paths: The audio files.
        files: The paths to search for tables. Any that are not tables are ignored.

    Raises:
        ArudError: If a table or a row could belong to several audio files, or two tables have
            equal priority for one file.
    """
    tables = sorted(path for path in files if _is_table(path))
    audio_index: _AudioIndex = defaultdict(list)
    for audio_path in audio_paths:
        audio_index[_normalize_stem(audio_path)].append(audio_path)

    named_rows = {
        audio_path: _read_named_table(table, audio_path, audio_index)
        for audio_path, table in _match_tables_by_name(tables, audio_index).items()
    }
    if len(named_rows) == len(audio_paths):
        return named_rows
    return _collect_listed_rows(tables, audio_index) | named_rows


def _is_table(path: Path) -> bool:
    is_hidden = path.name.startswith(".")
    return path.suffix.lower() in _TABLE_SUFFIXES and path.is_file() and not is_hidden


def _normalize_stem(path: PurePath) -> str:
    """Return the stem in lower case, without the suffixes that annotation tools append."""
    stem = path.stem.lower().replace("csv-annotations", "flac-audio")  # BirdVox's convention
    return _TOOL_SUFFIX_PATTERN.sub("", stem)


def _match_tables_by_name(tables: list[Path], audio_index: _AudioIndex) -> dict[Path, Path]:
    """Return, for each audio file, the best table that is named after it."""
    tables_by_audio: dict[Path, list[Path]] = defaultdict(list)
    for table in tables:
        same_stem_paths = audio_index.get(_normalize_stem(table), [])
        audio_paths = _select_closest_audio(table, PurePosixPath(), same_stem_paths)
        if _has_multiple_directories(audio_paths):
            if any(row.file for row in read_selections(table)):
                continue  # it is matched by the paths in its rows instead
            raise _build_ambiguity_error(f"{table}:", audio_paths)
        for audio_path in audio_paths:
            tables_by_audio[audio_path].append(table)
    return {
        audio_path: _select_best_table(audio_path, named_tables)
        for audio_path, named_tables in tables_by_audio.items()
    }


def _select_best_table(audio_path: Path, tables: list[Path]) -> Path:
    priorities = {}
    for table in tables:
        is_detector_output = bool(_DETECTOR_OUTPUT_PATTERN.search(table.name))
        priorities[table] = _TablePriority(
            proximity=_compute_proximity(table, audio_path),
            is_manual=not is_detector_output,
            is_editable_output=is_detector_output and table.suffix == ".txt",
        )
    max_priority = max(priorities.values())
    best_tables = [table for table in tables if priorities[table] == max_priority]
    if len(best_tables) > 1:
        raise ArudError(
            f"{audio_path}: both {best_tables[0]} and {best_tables[1]} annotate it; keep one"
        )
    return best_tables[0]


def _read_named_table(table: Path, audio_path: Path, audio_index: _AudioIndex) -> list[Selection]:
    """Return the rows of `table` that belong to the audio file that it is named after.

    Raven names a table that spans several files after the first, which may have no rows.
    """
    rows = read_selections(table)
    rows_by_audio = _match_rows_by_path(table, rows, audio_index)
    listed_paths = {PurePosixPath(row.file) for row in rows if row.file}
    if len(listed_paths) == 1 and not rows_by_audio:
        [listed_path] = listed_paths
        if not audio_path.with_name(listed_path.name).exists():
            return rows  # the audio file and its table were renamed after annotation
    return rows_by_audio.get(audio_path, []) + [row for row in rows if not row.file]


def _collect_listed_rows(tables: list[Path], audio_index: _AudioIndex) -> _RowsByAudio:
    """Return the rows of all `tables` by the audio file that they list, without duplicates."""
    all_rows: _RowsByAudio = defaultdict(list)
    for table in tables:
        with suppress(UnrecognizedTableError):
            rows_by_audio = _match_rows_by_path(table, read_selections(table), audio_index)
            for audio_path, rows in rows_by_audio.items():
                all_rows[audio_path].extend(rows)
    return {audio_path: list(dict.fromkeys(rows)) for audio_path, rows in all_rows.items()}


def _match_rows_by_path(
    table: Path, rows: list[Selection], audio_index: _AudioIndex
) -> _RowsByAudio:
    rows_by_listed_path = defaultdict(list)
    for row in rows:
        listed_path = PurePosixPath(row.file.lower())
        if listed_path.name:
            rows_by_listed_path[listed_path].append(row)

    matches_by_audio = defaultdict(list)
    for listed_path in rows_by_listed_path:
        same_stem_paths = audio_index.get(_normalize_stem(listed_path), [])
        audio_paths = _select_closest_audio(table, listed_path, same_stem_paths)
        for audio_path in audio_paths:
            match = _FileMatch(
                listed_path=listed_path,
                shared_directory_count=_count_shared_directories(listed_path, audio_path),
                best_audio_paths=audio_paths,
            )
            matches_by_audio[audio_path].append(match)

    return {
        audio_path: rows_by_listed_path[_select_listed_path(table, audio_path, matches)]
        for audio_path, matches in matches_by_audio.items()
    }


def _select_listed_path(table: Path, audio_path: Path, matches: list[_FileMatch]) -> PurePosixPath:
    """Return the best match. The others are files from sites whose audio is not present."""
    max_count = max(match.shared_directory_count for match in matches)
    best, *tied = [match for match in matches if match.shared_directory_count == max_count]
    if tied:
        raise ArudError(
            f"{audio_path}: could be either {best.listed_path} or {tied[0].listed_path} of "
            f"{table}; put it in a directory named as it is there"
        )
    if _has_multiple_directories(best.best_audio_paths):
        subject = f"{table}: its rows for {best.listed_path}"
        raise _build_ambiguity_error(subject, best.best_audio_paths)
    return best.listed_path


def _select_closest_audio(
    table: Path, listed_path: PurePath, audio_paths: list[Path]
) -> list[Path]:
    """Return those `audio_paths` that best match `listed_path`, and are then closest to `table`."""
    ranks = {
        path: (_count_shared_directories(listed_path, path), _compute_proximity(table, path))
        for path in audio_paths
    }
    max_rank = max(ranks.values(), default=None)
    return [path for path in audio_paths if ranks[path] == max_rank]


def _count_shared_directories(listed_path: PurePath, audio_path: Path) -> int:
    """Count equal directory names from the innermost, since drives and home directories differ."""
    listed_names = reversed(listed_path.parent.parts)
    actual_names = reversed(audio_path.absolute().parent.parts)
    count = 0
    for listed_name, actual_name in zip(listed_names, actual_names, strict=False):
        if listed_name != actual_name.lower():
            break
        count += 1
    return count


def _compute_proximity(table: Path, audio_path: Path) -> _Proximity:
    return _Proximity(
        is_same_directory=table.parent == audio_path.parent,
        shared_name_count=len(set(table.parent.parts) & set(audio_path.parent.parts)),
    )


def _has_multiple_directories(paths: list[Path]) -> bool:
    return len({path.parent for path in paths}) > 1


def _build_ambiguity_error(subject: str, audio_paths: list[Path]) -> ArudError:
    return ArudError(
        f"{subject} could be for {audio_paths[0]} or {audio_paths[-1]}; "
        'put the table beside its recordings, or give it a "Begin Path" column'
    )
