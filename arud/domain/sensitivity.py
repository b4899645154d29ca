"""Detection levels: how loud a call must be to be found, as probes measure it.

A call's *level* is the power of its strongest 100 ms by 300 Hz cell, in dBFS. The *detection level*
of a pitch is the level at which half of the calls at that pitch are found.
"""

import math
from typing import Annotated, NamedTuple

from pydantic import Field

from arud.domain.bands import Band
from arud.domain.fields import Count, FrozenModel

PITCHES_HZ = (2500, 2950, 3500, 4200, 5900, 6800, 7800, 8900)
INAUDIBLE_DBFS = 0.0  # the detection level of a pitch that the audio does not contain
# A typical night's calls that are found fall by a factor of e as the detection level rises so much.
LEVEL_SCALE_DB = 8.0
CURVE_WIDTH_DB: dict[Band, float] = {"low": 1.2, "high": 1.2}

LEVEL_RANGE_DBFS = (-200, 50)

LevelDbfs = Annotated[float, Field(ge=LEVEL_RANGE_DBFS[0], le=LEVEL_RANGE_DBFS[1])]
_SpreadDb = Annotated[float, Field(ge=0, le=50)]
_LevelsByMinute = Annotated[list[LevelDbfs | None], Field(min_length=60, max_length=60)]


class ProbeOutcome(NamedTuple):
    """The level at which one probe would just have been found."""

    pitch_index: Annotated[int, Field(ge=0, lt=len(PITCHES_HZ))]
    excess_db: Annotated[float, Field(ge=-100, le=100)]  # its level over the expected one


class LevelMeasurement(NamedTuple):
    """The background of some seconds of audio, and the probes that were added to them.

    Records store it as an array, so the order of its fields must not change.
    """

    duration_s: Annotated[float, Field(gt=0, le=1e6)]
    # The detection level that the background predicts, for each of `PITCHES_HZ`.
    expected_dbfs: Annotated[
        tuple[LevelDbfs, ...], Field(min_length=len(PITCHES_HZ), max_length=len(PITCHES_HZ))
    ]
    outcomes: tuple[ProbeOutcome, ...]


class Sensitivity(FrozenModel):
    """What the probes found in one hour.

    Attributes:
        levels_dbfs: For each of `PITCHES_HZ`, the detection level in each minute, or None for a
            minute that was not measured.
        probes: The number of probes in each band.
        error_db: The standard error of the hour's mean detection level in each band.
        width_db: The scale of each band's detection curve: a call that is `x` dB over the
            detection level is found with probability `1 / (1 + exp(-x / width_db))`.
    """

    levels_dbfs: dict[int, _LevelsByMinute] = Field(max_length=64)
    probes: dict[Band, Count]
    error_db: dict[Band, _SpreadDb]
    width_db: dict[Band, _SpreadDb]


def power_to_level_dbfs(power: float) -> float:
    """Return a positive mean square in decibels, within the range that records allow."""
    min_dbfs, max_dbfs = LEVEL_RANGE_DBFS
    return round(min(max(10 * math.log10(power), min_dbfs), max_dbfs), 1)
