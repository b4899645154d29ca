"""The interface of a second stage: a large model that scores and identifies candidates."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from arud.arrays import Samples
from arud.audio.ring_buffer import RingBuffer
from arud.detection.candidates import Candidate
from arud.detection.salience import SALIENCE_RADIUS_S, SalientSound
from arud.detection.taxa import TaxonAssignment
from arud.models.cards import SecondStageInput

CALL_RADIUS_S = 0.25


class CallExtent(NamedTuple):
    """The times around its centre, and the frequencies, that a call may occupy."""

    before_s: float = CALL_RADIUS_S
    after_s: float = CALL_RADIUS_S
    low_hz: float = 0
    high_hz: float = math.inf


class Window(NamedTuple):
    """The second stage's input for one inference.

    Attributes:
        candidate: The candidate for which it was extracted. Others may share it.
        samples: The audio, padded beyond the ends of the stream.
        rate_hz: The sample rate.
        extent: The extent of `candidate`.
        start_s: The stream time of the first sample.
        end_s: The stream time at which the samples, or the stream so far, end.
        sounds: The salient sounds in it.
    """

    candidate: Candidate
    samples: Samples
    rate_hz: int
    extent: CallExtent
    start_s: float = 0.0
    end_s: float = 0.0
    sounds: tuple[SalientSound, ...] = ()

    def contains_call(self, time_s: float) -> bool:
        """Return whether the whole of a call that is centred at `time_s` is in the window."""
        return (
            self.start_s <= max(0, time_s - CALL_RADIUS_S)
            and time_s + SALIENCE_RADIUS_S <= self.end_s
        )


class Identification(NamedTuple):
    """The second stage's taxa for one call.

    Attributes:
        assignment: The finest taxon that is confident enough, if any.
        ranked_taxa: The codes of probable taxa, best first.
        rarity: The code of a confident species that is outside its range.
    """

    assignment: TaxonAssignment | None
    ranked_taxa: Sequence[str] = ()
    rarity: str | None = None


class SecondStage[Prediction](ABC):
    """Runs one second-stage model. It has no stream state, so threads may share it.

    `Prediction` is the model's output for one window, which only the same stage interprets.
    """

    @abstractmethod
    def predict_batch(self, windows: list[Window]) -> list[Prediction]:
        """Return a prediction for each window. It must not depend on the other windows."""

    def isolate_call(
        self,
        candidate: Candidate,
        prediction: Prediction,
        predict_window: Callable[[Window], Prediction | None],
    ) -> Prediction | None:
        """Return the part of a shared window's `prediction` that is due to `candidate`.

        `predict_window` runs one more inference. If there is no time for that, it returns None,
        and so does this method.
        """
        return prediction

    @abstractmethod
    def fuse_logits(self, candidate: Candidate, prediction: Prediction) -> float:
        """Return the calibrated logit that `candidate` is a call."""

    @abstractmethod
    def identify_call(
        self, candidate: Candidate, prediction: Prediction, taxon_probabilities: dict[str, float]
    ) -> Identification:
        """Return the taxon of `candidate`, given the taxon classifier's output by code."""


def extract_window(
    candidate: Candidate,
    history: RingBuffer,
    rate_hz: int,
    model_input: SecondStageInput,
    extent: CallExtent,
) -> Window:
    """Copy the audio around `candidate` from `history`.

    A shared window ends with the newest sample, so that as many later candidates as possible fit.
    """
    start = round((candidate.time_s - model_input.lead_s) * rate_hz)
    sample_count = round(model_input.window_s * rate_hz)
    if model_input.is_shared:
        start = max(0, min(start, history.end - sample_count))
    samples = history.read(start, start + sample_count)
    missing_count = sample_count - len(samples)
    if missing_count:
        left_padding = max(0, -start)
        samples = np.pad(samples, (left_padding, missing_count - left_padding), model_input.padding)
    return Window(
        candidate=candidate,
        samples=samples,
        rate_hz=rate_hz,
        extent=extent,
        start_s=start / rate_hz,
        end_s=min(start + sample_count, history.end) / rate_hz,
    )
