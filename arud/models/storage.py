"""Finds, loads and saves models. A model is a `.tflite` network with a `.json` card beside it.

arud's own models are packaged with it. Third-party models are installed separately.
"""

import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import cast

import arud_models
from pydantic import ValidationError

from arud.errors import ArudError
from arud.fileio import open_atomic_text, replace_atomically
from arud.models.cards import BaseCard, DetectorCard

PACKAGED_MODELS_DIRECTORY = Path(arud_models.__file__).parent
_DISABLED_VALUES = ("none", "off", "no", "false")
_CACHED_MODEL_COUNT = 8


class ModelNotInstalledError(ArudError):
    """A third-party model is required but is not installed."""


@dataclass(frozen=True)
class LoadedModel[CardType: BaseCard]:
    """A model card and the contents of its `.tflite` file."""

    card: CardType
    network: bytes

    @property
    def id(self) -> str:
        """The model's name and the start of its checksum."""
        return f"{self.card.name}-{self.card.sha256[:8]}"

    def save(self, path: Path) -> None:
        """Write the network to `path` and the card beside it, each atomically."""
        with (
            replace_atomically(path, durable=True) as temporary_path,
            open_atomic_text(_get_card_path(path)) as card_file,
        ):
            temporary_path.write_bytes(self.network)
            card_file.write(self.card.model_dump_json(indent=2) + "\n")


DetectorModel = LoadedModel[DetectorCard]


def is_model_disabled(name_or_path: str | Path) -> bool:
    """Return whether a model setting has a value such as "none" or "off"."""
    return str(name_or_path).lower() in _DISABLED_VALUES


def find_model(name_or_path: str | Path) -> Path:
    """Return the `.tflite` path for a packaged model's name or for a file path.

    Raises:
        ArudError: If there is no such file.
    """
    path = Path(name_or_path)
    if str(name_or_path) in _list_packaged_models():
        path = PACKAGED_MODELS_DIRECTORY / f"{name_or_path}.tflite"
    if not path.is_file():
        names = ", ".join(_list_packaged_models())
        raise ArudError(f"no model {name_or_path}: give a .tflite file or one of: {names}")
    return path


def load_card[CardType: BaseCard](card_type: type[CardType], name_or_path: str | Path) -> CardType:
    """Load a model's card without reading its network.

    Raises:
        ArudError: If the card is missing, invalid or for another task.
    """
    path = find_model(name_or_path)
    card_path = _get_card_path(path)
    try:
        return cast(CardType, _parse_card(card_type, card_path.read_bytes()))
    except FileNotFoundError:
        raise ArudError(f"{path} has no card: keep {card_path.name} beside it") from None
    except ValidationError as error:
        details = error.errors()
        if any(detail["loc"] == ("task",) for detail in details):
            task = card_type.model_fields["task"].default
            raise ArudError(f"{path} is not a {task} model: see `task` in its card") from None
        key = ".".join(map(str, details[0]["loc"]))
        raise ArudError(f"{card_path} is not a model card: {key} {details[0]['msg']}") from None


def load_typed_model[CardType: BaseCard](
    card_type: type[CardType], name_or_path: str | Path
) -> LoadedModel[CardType]:
    """Load a model whose card is a `card_type`. An unmodified network is read only once.

    Raises:
        ArudError: If the model or its card is missing or invalid, or the checksum differs.
    """
    path = find_model(name_or_path)
    card = load_card(card_type, path)
    network = _read_network(path, card.sha256, path.stat().st_mtime_ns)
    return LoadedModel(card=card, network=network)


def load_detector_model(name_or_path: str | Path = "default") -> DetectorModel:
    """Load a first-stage detector."""
    return load_typed_model(DetectorCard, name_or_path)


def read_verified_network(path: Path, expected_sha256: str) -> bytes:
    """Return the contents of a `.tflite` file.

    Raises:
        ArudError: If the file is missing, or its checksum differs.
    """
    if not path.is_file():
        raise ArudError(f"{path} is missing; install its model again")
    network = path.read_bytes()
    if hashlib.sha256(network).hexdigest() != expected_sha256:
        raise ArudError(f"{path} is damaged, or is not the network that its card describes")
    return network


def get_install_path(name: str) -> Path:
    """Return a third-party model's path: `$ARUD_<NAME>`, or else in the Python environment."""
    default_path = Path(sys.prefix, f"share/arud/{name}.tflite")
    return Path(os.environ.get(_get_path_variable(name)) or default_path)


@contextmanager
def prepare_install_path(name: str) -> Iterator[Path]:
    """Create the directory of a third-party model, and yield the model's path.

    Raises:
        ArudError: For any `OSError`, including one raised in the `with` block.
    """
    path = get_install_path(name)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield path
    except OSError as error:
        hint = f"use sudo, or set {_get_path_variable(name)} to another path"
        raise ArudError(f"cannot write {path}: {error.strerror}; {hint}") from None


def _get_path_variable(name: str) -> str:
    return f"ARUD_{name.upper()}"


def _get_card_path(network_path: Path) -> Path:
    return network_path.with_suffix(".json")


@cache
def _list_packaged_models() -> list[str]:
    return [path.stem for path in sorted(PACKAGED_MODELS_DIRECTORY.glob("*.tflite"))]


@lru_cache(maxsize=_CACHED_MODEL_COUNT)
def _parse_card(card_type: type[BaseCard], content: bytes) -> BaseCard:
    return card_type.model_validate_json(content)


@lru_cache(maxsize=_CACHED_MODEL_COUNT)
def _read_network(path: Path, expected_sha256: str, modified_ns: int) -> bytes:
    """`modified_ns` serves only as part of the cache key."""
    return read_verified_network(path, expected_sha256)
