"""Runs a second stage on windows in batches, on worker threads if there are cores."""

from collections import deque
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from arud.detection.second_stage import SecondStage, Window

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

_BATCH_SIZE = 8
_MAX_THREADS = 8  # each has its own copy of the network, and one core cannot supply more


@dataclass(slots=True)
class Inference:
    """One run of the second stage, which several candidates may share.

    Attributes:
        window: The input.
        prediction: The output, once the second stage has run.
        is_queued: It is in an `InferenceQueue`, and has no prediction yet.
        is_used: A candidate that shares it has been classified with its prediction.
    """

    window: Window
    prediction: object = None
    is_queued: bool = False
    is_used: bool = False


class _RunningBatch(NamedTuple):
    inferences: list[Inference]
    future: Future[list[object]]


class InferenceQueue:
    """Fills in predictions in batches, on worker threads if `core_count` > 1."""

    def __init__(self, second_stage: SecondStage[Any], core_count: int) -> None:
        self._second_stage = second_stage
        self._thread_count = min(core_count, _MAX_THREADS)
        self._open_batch: list[Inference] = []
        self._running_batches: deque[_RunningBatch] = deque()

    def add_inference(self, inference: Inference) -> None:
        """Queue `inference`, and start its batch if that is now full."""
        inference.is_queued = True
        self._open_batch.append(inference)
        if len(self._open_batch) == _BATCH_SIZE:
            self._start_batch(is_async=self._thread_count > 1)

    def wait_for_prediction(self, inference: Inference) -> None:
        """Complete batches, oldest first, until `inference` is no longer queued."""
        while inference.is_queued:
            if self._running_batches:
                batch = self._running_batches.popleft()
                _store_predictions(batch.inferences, batch.future.result())
            else:
                self._start_batch(is_async=False)

    def _start_batch(self, is_async: bool) -> None:
        inferences = self._open_batch
        self._open_batch = []
        windows = [inference.window for inference in inferences]
        if is_async:
            pool = _get_thread_pool(self._thread_count)
            future = pool.submit(self._second_stage.predict_batch, windows)
            self._running_batches.append(_RunningBatch(inferences=inferences, future=future))
        else:
            _store_predictions(inferences, self._second_stage.predict_batch(windows))


def _store_predictions(inferences: list[Inference], predictions: list[object]) -> None:
    for inference, prediction in zip(inferences, predictions, strict=True):
        inference.prediction = prediction
        inference.is_queued = False


@cache
def _get_thread_pool(thread_count: int) -> Executor:
    """Return a pool that is never shut down, so that each thread loads the network only once."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(thread_count)
