"""BirdNET's range model, which scores how often each species is reported by place and week."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from arud.arrays import Array
from arud.domain.locations import Coordinates
from arud.domain.time import to_datetime
from arud.models.storage import read_verified_network

_WEEKS_PER_MONTH = 4
_WEEK_COUNT = 12 * _WEEKS_PER_MONTH
_MARGIN_WEEKS = 2  # early and late migrants are in range too
_COORDINATE_DECIMALS = 1  # far finer than the model, and coarser than the scatter of GPS fixes


@dataclass(frozen=True, eq=False)
class SpeciesRanges:
    """The range model's `scores` (weeks, labels), from 0 to 1, at `coordinates`."""

    coordinates: Coordinates
    scores: Array

    def get_score(self, label_index: int, utc_s: float | None) -> float:
        """Return a label's highest score around the Unix time `utc_s`, or of the year if None."""
        scores = self.scores[:, label_index]
        if utc_s is not None:
            date = to_datetime(utc_s)
            week_of_month = min((date.day - 1) // 7, _WEEKS_PER_MONTH - 1)
            week = (date.month - 1) * _WEEKS_PER_MONTH + week_of_month
            scores = scores.take(range(week - _MARGIN_WEEKS, week + _MARGIN_WEEKS + 1), mode="wrap")
        return float(scores.max())


def get_range_model_path(network_path: Path) -> Path:
    """Return the path of the range model that belongs to the network at `network_path`."""
    return network_path.with_name(f"{network_path.stem}-range.tflite")


def load_species_ranges(network_path: Path, sha256: str, coordinates: Coordinates) -> SpeciesRanges:
    """Run the range model beside `network_path` for every week at `coordinates`.

    Raises:
        ArudError: If the range model is missing, or its checksum is not `sha256`.
    """
    rounded = Coordinates(*(round(degrees, _COORDINATE_DECIMALS) for degrees in coordinates))
    return _compute_ranges(get_range_model_path(network_path), sha256, rounded)


@lru_cache(maxsize=16)
def _compute_ranges(path: Path, sha256: str, coordinates: Coordinates) -> SpeciesRanges:
    """The interpreter is not cached, since it would occupy memory for the life of a unit."""
    from arud.models.runtime import create_interpreter

    interpreter = create_interpreter(read_verified_network(path, sha256))
    input_index = interpreter.get_input_details()[0]["index"]
    output_index = interpreter.get_output_details()[0]["index"]
    weekly_scores = []
    for week in range(1, _WEEK_COUNT + 1):
        interpreter.set_tensor(input_index, np.array([[*coordinates, week]], np.float32))
        interpreter.invoke()
        weekly_scores.append(interpreter.get_tensor(output_index)[0])
    return SpeciesRanges(coordinates=coordinates, scores=np.array(weekly_scores, np.float16))
