"""Installs BirdNET 2.4, by converting the files of its makers' archive."""

import hashlib
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from importlib.resources.abc import Traversable
from pathlib import Path
from urllib.request import urlopen

from arud.errors import ArudError
from arud.features.birdnet import WINDOW_S
from arud.fileio import replace_atomically
from arud.models.birdnet.graph import convert_audio_model, convert_range_model
from arud.models.birdnet.labels import BIRDNET, get_labels_directory
from arud.models.birdnet.ranges import get_range_model_path
from arud.models.cards import SecondStageCard, SecondStageInput, SpeciesFusion
from arud.models.storage import LoadedModel, prepare_install_path

ARCHIVE_NAME = "BirdNET_v2.4_tflite.zip"
URL = f"https://zenodo.org/records/15050749/files/{ARCHIVE_NAME}"
CREDIT = (
    "BirdNET 2.4, by Stefan Kahl, Connor Wood, Maximilian Eibl and Holger Klinck (Cornell Lab of "
    "Ornithology and Chemnitz University of Technology)"
)
AUDIO_MODEL_NAME = "audio-model.tflite"
RANGE_MODEL_NAME = "meta-model.tflite"
ENGLISH_LABELS_NAME = "labels/en_us.txt"

_SHA256_BY_NAME = {
    AUDIO_MODEL_NAME: ("55f3e4055b1a13bfa9a2452731d0d34f6a02d6b775a334362665892794165e4c",),
    RANGE_MODEL_NAME: (
        "33aea6d21cc887d2414e9596d2531a480a3e5f4770c22aa257f217fb757d4653",
        "1226f23fc20362617deb09178f366111b70cf085c2c82893f2814e5acedce6c2",  # half precision
    ),
    ENGLISH_LABELS_NAME: ("b50b77b7c3dfe40cd637e8cccdca0173a0a4ddee8867b830ff3c1a566f477f16",),
}
_MAX_MODEL_BYTES = 52_000_000
_MAX_LABELS_BYTES = 1_000_000
_MAX_ARCHIVE_BYTES = 100_000_000
_DOWNLOAD_CHUNK_BYTES = 1_000_000
_DOWNLOAD_TIMEOUT_S = 60

# An unnamed call needs 4 more first-stage logits than without this stage, at 1.5 for each dB.
_CALL_OFFSET_DB = 2.7
_INPUT = SecondStageInput(
    front_end="birdnet",
    window_s=WINDOW_S,
    lead_s=0.5,
    is_shared=True,
    padding="constant",
    salient_hz=(120, 10_500),
    sound_pitch="energy",
    sounds_per_hour=200,
)
_FUSION = SpeciesFusion(
    min_candidate_confidence=0.04,
    min_range_score=0.003,
    common_range_score=0.03,
    range_penalty=1.5,
    songbird_penalty=4.5,
    min_rarity_logit=2.2,
    min_name_logit=-1,
    first_weight=1,
    bird_weight=0.25,
    offset=-2,
    threshold=0.65,
)


def install_birdnet(source: Path | None) -> Path:
    """Convert and install the model. Nothing is replaced unless all its files are valid.

    Args:
        source: The makers' archive, a directory with its contents, or the audio model in such a
            directory. None downloads the archive from `URL`.

    Returns:
        The path of the installed network.

    Raises:
        ArudError: If a file is missing, damaged or of another version, or cannot be written.
    """
    # The download goes beside the model, because /tmp may be in RAM on a small computer.
    with (
        prepare_install_path(BIRDNET) as path,
        tempfile.TemporaryDirectory(dir=path.parent) as work_directory,
        _open_source(source or _download_archive(Path(work_directory))) as root,
    ):
        contents = {name: _read_verified_file(root, name) for name in _SHA256_BY_NAME}
        network = convert_audio_model(contents.pop(AUDIO_MODEL_NAME))
        range_network = convert_range_model(contents.pop(RANGE_MODEL_NAME))
        labels = contents[ENGLISH_LABELS_NAME].decode().splitlines()
        new_labels_directory = Path(work_directory, "labels")
        _copy_label_files(root / "labels", new_labels_directory)
        card = SecondStageCard(
            name=BIRDNET,
            sha256=hashlib.sha256(network).hexdigest(),
            licence="CC BY-NC-SA 4.0",
            training_data=(CREDIT,),
            recipe={"archive": ARCHIVE_NAME, "change": "int8 weights, and no front end"},
            input=_INPUT,
            labels=tuple(labels),
            region=None,
            range_sha256=hashlib.sha256(range_network).hexdigest(),
            fusion=_FUSION,
            call_offsets_db={"low": _CALL_OFFSET_DB, "high": _CALL_OFFSET_DB},
        )
        shutil.rmtree(get_labels_directory(path), ignore_errors=True)
        new_labels_directory.rename(get_labels_directory(path))
        with replace_atomically(get_range_model_path(path), durable=True) as temporary_path:
            temporary_path.write_bytes(range_network)
        LoadedModel(card=card, network=network).save(path)
    return path


def _download_archive(directory: Path) -> Path:
    path = directory / ARCHIVE_NAME
    with path.open("wb") as file:
        for chunk in _download_chunks():
            file.write(chunk)
    return path


def _download_chunks() -> Iterator[bytes]:
    try:
        with urlopen(URL, timeout=_DOWNLOAD_TIMEOUT_S) as response:
            for _ in range(_MAX_ARCHIVE_BYTES // _DOWNLOAD_CHUNK_BYTES):
                yield response.read(_DOWNLOAD_CHUNK_BYTES)
    except (OSError, HTTPException) as error:
        raise ArudError(
            f"cannot download {URL}: {error}. Download it elsewhere, and run: "
            f"arud detect --install {ARCHIVE_NAME}"
        ) from None


@contextmanager
def _open_source(source: Path) -> Iterator[Traversable]:
    """Yield the directory, on disk or in an archive, that should hold the makers' files."""
    if source.is_dir():
        yield _find_model_directory(source)
    elif source.name == AUDIO_MODEL_NAME:
        yield source.parent
    elif source.suffix == ".tflite":
        raise ArudError(
            f"{source} is not enough: give {ARCHIVE_NAME}, or a directory with "
            f"{', '.join(_SHA256_BY_NAME)}"
        )
    else:
        try:
            with zipfile.ZipFile(source) as archive:
                yield _find_model_directory(zipfile.Path(archive))
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise ArudError(f"{source} is not {ARCHIVE_NAME}, or is damaged: {error}") from None


def _find_model_directory(root: Traversable) -> Traversable:
    """Return the subdirectory that holds the audio model, if `root` has one, or else `root`."""
    for directory in (root, *root.iterdir()):
        if directory.is_dir() and (directory / AUDIO_MODEL_NAME).is_file():
            return directory
    return root


def _read_verified_file(root: Traversable, name: str) -> bytes:
    if not (root / name).is_file():
        raise ArudError(f"{root} has no {name}: expected the contents of {ARCHIVE_NAME}")
    content = _read_file(root / name, _MAX_MODEL_BYTES)
    checksum = hashlib.sha256(content).hexdigest()
    if checksum not in _SHA256_BY_NAME[name]:
        raise ArudError(
            f"{root / name} is not BirdNET 2.4's, or is damaged: "
            f"its SHA-256 is not {_SHA256_BY_NAME[name][0]}"
        )
    return content


def _copy_label_files(source: Traversable, destination: Path) -> None:
    destination.mkdir()
    for file in source.iterdir():
        if file.name.endswith(".txt") and file.is_file():
            (destination / file.name).write_bytes(_read_file(file, _MAX_LABELS_BYTES))


def _read_file(path: Traversable, max_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(max_bytes)
    except OSError as error:
        raise ArudError(f"cannot read {path}: {error.strerror}") from None
