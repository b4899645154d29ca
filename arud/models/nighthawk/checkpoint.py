"""Reads Nighthawk's ResNet-34 from its checkpoint, which is a concatenation of float32 arrays."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import IO, Literal, NamedTuple

import numpy as np

from arud.arrays import Array

_BLOCK_COUNT_BY_CHANNELS = {64: 3, 128: 4, 256: 6, 512: 3}  # the ResNet's stages, in order
_BATCH_NORM_EPSILON = 1e-5


@dataclass(frozen=True)
class Layer:
    """One operation. Tensor 0 is the network input, and tensor `n` is the output of layer `n`."""

    kind: Literal["conv", "add", "pool", "global pool"]
    inputs: tuple[int, ...]  # tensor indices
    stride: int = 1
    has_relu: bool = False
    kernel: Array | None = None  # (height, width, input channels, output channels)
    bias: Array | None = None


class _KernelShape(NamedTuple):
    size: int
    input_channels: int
    output_channels: int


class _Weights(NamedTuple):
    kernel: Array
    bias: Array


def read_layers(file: IO[bytes], head_sizes: list[int]) -> Iterator[Layer]:
    """Yield the layers one at a time, so that the float network is never entirely in memory.

    Args:
        file: The checkpoint's data file.
        head_sizes: The number of taxa in each classification head. The heads become one layer.
    """
    channels = 64
    stem_weights = _read_convolutions(file, [_KernelShape(7, 3, channels)])
    yield _build_convolution(0, next(stem_weights), stride=2, has_relu=True)
    yield Layer("pool", inputs=(1,), stride=2)
    last_tensor = 2

    for stage_channels, block_count in _BLOCK_COUNT_BY_CHANNELS.items():
        for block_index in range(block_count):
            layers = _read_residual_block(
                file, last_tensor, channels, stage_channels, has_projection=block_index == 0
            )
            for layer in layers:
                yield layer
                last_tensor += 1
            channels = stage_channels

    yield Layer("global pool", inputs=(last_tensor,))
    kernels, biases = [], []
    for head_size in head_sizes:
        kernels.append(_read_array(file, 1, 1, channels, head_size))
        biases.append(_read_array(file, head_size))
    head_weights = _Weights(kernel=np.concatenate(kernels, axis=3), bias=np.concatenate(biases))
    yield _build_convolution(last_tensor + 1, head_weights)


def _read_residual_block(
    file: IO[bytes],
    input_tensor: int,
    input_channels: int,
    output_channels: int,
    has_projection: bool,
) -> Iterator[Layer]:
    stride = 1 if output_channels == input_channels else 2
    shapes = [
        _KernelShape(3, input_channels, output_channels),
        _KernelShape(3, output_channels, output_channels),
    ]
    if has_projection:
        shapes.insert(0, _KernelShape(1, input_channels, output_channels))
    weights = _read_convolutions(file, shapes)

    shortcut_tensor = input_tensor
    if has_projection:
        yield _build_convolution(input_tensor, next(weights), stride)
        shortcut_tensor += 1
    yield _build_convolution(input_tensor, next(weights), stride, has_relu=True)
    yield _build_convolution(shortcut_tensor + 1, next(weights))
    yield Layer("add", inputs=(shortcut_tensor + 2, shortcut_tensor), has_relu=True)


def _read_convolutions(file: IO[bytes], shapes: list[_KernelShape]) -> Iterator[_Weights]:
    """Yield the weights of one block's convolutions, with batch normalisation folded in.

    The checkpoint has all trainable weights of a block before its normalisation statistics.
    """
    trainable_weights = []
    for size, input_channels, output_channels in shapes:
        kernel = _read_array(file, size, size, input_channels, output_channels)
        gamma, beta = _read_array(file, 2, output_channels)
        trainable_weights.append((kernel, gamma, beta))
    for kernel, gamma, beta in trainable_weights:
        mean, variance = _read_array(file, 2, len(gamma))
        scale = gamma / np.sqrt(variance + _BATCH_NORM_EPSILON)
        yield _Weights(kernel=kernel * scale, bias=beta - mean * scale)


def _build_convolution(
    input_tensor: int, weights: _Weights, stride: int = 1, has_relu: bool = False
) -> Layer:
    return Layer(
        "conv",
        inputs=(input_tensor,),
        stride=stride,
        has_relu=has_relu,
        kernel=weights.kernel,
        bias=weights.bias,
    )


def _read_array(file: IO[bytes], *shape: int) -> Array:
    return np.frombuffer(file.read(4 * prod(shape)), "<f4").reshape(shape)
