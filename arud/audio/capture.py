"""A microphone source that reopens its device indefinitely, whenever samples stop arriving."""

import json
import math
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, NamedTuple

import numpy as np
from pydantic import Field

from arud.arrays import Samples
from arud.audio.capture_process import BLOCK_HEADER, CaptureRequest, StreamInfo
from arud.audio.source import BLOCK_DURATION_S, AudioBlock, AudioGap
from arud.config import ConfigSection
from arud.domain.effort import NO_MICROPHONE, OFF_SCHEDULE, OVERRUN

MAX_BACKLOG_S = 30  # if detection stalls for longer, the oldest audio is dropped as an overrun
_OPEN_TIMEOUT_S = 8
_STALL_TIMEOUT_S = 3
_RETRY_DELAY_S = 3
_SAMPLE_BYTES = 4

_MAX_JITTER_S = 0.04
_CLOCK_WINDOW_BLOCKS = 30  # a sample clock that is 200 ppm off drifts by 6 ms in this many
_LOSS_BLOCK_COUNT = 3  # this many consecutive blocks that are equally late mean lost samples
_MIN_DRIFT_INTERVAL_S = 120


class AudioSettings(ConfigSection):
    """The `audio` section of a unit's configuration."""

    device: str | None = Field(default=None, min_length=1)
    channel: int = Field(default=1, ge=1, le=64)
    rate_hz: int | None = Field(default=None, ge=16_000, le=384_000)
    gain_percent: int | None = Field(default=None, ge=0, le=100)
    auto_gain: bool | None = None


class DeviceRead(NamedTuple):
    """The result of one read from the device."""

    arrival_s: float
    has_overflowed: bool
    samples: Samples


class CapturedBlock(NamedTuple):
    """A read without an overflow. `number` counts all reads from 1, including dropped ones."""

    number: int
    arrival_s: float
    samples: Samples


def drop_overflowed_reads(reads: Iterable[DeviceRead]) -> Iterator[CapturedBlock]:
    """Yield the reads that no overflow has affected.

    PortAudio reports an overflow one read late, so a block that arrives late is delayed until the
    next read. So is the first block, since it has no expected time.
    """
    delayed_block = None
    expected_s = -math.inf
    for number, (arrival_s, has_overflowed, samples) in enumerate(reads, 1):
        if has_overflowed:
            delayed_block = None
        else:
            if delayed_block:
                yield delayed_block
            block = CapturedBlock(number, arrival_s, samples)
            if arrival_s > expected_s + _MAX_JITTER_S:
                delayed_block = block
            else:
                delayed_block = None
                yield block
        expected_s = arrival_s + BLOCK_DURATION_S


class SampleClock:
    """Maps a sound card's sample count to monotonic time, and measures its drift.

    A block can arrive late but never early, so the recent block with the least delay gives the
    most accurate offset between the two clocks.
    """

    def __init__(self, rate_hz: int) -> None:
        self._rate_hz = rate_hz
        self._offsets_s: deque[float] = deque(maxlen=_CLOCK_WINDOW_BLOCKS)
        self._drift_reference: tuple[float, float] | None = None  # elapsed time, and offset
        self.drift_ppm: float | None = None

    def timestamp_block(self, end_index: int, arrival_s: float) -> tuple[float, bool]:
        """Return when a block really ended, and whether no samples were lost before it.

        Args:
            end_index: The number of samples up to the end of the block.
            arrival_s: The monotonic time at which the block arrived.
        """
        elapsed_s = end_index / self._rate_hz
        self._offsets_s.append(arrival_s - elapsed_s)
        latest_offsets_s = list(self._offsets_s)[-_LOSS_BLOCK_COUNT:]
        delay_s = min(latest_offsets_s) - min(self._offsets_s)
        spread_s = max(latest_offsets_s) - min(latest_offsets_s)
        has_lost_samples = delay_s > _MAX_JITTER_S and spread_s < max(_MAX_JITTER_S, delay_s / 4)
        if has_lost_samples:
            self._offsets_s = deque(latest_offsets_s, maxlen=_CLOCK_WINDOW_BLOCKS)
            self._drift_reference = None
        offset_s = min(self._offsets_s)
        if len(self._offsets_s) == _CLOCK_WINDOW_BLOCKS:
            self._update_drift(elapsed_s, offset_s)
        return elapsed_s + offset_s, not has_lost_samples

    def _update_drift(self, elapsed_s: float, offset_s: float) -> None:
        if self._drift_reference is None:
            self._drift_reference = (elapsed_s, offset_s)
        reference_elapsed_s, reference_offset_s = self._drift_reference
        interval_s = elapsed_s - reference_elapsed_s
        if interval_s >= _MIN_DRIFT_INTERVAL_S:
            self.drift_ppm = (reference_offset_s - offset_s) / interval_s * 1e6


class _CaptureProcess:
    """One child process, and a thread that moves its blocks into a bounded queue."""

    def __init__(self, settings: AudioSettings, pinned_name: str | None) -> None:
        request = CaptureRequest(
            device=settings.device,
            channel=settings.channel,
            rate_hz=settings.rate_hz,
            gain_percent=settings.gain_percent,
            auto_gain=settings.auto_gain,
            pinned_name=pinned_name,
            block_s=BLOCK_DURATION_S,
        )
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "arud.audio.capture_process", json.dumps(request)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # ALSA prints many warnings even when it works
            process_group=0,  # Ctrl-C goes to the parent, which then kills the child
        )
        self.info = StreamInfo()
        self._queue: deque[CapturedBlock] = deque(maxlen=MAX_BACKLOG_S // BLOCK_DURATION_S)
        self._condition = threading.Condition()
        self._has_exited = False
        self._deadline_s = time.monotonic() + _OPEN_TIMEOUT_S
        threading.Thread(target=self._receive_blocks, args=[settings.channel], daemon=True).start()

    @property
    def has_failed(self) -> bool:
        """Whether the process has exited, or has not delivered a block in time."""
        return self._has_exited or time.monotonic() >= self._deadline_s

    def wait_for_block(self, timeout_s: float) -> CapturedBlock | None:
        """Return the oldest block, or None after the timeout or if the process has exited."""
        with self._condition:
            self._condition.wait_for(lambda: self._queue or self._has_exited, timeout_s)
            return self._queue.popleft() if self._queue else None

    def kill(self) -> None:
        """Kill the process, and wait briefly for it to exit."""
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):  # a hung driver can block even SIGKILL
            self._process.wait(1)

    def _receive_blocks(self, channel: int) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe, suppress(ValueError):
            self.info = json.loads(pipe.readline())
            for block in drop_overflowed_reads(self._read_pipe(pipe, channel)):
                with self._condition:
                    self._queue.append(block)
                    self._condition.notify()
        with self._condition:
            self._has_exited = True
            self._condition.notify()

    def _read_pipe(self, pipe: IO[bytes], channel: int) -> Iterator[DeviceRead]:
        channel_count = self.info.get("channel_count", 1)
        sample_count = channel_count * self.info.get("rate_hz", 1) * BLOCK_DURATION_S
        block_bytes = BLOCK_HEADER.size + _SAMPLE_BYTES * sample_count
        while len(data := pipe.read(block_bytes)) == block_bytes:
            self._deadline_s = time.monotonic() + _STALL_TIMEOUT_S
            arrival_s, has_overflowed = BLOCK_HEADER.unpack_from(data)
            interleaved = np.frombuffer(data, np.float32, offset=BLOCK_HEADER.size)
            samples = interleaved[channel - 1 :: channel_count].copy()
            yield DeviceRead(arrival_s, has_overflowed, samples)


class Microphone:
    """An `AudioSource` for a sound card. The device is open only while the source is enabled."""

    is_finished = False

    def __init__(self, settings: AudioSettings) -> None:
        self._settings = settings
        self._process: _CaptureProcess | None = None
        self._clock: SampleClock | None = None
        self._last_block_number = 0
        self._retry_time_s = 0.0
        self._closed_reason: str | None = None  # explains the gap before the next first block
        self.name: str | None = None
        self.problem: str | None = None
        self.drift_ppm: float | None = None

    def read(self, is_enabled: bool) -> AudioBlock | AudioGap | None:
        """See `AudioSource.read`."""
        if not is_enabled:
            self.close()
            return self._wait_while_closed(OFF_SCHEDULE)
        if self._process is None:
            if time.monotonic() < self._retry_time_s:
                return self._wait_while_closed(NO_MICROPHONE)
            self._process = _CaptureProcess(self._settings, self.name)

        process = self._process
        captured = process.wait_for_block(timeout_s=1.5 * BLOCK_DURATION_S)
        if captured:
            return self._build_block(process.info, captured)
        if not process.has_failed:
            return None
        open_error = None if "name" in process.info else process.info.get("problem")
        self.problem = open_error or "the input delivers no samples"
        self.close()
        self._retry_time_s = time.monotonic() + _RETRY_DELAY_S
        return AudioGap(NO_MICROPHONE, time.monotonic())

    def close(self) -> None:
        """See `AudioSource.close`."""
        if self._process:
            self._process.kill()
            self._closed_reason = NO_MICROPHONE
        self._process = None
        self._clock = None

    def _wait_while_closed(self, reason: str) -> AudioGap:
        self._closed_reason = reason
        time.sleep(BLOCK_DURATION_S)
        return AudioGap(reason, time.monotonic())

    def _build_block(self, info: StreamInfo, captured: CapturedBlock) -> AudioBlock:
        is_first = self._clock is None
        is_consecutive = not is_first and captured.number == self._last_block_number + 1
        if self._clock is None or not is_consecutive:
            self._clock = SampleClock(info["rate_hz"])
        self._last_block_number = captured.number
        end_index = captured.number * len(captured.samples)
        end_s, is_lossless = self._clock.timestamp_block(end_index, captured.arrival_s)
        self.name = info["name"]
        self.problem = info.get("problem")
        self.drift_ppm = self._clock.drift_ppm
        return AudioBlock(
            samples=captured.samples,
            rate_hz=info["rate_hz"],
            end_s=end_s,
            is_contiguous=is_consecutive and is_lossless,
            gap_reason=self._closed_reason if is_first else OVERRUN,
        )
