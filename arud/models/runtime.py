"""Runs TFLite networks, converting between real values and their int8 tensors.

Interpreters are not thread-safe, so each thread has its own. They keep no state between
invocations, so all streams on one thread can share one.
"""

import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from arud.arrays import Array
from arud.native_stderr import filter_native_stderr

_INT8_MIN = np.float32(-128)
_INT8_MAX = np.float32(127)


class QuantizedTensor:
    """An int8 input or output of an interpreter.

    Attributes:
        shape: The tensor's shape, without the batch dimension.
        index: The tensor's index in the interpreter.
    """

    def __init__(self, interpreter: Interpreter, details: dict[str, Any]) -> None:
        self.shape = tuple(details["shape"][1:])
        self.index = details["index"]
        self._get_view = interpreter.tensor(self.index)
        self._scale, self._zero_point = map(np.float32, details["quantization"])

    def quantize_values(self, values: Array) -> Array:
        """Return real `values` as int8 on this tensor's scale, saturating at the limits."""
        levels = values / self._scale
        levels += self._zero_point
        return np.rint(levels, out=levels).clip(_INT8_MIN, _INT8_MAX, out=levels).astype(np.int8)

    def requantize_output(self, output: QuantizedTensor) -> Array:
        """Return the first batch item of `output` as int8 on this tensor's scale."""
        if (output._scale, output._zero_point) == (self._scale, self._zero_point):
            return output._get_view()[0].copy()
        return self.quantize_values(output.read_values())

    def write_quantized(self, levels: Array, batch_index: int = 0) -> None:
        """Set one batch item to int8 `levels`."""
        self._get_view()[batch_index] = levels

    def read_values(self, batch_index: int = 0) -> Array:
        """Return one batch item as float32."""
        return (self._get_view()[batch_index].astype(np.float32) - self._zero_point) * self._scale


class NetworkRunner:
    """An interpreter for an int8 network.

    Attributes:
        tensors: The inputs and outputs, by their names in the network's signature.
        invoke: Runs the network on the current inputs.
    """

    def __init__(self, network: bytes) -> None:
        self._interpreter = create_interpreter(network)
        signature = self._interpreter.get_signature_runner()
        details_by_name = signature.get_input_details() | signature.get_output_details()
        self.tensors = {
            name: QuantizedTensor(self._interpreter, details)
            for name, details in details_by_name.items()
        }
        self.invoke: Callable[[], None] = self._interpreter.invoke
        self._batch_size = 1

    def set_batch_size(self, batch_size: int) -> None:
        """Resize a network whose only input is `frames`."""
        if batch_size == self._batch_size:
            return
        self._batch_size = batch_size
        frames = self.tensors["frames"]
        self._interpreter.resize_tensor_input(frames.index, (batch_size, *frames.shape))
        self._interpreter.allocate_tensors()


def get_interpreter(network: bytes) -> Interpreter:
    """Return the current thread's interpreter for a network with float inputs and outputs."""
    return _get_thread_instance(create_interpreter, network, threading.get_ident())


def get_runner(network: bytes) -> NetworkRunner:
    """Return the current thread's runner for an int8 network."""
    return _get_thread_instance(NetworkRunner, network, threading.get_ident())


def predict_class_probabilities(network: bytes, frames: Array) -> Array:
    """Return the softmax of the `logits` that an int8 classifier outputs for `frames`."""
    runner = get_runner(network)
    input_tensor = runner.tensors["frames"]
    input_tensor.write_quantized(input_tensor.quantize_values(frames))
    runner.invoke()
    logits = runner.tensors["logits"].read_values()
    exponentials = np.exp(logits - logits.max())
    return exponentials / exponentials.sum()


@lru_cache(maxsize=64)
def _get_thread_instance(factory: Callable[[bytes], Any], network: bytes, thread_id: int) -> Any:
    return factory(network)


def create_interpreter(network: bytes) -> Interpreter:
    """Return a new single-threaded interpreter, with its tensors allocated."""
    with filter_native_stderr(b"INFO: "):
        interpreter = Interpreter(model_content=network, num_threads=1)
        interpreter.allocate_tensors()
    return interpreter
