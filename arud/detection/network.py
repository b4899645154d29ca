"""Runs the first stage's int8 network over a stream of feature steps."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from arud.arrays import Array
from arud.features.stream import FeatureStep
from arud.models.runtime import get_runner
from arud.models.storage import DetectorModel

# The int8 inputs that slide along the stream, by name. Neither it nor its arrays are modified.
type NetworkState = dict[str, Array]


class ScoredStep(NamedTuple):
    """A step, with the network's output for it."""

    step: FeatureStep
    logits: Array  # (times, outputs), with the low band's shift
    network_state: NetworkState  # before the step


class StreamingNetwork:
    """Runs a detector network over one stream, one step at a time.

    The network maps `frames` (a step and the overlap before it) to `logits`. It may also take
    `context`, and `memory`: the last few seconds of its own `embeddings` output, which lets it
    compare a call with the surrounding audio without convolving that audio again.

    Attributes:
        state: Assign a `ScoredStep.network_state` to continue from before that step.
    """

    def __init__(self, model: DetectorModel) -> None:
        self._network = model.network
        self.state: NetworkState = {}
        for name, tensor in get_runner(model.network).tensors.items():
            if name in ("frames", "memory"):
                quantized_zero = tensor.quantize_values(np.zeros(1, np.float32))
                self.state[name] = np.broadcast_to(quantized_zero, tensor.shape)
        self._context = np.zeros(0)
        self._quantized_context = np.zeros(0)
        is_low = np.array(model.card.geometry.outputs) == "low"
        self._logit_shifts = is_low * np.float32(model.card.calibration.low_band_shift)

    def push(self, steps: Iterable[FeatureStep]) -> list[ScoredStep]:
        """Score the next `steps`."""
        runner = get_runner(self._network)
        tensors = runner.tensors
        context_tensor = tensors.get("context")
        memory_tensor = tensors.get("memory")
        scored_steps = []
        for step in steps:
            previous_state = self.state
            new_frames = tensors["frames"].quantize_values(step.features)
            self.state = {"frames": _slide_window(previous_state["frames"], new_frames)}
            tensors["frames"].write_quantized(self.state["frames"])
            if memory_tensor:
                memory_tensor.write_quantized(previous_state["memory"])
            if context_tensor:
                if step.context is not self._context:
                    self._context = step.context
                    self._quantized_context = context_tensor.quantize_values(step.context)
                context_tensor.write_quantized(self._quantized_context)
            runner.invoke()
            if memory_tensor:
                embeddings = memory_tensor.requantize_output(tensors["embeddings"])
                self.state["memory"] = _slide_window(previous_state["memory"], embeddings)
            logits = tensors["logits"].read_values() + self._logit_shifts
            scored_steps.append(ScoredStep(step, logits, previous_state))
        return scored_steps


def _slide_window(window: Array, new_rows: Array) -> Array:
    return np.concatenate([window[len(new_rows) :], new_rows])
