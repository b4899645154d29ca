"""Uploads the clips that were selected or requested, within a daily quota.

Each clip gets a sequence number when it is first sent, so that a hub can detect a lost clip and
request it again.
"""

import threading
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from arud.domain.clips import NO_CLIP_DESCRIPTIONS, NoClipReason
from arud.errors import ArudError
from arud.protocol.messages import MAX_RANGES, ClipMessage, build_topic
from arud.protocol.ranges import SeqRange, find_missing_ranges
from arud.unit.clips.selection import SelectedClip
from arud.unit.clips.storage import ClipStorage, RetentionPriority
from arud.unit.journal.clip_repository import (
    assign_clip_number,
    create_clip_loader,
    find_numbered_clips,
    get_no_clip_reason,
    get_recently_uploaded_call_ids,
    mark_clip_sent,
)
from arud.unit.journal.database import JournalDatabase
from arud.unit.journal.repository import find_peak
from arud.unit.journal.rows import Journal, NumberedClip, StoredPeak
from arud.unit.journal.store import JournalStore
from arud.unit.uplink.clip_queue import MAX_CLIPS_PER_PRIORITY, ClipQueue, Priority, get_priority
from arud.unit.uplink.outbox import OutboundMessage
from arud.unit.uplink.quota import UsageCounter

_QUEUE_METADATA_KEY = "clip_upload"
# Shares of the daily quota. The remainder is reserved for requested clips and rare taxa.
_SAMPLE_FRACTION = 0.3
_BEST_FRACTION = 0.5
_RESERVE_RELEASE_S = 600  # this long before the day ends, any clip may use the reserve
_TYPICAL_CLIP_BYTES = 35_000
_UPLOAD_DISABLED = "this unit's file does not allow it: set remote.clips_mb_per_day there"


class ClipUnavailableError(ArudError):
    """A requested call exists, but has no clip."""

    def __init__(self, call_id: str, reason: NoClipReason) -> None:
        super().__init__(f"there is no clip of {call_id}: {NO_CLIP_DESCRIPTIONS[reason]}")
        self.reason = reason


class _StoredCall(NamedTuple):
    database_id: str
    peak: StoredPeak


class ClipUploader:
    """The upload queue and its quota. All methods are thread-safe.

    Attributes:
        daily_limit_bytes: The quota. 0 disables uploads.
        listening_hours_per_day: The number of hours over which the random sample is spread.
        usage_counters: The counters whose periods the caller must keep up to date.
    """

    def __init__(self, store: JournalStore, clip_storage: ClipStorage) -> None:
        self.daily_limit_bytes = 0.0
        self.listening_hours_per_day = 24
        self._store = store
        self._clip_storage = clip_storage
        self._lock = threading.RLock()
        self._total_usage = UsageCounter(store, "clip_bytes", "day")
        self._best_usage = UsageCounter(store, "best_clip_bytes", "day")
        self.usage_counters = (self._total_usage, self._best_usage)
        self._queue: ClipQueue = store.get_metadata(_QUEUE_METADATA_KEY, ClipQueue) or ClipQueue()
        self._blocked_clip_bytes = 0  # the size of the next clip, if it exceeded today's remainder
        self._in_flight: NumberedClip | None = None
        self._migrate_legacy_entries()
        self._protect_queued_clips()

    @property
    def samples_per_hour(self) -> float:
        """The size of the hourly random sample that fits its share of the quota."""
        sample_bytes = _SAMPLE_FRACTION * self.daily_limit_bytes
        return sample_bytes / _TYPICAL_CLIP_BYTES / self.listening_hours_per_day

    @property
    def has_sendable_clip(self) -> bool:
        return self._find_next_entry() is not None

    def enqueue_clips(self, selections: list[SelectedClip]) -> None:
        """Queue selected clips. One that was already sent is queued only to deliver its weight."""
        if not selections or not self.daily_limit_bytes:
            return
        with self._lock:
            sent_call_ids = self._store.read(get_recently_uploaded_call_ids) or set()
            self._queue.add_selections(
                selection
                for selection in selections
                if selection.weight or selection.call_id not in sent_call_ids
            )
            self._save_queue()

    def request_clip(self, call_id: str) -> str:
        """Queue one call's clip, ahead of the clips that the unit selected.

        Returns:
            A warning for the requester if the clip may be delayed, or an empty string.

        Raises:
            ClipUnavailableError: If the call has no clip.
            ArudError: If the call is unknown, or its clip cannot be sent.
        """
        call = self._find_call(call_id)
        if call is None:
            raise ArudError(f"there is no clip of {call_id}: this card has no such call")
        path = str(call.peak.clip.path)
        is_pending = path in self._clip_storage.pending_paths
        if not is_pending and (
            reason := get_no_clip_reason(call.peak, self._store.state_directory)
        ):
            raise ClipUnavailableError(call_id, reason)
        # Even if it cannot be uploaded, it can be retrieved from the SD card later.
        self._clip_storage.raise_priority(path, RetentionPriority.PROTECTED)
        if not self.daily_limit_bytes:
            raise ArudError(_UPLOAD_DISABLED)
        clip = self._load_clip(call_id)
        if not clip and not is_pending:
            raise ClipUnavailableError(call_id, "failed")  # corrupted by a power cut
        if clip and len(clip.encode()) >= self.daily_limit_bytes:
            raise ArudError("the clip is larger than this unit's remote.clips_mb_per_day")
        request_count = self._enqueue_request(SelectedClip(call_id, path, "asked"))
        if is_pending:
            return "it will come unless the screen for speech, which has yet to hear it, drops it"
        expected_bytes = self._total_usage.used_bytes + request_count * _TYPICAL_CLIP_BYTES
        if expected_bytes >= self.daily_limit_bytes:
            return "today's budget for clips is spent, so it may come tomorrow"
        return ""

    def request_resend(self, journal_id: str, ranges: list[SeqRange]) -> list[SeqRange]:
        """Queue the clips with these sequence numbers again, subject to the quota.

        Returns:
            The parts of `ranges` that are no longer stored.
        """
        if not self.daily_limit_bytes:
            raise ArudError(_UPLOAD_DISABLED)
        requested = self._store.read_journal(
            journal_id, partial(find_numbered_clips, ranges=ranges)
        )
        available = [
            clip
            for clip in requested or []
            if self._clip_storage.has_clip(self._get_clip_path(clip.call_id))
        ]
        with self._lock:
            unique_clips = list(dict.fromkeys(self._queue.numbered + available))
            self._queue.numbered = unique_clips[:MAX_CLIPS_PER_PRIORITY]
            self._save_queue()
        available_ranges = [(clip.number, clip.number) for clip in available]
        missing_ranges = chain.from_iterable(
            find_missing_ranges(requested_range, available_ranges) for requested_range in ranges
        )
        return list(islice(missing_ranges, MAX_RANGES))

    def take_next_message(self) -> OutboundMessage | None:
        """Return the clip to send now. The same clip is returned until `mark_sent` is called."""
        with self._lock:
            while entry := self._find_next_entry():
                clip = self._load_clip(entry.call_id)
                size_bytes = len(clip.encode()) if clip else 0
                if clip is None or size_bytes >= self.daily_limit_bytes:
                    self._remove_entry(entry)
                elif self._total_usage.used_bytes + size_bytes >= self.daily_limit_bytes:
                    self._blocked_clip_bytes = size_bytes
                else:
                    self._blocked_clip_bytes = 0
                    self._total_usage.add_bytes(size_bytes)  # counted even if the link then fails
                    if isinstance(entry, SelectedClip):
                        entry = self._assign_number(entry, size_bytes)
                    self._in_flight = entry
                    return _build_message(clip, entry)
            return None

    def mark_sent(self) -> None:
        """Remove the clip in flight from the queue, once the broker has responded to it."""
        with self._lock:
            if clip := self._in_flight:
                self._store.write(lambda database: mark_clip_sent(database, clip))
                self._remove_entry(clip)
        for counter in self.usage_counters:
            counter.save()

    def _enqueue_request(self, selection: SelectedClip) -> int:
        """Queue a requested clip, and return its position among the requests, counting from 1."""
        with self._lock:
            queued_count = sum(queued.reason == "asked" for queued in self._queue.selections)
            if queued_count >= MAX_CLIPS_PER_PRIORITY:
                raise ArudError(
                    f"{queued_count} clips are already asked for; ask again once they come"
                )
            self._queue.add_selections([selection])
            self._save_queue(durable=True)
        return queued_count + 1

    def _get_allowed_priorities(self) -> set[Priority]:
        """Return the priorities whose share of today's quota is not yet used."""
        used_bytes, limit_bytes = self._total_usage.used_bytes, self.daily_limit_bytes
        if used_bytes + self._blocked_clip_bytes >= limit_bytes:
            return set()
        if self._total_usage.remaining_s < _RESERVE_RELEASE_S:
            return {"urgent", "best", "sample"}
        if used_bytes >= (_BEST_FRACTION + _SAMPLE_FRACTION) * limit_bytes:
            return {"urgent"}
        if self._best_usage.used_bytes >= _BEST_FRACTION * limit_bytes:
            return {"urgent", "sample"}
        return {"urgent", "best", "sample"}

    def _find_next_entry(self) -> SelectedClip | NumberedClip | None:
        """Return the first entry that the quota allows, preferring those that have a number."""
        allowed_priorities = self._get_allowed_priorities()
        for clip in self._queue.numbered:
            # A clip that is not urgent may be resent from any share but the reserve.
            priority: Priority = "sample" if clip.reason in ("best", "sample") else "urgent"
            if priority in allowed_priorities:
                return clip
        for selection in self._queue.selections:
            is_pending = selection.clip_path in self._clip_storage.pending_paths
            if not is_pending and get_priority(selection) in allowed_priorities:
                return selection
        return None

    def _assign_number(self, selection: SelectedClip, size_bytes: int) -> NumberedClip:
        """Give a clip its sequence number, and store the queue in the same durable transaction."""

        def write_number(database: JournalDatabase) -> ClipQueue:
            clip = assign_clip_number(
                database, selection.call_id, selection.weight, selection.reason
            )
            # This works on a copy, since the store may retry the transaction.
            queue = self._queue.model_copy(update={"numbered": [clip, *self._queue.numbered]})
            queue.remove_selection(selection)
            database.set_metadata(_QUEUE_METADATA_KEY, queue.to_metadata())
            return queue

        if get_priority(selection) == "best":
            self._best_usage.add_bytes(size_bytes)
        self._queue = self._store.write(write_number, durable=True)
        return self._queue.numbered[0]

    def _remove_entry(self, entry: SelectedClip | NumberedClip) -> None:
        if isinstance(entry, SelectedClip):
            self._queue.remove_selection(entry)
        else:
            self._queue.numbered = [clip for clip in self._queue.numbered if clip != entry]
        self._save_queue()

    def _save_queue(self, durable: bool = False) -> None:
        self._protect_queued_clips()
        self._store.set_metadata(_QUEUE_METADATA_KEY, self._queue.to_metadata(), durable)

    def _protect_queued_clips(self) -> None:
        """Make the queued clips the last to be evicted from the disk."""
        paths = [self._get_clip_path(clip.call_id) for clip in self._queue.numbered]
        paths += [selection.clip_path for selection in self._queue.selections]
        self._clip_storage.pin_clips(frozenset(paths), RetentionPriority.UNSENT)

    def _migrate_legacy_entries(self) -> None:
        """Convert a queue that release 0.1.0 stored, in which a requested clip has no weight."""
        selections = []
        for journal_id, call_number, weight in self._queue.legacy_entries:
            call_id = f"{journal_id}-{call_number}"
            path = self._get_clip_path(call_id)
            selections.append(
                SelectedClip(call_id, path, "sample" if weight else "asked", 0, weight)
            )
        self._queue.legacy_entries = []
        self._queue.add_selections(selections)

    def _get_clip_path(self, call_id: str) -> str:
        """Return the path within the state directory, or an empty string if there is no clip."""
        call = self._find_call(call_id)
        if call is None:
            return ""
        return call.peak.clip.path or ""

    def _load_clip(self, call_id: str) -> ClipMessage | None:
        call = self._find_call(call_id)
        if call is None:
            return None
        loader = self._store.read(
            lambda database: create_clip_loader(database, call.peak), call.database_id
        )
        if loader is None:
            return None
        return loader.load_message(self._store.state_directory)

    def _find_call(self, call_id: str) -> _StoredCall | None:
        journal_id, _, call_number = call_id.rpartition("-")
        if not call_number.isdecimal():
            return None

        def find_in_journal(database: JournalDatabase, journal: Journal) -> _StoredCall | None:
            peak = find_peak(database, journal, int(call_number))
            return _StoredCall(database_id=database.id, peak=peak) if peak else None

        return self._store.read_journal(journal_id, find_in_journal)


def _build_message(clip: ClipMessage, entry: NumberedClip) -> OutboundMessage:
    fields = {
        "journal": entry.journal_id,
        "number": entry.number,
        "weight": entry.weight,
        "reason": entry.reason,
    }
    payload = clip.model_copy(update=fields).encode()
    return OutboundMessage(build_topic(clip.unit, "clip"), payload, kind="clip")
