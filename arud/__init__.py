"""Live detection of birds' night flight calls on autonomous recording units."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from arud.api import ArudError, Detection, detect_array, detect_file, streaming_detector

__version__ = "0.2.0.dev1"
__all__ = ["ArudError", "Detection", "detect_array", "detect_file", "streaming_detector"]


def __getattr__(name: str) -> object:
    """Import the API on first use, so that `arud --help` does not import NumPy."""
    if name not in __all__:
        raise AttributeError(f"module 'arud' has no attribute {name!r}")
    return getattr(import_module("arud.api"), name)
