"""A buffer of the most recent samples of a stream."""

import numpy as np

from arud.arrays import Samples


class RingBuffer:
    """Stores the last `capacity` samples, which are addressed by their index in the stream."""

    def __init__(self, capacity: int) -> None:
        self._samples = np.zeros(capacity, np.float32)
        self.end = 0  # the index of the next sample

    @property
    def start(self) -> int:
        """The index of the oldest sample that is still stored."""
        return max(0, self.end - len(self._samples))

    def write(self, samples: Samples) -> None:
        """Append `samples`, overwriting the oldest."""
        self.end += len(samples)
        samples = samples[-len(self._samples) :]
        head, tail = self._get_views(self.end - len(samples), self.end)
        head[:] = samples[: len(head)]
        tail[:] = samples[len(head) :]

    def read(self, start: int, end: int) -> Samples:
        """Return a copy of the stored samples with indices in [start, end)."""
        start = max(start, self.start)
        end = max(start, min(end, self.end))
        return np.concatenate(self._get_views(start, end))

    def read_padded(self, start: int, end: int) -> Samples:
        """Return exactly `end - start` samples, with zeros for those that are not stored."""
        stored = self.read(start, end)
        zeros_before = min(max(0, self.start - start), end - start)
        zeros_after = end - start - zeros_before - len(stored)
        if zeros_before or zeros_after:
            return np.pad(stored, (zeros_before, zeros_after))
        return stored

    def _get_views(self, start: int, end: int) -> tuple[Samples, Samples]:
        """Return the parts of the range before and after the buffer wraps around."""
        head = self._samples[start % len(self._samples) :][: end - start]
        return head, self._samples[: end - start - len(head)]
