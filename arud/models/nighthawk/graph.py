"""Serialises float layers as an int8 TFLite network, without TensorFlow.

The model id is a hash of the output, so the order in which objects and fields are written to the
FlatBuffer must not change.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import flatbuffers
import numpy as np
import tflite
from numpy.typing import ArrayLike
from tflite import BuiltinOperator, BuiltinOptions, TensorType

from arud.arrays import Array
from arud.models.nighthawk.checkpoint import Layer

_OPERATOR_CODES = (BuiltinOperator.CONV_2D, BuiltinOperator.ADD, BuiltinOperator.MAX_POOL_2D)
_BUFFER_ALIGNMENT = 16
_EMPTY_BUFFER_INDEX = 0
_POOL_SIZE = 3
# A float, because with an integer NumPy 1 would compute in float64 and change the model id.
_MAX_QUANTIZED_BIAS = 2.0**24


@dataclass(frozen=True)
class _Activation:
    tensor_index: int
    shape: tuple[int, ...]  # (height, width, channels)
    value_range: Sequence[float]

    @property
    def scale(self) -> float:
        return (self.value_range[1] - self.value_range[0]) / 255


def build_int8_network(
    layers: Iterable[Layer], input_shape: tuple[int, ...], value_ranges: Sequence[Sequence[float]]
) -> bytes:
    """Return a `.tflite` file with the input `frames` and the output `logits`.

    Args:
        layers: The float network.
        input_shape: (height, width, channels).
        value_ranges: The minimum and maximum of the input, and then of each layer's output.
    """
    graph = _GraphBuilder()
    activations = [graph.add_activation(input_shape, value_ranges[0])]
    for layer, value_range in zip(layers, value_ranges[1:], strict=True):
        inputs = [activations[index] for index in layer.inputs]
        activations.append(graph.add_layer(layer, inputs, value_range))
    return graph.serialize_model(activations[0].tensor_index, activations[-1].tensor_index)


class _GraphBuilder:
    """Builds the FlatBuffer. Each `_write` method returns the offset of its object."""

    def __init__(self) -> None:
        self._builder = flatbuffers.Builder(1024)
        self._buffers = [self._write_table("Buffer")]  # for tensors with no data
        self._tensors: list[int] = []
        self._operators: list[int] = []

    def add_activation(self, shape: tuple[int, ...], value_range: Sequence[float]) -> _Activation:
        activation = _Activation(len(self._tensors), shape, value_range)
        zero_point = round(-128 - value_range[0] / activation.scale)
        self._add_tensor((1, *shape), TensorType.INT8, np.array([activation.scale]), zero_point)
        return activation

    def add_layer(
        self, layer: Layer, inputs: list[_Activation], value_range: Sequence[float]
    ) -> _Activation:
        source = inputs[0]
        input_tensors = [activation.tensor_index for activation in inputs]
        height, width, channels = source.shape
        output_size = (math.ceil(height / layer.stride), math.ceil(width / layer.stride))
        options = {"FusedActivationFunction": tflite.ActivationFunctionType.NONE}
        if layer.has_relu:
            options["FusedActivationFunction"] = tflite.ActivationFunctionType.RELU
        window_options = {
            "Padding": tflite.Padding.SAME,
            "StrideH": layer.stride,
            "StrideW": layer.stride,
        }

        if layer.kernel is not None and layer.bias is not None:
            operator_code, options_type = BuiltinOperator.CONV_2D, "Conv2DOptions"
            input_tensors += self._add_weights(layer.kernel, layer.bias, source.scale)
            channels = len(layer.bias)
            options |= window_options
        elif layer.kind == "add":
            operator_code, options_type = BuiltinOperator.ADD, "AddOptions"
        else:
            operator_code, options_type = BuiltinOperator.MAX_POOL_2D, "Pool2DOptions"
            value_range = source.value_range
            options |= window_options | {"FilterHeight": _POOL_SIZE, "FilterWidth": _POOL_SIZE}
            if layer.kind == "global pool":
                options.update(FilterHeight=height, FilterWidth=width, Padding=tflite.Padding.VALID)
                output_size = (1, 1)

        output = self.add_activation((*output_size, channels), value_range)
        operator = self._write_table(
            "Operator",
            OpcodeIndex=_OPERATOR_CODES.index(operator_code),
            Inputs=self._write_array(input_tensors),
            Outputs=self._write_array([output.tensor_index]),
            BuiltinOptionsType=getattr(BuiltinOptions, options_type),
            BuiltinOptions=self._write_table(options_type, **options),
        )
        self._operators.append(operator)
        return output

    def serialize_model(self, input_tensor: int, output_tensor: int) -> bytes:
        signature = self._write_table(
            "SignatureDef",
            Inputs=self._write_tensor_map("frames", input_tensor),
            Outputs=self._write_tensor_map("logits", output_tensor),
            SignatureKey=self._builder.CreateString("serving_default"),
        )
        subgraph = self._write_table(
            "SubGraph",
            Tensors=self._write_table_vector(self._tensors),
            Operators=self._write_table_vector(self._operators),
            Inputs=self._write_array([input_tensor]),
            Outputs=self._write_array([output_tensor]),
        )
        operator_codes = [
            self._write_table(
                "OperatorCode", DeprecatedBuiltinCode=code, BuiltinCode=code, Version=2
            )
            for code in _OPERATOR_CODES
        ]
        model = self._write_table(
            "Model",
            Version=3,
            OperatorCodes=self._write_table_vector(operator_codes),
            Subgraphs=self._write_table_vector([subgraph]),
            Buffers=self._write_table_vector(self._buffers),
            SignatureDefs=self._write_table_vector([signature]),
        )
        self._builder.Finish(model, b"TFL3")
        return bytes(self._builder.Output())

    def _add_weights(self, kernel: Array, bias: Array, input_scale: float) -> list[int]:
        """Quantise a convolution's weights, and return the indices of its two tensors.

        Each output channel has its own scale, which is large enough for its bias to fit.
        """
        kernel = kernel.transpose(3, 0, 1, 2)
        max_weights = np.abs(kernel).max(axis=(1, 2, 3))
        min_scales = (np.abs(bias) / input_scale + 1) / _MAX_QUANTIZED_BIAS
        scales = np.maximum(max_weights / 127, min_scales)
        bias_scales = scales * input_scale
        int8_kernel = np.rint(kernel / scales[:, None, None, None]).astype(np.int8, order="C")
        int32_bias = np.rint(bias / bias_scales).astype("<i4")
        return [
            self._add_tensor(int8_kernel.shape, TensorType.INT8, scales, data=int8_kernel),
            self._add_tensor(bias.shape, TensorType.INT32, bias_scales, data=int32_bias),
        ]

    def _add_tensor(
        self,
        shape: Sequence[int],
        tensor_type: int,
        scales: Array,
        zero_point: int = 0,
        data: Array | None = None,
    ) -> int:
        """Add a tensor and return its index."""
        buffer_index = _EMPTY_BUFFER_INDEX
        if data is not None:
            self._builder.Prep(_BUFFER_ALIGNMENT, data.nbytes)
            data_offset = self._builder.CreateByteVector(data.tobytes())
            buffer_index = len(self._buffers)
            self._buffers.append(self._write_table("Buffer", Data=data_offset))
        quantization = self._write_table(
            "QuantizationParameters",
            Scale=self._write_array(scales, np.float32),
            ZeroPoint=self._write_array([zero_point] * len(scales), np.int64),
        )
        tensor_index = len(self._tensors)
        tensor = self._write_table(
            "Tensor",
            Shape=self._write_array(shape),
            Type=tensor_type,
            Buffer=buffer_index,
            Name=self._builder.CreateString(str(tensor_index)),
            Quantization=quantization,
        )
        self._tensors.append(tensor)
        return tensor_index

    def _write_tensor_map(self, name: str, tensor_index: int) -> int:
        name_offset = self._builder.CreateString(name)
        entry = self._write_table("TensorMap", Name=name_offset, TensorIndex=tensor_index)
        return self._write_table_vector([entry])

    def _write_table(self, table_type: str, **fields: int) -> int:
        getattr(tflite, f"{table_type}Start")(self._builder)
        for name, value in fields.items():
            getattr(tflite, f"{table_type}Add{name}")(self._builder, value)
        return int(self._builder.EndObject())

    def _write_array(self, values: ArrayLike, dtype: type = np.int32) -> int:
        return int(self._builder.CreateNumpyVector(np.array(values, dtype)))

    def _write_table_vector(self, offsets: list[int]) -> int:
        self._builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return int(self._builder.EndVector())
