"""Tests of batching the second stage's predictions."""

import numpy as np
import pytest

from arud.detection.candidates import Candidate
from arud.detection.inference_queue import Inference, InferenceQueue
from arud.detection.second_stage import CallExtent, Window


class FakeSecondStage:
    """Predicts each window's own time, and records the size of each batch."""

    def __init__(self):
        self.batch_sizes = []

    def predict_batch(self, windows):
        self.batch_sizes.append(len(windows))
        return [{"time_s": window.candidate.time_s} for window in windows]


def add_inferences(queue, count):
    inferences = []
    for time_s in range(count):
        candidate = Candidate(time_s=time_s, confidence=0.5, logit=0, band="high", freq_hz=7000)
        window = Window(candidate, np.zeros(0, np.float32), 24_000, CallExtent())
        inference = Inference(window)
        queue.add_inference(inference)
        inferences.append(inference)
    return inferences


@pytest.mark.parametrize("core_count", [1, 3])
def test_gives_each_inference_its_own_prediction(core_count):
    second_stage = FakeSecondStage()
    queue = InferenceQueue(second_stage, core_count)
    for inference in add_inferences(queue, 19):
        queue.wait_for_prediction(inference)
        assert inference.prediction == {"time_s": inference.window.candidate.time_s}
    assert second_stage.batch_sizes == [8, 8, 3]


@pytest.mark.parametrize("core_count", [1, 3])
def test_leaves_incomplete_batch_open_until_needed(core_count):
    second_stage = FakeSecondStage()
    queue = InferenceQueue(second_stage, core_count)
    inferences = add_inferences(queue, 10)
    queue.wait_for_prediction(inferences[0])
    assert second_stage.batch_sizes == [8]
    assert inferences[-1].is_queued
