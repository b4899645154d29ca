"""Runs one task's recordings through the detection pipeline, and writes their results."""

import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import NamedTuple, TextIO

from arud.arrays import retain_freed_memory
from arud.batch.mel_reader import MelReader, RecordingMonitor, SignalSummary
from arud.batch.options import SettingsResolver
from arud.batch.outputs import open_call_writer, write_faults_table
from arud.batch.planner import WARM_UP_S, Task
from arud.batch.recordings import Recording
from arud.batch.results_directory import OutputReservation, copy_recording_metadata
from arud.batch.review_clips import write_review_clips
from arud.batch.warnings import describe_dead_time
from arud.detection.pipeline import PeakDetector
from arud.detection.probes import TimedMeasurement
from arud.domain.detections import Peak
from arud.domain.effort import Span
from arud.domain.probe_pooling import merge_measurements
from arud.features.context import ContextTracker
from arud.features.stream import compute_feature_steps, create_context_tracker
from arud.formats.results.format2 import get_clips_directory
from arud.formats.results.records import AnalyzedRecording, RecordingResults
from arud.tagging.speech_screen import can_screen_speech


class UnsavedResult(NamedTuple):
    """The results of a recording, held in memory because there is no results directory."""

    analyzed: AnalyzedRecording
    results: RecordingResults


@dataclass(frozen=True, kw_only=True)
class FileReport:
    """The outcome of one recording's analysis."""

    call_count: int  # 0 if the calls were only printed
    duration_s: float  # of the audio that was read
    error: str | None
    warning: str | None
    unsaved_result: UnsavedResult | None  # only for `--hours` with no results directory


class _DetectionResult(NamedTuple):
    peaks: list[Peak]  # timed by their offsets in the file; empty if the calls were only printed
    measurements: list[TimedMeasurement]  # likewise
    summary: SignalSummary
    clip_names: list[str]


class TaskAnalyzer:
    """Analyses tasks in the current process.

    Args:
        resolver: The options, and the models for each recording.
        on_progress: Receives the seconds of audio analysed since its previous call.
    """

    def __init__(self, resolver: SettingsResolver, on_progress: Callable[[float], None]) -> None:
        retain_freed_memory()
        self._resolver = resolver
        self._options = resolver.options
        self._on_progress = on_progress

    def analyze_task(self, task: Task, stream: TextIO | None) -> Iterator[FileReport]:
        """Yield a report for each pending recording. Table rows go to `stream`, if it is given."""
        front_end = self._resolver.get_settings(task.recordings[0]).bundle.detector.card.front_end
        tracker = create_context_tracker(front_end)
        warm_up_s = sum(recording.audio.duration_s for recording in task.warm_up_recordings)
        start_s = max(0, warm_up_s - WARM_UP_S)
        for recording in task.warm_up_recordings:
            self._update_context(recording, tracker, start_s)
            start_s = 0

        pending_count = len(task.pending_recordings)
        previous = None
        for recording in task.recordings:
            if not pending_count:
                return
            if previous:
                tracker.skip_gap(max(0, recording.compute_gap_s(previous)))
            if task.is_done(recording):  # so that a resumed run equals an uninterrupted one
                self._update_context(recording, tracker, start_s=0)
            else:
                yield self._analyze_recording(task, recording, tracker, stream)
                pending_count -= 1
            previous = recording

    def _update_context(
        self, recording: Recording, tracker: ContextTracker, start_s: float
    ) -> None:
        """Pass a recording through the front end only, from offset `start_s`."""
        front_end = self._resolver.get_settings(recording).bundle.detector.card.front_end
        blocks = RecordingMonitor(recording).read_blocks(start_s)
        for _ in compute_feature_steps(blocks, recording.audio.rate_hz, front_end, tracker):
            pass

    def _analyze_recording(
        self, task: Task, recording: Recording, tracker: ContextTracker, stream: TextIO | None
    ) -> FileReport:
        reservation = task.get_reservation(recording)
        detection = self._detect_peaks(recording, reservation, tracker, stream, task.core_count)
        spans = _attach_measurements(detection.summary.spans, detection.measurements, recording)
        results = RecordingResults(
            spans, [_to_clock_time(peak, recording) for peak in detection.peaks]
        )

        unsaved_result = None
        if reservation:
            self._save_results(recording, reservation, detection, results)
        elif self._options.write_hours:
            analyzed = self._describe_analysis(recording, str(recording.audio.path), results)
            unsaved_result = UnsavedResult(analyzed=analyzed, results=results)
        return FileReport(
            call_count=sum(peak.status == "counted" for peak in detection.peaks),
            duration_s=sum(span.duration_s for span in spans),
            error=detection.summary.read_error,
            warning=describe_dead_time(recording.audio.path, spans),
            unsaved_result=unsaved_result,
        )

    def _detect_peaks(
        self,
        recording: Recording,
        reservation: OutputReservation | None,
        tracker: ContextTracker,
        stream: TextIO | None,
        core_count: int,
    ) -> _DetectionResult:
        """Run the pipeline, and write the table, clips and confidence curve as it proceeds."""
        settings = self._resolver.get_settings(recording)
        reader = MelReader(recording, self._resolver, core_count, self._on_progress)
        is_saved = reservation is not None
        peaks = []
        with (
            closing(reader.read_steps()) as steps,
            open_call_writer(
                recording, settings.bundle, self._options, reservation, stream
            ) as writer,
        ):
            detector = PeakDetector(
                settings.bundle,
                recording.audio.rate_hz,
                tracker,
                on_scores=writer.on_scores,
                core_count=core_count,
                start_s=None if recording.timebase == "elapsed" else recording.start_s,
                is_probed=is_saved,
            )
            for peak in detector.process_mel_steps(steps, settings.rule, include_weak=is_saved):
                if is_saved or self._options.write_hours:
                    peaks.append(peak)
                if peak.status == "counted":
                    writer.write_call(peak.call)
        return _DetectionResult(
            peaks=peaks,
            measurements=detector.pop_measurements(),
            summary=reader.summary,
            clip_names=writer.clip_names,
        )

    def _save_results(
        self,
        recording: Recording,
        reservation: OutputReservation,
        detection: _DetectionResult,
        results: RecordingResults,
    ) -> None:
        """Write the review clips, the faults table and, last, the record."""
        suffixes = self._options.output_suffixes
        tagger = self._resolver.get_tagger(recording)
        if tagger and can_screen_speech(tagger):
            offsets_s = [peak.call.time_s for peak in detection.peaks if peak.status == "counted"]
            calls = [peak.call for peak in results.peaks if peak.status == "counted"]
            directory = get_clips_directory(reservation.record_path)
            review = write_review_clips(recording, calls, offsets_s, tagger, directory)
            results = replace(results, clips=review.clips, speech_calls=review.speech_calls)
        if self._options.write_faults:
            path = reservation.get_output_path(suffixes["faults"])
            write_faults_table(path, detection.summary.fault_intervals, self._options.is_birdvox)
        reservation.write_final_record(
            analyzed=self._describe_analysis(recording, reservation.recording_id, results),
            results=results,
            table_suffix=suffixes["table"],
            clip_names=detection.clip_names,
            is_complete=not detection.summary.read_error,
        )

    def _describe_analysis(
        self, recording: Recording, recording_id: str, results: RecordingResults
    ) -> AnalyzedRecording:
        settings = self._resolver.get_settings(recording)
        bundle = settings.bundle
        tagger = self._resolver.get_tagger(recording)
        content_id = ""  # computing it reads the audio, and only a stored record needs it
        if self._options.output_directory:
            content_id = recording.fingerprint.content_id
        duration_s: float = 0
        if results.spans:
            duration_s = results.spans[-1].end_s - recording.start_s
        analyzed = AnalyzedRecording(
            id=recording_id,
            fingerprint=content_id,
            analyzed_s=time.time(),
            path=recording.absolute_path,
            channel=recording.audio.channel,
            recorder=recording.metadata.recorder,
            clock=recording.timebase,
            start_s=recording.start_s,
            duration_s=duration_s,
            model=bundle.id,
            taxa=bundle.taxa.id if bundle.taxa else None,
            tagger=tagger.id if tagger else None,
            threshold=settings.threshold,
            rule=settings.rule,
        )
        return copy_recording_metadata(analyzed, recording)


def _attach_measurements(
    spans: list[Span], measurements: list[TimedMeasurement], recording: Recording
) -> list[Span]:
    """Return `spans`, with each measurement in the last recorded span that starts before it."""
    indices = [index for index, span in enumerate(spans) if not span.gap]
    if not indices:
        return spans
    starts_s = [spans[index].start_s for index in indices]
    measurements_by_index = defaultdict(list)
    for offset_s, measurement in measurements:
        position = bisect_right(starts_s, recording.to_clock_s(max(0, offset_s))) - 1
        measurements_by_index[indices[max(0, position)]].append(measurement)

    measured_spans = list(spans)
    for index, values in measurements_by_index.items():
        measured_spans[index] = replace(spans[index], measurements=(merge_measurements(values),))
    return measured_spans


def _to_clock_time(peak: Peak, recording: Recording) -> Peak:
    """Convert a peak's time from an offset in the file to the recording's timebase."""
    call = replace(peak.call, time_s=recording.to_clock_s(peak.call.time_s))
    return Peak(call=call, status=peak.status)
