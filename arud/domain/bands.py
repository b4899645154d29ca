"""The two frequency bands in which calls are counted."""

from typing import Literal

Band = Literal["low", "high"]
BANDS: tuple[Band, ...] = ("low", "high")
BAND_EDGE_HZ = 5000  # thrushes call below this frequency; warblers and sparrows above it


def get_band(freq_hz: float) -> Band:
    """Return the band that contains `freq_hz`."""
    return "low" if freq_hz < BAND_EDGE_HZ else "high"
