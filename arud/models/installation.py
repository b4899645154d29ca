"""Installs the second stage that a name, a file or a location selects."""

import zipfile
from pathlib import Path

from arud.domain.locations import Coordinates
from arud.errors import ArudError
from arud.models.birdnet.archive import install_birdnet
from arud.models.birdnet.labels import BIRDNET
from arud.models.bundle import NIGHTHAWK, select_second_stage
from arud.models.nighthawk.wheel import install_nighthawk

_INSTALLERS = {NIGHTHAWK: install_nighthawk, BIRDNET: install_birdnet}


def install_second_stage(source: str, coordinates: Coordinates | None) -> Path:
    """Install a second stage, and return the path of its network.

    Args:
        source: A model's name, to download it, or the path of its makers' files. If it is empty,
            the model for `coordinates` is downloaded, or Nighthawk if they are None.
        coordinates: Where the model will be used.

    Raises:
        ArudError: If `source` is unknown or damaged, or the model cannot be downloaded or written.
    """
    name = source.lower()
    if not source:
        name = select_second_stage(coordinates) if coordinates else NIGHTHAWK
    if name in _INSTALLERS:
        return _INSTALLERS[name](None)
    path = Path(source)
    if not path.exists():
        raise ArudError(
            f"there is no {source}: give {' or '.join(_INSTALLERS)}, or their makers' files"
        )
    return _INSTALLERS[_identify_model(path)](path)


def _identify_model(path: Path) -> str:
    """Use the contents of an intact archive, and otherwise the suffix."""
    try:
        with zipfile.ZipFile(path) as archive:
            is_nighthawk = any(name.startswith(f"{NIGHTHAWK}/") for name in archive.namelist())
    except OSError, zipfile.BadZipFile:
        is_nighthawk = path.suffix == ".whl"
    return NIGHTHAWK if is_nighthawk else BIRDNET
