"""Locates the label files of an installed BirdNET, without loading the model."""

from pathlib import Path

from arud.models.storage import get_install_path

BIRDNET = "birdnet"


def get_labels_directory(network_path: Path) -> Path:
    """Return the directory of the label files that belong to the network at `network_path`."""
    return network_path.with_name(f"{network_path.stem}-labels")


def find_label_paths() -> dict[str, Path]:
    """Return the installed label files by language, such as "en_us" or "nl". It may be empty."""
    directory = get_labels_directory(get_install_path(BIRDNET))
    return {path.stem: path for path in sorted(directory.glob("*.txt"))}
