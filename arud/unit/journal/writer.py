"""Buffers a unit's spans and peaks, timestamps them, and decides when to write them."""

import math
from dataclasses import replace

from arud.detection.pipeline import MonitoredBlock
from arud.domain.clips import NoClipReason
from arud.domain.effort import OFF_SCHEDULE, Span
from arud.domain.sensitivity import LevelMeasurement
from arud.domain.time import floor_to_hour
from arud.protocol.messages import Provenance
from arud.unit.journal.clip_repository import mark_clips_unwritten
from arud.unit.journal.database import JournalDatabase
from arud.unit.journal.message_builder import (
    build_all_messages,
    build_detection_messages,
    build_digest_messages,
    finalize_journal,
)
from arud.unit.journal.repository import (
    append_measurements,
    append_records,
    finalize_timestamps,
    load_latest_provenance,
    save_provenance,
)
from arud.unit.journal.rows import ClockTrust, NewPeak, RecordStamp
from arud.unit.journal.store import JournalStore
from arud.unit.system.clock import Clock

COMMIT_INTERVAL_S = 4  # the maximum listening time that a crash can lose
CLOCK_SYNC_TIMEOUT_S = 120  # after this long connected to the broker, no sync is expected
_OFF_SCHEDULE_COMMIT_INTERVAL_S = 60
_DIGEST_DELAY_S = 5  # after the end of an hour, so that its last calls are detected


class JournalWriter:
    """Records every second of a unit's time, as listening time or as a gap.

    Records are committed to the journal every few seconds. Less often, they are serialized into
    outbound messages, in a durable transaction.

    Attributes:
        recorded_until_s: The monotonic time at which the last span ends.
        stamp: The clock offset, clock trust and settings that apply to buffered records.
    """

    def __init__(self, store: JournalStore, clock: Clock, provenance: Provenance) -> None:
        self._store = store
        self._clock = clock
        self.recorded_until_s = clock.get_monotonic_s()
        self._spans: list[Span] = []
        self._peaks: list[NewPeak] = []
        self._measurements: list[LevelMeasurement] = []
        self._unwritten_clips: dict[str, NoClipReason] = {}
        self._last_commit_s = self.recorded_until_s
        self._last_batch_s = self.recorded_until_s
        self._has_unserialized_calls = False  # committed, but not yet in a message

        reading = clock.read()
        trust = ClockTrust.TRUSTED if reading.is_trusted else ClockTrust.PENDING
        self.stamp = RecordStamp(reading.boot_id, reading.offset_s, trust, provenance)
        self._last_batch_hour_s = self._get_open_hour_s()
        store.write(self._open_journal, durable=True)
        store.claim_journal()

    @property
    def utc_s(self) -> float:
        """`recorded_until_s` according to the system clock, which may be wrong."""
        return self.recorded_until_s + self.stamp.offset_s

    @property
    def trusted_utc_s(self) -> float | None:
        """`utc_s`, or None if the clock is not trusted."""
        if self.stamp.trust != ClockTrust.TRUSTED:
            return None
        return self.utc_s

    def record_block(self, end_s: float, block: MonitoredBlock) -> None:
        """Attribute all unrecorded time before the monotonic time `end_s` to `block`."""
        start_s = self.recorded_until_s
        if end_s > start_s:
            self._spans.append(block.to_span(start_s, end_s - start_s))
            self.recorded_until_s = end_s

    def record_gap(self, end_s: float, reason: str) -> None:
        """Record all unrecorded time before the monotonic time `end_s` as a gap."""
        start_s = self.recorded_until_s
        if end_s > start_s:
            self._spans.append(Span(start_s=start_s, duration_s=end_s - start_s, gap=reason))
            self.recorded_until_s = end_s

    def record_peak(self, peak: NewPeak) -> None:
        """Buffer a peak for the next commit."""
        self._peaks.append(peak)

    def record_measurement(self, measurement: LevelMeasurement) -> None:
        """Buffer a measurement of the audio that was last recorded."""
        self._measurements.append(measurement)

    def record_unwritten_clips(self, reasons_by_path: dict[str, NoClipReason]) -> None:
        """Record why clips that were requested have not been written."""
        self._unwritten_clips |= reasons_by_path

    def end_batch(self) -> None:
        """Make the next `flush_if_due` serialize pending calls, whatever the batch interval."""
        self._last_batch_s = -math.inf

    def change_settings(self, provenance: Provenance) -> None:
        """Commit buffered records under the old settings, and use `provenance` from now on."""
        self._commit_records()
        self.stamp = replace(self.stamp, provenance=provenance)

    def flush_if_due(self, connected_s: float, batch_s: float) -> bool:
        """Commit buffered records, and serialize messages, if either is due.

        Args:
            connected_s: How long the unit has been connected to the broker.
            batch_s: Minimum interval between batches of calls.

        Returns:
            Whether there may be new messages to publish.
        """
        has_clock_changed = self._update_clock_state(connected_s)
        is_batch_due = has_clock_changed or self._is_batch_due(batch_s)
        should_serialize = is_batch_due and self.stamp.trust != ClockTrust.PENDING
        if should_serialize or self._is_commit_due():
            self._commit_records(should_serialize)
        return should_serialize

    def close(self) -> None:
        """Commit and serialize all remaining records."""
        self._update_clock_state(connected_s=0)
        self._commit_records()
        self._serialize_all_records()

    def _is_batch_due(self, batch_s: float) -> bool:
        if self._get_open_hour_s() != self._last_batch_hour_s:
            return True
        has_calls = self._has_unserialized_calls or self._has_buffered_calls()
        return has_calls and self.recorded_until_s - self._last_batch_s >= batch_s

    def _is_commit_due(self) -> bool:
        if self._unwritten_clips or self._has_buffered_calls():
            return True
        interval_s = COMMIT_INTERVAL_S
        if self._spans and self._spans[0].gap == self._spans[-1].gap == OFF_SCHEDULE:
            interval_s = _OFF_SCHEDULE_COMMIT_INTERVAL_S
        return self.recorded_until_s - self._last_commit_s >= interval_s

    def _update_clock_state(self, connected_s: float) -> bool:
        """Read the clock into `stamp`, and return whether its offset or trust has changed."""
        reading = self._clock.read()
        if reading.is_trusted:
            trust = ClockTrust.TRUSTED
        elif connected_s >= CLOCK_SYNC_TIMEOUT_S:
            trust = ClockTrust.UNTRUSTED
        else:
            trust = ClockTrust.PENDING
        if reading.offset_s == self.stamp.offset_s and trust == self.stamp.trust:
            return False

        self._commit_records()
        self.stamp = replace(self.stamp, offset_s=reading.offset_s, trust=trust)
        self._store.write(self._finalize_timestamps)
        if trust == ClockTrust.PENDING:
            # Otherwise the hour before the clock stepped would wait for the next sync.
            self._serialize_all_records()
        return True

    def _open_journal(self, file: JournalDatabase) -> None:
        """Serialize what a crash left, and then continue the journal or begin a new one.

        A restored disk image is indistinguishable from a reboot, and either may already have used
        the next sequence numbers. So a journal continues only within one boot, in the same files
        and at the same site.
        """
        current = self.stamp.provenance
        previous = load_latest_provenance(file)
        save_provenance(file, current)
        is_same_site = previous is None or (
            previous.site == current.site and previous.site_name == current.site_name
        )
        if self._store.is_original_database(file) and is_same_site:
            build_all_messages(file)
            self._finalize_timestamps(file)
            build_all_messages(file)
        else:
            finalize_journal(file, self.stamp.boot_id, self._get_trusted_offset_s())
            file.start_journal()

    def _finalize_timestamps(self, file: JournalDatabase) -> None:
        may_sync_later = self.stamp.trust == ClockTrust.PENDING
        finalize_timestamps(file, self.stamp.boot_id, self._get_trusted_offset_s(), may_sync_later)

    def _get_trusted_offset_s(self) -> float | None:
        if self.stamp.trust != ClockTrust.TRUSTED:
            return None
        return self.stamp.offset_s

    def _has_buffered_calls(self) -> bool:
        return any(record.peak.status == "counted" for record in self._peaks)

    def _get_open_hour_s(self) -> int:
        """Return the start of the earliest hour that can still receive calls."""
        return floor_to_hour(self.utc_s - _DIGEST_DELAY_S)

    def _commit_records(self, should_serialize: bool = False) -> None:
        def write_records(file: JournalDatabase) -> None:
            append_records(file, self.stamp, self._spans, self._peaks)
            append_measurements(file, self._measurements)
            mark_clips_unwritten(file, self._unwritten_clips)
            if should_serialize:
                build_detection_messages(file)
                build_digest_messages(file, self.utc_s - _DIGEST_DELAY_S, self.stamp.trust)

        self._store.write(write_records, durable=should_serialize)
        self._has_unserialized_calls |= self._has_buffered_calls()
        self._spans = []
        self._peaks = []
        self._measurements = []
        self._unwritten_clips = {}
        self._last_commit_s = self.recorded_until_s
        if should_serialize:
            self._has_unserialized_calls = False
            self._last_batch_s = self.recorded_until_s
            self._last_batch_hour_s = self._get_open_hour_s()

    def _serialize_all_records(self) -> None:
        self._store.write(build_all_messages, durable=True)
