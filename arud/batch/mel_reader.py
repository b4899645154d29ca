"""Reads a recording through the pipeline's `SignalMonitor`, and on to its mel energy.

None of this depends on the detector's context. So with spare cores, a long file is read in a
second process, and decoded in a third if it is compressed. The same objects process the same
samples in the same order, so the results are bit-identical for any number of cores.
"""

import sys
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import batched, pairwise
from typing import NamedTuple

import numpy as np

from arud.arrays import Array, Samples
from arud.audio.reader import AudioFile
from arud.batch.options import SettingsResolver
from arud.batch.recordings import Recording
from arud.detection.pipeline import MonitoredBlock, SignalMonitor
from arud.detection.spans import SpanAccumulator
from arud.domain.effort import Span
from arud.errors import ArudError
from arud.features.stream import MelStep, MelStream
from arud.tagging.tagger import Tagger

# A shorter file does not repay the start of a process, which is slow where it cannot be forked.
MIN_SUBPROCESS_DURATION_S = 180 if sys.platform == "linux" else 3600
_TAG_INTERVAL_S = 5  # a unit's default
_MIN_ASSESSED_S = 0.05  # a file's last few samples are too few to assess
# Long blocks are faster, but a decoder that meets damage loses a whole block. So compressed files
# are read in short blocks.
_SHORT_BLOCK_S = 4
_LONG_BLOCK_SAMPLES = 768_000
_STEPS_PER_BATCH = 16  # as many as the detector takes at once
_FLOAT32_BYTES = 4
_FLOAT64_BYTES = 8


class FaultInterval(NamedTuple):
    """A part of a file in which the signal's faults do not change."""

    start_s: float  # both are offsets in the file
    end_s: float
    faults: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class SignalSummary:
    """The `SignalMonitor`'s results for one recording."""

    spans: list[Span]  # in the recording's timebase
    fault_intervals: list[FaultInterval]  # cover all the audio that was read
    read_error: str | None  # why the end of the file could not be read


class RecordingMonitor:
    """Passes a recording through a `SignalMonitor` a second at a time, as a unit does."""

    def __init__(self, recording: Recording, tagger: Tagger | None = None) -> None:
        self._recording = recording
        self._rate_hz = recording.audio.rate_hz
        self._monitor = SignalMonitor(self._rate_hz, tagger, _MIN_ASSESSED_S)
        self._trigger_offsets_s = [gap.offset_s for gap in recording.audio.gaps]
        self._accumulator = SpanAccumulator()
        self._fault_intervals: list[FaultInterval] = []
        self._sample_count = 0
        self._read_error: str | None = None

    def read_blocks(
        self, start_s: float = 0, decode_in_subprocess: bool = False
    ) -> Iterator[Samples]:
        """Yield the audio from offset `start_s`, with dead seconds muted, up to any damage."""
        audio = self._recording.audio
        blocks: Iterator[Samples]
        if decode_in_subprocess:
            blocks = _decode_in_subprocess(audio, start_s)
        elif audio.is_raw_pcm:
            blocks = audio.read_blocks(_get_long_block_s(audio), start_s)
        else:
            blocks = audio.read_blocks(_SHORT_BLOCK_S, start_s)
        try:
            for block in blocks:
                for index in range(0, len(block), self._rate_hz):
                    self._process_second(block[index : index + self._rate_hz])
                yield block
        except ArudError as error:
            read_s = self._sample_count / self._rate_hz
            self._read_error = f"{error} Its first {read_s:.0f} s are counted."

    def get_summary(self) -> SignalSummary:
        """Return the results for the audio that has been read."""
        return SignalSummary(
            spans=self._accumulator.get_spans(),
            fault_intervals=self._fault_intervals,
            read_error=self._read_error,
        )

    def _process_second(self, samples: Samples) -> None:
        """Record the next second, and replace it in place with the detector's input."""
        start_s = self._sample_count / self._rate_hz
        self._sample_count += len(samples)
        end_s = self._sample_count / self._rate_hz
        is_tag_due = int(start_s) % _TAG_INTERVAL_S == 0
        monitored = self._monitor.process_block(samples, is_tag_due)
        if monitored.samples is not samples:
            samples[:] = monitored.samples
        self._record_spans(monitored, start_s, end_s)
        self._record_faults(monitored.condition.faults, start_s, end_s)

    def _record_spans(self, block: MonitoredBlock, start_s: float, end_s: float) -> None:
        """Add a span for each part of a block, which a triggered recorder may have interrupted."""
        offsets_s = self._trigger_offsets_s
        triggers_s = offsets_s[bisect_right(offsets_s, start_s) : bisect_left(offsets_s, end_s)]
        for part_start_s, part_end_s in pairwise((start_s, *triggers_s, end_s)):
            part = block
            if part_end_s < end_s:  # the tags describe the end of the block
                part = block._replace(tags=None)
            clock_s = self._recording.to_clock_s(part_start_s)
            self._accumulator.add_span(part.to_span(clock_s, part_end_s - part_start_s))

    def _record_faults(self, faults: tuple[str, ...], start_s: float, end_s: float) -> None:
        if self._fault_intervals and self._fault_intervals[-1].faults == faults:
            start_s = self._fault_intervals.pop().start_s
        self._fault_intervals.append(FaultInterval(start_s=start_s, end_s=end_s, faults=faults))


class MelReader:
    """Produces one recording's mel steps, in other processes if that is faster.

    Args:
        recording: The recording.
        resolver: Provides the front end and the tagger.
        core_count: The number of cores that the recording may use.
        on_progress: Receives the seconds of audio read since its previous call.

    Attributes:
        summary: Set once `read_steps` is exhausted.
    """

    summary: SignalSummary

    def __init__(
        self,
        recording: Recording,
        resolver: SettingsResolver,
        core_count: int,
        on_progress: Callable[[float], None],
    ) -> None:
        self._recording = recording
        self._resolver = resolver
        self._on_progress = on_progress
        is_long = recording.audio.duration_s >= MIN_SUBPROCESS_DURATION_S
        self._uses_subprocess = core_count > 1 and is_long

    def read_steps(self) -> Generator[MelStep]:
        """Yield every step of the recording. Closing the generator stops any subprocess."""
        reported_s = 0.0
        for batch in self._read_batches():
            steps = _unpack_steps(batch)
            self._on_progress(steps[-1].stream_s - reported_s)
            reported_s = steps[-1].stream_s
            yield from steps

    def _read_batches(self) -> Generator[list[Array]]:
        generate_batches = partial(
            _generate_step_batches, self._recording, self._resolver, self._uses_subprocess
        )
        if not self._uses_subprocess:
            self.summary = yield from generate_batches()
            return
        from arud.batch.processes import prefetch_in_subprocess

        self.summary = yield from prefetch_in_subprocess(generate_batches, self._get_batch_bytes())

    def _get_batch_bytes(self) -> int:
        """Return the maximum size of a result of `_pack_steps`."""
        front_end = self._resolver.get_settings(self._recording).bundle.detector.card.front_end
        energy_size = front_end.step_frames * front_end.mel.bands
        sample_count = front_end.mel.count_samples(front_end.step_frames)
        return _STEPS_PER_BATCH * (_FLOAT32_BYTES * (energy_size + sample_count) + _FLOAT64_BYTES)


def _generate_step_batches(
    recording: Recording, resolver: SettingsResolver, has_spare_cores: bool
) -> Generator[list[Array], None, SignalSummary]:
    audio = recording.audio
    front_end = resolver.get_settings(recording).bundle.detector.card.front_end
    monitor = RecordingMonitor(recording, resolver.get_tagger(recording))
    blocks = monitor.read_blocks(decode_in_subprocess=has_spare_cores and not audio.is_raw_pcm)
    steps = MelStream(front_end, audio.rate_hz).run(blocks)
    for batch in batched(steps, _STEPS_PER_BATCH, strict=False):
        yield _pack_steps(batch)
    return monitor.get_summary()


def _pack_steps(steps: tuple[MelStep, ...]) -> list[Array]:
    """Flatten steps into arrays: all their times, then each step's energy and samples."""
    arrays: list[Array] = [np.array([step.stream_s for step in steps], np.float64)]
    for step in steps:
        arrays += (step.energy, step.samples)
    return arrays


def _unpack_steps(arrays: list[Array]) -> list[MelStep]:
    times_s, energies, samples = arrays[0].tolist(), arrays[1::2], arrays[2::2]
    return [
        MelStep(energy=energy, samples=step_samples, stream_s=stream_s)
        for stream_s, energy, step_samples in zip(times_s, energies, samples, strict=True)
    ]


def _get_long_block_s(audio: AudioFile) -> int:
    return max(_SHORT_BLOCK_S, _LONG_BLOCK_SAMPLES // audio.rate_hz)


def _decode_in_subprocess(audio: AudioFile, start_s: float) -> Iterator[Samples]:
    from arud.batch.processes import prefetch_in_subprocess

    batch_bytes = _get_long_block_s(audio) * audio.rate_hz * _FLOAT32_BYTES
    for batch in prefetch_in_subprocess(partial(_decode_batches, audio, start_s), batch_bytes):
        yield from batch


def _decode_batches(audio: AudioFile, start_s: float) -> Generator[list[Array]]:
    """Yield short blocks, a long block's worth at a time, including those just before damage."""
    batch_size = _get_long_block_s(audio) // _SHORT_BLOCK_S
    batch: list[Array] = []
    try:
        for block in audio.read_blocks(_SHORT_BLOCK_S, start_s):
            batch.append(block)
            if len(batch) == batch_size:
                yield batch
                batch = []
    except ArudError:
        yield batch
        raise
    yield batch
