"""Rewrites BirdNET's TFLite graphs with int8 weights, without TensorFlow.

The runtime quantises each layer's input as it runs, so no calibration data is needed. Tensor
indices are those of BirdNET 2.4, whose checksum must be verified first.
"""

import math
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from arud.features.birdnet import IMAGE_SHAPE

_OPERATORS = schema.BuiltinOperator
_IMAGE_TENSOR = 263  # both spectrograms, before their normalisation
_FEATURE_MAP_TENSOR = 544  # the last activation that has a time axis
# Layers with fewer weights stay in float, in which they are both faster and more accurate.
_MIN_AUDIO_LAYER_WEIGHTS = 20_000
_MIN_RANGE_LAYER_WEIGHTS = 1_000_000


def convert_audio_model(content: bytes) -> bytes:
    """Return a network from a spectrogram of `IMAGE_SHAPE` to logits (segments, labels).

    The mean over the segments, which are consecutive in time, is the original's output.
    """
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    graph = model.subgraphs[0]
    graph.inputs = [_IMAGE_TENSOR]
    graph.tensors[_IMAGE_TENSOR].shape = [1, *IMAGE_SHAPE]
    for tensor in graph.tensors:
        tensor.shapeSignature = None
    classifier = graph.operators[-1]
    classifier.inputs = [_FEATURE_MAP_TENSOR, *classifier.inputs[1:]]
    classifier.builtinOptions.keepNumDims = True

    # Shapes that are computed at run time would keep the graph from being delegated whole.
    for operator in graph.operators:
        if _get_operator_code(model, operator) == _OPERATORS.RESHAPE:
            operator.inputs = operator.inputs[:1]
            operator.builtinOptionsType = schema.BuiltinOptions.ReshapeOptions
            operator.builtinOptions = schema.ReshapeOptionsT()
            operator.builtinOptions.newShape = graph.tensors[operator.outputs[0]].shape
    return _quantize_model(model, _MIN_AUDIO_LAYER_WEIGHTS)


def convert_range_model(content: bytes) -> bytes:
    """Return the range model with int8 weights, from its single- or half-precision file."""
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    graph = model.subgraphs[0]
    for operator in graph.operators:
        if _get_operator_code(model, operator) == _OPERATORS.DEQUANTIZE:
            buffer_index = graph.tensors[operator.inputs[0]].buffer
            buffer = schema.BufferT()
            buffer.data = model.buffers[buffer_index].data.view("<f2").astype("<f4").view(np.uint8)
            graph.tensors[operator.outputs[0]].buffer = len(model.buffers)
            model.buffers.append(buffer)
            operator.outputs = []
    return _quantize_model(model, _MIN_RANGE_LAYER_WEIGHTS)


def _quantize_model(model: Any, min_weight_count: int) -> bytes:
    _remove_unused_operators(model)
    graph = model.subgraphs[0]
    for operator in graph.operators:
        if _get_operator_code(model, operator) in (_OPERATORS.CONV_2D, _OPERATORS.FULLY_CONNECTED):
            weights = graph.tensors[operator.inputs[1]]
            if math.prod(weights.shape) >= min_weight_count:
                _quantize_weights(weights, model.buffers[weights.buffer])
    model.signatureDefs = None
    model.metadata = None
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _remove_unused_operators(model: Any) -> None:
    """Keep only the operators, and the data, that lead from the inputs to the outputs."""
    graph = model.subgraphs[0]
    required_tensors = set(graph.outputs)
    operators = []
    for operator in reversed(graph.operators):
        if required_tensors.intersection(operator.outputs).difference(graph.inputs):
            operators.append(operator)
            required_tensors.update(operator.inputs)
    graph.operators = operators[::-1]

    required_buffers = {graph.tensors[index].buffer for index in required_tensors}
    for index, buffer in enumerate(model.buffers):
        if index not in required_buffers:
            buffer.data = None
    for index, tensor in enumerate(graph.tensors):
        if index not in required_tensors:
            tensor.buffer = 0


def _quantize_weights(tensor: Any, buffer: Any) -> None:
    """Convert a weight tensor in place, with one scale for each output channel."""
    weights = buffer.data.view("<f4").reshape(tensor.shape[0], -1)
    scales = np.maximum(np.abs(weights).max(axis=1), np.float32(1e-12)) / 127
    buffer.data = np.rint(weights / scales[:, None]).astype(np.int8).ravel().view(np.uint8)
    tensor.type = schema.TensorType.INT8
    tensor.quantization = schema.QuantizationParametersT()
    tensor.quantization.scale = scales
    tensor.quantization.zeroPoint = np.zeros(len(scales), np.int64)


def _get_operator_code(model: Any, operator: Any) -> int:
    return int(model.operatorCodes[operator.opcodeIndex].builtinCode)
