"""Connects the detection pipeline to a unit's audio source, journal and clip recorder."""

import logging
import math
from collections import deque
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import Field

from arud.audio.health import SignalCondition
from arud.audio.source import AudioBlock, AudioGap
from arud.detection.budgets import TimeBudget
from arud.detection.pipeline import MonitoredBlock, PeakDetector, SignalMonitor
from arud.domain.detections import Call, CallRule, Peak
from arud.domain.effort import NO_MICROPHONE, OFF_SCHEDULE, POWERED_OFF
from arud.domain.fields import FrozenModel
from arud.domain.taxonomy import get_taxon_names
from arud.domain.time import format_utc
from arud.features.context import CONTEXT_SHAPE, LONG_GAP_S
from arud.features.stream import create_context_tracker
from arud.unit.clips.recorder import AudioRecorder
from arud.unit.journal.rows import NewPeak
from arud.unit.journal.store import JournalStore
from arud.unit.journal.writer import JournalWriter
from arud.unit.microphone_monitor import MicrophoneMonitor
from arud.unit.models import Models

LISTENING = "listening"
STARTING = "starting"
_TEST_MARGIN_S = 0.1  # timestamps shift slightly as the sound card's drift is corrected
_RECENT_CALL_COUNT = 20
_CONTEXT_KEY = "context"  # in the journal's metadata

call_log = logging.getLogger("arud.calls")


class _StoredContext(FrozenModel):
    """The detector's context, stored across restarts. The field names are stored JSON keys."""

    model: str
    site: str
    utc_s: float
    context: list[list[Annotated[float, Field(ge=-1e6, le=1e6)]]]


@dataclass
class _Stream:
    """The state of one continuous run of blocks."""

    monitor: SignalMonitor
    detector: PeakDetector
    sample_count: int = 0
    start_s: float = 0  # monotonic time of the first sample, according to the latest block


class UnitPipeline:
    """Turns a unit's audio into spans, peaks and clips.

    Args:
        models: The detection models and the tagger.
        writer: Receives the spans and peaks.
        recorder: Receives the audio, and a clip request for each call.
        tag_interval_s: Time between runs of the tagger.
        time_budget: Limits the second stage's processor time; None for no limit.

    Attributes:
        state: `STARTING`, `LISTENING`, or the reason for the current gap.
        condition: Signal health of the latest block; None during a gap with no audio.
        recent_calls: The latest counted calls, oldest first.
    """

    def __init__(
        self,
        models: Models,
        writer: JournalWriter,
        recorder: AudioRecorder,
        tag_interval_s: float,
        time_budget: TimeBudget | None,
    ) -> None:
        self._bundle = models.bundle
        self._tagger = models.tagger
        self._writer = writer
        self._recorder = recorder
        self._time_budget = time_budget
        self._tag_interval_s = tag_interval_s
        self._next_tag_s = 0.0
        self._tracker = create_context_tracker(models.bundle.detector.card.front_end)
        self._stream: _Stream | None = None
        self._last_gap_reason = POWERED_OFF
        # The latest test, in monotonic time.
        self._test_start_s = -math.inf
        self._test_end_s = -math.inf

        self.state = STARTING
        self.microphone_monitor = MicrophoneMonitor(writer)
        self.condition: SignalCondition | None = None
        self.recent_calls: deque[NewPeak] = deque(maxlen=_RECENT_CALL_COUNT)

    def process_block(self, block: AudioBlock, is_test: bool) -> None:
        """Detect calls in a block of audio, and record its time."""
        if self._stream is None or not block.is_contiguous:
            self._stream = self._start_stream(block)
        stream = self._stream
        stream.sample_count += len(block.samples)
        stream.start_s = block.end_s - stream.sample_count / block.rate_hz
        if is_test:
            self._extend_test_interval(block.end_s)

        monitored = self._monitor_block(stream, block, is_test)
        self._writer.record_block(block.end_s, monitored)
        self._recorder.process_block(block, self._writer.stamp)
        self._writer.record_unwritten_clips(self._recorder.pop_unwritten_clips())
        self._record_results(stream, stream.detector.process_block(monitored, self._rule))

    def process_gap(self, gap: AudioGap) -> None:
        """End the current stream, and record the time up to `gap.end_s` as not listened to."""
        self.end_stream()
        self._tracker.skip_gap(max(0, gap.end_s - self._writer.recorded_until_s))
        self._writer.record_gap(gap.end_s, gap.reason)
        self.state = gap.reason
        self._last_gap_reason = gap.reason
        if gap.reason == NO_MICROPHONE:
            self.microphone_monitor.record_missing_microphone()
        self.condition = None

    def process_off_schedule(self, audio: AudioBlock | AudioGap) -> None:
        """Record time as off schedule, and use any audio only to check the microphone."""
        self.process_gap(AudioGap(OFF_SCHEDULE, audio.end_s))
        if isinstance(audio, AudioBlock):
            self.microphone_monitor.check_block(audio)
        elif audio.reason == NO_MICROPHONE:
            self.microphone_monitor.record_missing_microphone()

    def end_stream(self) -> None:
        """Flush the remaining peaks and clips of the current stream, if there is one."""
        stream = self._stream
        if stream is None:
            return
        self._record_results(stream, stream.detector.finish_stream(self._rule))
        self._recorder.end_stream()
        self._writer.record_unwritten_clips(self._recorder.pop_unwritten_clips())
        self._stream = None

    def save_context(self, store: JournalStore) -> None:
        """Store the detector's context, so that a quick restart needs no warm-up."""
        if self.state != LISTENING or not self._tracker.context.any():
            return
        stored = _StoredContext(
            model=self._bundle.detector.id,
            site=self._writer.stamp.provenance.site,
            utc_s=self._writer.utc_s,
            context=self._tracker.context.astype(float).round(3).tolist(),
        )
        store.set_metadata(_CONTEXT_KEY, stored)

    def restore_context(self, store: JournalStore) -> None:
        """Resume from the stored context, if it is recent and is for this model and site."""
        stored: _StoredContext | None = store.get_metadata(_CONTEXT_KEY, _StoredContext)
        if stored is None or stored.model != self._bundle.detector.id:
            return
        row_count, band_count = CONTEXT_SHAPE
        has_expected_shape = [len(row) for row in stored.context] == [band_count] * row_count
        is_same_site = stored.site == self._writer.stamp.provenance.site
        is_recent = 0 <= self._writer.utc_s - stored.utc_s < LONG_GAP_S
        if has_expected_shape and is_same_site and is_recent:
            self._tracker.restore_context(np.array(stored.context, np.float32))

    @property
    def _rule(self) -> CallRule:
        return self._writer.stamp.provenance.rule

    def _start_stream(self, first_block: AudioBlock) -> _Stream:
        """Record the gap before `first_block`, and return a new stream."""
        reason = first_block.gap_reason or self._last_gap_reason
        self.process_gap(AudioGap(reason, first_block.end_s - first_block.duration_s))
        rate_hz = first_block.rate_hz
        return _Stream(
            monitor=SignalMonitor(rate_hz, self._tagger),
            detector=PeakDetector(
                self._bundle,
                rate_hz,
                self._tracker,
                time_budget=self._time_budget,
                start_s=self._writer.trusted_utc_s,
            ),
        )

    def _extend_test_interval(self, end_s: float) -> None:
        start_s = self._writer.recorded_until_s - _TEST_MARGIN_S
        if start_s >= self._test_end_s:  # a new test
            self._test_start_s = start_s
        self._test_end_s = end_s + _TEST_MARGIN_S

    def _monitor_block(self, stream: _Stream, block: AudioBlock, is_test: bool) -> MonitoredBlock:
        is_tag_due = block.end_s >= self._next_tag_s
        monitored = stream.monitor.process_block(block.samples, is_tag_due, is_test)
        if monitored.tags is not None:
            # Half a block early, so that jitter does not delay the next run by a whole block.
            self._next_tag_s = block.end_s + self._tag_interval_s - block.duration_s / 2
        self.condition = monitored.condition
        self.state = monitored.gap or LISTENING
        self.microphone_monitor.record_signal(block.end_s, monitored.condition)
        return monitored

    def _record_results(self, stream: _Stream, peaks: list[Peak]) -> None:
        for peak in peaks:
            self._record_peak(stream, peak)
        for timed in stream.detector.pop_measurements():
            self._writer.record_measurement(timed.measurement)

    def _record_peak(self, stream: _Stream, peak: Peak) -> None:
        """Convert a peak from stream time to monotonic time, and pass it to the writer."""
        stamp = self._writer.stamp
        call = peak.call
        monotonic_s = stream.start_s + call.time_s
        record = NewPeak(
            peak=replace(peak, call=replace(call, time_s=monotonic_s)),
            is_test=self._test_start_s < monotonic_s < self._test_end_s,
        )
        if peak.status == "counted":
            record = replace(record, clip=self._recorder.schedule_clip(call, monotonic_s, stamp))
            self.recent_calls.append(record)
            _log_call(call, monotonic_s + stamp.offset_s)
        self._writer.record_peak(record)


def _log_call(call: Call, utc_s: float) -> None:
    call_log.info(
        "call at %s: %s, %d Hz, confidence %.2f",
        format_utc(utc_s),
        ", ".join(filter(None, get_taxon_names(call.label))),
        round(call.freq_hz),
        call.confidence,
    )
