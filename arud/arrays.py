"""The array types that modules exchange, and checks on arrays of samples."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from arud.errors import ArudError

Array = NDArray[Any]
Samples = NDArray[np.float32]  # shape (sample_count,); full scale is 1
Frames = NDArray[np.float32]  # shape (frame_count, mel_band_count)

# Allows for float files that are scaled like 16-bit integers. Its square cannot overflow.
MAX_SAMPLE = 65536.0
_ALLOCATOR_HINT_BYTES = 8_000_000


def to_mono_array(samples: ArrayLike) -> Array:
    """Return one channel of numbers as an array of shape (n,).

    Shape (n, 1), which sounddevice gives for one channel, is accepted too.

    Raises:
        ArudError: If `samples` has another shape, or is not numeric.
    """
    array = np.asarray(samples)
    if array.shape[1:] == (1,):
        array = array[:, 0]
    if array.ndim != 1 or array.dtype.kind not in "fiu":
        actual = f"{array.dtype} of shape {array.shape}"
        raise ArudError(f"expected one channel of samples, such as samples[:, 0], not {actual}")
    return array


def zero_invalid_samples(samples: Samples) -> Samples:
    """Replace NaN, infinite and out-of-range samples by zero.

    One such sample would otherwise corrupt a recursive filter's state permanently.
    """
    if np.vdot(samples, samples) <= MAX_SAMPLE**2:
        return samples
    return np.where(np.abs(samples) <= MAX_SAMPLE, samples, np.float32(0))


@cache
def retain_freed_memory() -> None:
    """Stop glibc from returning each file's buffers to the operating system.

    Without this, short files take 50 % longer. glibc retains up to twice the size of the largest
    block that has been freed, so this allocates and frees one large block without touching it.
    """
    bytes(_ALLOCATOR_HINT_BYTES)
