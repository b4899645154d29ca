"""Assigns taxa to calls from the taxon classifier's probabilities."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import soxr

from arud.arrays import Samples
from arud.audio.ring_buffer import RingBuffer
from arud.domain.taxonomy import OTHER_LABEL
from arud.features.mel import CallSpectrogram
from arud.models.cards import TaxaCard
from arud.models.runtime import predict_class_probabilities
from arud.models.storage import LoadedModel

_MIN_ALTERNATIVE_PROBABILITY = 0.05


class TaxonAssignment(NamedTuple):
    """A taxon's code, and the probability that it is correct."""

    code: str
    confidence: float


class TaxonClassifier:
    """Runs a taxa model on the calls of a stream at `rate_hz`.

    Attributes:
        duration_s: The length of audio that it needs, centred on a call.
    """

    def __init__(self, model: LoadedModel[TaxaCard], rate_hz: int) -> None:
        self.card = model.card
        self._network = model.network
        self._rate_hz = rate_hz
        self._spectrogram = CallSpectrogram(self.card.mel, self.card.frames)
        self.duration_s = self._spectrogram.sample_count / self.card.mel.rate_hz

    def extract_samples(self, history: RingBuffer, time_s: float) -> Samples:
        """Copy the input for the call at `time_s` from `history`."""
        start = max(0, round((time_s - self.duration_s / 2) * self._rate_hz))
        return history.read(start, start + round(self.duration_s * self._rate_hz))

    def predict_probabilities(self, samples: Samples) -> dict[str, float]:
        """Return the probability of each label for the result of `extract_samples`."""
        if self._rate_hz != self.card.mel.rate_hz:
            samples = soxr.resample(samples, self._rate_hz, self.card.mel.rate_hz)
        samples = np.resize(samples, self._spectrogram.sample_count)
        features = self._spectrogram.compute_features(samples)
        probabilities = predict_class_probabilities(self._network, features).tolist()
        return dict(zip(self.card.labels, probabilities, strict=True))

    def select_taxon(self, probabilities: dict[str, float]) -> TaxonAssignment | None:
        """Return the best label if it reaches the threshold, else the best group if that does."""
        if not probabilities:
            return None
        group_probabilities: dict[str, float] = defaultdict(float)
        for label, probability in probabilities.items():
            group_probabilities[self.card.groups.get(label, label)] += probability
        for level_probabilities in (probabilities, group_probabilities):
            code = max(level_probabilities, key=level_probabilities.__getitem__)
            if code != OTHER_LABEL and level_probabilities[code] >= self.card.threshold:
                return TaxonAssignment(code=code, confidence=min(1.0, level_probabilities[code]))
        return None


def rank_probable_labels(probabilities: dict[str, float]) -> list[str]:
    """Return the taxon classifier's labels to suggest to a reviewer, most probable first."""
    return [
        label
        for label in sorted(probabilities, key=probabilities.__getitem__, reverse=True)
        if label != OTHER_LABEL and probabilities[label] >= _MIN_ALTERNATIVE_PROBABILITY
    ]
