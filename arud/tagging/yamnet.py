"""Google's YAMNet (Apache 2.0), which is installed separately from arud."""

import hashlib
import io
import zipfile
from pathlib import Path

import numpy as np

from arud.arrays import Array, Samples
from arud.errors import ArudError
from arud.fileio import replace_atomically
from arud.models.runtime import get_interpreter
from arud.models.storage import ModelNotInstalledError, prepare_install_path
from arud.tagging.tagger import Tagger
from arud.tagging.vocabulary import Vocabulary

NAME = "yamnet"
URL = (
    "https://raw.githubusercontent.com/tensorflow/tflite-support/"
    "dd3362ea685bb7ab1f7268c81ec567d3b720ae57/tensorflow_lite_support/cc/test/testdata/task/audio/"
    "yamnet_audio_classifier_with_metadata.tflite"
)
SHA256 = "10c95ea3eb9a7bb4cb8bddf6feb023250381008177ac162ce169694d05c317de"

_MAX_FILE_BYTES = 5_000_000
_DOWNLOAD_TIMEOUT_S = 30


class Yamnet(Tagger):
    """Scores each label of `vocabulary` as the maximum of its AudioSet classes.

    Raises:
        ModelNotInstalledError: If there is no file at `path`.
        ArudError: If the file has the wrong checksum.
    """

    id = f"{NAME}-{SHA256[:8]}"
    threshold = 0.15
    speech_threshold = 0.11
    detects_narrowband_speech = True
    window_samples = 15_600
    stride_samples = 7680

    def __init__(self, path: Path, vocabulary: Vocabulary) -> None:
        if not path.is_file():
            raise ModelNotInstalledError(
                f"YAMNet is not at {path}; install it with: arud tag --install"
            )
        self._network = _read_network(path)
        self.labels = tuple(vocabulary)

        # The class names are in a ZIP archive that is appended to the model file.
        archive = zipfile.ZipFile(io.BytesIO(self._network))
        class_names = archive.read("yamnet_label_list.txt").decode().splitlines()
        index_by_name = {name: index for index, name in enumerate(class_names)}
        self._class_indices: list[int] = []
        label_offsets = []  # of each label's first class in `_class_indices`
        for names in vocabulary.values():
            label_offsets.append(len(self._class_indices))
            self._class_indices.extend(index_by_name[name] for name in names)
        self._label_offsets = np.array(label_offsets, np.intp)

        interpreter = get_interpreter(self._network)
        self._input_index = interpreter.get_input_details()[0]["index"]
        self._output_index = interpreter.get_output_details()[0]["index"]

    def score_window(self, window: Samples) -> Array:
        """Return a score for each label, for `window_samples` of normalised audio."""
        interpreter = get_interpreter(self._network)
        interpreter.set_tensor(self._input_index, window)
        interpreter.invoke()
        class_scores = interpreter.get_tensor(self._output_index)[0]
        return np.maximum.reduceat(class_scores[self._class_indices], self._label_offsets)


def install_yamnet(source_path: Path | None) -> Path:
    """Install the model, atomically replacing any installed one.

    Args:
        source_path: A local copy of the model, or None to download it from `URL`.

    Returns:
        The path of the installed model.
    """
    network = _read_network(source_path) if source_path else _download_network()
    with (
        prepare_install_path(NAME) as path,
        replace_atomically(path, durable=True) as temporary_path,
    ):
        temporary_path.write_bytes(network)
    return path


def _read_network(path: Path) -> bytes:
    with path.open("rb") as file:
        network = file.read(_MAX_FILE_BYTES)
    _verify_checksum(network, path)
    return network


def _download_network() -> bytes:
    from http.client import HTTPException
    from urllib.request import urlopen

    try:
        with urlopen(URL, timeout=_DOWNLOAD_TIMEOUT_S) as response:
            network = bytes(response.read(_MAX_FILE_BYTES))
    except (OSError, HTTPException) as error:
        raise ArudError(
            f"cannot fetch {URL}: {error}. Fetch it elsewhere, and run: arud tag --install FILE"
        ) from None
    _verify_checksum(network, URL)
    return network


def _verify_checksum(network: bytes, source: Path | str) -> None:
    if hashlib.sha256(network).hexdigest() != SHA256:
        raise ArudError(f"{source} is not YAMNet, or is damaged: its SHA-256 is not {SHA256}")
