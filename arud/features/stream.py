"""The streaming front end, from blocks of samples to steps of features and their context.

`MelStream` goes as far as the mel energy. It needs no context, so it can run in another process.
`FeatureStream` compresses that energy and tracks the context.

Samples are regrouped into fixed steps before any arithmetic, so results are bit-identical for any
block boundaries. Step `k` starts at frame `k * step_frames - count_lead_frames(front_end)`.
"""

from collections.abc import Iterable, Iterator
from itertools import batched
from typing import NamedTuple

import numpy as np

from arud.arrays import Array, Frames, Samples, zero_invalid_samples
from arud.audio.resample import Resampler
from arud.features.compression import LogMel, Pcen
from arud.features.context import ContextTracker
from arud.features.mel import MelSpectrogram
from arud.features.settings import FrontEnd

DEAD_DBFS = -140  # far below a working microphone's self-noise, even in float at a low gain

_SCALE_BY_ITEM_SIZE = {1: 2**-7, 4: 2**-31}
_DEFAULT_INTEGER_SCALE = 2**-15  # integers of any other size are assumed to hold 16 bits
# Steps end this long before each whole second, so a one-second capture block completes a step
# despite the resampler's delay. Otherwise every call would be reported a second later.
_LEAD_S = 0.1
_STEPS_PER_BATCH = 16
_RESAMPLING_CHUNK_SAMPLES = 96_000  # a larger chunk would not fit in the CPU cache


class MelStep(NamedTuple):
    """One step of mel energy."""

    energy: Frames
    samples: Samples  # the resampled samples that this step consumed
    stream_s: float  # the duration of the input pushed when this step was produced


class FeatureStep(NamedTuple):
    """One step of network input."""

    features: Frames  # zero where the signal is dead, and beyond both ends of the stream
    context: Array  # computed only from frames before this step
    samples: Samples  # the resampled samples that this step consumed
    energy: Frames  # from which `features` were computed, with zeros in the same frames
    smoother_state: Array | None = None  # of the compression, before this step


def count_lead_frames(front_end: FrontEnd) -> int:
    """Return the number of frames by which the first step starts before the stream."""
    return round(_LEAD_S * front_end.mel.frames_per_s)


def batch_steps(steps: Iterable[MelStep]) -> Iterator[tuple[MelStep, ...]]:
    """Group `steps`, so that each stage processes several while it is in the CPU cache."""
    return batched(steps, _STEPS_PER_BATCH, strict=False)


class MelStream:
    """Converts one continuous stream of samples at `rate_hz` to steps of mel energy."""

    def __init__(self, front_end: FrontEnd, rate_hz: int) -> None:
        self._step_frames = front_end.step_frames
        self._rate_hz = rate_hz
        self._resampler = Resampler(rate_hz, front_end.mel.rate_hz, front_end.mel.high_hz)
        self._resampling_ratio = front_end.mel.rate_hz / rate_hz
        self._mel = MelSpectrogram(front_end.mel)
        self._input_count = 0
        self._input_blocks: list[Samples] = []  # buffered before resampling
        self._step_blocks: list[Samples] = []  # resampled, for the incomplete step
        first_step_frames = front_end.step_frames - count_lead_frames(front_end)
        self._missing_count = self._mel.count_missing_samples(first_step_frames)
        self._step_end_index = self._missing_count  # in the resampled stream

    def try_buffer_block(self, samples: Samples) -> bool:
        """Buffer `samples` if they cannot complete a step, which makes very small blocks cheap.

        Returns:
            True if they were buffered. Otherwise the caller must `push` them.
        """
        resampled_end = (self._input_count + len(samples) + 1) * self._resampling_ratio
        if resampled_end >= self._step_end_index:
            return False
        self._input_blocks.append(_to_float_samples(samples).copy())
        self._input_count += len(samples)
        return True

    def push(self, samples: Samples) -> Iterator[MelStep]:
        """Yield the steps that `samples` (floats or integers) complete."""
        self._input_count += len(samples)
        if self._input_blocks:
            buffered = np.concatenate(self._input_blocks)
            self._input_blocks = []
            yield from self._push_input(buffered)
        for start in range(0, len(samples), _RESAMPLING_CHUNK_SAMPLES):
            chunk = samples[start : start + _RESAMPLING_CHUNK_SAMPLES]
            yield from self._push_input(_to_float_samples(chunk))

    def finish(self) -> Iterator[MelStep]:
        """Yield the steps that contain the last samples, padded with silence."""
        yield from self.push(np.zeros(0, np.float32))
        yield from self._push_resampled(self._resampler.finish())
        yield from self._push_resampled(np.zeros(self._missing_count, np.float32))

    def run(self, blocks: Iterable[Samples]) -> Iterator[MelStep]:
        """Push all `blocks`, finish the stream and yield its steps."""
        for block in blocks:
            yield from self.push(block)
        yield from self.finish()

    def _push_input(self, samples: Samples) -> Iterator[MelStep]:
        return self._push_resampled(self._resampler.push(zero_invalid_samples(samples)))

    def _push_resampled(self, samples: Samples) -> Iterator[MelStep]:
        while len(samples) >= self._missing_count:
            step_samples = np.concatenate([*self._step_blocks, samples[: self._missing_count]])
            samples = samples[self._missing_count :]
            self._step_blocks = []
            energy = self._mel.push(step_samples)
            self._missing_count = self._mel.count_missing_samples(self._step_frames)
            self._step_end_index += self._missing_count
            stream_s = self._input_count / self._rate_hz
            yield MelStep(energy=energy, samples=step_samples, stream_s=stream_s)
        if len(samples):
            self._step_blocks.append(samples)
            self._missing_count -= len(samples)


class FeatureStream:
    """Converts the mel steps of one continuous stream to feature steps.

    Pass a `tracker` to continue the context of an earlier stream.
    """

    def __init__(self, front_end: FrontEnd, tracker: ContextTracker | None = None) -> None:
        mel = front_end.mel
        self._front_end = front_end
        self._compression = create_compression(front_end)
        self._tracker = tracker or create_context_tracker(front_end)
        self._dead_energy = mel.compute_noise_energy(DEAD_DBFS) * mel.bands
        self._ones = np.ones(mel.bands, np.float32)  # a dot product is faster than `sum`

    def push(self, step: MelStep) -> FeatureStep:
        """Return the features of `step`, with the context from before it."""
        energy = step.energy
        context = self._tracker.context
        smoother_state = self._compression.state
        # Dead frames bypass the smoother and the tracker, so neither changes its state.
        is_live = energy @ self._ones > self._dead_energy
        if np.count_nonzero(is_live) == self._front_end.step_frames:
            live_features = self._compression.push(energy)
            features = live_features
        else:
            live_features = self._compression.push(energy[is_live])
            features = self._expand_frames(live_features, is_live)
            energy = self._expand_frames(energy[is_live], is_live)
        self._tracker.push(live_features)
        dead_frame_count = len(step.energy) - len(live_features)
        self._tracker.skip_gap(dead_frame_count / self._front_end.mel.frames_per_s)
        return FeatureStep(
            features=features,
            context=context,
            samples=step.samples,
            energy=energy,
            smoother_state=smoother_state,
        )

    def _expand_frames(self, live_frames: Frames, is_live: Array) -> Frames:
        """Return a whole step, with zeros in its dead frames and before the stream."""
        frames = np.zeros((self._front_end.step_frames, live_frames.shape[1]), np.float32)
        frames[-len(is_live) :][is_live] = live_frames
        return frames


def create_context_tracker(front_end: FrontEnd) -> ContextTracker:
    """Return an empty tracker for the features of `front_end`."""
    mel = front_end.mel
    return ContextTracker(mel.bands, mel.frames_per_s, create_compression(front_end).max_value)


def compute_feature_steps(
    blocks: Iterable[Samples],
    rate_hz: int,
    front_end: FrontEnd,
    tracker: ContextTracker | None = None,
) -> Iterator[FeatureStep]:
    """Run a complete stream of `blocks` through the complete front end, lazily."""
    return map(FeatureStream(front_end, tracker).push, MelStream(front_end, rate_hz).run(blocks))


def create_compression(front_end: FrontEnd) -> Pcen | LogMel:
    """Return the compression of `front_end`, with no state."""
    if front_end.pcen:
        return Pcen(front_end.pcen, front_end.mel)
    return LogMel(front_end.mel)


def _to_float_samples(samples: Array) -> Samples:
    if samples.dtype.kind == "f":
        return np.ascontiguousarray(samples, np.float32)
    float_samples = samples.astype(np.float32)
    float_samples *= _SCALE_BY_ITEM_SIZE.get(samples.itemsize, _DEFAULT_INTEGER_SCALE)
    return float_samples
