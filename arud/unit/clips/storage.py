"""The clip files in a state directory, under a quota.

Eviction deletes the clips of the lowest retention priority first, and the oldest of those. Only a
few numbers for each day are held in memory; a day's files are listed when it is due for eviction.

    clips/DAY/NAME          the clips, in a directory for each UTC day
    clip-index/DAY.txt      a line "PRIORITY PATH" for each clip with a raised priority
    clip-index/sizes.json   the size of each day's directory

A clip is identified by its path relative to the state directory.
"""

import os
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from enum import IntEnum
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, RootModel, ValidationError

from arud.fileio import replace_atomically

_CLIP_DIRECTORY = "clips"
_INDEX_DIRECTORY = "clip-index"
_RARE_CLIPS_PER_DAY_LIMIT = 10  # a taxon with this many clips in a day is not treated as rare


class RetentionPriority(IntEnum):
    """How long a clip is kept in preference to others. The values are stored."""

    COMMON = 0
    BEST = 1  # among the best of its taxon on its night
    PROTECTED = 2  # of a rare taxon, or requested by the hub
    UNSENT = 3  # queued for upload


_STORED_PRIORITIES = {"1": RetentionPriority.BEST, "2": RetentionPriority.PROTECTED}


def format_audio_path(unit: str, timestamp: datetime, with_milliseconds: bool = False) -> str:
    """Return "DAY/STEM" for an audio file at a UTC `timestamp`, with the stem as Vesper has it."""
    stem = f"{unit}_{timestamp:%Y-%m-%d_%H.%M.%S}"
    if with_milliseconds:
        stem += f".{timestamp.microsecond // 1000:03}"
    return f"{timestamp:%Y-%m-%d}/{stem}_Z"


def format_clip_path(unit: str, timestamp: datetime, label: str, suffix: str) -> str:
    """Return the path of a call's clip, relative to the state directory."""
    audio_path = format_audio_path(unit, timestamp, with_milliseconds=True)
    return f"{_CLIP_DIRECTORY}/{audio_path}_{label}{suffix}"


def get_clip_day(clip_path: str) -> str:
    """Return the UTC day of a clip, as YYYY-MM-DD."""
    return Path(clip_path).parent.name


def read_priorities(state_directory: Path, day: str) -> dict[str, RetentionPriority]:
    """Return the stored priorities of a day's clips by path, skipping invalid lines."""
    try:
        text = _get_priorities_path(state_directory, day).read_text("utf-8", errors="replace")
    except OSError:
        return {}
    priorities: dict[str, RetentionPriority] = {}
    for line in text.splitlines():
        value, _, clip_path = line.partition(" ")
        if value in _STORED_PRIORITIES:
            previous = priorities.get(clip_path, RetentionPriority.COMMON)
            priorities[clip_path] = max(previous, _STORED_PRIORITIES[value])
    return priorities


class ClipStorage:
    """Writes and evicts clip files. It is thread-safe.

    Attributes:
        pending_paths: Clips that have been scheduled, but not yet screened for speech and written.
        is_rare_label: Returns whether a taxon is rare at this site in this season.
    """

    def __init__(self, state_directory: Path) -> None:
        self.pending_paths: frozenset[str] = frozenset()
        self.is_rare_label: Callable[[str], bool] = lambda label: False
        self._state_directory = state_directory
        self._clip_directory = state_directory / _CLIP_DIRECTORY
        self._lock = threading.RLock()
        self._sizes = _SizeIndex(
            self._clip_directory, state_directory / _INDEX_DIRECTORY / "sizes.json"
        )
        self._pinned_paths: dict[RetentionPriority, frozenset[str]] = {
            RetentionPriority.BEST: frozenset(),
            RetentionPriority.UNSENT: frozenset(),
        }
        # The next clips to evict, which are all of one day and one priority.
        self._eviction_queue: deque[str] = deque()
        self._queue_priority = RetentionPriority.COMMON
        self._min_priority_by_day: dict[str, RetentionPriority] = {}  # cached lower bounds

    @property
    def size_mb(self) -> float:
        """The total size of the clips."""
        with self._lock:
            return sum(entry.size_bytes for entry in self._sizes.days.values()) / 1e6

    def has_clip(self, clip_path: str | None) -> bool:
        """Return whether the file exists."""
        if not clip_path:
            return False
        return os.access(self._state_directory / clip_path, os.F_OK)

    def add_clip(self, clip_path: str, content: bytes) -> None:
        """Write a clip atomically. Raises `OSError` on failure."""
        path = self._state_directory / clip_path
        with self._lock:
            with self._sizes.update_day(path.parent.name) as entry:
                path.parent.mkdir(parents=True, exist_ok=True)
                with replace_atomically(path) as temporary_path:
                    temporary_path.write_bytes(content)
                entry.size_bytes += len(content)
            self._invalidate_eviction_order(clip_path)

    def raise_priority(self, clip_path: str, priority: RetentionPriority) -> None:
        """Give a clip at least `priority` for as long as it exists."""
        path = _get_priorities_path(self._state_directory, get_clip_day(clip_path))
        with self._lock:
            if clip_path in self._eviction_queue:
                self._eviction_queue.remove(clip_path)
            with suppress(OSError):
                path.parent.mkdir(exist_ok=True)
                with path.open("a", encoding="utf-8") as file:
                    # The newline comes first, so a line truncated by a power cut corrupts no other.
                    file.write(f"\n{priority:d} {clip_path}")

    def pin_clips(
        self,
        clip_paths: frozenset[str],
        priority: Literal[RetentionPriority.BEST, RetentionPriority.UNSENT],
    ) -> None:
        """Give clips `priority` in memory, replacing the set that was pinned at that priority."""
        with self._lock:
            for clip_path in self._pinned_paths[priority] - clip_paths:
                self._invalidate_eviction_order(clip_path)
            self._pinned_paths[priority] = clip_paths

    def enforce_quota(self, quota_mb: float) -> None:
        """Evict clips until their total size is within `quota_mb`, or none can be deleted."""
        while self._is_over_quota(quota_mb):
            if self.evict_clip() is None:
                return

    def evict_clip(self) -> RetentionPriority | None:
        """Delete one clip and return its priority, or None if none can be deleted."""
        with self._lock:
            while self._eviction_queue or self._fill_eviction_queue():
                clip_path = self._eviction_queue.popleft()
                if self._get_pinned_priority(clip_path) > self._queue_priority:
                    continue
                if not self._delete_clip(clip_path):
                    return None
                return self._queue_priority
            return None

    def save_index(self) -> None:
        """Save the size of each day, so that the next start need not measure every file."""
        with self._lock:
            self._sizes.save()

    def _is_over_quota(self, quota_mb: float) -> bool:
        with self._lock:
            if self.size_mb > quota_mb and not self._eviction_queue:
                self._sizes.refresh_days()  # a user may have deleted files
            return self.size_mb > quota_mb

    def _invalidate_eviction_order(self, clip_path: str) -> None:
        """Allow for a clip whose priority may now be the lowest of its day."""
        self._min_priority_by_day.pop(get_clip_day(clip_path), None)
        if self._queue_priority > RetentionPriority.COMMON:
            self._eviction_queue.clear()

    def _fill_eviction_queue(self) -> bool:
        """Queue the oldest day's clips of the lowest priority. Return False if there are none."""
        has_cleared_cache = False
        while self._sizes.days:
            lower_bound, day = min(
                (self._min_priority_by_day.get(day, RetentionPriority.COMMON), day)
                for day in self._sizes.days
            )
            if lower_bound > RetentionPriority.BEST and not has_cleared_cache:
                self._min_priority_by_day.clear()  # a taxon may no longer be rare
                has_cleared_cache = True
                continue

            priorities = self._compute_priorities(day)
            if not priorities:
                self._remove_day(day)
                continue
            min_priority = min(priorities.values())
            if min_priority > lower_bound:
                self._min_priority_by_day[day] = min_priority
                continue

            clip_paths = [path for path, priority in priorities.items() if priority == min_priority]
            self._eviction_queue = deque(sorted(clip_paths))
            self._queue_priority = min_priority
            return True
        return False

    def _compute_priorities(self, day: str) -> dict[str, RetentionPriority]:
        """Return the priority of each existing clip of `day`, by path."""
        labels_by_path = {
            f"{_CLIP_DIRECTORY}/{day}/{entry.name}": _parse_clip_label(entry.name)
            for entry in _scan_directory(self._clip_directory / day)
            if entry.is_file()
        }
        # This covers rare clips with no stored priority. The limit is needed because every taxon
        # is rare early in a season.
        rare_labels = {
            label
            for label, clip_count in Counter(labels_by_path.values()).items()
            if clip_count < _RARE_CLIPS_PER_DAY_LIMIT and self.is_rare_label(label)
        }
        stored_priorities = read_priorities(self._state_directory, day)
        priorities = {}
        for clip_path, label in labels_by_path.items():
            priority = stored_priorities.get(clip_path, RetentionPriority.COMMON)
            if label in rare_labels:
                priority = RetentionPriority.PROTECTED
            priorities[clip_path] = max(priority, self._get_pinned_priority(clip_path))
        return priorities

    def _get_pinned_priority(self, clip_path: str) -> RetentionPriority:
        pinned = self._pinned_paths
        priorities = [priority for priority in pinned if clip_path in pinned[priority]]
        return max(priorities, default=RetentionPriority.COMMON)

    def _delete_clip(self, clip_path: str) -> bool:
        path = self._state_directory / clip_path
        try:
            with self._sizes.update_day(path.parent.name) as entry:
                size_bytes = path.stat().st_size
                path.unlink()
                entry.size_bytes -= size_bytes
        except FileNotFoundError:
            self._eviction_queue.clear()  # a user has deleted files, so the queue is stale
        except OSError:
            return False
        return True

    def _remove_day(self, day: str) -> None:
        del self._sizes.days[day]
        self._min_priority_by_day.pop(day, None)
        with suppress(OSError):
            _get_priorities_path(self._state_directory, day).unlink(missing_ok=True)
            (self._clip_directory / day).rmdir()


class _DaySize(BaseModel, serialize_by_alias=True, defer_build=True):
    """An entry of sizes.json. The aliases are the stored keys."""

    size_bytes: int = Field(default=0, alias="bytes")
    mtime_ns: int = Field(default=0, alias="changed_ns")  # of the directory, when it was measured


class _SizesFile(RootModel[dict[str, _DaySize]], defer_build=True):
    """The content of sizes.json."""


class _SizeIndex:
    """The size of each day's directory, which is measured again if its mtime has changed."""

    def __init__(self, clip_directory: Path, index_path: Path) -> None:
        self._clip_directory = clip_directory
        self._index_path = index_path
        self.days: dict[str, _DaySize] = {}
        with suppress(OSError, ValidationError):
            self.days = _SizesFile.model_validate_json(index_path.read_bytes()).root
        self.refresh_days()

    def refresh_days(self) -> None:
        """Drop the days that no longer exist, and measure those that are new or have changed."""
        entries = _scan_directory(self._clip_directory)
        existing_days = {entry.name for entry in entries if entry.is_dir()}
        for day in set(self.days) - existing_days:
            del self.days[day]
        for day in existing_days:
            self._refresh_day(day)

    @contextmanager
    def update_day(self, day: str) -> Iterator[_DaySize]:
        """Yield the entry of `day`; the caller adds or deletes a file, and adjusts its size."""
        if day not in self.days:
            self.save()  # so that after a crash only the latest days need to be measured
        entry = self._refresh_day(day)
        yield entry
        entry.mtime_ns = self._get_mtime_ns(day)

    def save(self) -> None:
        """Write sizes.json, ignoring errors."""
        if not self.days:
            return
        with suppress(OSError, ValueError):
            self._index_path.parent.mkdir(exist_ok=True)
            with replace_atomically(self._index_path) as temporary_path:
                temporary_path.write_bytes(_SizesFile(self.days).model_dump_json().encode())

    def _refresh_day(self, day: str) -> _DaySize:
        mtime_ns = self._get_mtime_ns(day)
        if day not in self.days or self.days[day].mtime_ns != mtime_ns:
            size_bytes = 0
            for file in _scan_directory(self._clip_directory / day):
                with suppress(OSError):
                    size_bytes += file.stat().st_size
            self.days[day] = _DaySize(bytes=size_bytes, changed_ns=mtime_ns)
        return self.days[day]

    def _get_mtime_ns(self, day: str) -> int:
        try:
            return (self._clip_directory / day).stat().st_mtime_ns
        except OSError:
            return 0


def _get_priorities_path(state_directory: Path, day: str) -> Path:
    return state_directory / _INDEX_DIRECTORY / f"{day}.txt"


def _parse_clip_label(file_name: str) -> str:
    return file_name.rpartition("_Z_")[2].rpartition(".")[0]


def _scan_directory(directory: Path) -> Iterator[os.DirEntry[str]]:
    """Yield a directory's entries; none if it cannot be read."""
    with suppress(OSError), os.scandir(directory) as entries:
        yield from entries
