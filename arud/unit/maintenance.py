"""The main loop's periodic tasks: freeing disk space, selecting clips and saving state."""

import time

from arud.domain.effort import OFF_SCHEDULE
from arud.domain.locations import compute_sun_elevation_deg
from arud.domain.time import DAY_S, floor_to_hour, get_night
from arud.unit.clips.recorder import AudioRecorder
from arud.unit.clips.selection import ClipSelector
from arud.unit.journal.store import JournalStore
from arud.unit.journal.writer import JournalWriter
from arud.unit.pipeline import UnitPipeline
from arud.unit.uplink.clip_upload import ClipUploader
from arud.unit.uplink.quota import DataCap

_RUN_INTERVAL_S = 10
_SAVE_INTERVAL_S = 120
_DAWN_ELEVATION_DEG = -6


class Maintenance:
    """Runs the periodic tasks. Intervals are in the journal's time, which a replay accelerates."""

    def __init__(
        self,
        store: JournalStore,
        journal_writer: JournalWriter,
        recorder: AudioRecorder,
        pipeline: UnitPipeline,
        data_cap: DataCap,
        clip_uploader: ClipUploader,
        is_live: bool,
    ) -> None:
        self._store = store
        self._journal_writer = journal_writer
        self._recorder = recorder
        self._pipeline = pipeline
        self._clip_uploader = clip_uploader
        self._is_live = is_live
        self._usage_counters = (data_cap, *clip_uploader.usage_counters)
        self._clip_selector = ClipSelector(
            store, recorder.clip_storage, journal_writer.stamp.provenance, journal_writer.utc_s
        )
        self._last_sampled_hour_s = floor_to_hour(journal_writer.utc_s)
        now_s = journal_writer.recorded_until_s
        self._next_run_s = now_s
        self._next_save_s = now_s
        self._last_period_update_s = now_s
        self._update_usage_periods()

    def run_if_due(self) -> None:
        """Run the tasks if their interval has elapsed."""
        now_s = self._journal_writer.recorded_until_s
        if now_s < self._next_run_s:
            return
        self._next_run_s = now_s + _RUN_INTERVAL_S
        self._recorder.run_maintenance()
        self._store.run_maintenance()
        if self._is_live:
            self._pipeline.microphone_monitor.save_outage(self._store)
        self._update_usage_periods()
        self.select_clips()
        if now_s >= self._next_save_s:
            self._next_save_s = now_s + _SAVE_INTERVAL_S
            self.save_state()

    def select_clips(self, is_stopping: bool = False) -> None:
        """Queue rare calls at once, a sample each hour, and the night's best calls at dawn.

        Args:
            is_stopping: Treat the hour and the night as over, since the unit may not run again
                before morning.
        """
        selector, uploader = self._clip_selector, self._clip_uploader
        is_night_over = is_stopping or self._is_morning()
        selections = selector.process_new_calls()
        selections += selector.select_best_clips(self._journal_writer.trusted_utc_s, is_night_over)
        hour_s = floor_to_hour(self._journal_writer.utc_s)
        if is_stopping or hour_s != self._last_sampled_hour_s:
            self._last_sampled_hour_s = hour_s
            selections += selector.select_random_sample(uploader.samples_per_hour)
        if selections:
            uploader.enqueue_clips(selections)
            selector.save_state()
            if uploader.daily_limit_bytes:  # so that a rare call is not sent after its own clip
                self._journal_writer.end_batch()
        self._recorder.enforce_clip_quota()

    def save_state(self) -> None:
        """Store the state that should survive a restart in the journal's metadata."""
        for counter in self._usage_counters:
            counter.save()
        self._clip_selector.save_state()
        if self._is_live:
            self._pipeline.save_context(self._store)
            self._pipeline.microphone_monitor.save_outage(self._store)

    def _is_morning(self) -> bool:
        if self._pipeline.state == OFF_SCHEDULE:
            return True
        utc_s = self._journal_writer.trusted_utc_s
        location = self._recorder.config.location
        if utc_s is None or location is None:
            return False
        latitude, longitude = location.latitude, location.longitude
        is_past_midnight = get_night(utc_s + DAY_S / 2, longitude) > get_night(utc_s, longitude)
        if not is_past_midnight:
            return False
        return compute_sun_elevation_deg(latitude, longitude, utc_s) > _DAWN_ELEVATION_DEG

    def _update_usage_periods(self) -> None:
        # A replay sends real bytes, so they count against the real date.
        utc_s = self._journal_writer.trusted_utc_s if self._is_live else time.time()
        now_s = self._journal_writer.recorded_until_s
        for counter in self._usage_counters:
            counter.update_period(utc_s, now_s - self._last_period_update_s)
        self._last_period_update_s = now_s
