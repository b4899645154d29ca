"""Process pools that end with their parent, and generators that run ahead in another process."""

import ctypes
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np

from arud.arrays import Array

# Forking spares each worker the imports, but is safe only on Linux.
PROCESS_CONTEXT = (
    multiprocessing.get_context("fork")
    if sys.platform == "linux"
    else multiprocessing.get_context("spawn")
)
_PREFETCH_COUNT = 4

type ArrayGenerator[Result] = Generator[list[Array], None, Result]
type _SharedBuffer = ctypes.Array[ctypes.c_ubyte]


@contextmanager
def open_process_pool(
    worker_count: int, initializer: Callable[[], None]
) -> Iterator[ProcessPoolExecutor]:
    """Return a pool whose workers stop at once if the block raises, or the parent is killed.

    Raises:
        ChildProcessError: If a worker is killed. An ArudError would be taken for a damaged file.
    """
    with ProcessPoolExecutor(
        worker_count, PROCESS_CONTEXT, initializer=_initialize_worker, initargs=(initializer,)
    ) as pool:
        try:
            yield pool
        except BrokenExecutor:
            pool.kill_workers()
            message = "a worker was killed, perhaps for memory; try fewer --jobs"
            raise ChildProcessError(message) from None
        except BaseException:
            pool.kill_workers()
            raise


def _initialize_worker(initializer: Callable[[], None]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C, and kills the workers
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    initializer()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


class _ArrayLayout(NamedTuple):
    """The position of an array in a shared buffer."""

    offset_bytes: int
    shape: tuple[int, ...]
    dtype: str

    def create_view(self, buffer: _SharedBuffer) -> Array:
        return np.ndarray(self.shape, self.dtype, buffer, self.offset_bytes)


def prefetch_in_subprocess[Result](
    create_generator: Callable[[], ArrayGenerator[Result]], max_item_bytes: int
) -> ArrayGenerator[Result]:
    """Run a generator in another process, a few items ahead of the caller.

    This yields, returns and raises what `create_generator()` would. The arrays are passed through
    shared memory, since a pipe would take up to a sixth of the detection time.

    Args:
        create_generator: A picklable function. Each item of its generator is a list of arrays.
        max_item_bytes: An upper bound on the total size of one item's arrays.

    Raises:
        ChildProcessError: If the process is killed.
    """
    buffers = [
        PROCESS_CONTEXT.RawArray(ctypes.c_ubyte, max_item_bytes) for _ in range(_PREFETCH_COUNT)
    ]
    with open_process_pool(1, partial(_start_producer, create_generator, buffers)) as pool:
        pending = deque(
            (index, pool.submit(_produce_item, index)) for index in range(_PREFETCH_COUNT)
        )
        while True:
            index, future = pending.popleft()
            try:
                layouts = future.result()
            except StopIteration as stop:
                return stop.value
            arrays = [layout.create_view(buffers[index]).copy() for layout in layouts]
            pending.append((index, pool.submit(_produce_item, index)))
            yield arrays


# The state of a producer process.
_generator: ArrayGenerator[object]
_buffers: list[_SharedBuffer]


def _start_producer(
    create_generator: Callable[[], ArrayGenerator[object]], buffers: list[_SharedBuffer]
) -> None:
    global _generator, _buffers
    _generator = create_generator()
    _buffers = buffers


def _produce_item(buffer_index: int) -> list[_ArrayLayout]:
    """Copy the generator's next item into a buffer, or raise its StopIteration."""
    layouts = []
    offset_bytes = 0
    for array in next(_generator):
        layout = _ArrayLayout(offset_bytes=offset_bytes, shape=array.shape, dtype=array.dtype.str)
        layout.create_view(_buffers[buffer_index])[...] = array
        layouts.append(layout)
        offset_bytes += array.nbytes
    return layouts
