"""An audio source that plays files. Its monotonic time is the position in the audio."""

import time
from collections.abc import Iterator

from arud.audio.reader import AudioFile
from arud.audio.source import BLOCK_DURATION_S, AudioBlock, AudioGap
from arud.domain.effort import OFF_SCHEDULE


class ReplaySource:
    """Plays `files` consecutively at `speed` times real time. A speed of 0 is unlimited."""

    name: str | None = None
    problem: str | None = None
    drift_ppm: float | None = None

    def __init__(self, files: list[AudioFile], speed: float) -> None:
        self._blocks = _read_blocks(files)
        self._speed = speed
        self._start_s: float | None = None
        self._pending_block: AudioBlock | None = None
        self.is_finished = False

    def read(self, is_enabled: bool) -> AudioBlock | AudioGap | None:
        """See `AudioSource.read`."""
        block = self._pending_block or next(self._blocks, None)
        if block is None:
            self.is_finished = True
            return None
        if self._speed and not self._wait_until_due(block):
            self._pending_block = block
            return None
        self._pending_block = None
        return block if is_enabled else AudioGap(OFF_SCHEDULE, block.end_s)

    def close(self) -> None:
        """Do nothing, since there is no device to release."""

    def _wait_until_due(self, block: AudioBlock) -> bool:
        """Sleep for at most one block's duration, and return whether `block` is then due."""
        self._start_s = self._start_s or time.monotonic()
        delay_s = self._start_s + block.end_s / self._speed - time.monotonic()
        time.sleep(min(max(delay_s, 0), BLOCK_DURATION_S))
        return delay_s <= BLOCK_DURATION_S


def _read_blocks(files: list[AudioFile]) -> Iterator[AudioBlock]:
    end_s, previous_rate_hz = 0.0, 0
    for file in files:
        for samples in file.read_blocks(BLOCK_DURATION_S):
            end_s += len(samples) / file.rate_hz
            is_contiguous = file.rate_hz == previous_rate_hz
            yield AudioBlock(samples, file.rate_hz, end_s, is_contiguous)
            previous_rate_hz = file.rate_hz
