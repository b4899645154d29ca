"""Loads taggers: YAMNet, or a model that `arud train` produced."""

from pathlib import Path

from arud.arrays import Array, Frames, Samples
from arud.errors import ArudError
from arud.features.compression import LogMel
from arud.features.mel import MelSpectrogram
from arud.features.settings import MelSettings
from arud.models.cards import TaggerCard
from arud.models.runtime import predict_class_probabilities
from arud.models.storage import LoadedModel, get_install_path, load_typed_model
from arud.tagging import yamnet
from arud.tagging.tagger import Tagger
from arud.tagging.vocabulary import OUTDOOR, Vocabulary


class LogMelSpectrogram:
    """The input of a trained tagger. It owns an FFT buffer, so threads must not share one."""

    def __init__(self, mel: MelSettings) -> None:
        self._mel = MelSpectrogram(mel)
        self._compression = LogMel(mel)

    def compute_features(self, window: Samples) -> Frames:
        """Return the features (frames, bands) of a `window` of normalised audio."""
        return self._compression.push(self._mel.compute_energy(window))


class TrainedTagger(Tagger):
    """A tagger with a model card, which supplies its labels and threshold."""

    def __init__(self, model: LoadedModel[TaggerCard]) -> None:
        card = model.card
        self.id = model.id
        self.labels = card.labels
        self.threshold = card.threshold
        self.speech_threshold = card.threshold / 2
        self.window_samples = card.mel.count_samples(card.frames)
        self.stride_samples = card.stride_samples
        self._mel_settings = card.mel
        self._network = model.network

    def score_window(self, window: Samples) -> Array:
        """Return a probability for each label, for `window_samples` of normalised audio."""
        spectrogram = LogMelSpectrogram(self._mel_settings)  # new each time, for thread safety
        return predict_class_probabilities(self._network, spectrogram.compute_features(window))


def load_tagger(name_or_path: str | Path, vocabulary: Vocabulary = OUTDOOR) -> Tagger:
    """Load a tagger.

    Args:
        name_or_path: "yamnet", or a `.tflite` file. A file with no card is assumed to be YAMNet.
        vocabulary: The labels for YAMNet. Other taggers have their own.

    Raises:
        ArudError: If the model is missing or invalid.
    """
    if name_or_path == yamnet.NAME:
        return yamnet.Yamnet(get_install_path(yamnet.NAME), vocabulary)
    path = Path(name_or_path)
    if not path.is_file():
        raise ArudError(f"no tagger {path}: give {yamnet.NAME} or a .tflite file")
    if not path.with_suffix(".json").exists():
        return yamnet.Yamnet(path, vocabulary)
    return TrainedTagger(load_typed_model(TaggerCard, path))
