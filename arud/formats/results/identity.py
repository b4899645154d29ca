"""Decides which earlier recording each recording is, for `arud detect` and for the hub alike.

A recording is identified by its audio, whatever its site, name or directory. Equal audio does not
always suffice: silent files all match, and one clip can be saved under several dates.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from pathlib import PurePath
from typing import NamedTuple, Self

from pydantic import TypeAdapter

from arud.formats.results.records import ResultRecord

SILENT_CHECKSUM = 0  # of a window whose samples are all equal
START_TOLERANCE_S = 1  # between two files that one recorder dates alike


class RecordingIdentity(NamedTuple):
    """The evidence that identifies a recording. It is stored as a JSON array, in this order.

    Attributes:
        id: The id of its record; empty if it has none.
        path: The last known path of the audio; empty if it is unknown.
        channel: The channel that was analysed.
        fingerprint: Stands for the audio and the start wherever one side has no `checksums`.
        serial: The recorder's serial number.
        site: The site's name.
        checksums: Checksums of windows of the audio.
        stated_start: The start on the recorder's own clock; empty if the file is undated.
        sample_count: The length of the audio.
        utc_s: The corrected start, if it is known.
    """

    id: str
    path: str
    channel: int
    fingerprint: str
    serial: str | None = None
    site: str | None = None
    checksums: tuple[int, ...] = ()
    stated_start: str = ""
    sample_count: int = 0
    utc_s: float | None = None

    @classmethod
    def from_record(cls, record: ResultRecord) -> Self:
        """Build the identity of a record whose analysis is complete."""
        recording = record.recording
        assert recording
        return cls(
            id=recording.id,
            path=recording.path,
            channel=recording.channel,
            fingerprint=recording.fingerprint,
            serial=recording.serial,
            site=recording.site,
            checksums=record.outputs.audio_checksums,
            stated_start=record.outputs.stated_start,
            sample_count=record.outputs.sample_count,
            utc_s=recording.start_s if recording.clock == "utc" else None,
        )

    @property
    def is_silent(self) -> bool:
        """Whether every window is constant."""
        return set(self.checksums) == {SILENT_CHECKSUM}

    @property
    def stem(self) -> str:
        """The file's name without its suffix."""
        return PurePath(self.path).stem

    @property
    def directory(self) -> PurePath:
        """The directory of the file."""
        return PurePath(self.path).parent

    def has_same_audio(self, other: RecordingIdentity) -> bool:
        """Return whether the audio is equal, up to the end of the shorter recording."""
        if self.checksums and other.checksums:
            return is_same_audio(self.checksums, other.checksums)
        return self.fingerprint == other.fingerprint


def parse_identity(values: object) -> RecordingIdentity:
    """Build an identity from its decoded JSON array. Raise ValueError if that is invalid."""
    return _get_identity_adapter().validate_python(values)


def is_same_audio(first_checksums: Sequence[int], second_checksums: Sequence[int]) -> bool:
    """Return whether the checksums are equal, up to the end of the shorter sequence."""
    pairs = zip(first_checksums, second_checksums, strict=False)
    return all(first == second for first, second in pairs)


def is_name_conflict(first: str | None, second: str | None) -> bool:
    """Return whether two site names or serials are both known and differ, ignoring case."""
    return bool(first and second and first.casefold() != second.casefold())


def match_identities(
    new: Sequence[RecordingIdentity], old: Sequence[RecordingIdentity], *, across_directories: bool
) -> dict[int, int]:
    """Return the index in `old` of each recording of `new` that has one, by its own index.

    No recording is matched twice, so those that either side holds apart stay apart.

    Args:
        across_directories: False if `new` are files about to be added to the results directory
            that holds `old`, and true if they are the records of any results directory.
    """
    return _Matcher(new, old, across_directories).match_all()


type _KeyFunction = Callable[[RecordingIdentity], Iterable[Hashable]]
type _Predicate = Callable[[RecordingIdentity, RecordingIdentity], bool]


class _Matcher:
    """Applies the rules in order of the strength of their evidence."""

    def __init__(
        self,
        new: Sequence[RecordingIdentity],
        old: Sequence[RecordingIdentity],
        across_directories: bool,
    ) -> None:
        self._new = new
        self._old = old
        self._across_directories = across_directories
        self._new_by_path = {(identity.path, identity.channel): identity for identity in new}
        self._old_by_path = {(identity.path, identity.channel): identity for identity in old}
        self._matches: dict[int, int] = {}
        # A silent file has no evidence of its own, so it changes only as an audible one has.
        self._site_changes: set[tuple[str | None, str | None]] = set()
        self._directories_with_renames: set[PurePath] = set()

    def match_all(self) -> dict[int, int]:
        self._apply_rule(_get_id_keys, _get_id_keys, lambda new, old: True)
        self._apply_rule(_get_path_keys, _get_path_keys, self._is_same_file)
        self._apply_rule(_get_new_start_keys, _get_old_start_keys, self._is_moved_or_copied)
        self._apply_rule(self._get_new_audio_keys, _get_audio_keys, self._is_renamed)
        self._apply_rule(_get_new_serial_keys, _get_old_serial_keys, self._is_edited)
        return self._matches

    def _apply_rule(
        self, get_new_keys: _KeyFunction, get_old_keys: _KeyFunction, is_match: _Predicate
    ) -> None:
        """Match the unmatched recordings that share a key and satisfy `is_match`."""
        matched_indices = set(self._matches.values())
        old_indices_by_key = defaultdict(list)
        for old_index, old in enumerate(self._old):
            if old_index not in matched_indices:
                for key in get_old_keys(old):
                    old_indices_by_key[old.channel, key].append(old_index)
        if not old_indices_by_key:
            return

        unmatched = [pair for pair in enumerate(self._new) if pair[0] not in self._matches]
        for new_index, new in sorted(unmatched, key=lambda pair: pair[1].is_silent):
            candidate_indices = (
                old_index
                for key in get_new_keys(new)
                for old_index in old_indices_by_key.get((new.channel, key), ())
            )
            for old_index in candidate_indices:
                old = self._old[old_index]
                if old_index not in matched_indices and is_match(new, old):
                    self._record_match(new_index, old_index)
                    matched_indices.add(old_index)
                    break

    def _record_match(self, new_index: int, old_index: int) -> None:
        new, old = self._new[new_index], self._old[old_index]
        self._matches[new_index] = old_index
        self._site_changes.add((old.site, new.site))
        if old.stated_start and new.stated_start != old.stated_start:
            self._directories_with_renames.add(new.directory)

    def _is_same_file(self, new: RecordingIdentity, old: RecordingIdentity) -> bool:
        is_redated = bool(old.stated_start) and new.stated_start != old.stated_start
        return self._may_be_same_audio(new, old) and not (new.is_silent and is_redated)

    def _is_moved_or_copied(self, new: RecordingIdentity, old: RecordingIdentity) -> bool:
        """Compare two recordings with the same start, or undated ones with the same name."""
        if not self._may_be_same_audio(new, old):
            return False
        if (new.serial and old.serial) or not self._do_both_exist(new, old):
            return True
        if new.is_silent:
            return False
        # One results directory holds two existing files apart if they were given different sites.
        is_copy = self._across_directories and new.stem == old.stem
        return is_copy or not is_name_conflict(new.site, old.site)

    def _is_renamed(self, new: RecordingIdentity, old: RecordingIdentity) -> bool:
        """Compare two recordings with the same audio throughout, and different starts."""
        return self._may_be_same_audio(new, old) and not self._do_both_exist(new, old)

    def _is_edited(self, new: RecordingIdentity, old: RecordingIdentity) -> bool:
        """Compare two recordings with the same serial and start, one of which may be filtered."""
        if is_name_conflict(new.site, old.site):
            return False
        if new.stated_start and (new.stated_start, new.stem) == (old.stated_start, old.stem):
            return True
        if new.utc_s is None or old.utc_s is None:
            return False
        return abs(new.utc_s - old.utc_s) <= START_TOLERANCE_S

    def _may_be_same_audio(self, new: RecordingIdentity, old: RecordingIdentity) -> bool:
        if is_name_conflict(new.serial, old.serial) or not new.has_same_audio(old):
            return False
        if new.is_silent and is_name_conflict(new.site, old.site):
            return (old.site, new.site) in self._site_changes
        return True

    def _do_both_exist(self, new: RecordingIdentity, old: RecordingIdentity) -> bool:
        if self._across_directories and not _is_at_path(new, self._old_by_path):
            return False
        return _is_at_path(old, self._new_by_path)

    def _get_new_audio_keys(self, new: RecordingIdentity) -> list[Hashable]:
        if new.is_silent and new.directory not in self._directories_with_renames:
            return []
        return _get_audio_keys(new)


def _is_at_path(
    identity: RecordingIdentity, others_by_path: dict[tuple[str, int], RecordingIdentity]
) -> bool:
    """Return whether the recording's path exists, and is not known to hold other audio."""
    other = others_by_path.get((identity.path, identity.channel))
    if other and not other.has_same_audio(identity):
        return False
    return os.access(identity.path, os.F_OK)


def _get_id_keys(identity: RecordingIdentity) -> list[Hashable]:
    return [identity.id] if identity.id else []


def _get_path_keys(identity: RecordingIdentity) -> list[Hashable]:
    return [identity.path]


def _get_new_start_keys(new: RecordingIdentity) -> list[Hashable]:
    opening = new.checksums[:1]
    return [(opening, new.stated_start), (opening, new.stem), new.fingerprint]


def _get_old_start_keys(old: RecordingIdentity) -> list[Hashable]:
    if not old.checksums:
        return [old.fingerprint]
    return [(old.checksums[:1], old.stated_start or old.stem)]


def _get_audio_keys(identity: RecordingIdentity) -> list[Hashable]:
    if not identity.checksums:
        return []
    directory = identity.directory if identity.is_silent else None
    return [(identity.checksums, identity.sample_count, directory)]


def _get_new_serial_keys(new: RecordingIdentity) -> list[Hashable]:
    keys = _get_old_serial_keys(new)
    if new.serial and new.utc_s is not None:
        keys += [(new.serial, new.utc_s // START_TOLERANCE_S + step) for step in (-1, 1)]
    return keys


def _get_old_serial_keys(old: RecordingIdentity) -> list[Hashable]:
    keys: list[Hashable] = []
    if old.serial and old.stated_start:
        keys.append((old.serial, old.stated_start))
    if old.serial and old.utc_s is not None:
        keys.append((old.serial, old.utc_s // START_TOLERANCE_S))
    return keys


@cache
def _get_identity_adapter() -> TypeAdapter[RecordingIdentity]:
    return TypeAdapter(RecordingIdentity)
