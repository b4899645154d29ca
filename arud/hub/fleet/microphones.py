"""Finds the recorders whose microphone has failed or is losing sensitivity, from their nights."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Final, Literal, NamedTuple

import numpy as np
from sqlalchemy import Connection

from arud.domain.bands import BANDS
from arud.hub.counts.references import RecorderNight, load_recorder_nights
from arud.hub.fleet.level_trends import (
    MIN_LOSS_DB,
    MIN_MEASURED_NIGHTS,
    WINDOW_NIGHTS,
    BandLevels,
    SensitivityLoss,
    find_gradual_loss,
    measure_loss_db,
)

type MicrophoneFaultKind = Literal["nearly deaf", "losing sensitivity"]

NEARLY_DEAF: Final = "nearly deaf"
LOSING_SENSITIVITY: Final = "losing sensitivity"
MICROPHONE_FAULT_KINDS: tuple[MicrophoneFaultKind, ...] = (NEARLY_DEAF, LOSING_SENSITIVITY)
ADVICE_BY_FAULT_KIND: dict[str, str] = {
    NEARLY_DEAF: "Look for water or a damaged lead, and replace the microphone if that is not it. "
    "If its gain was turned far down, turn it up again.",
    LOSING_SENSITIVITY: "Dry and clean the microphone and its cover, and replace it if that does "
    "not help.",
}
TREND_NIGHTS = max(WINDOW_NIGHTS)

_MIN_LASTING_LOSS_DB = 2  # far under `MIN_LOSS_DB`, so that an alert does not flap
_SEARCH_STRIDE_NIGHTS = 7


class MicrophoneFault(NamedTuple):
    """A fault that began on `first_night`, and lasts to the recorder's latest night."""

    kind: MicrophoneFaultKind
    cause: str
    first_night: int


def find_faults(
    recorder_nights: Sequence[RecorderNight], fading_since: int | None = None
) -> list[MicrophoneFault]:
    """Return the faults at the end of one recorder's nights, worst first. There must be some.

    Args:
        fading_since: The first night of a loss that was found earlier. That loss lasts until the
            levels recover, even if they have stopped falling.
    """
    faults = []
    failed_nights = list(takewhile(lambda night: night.ends_failed, reversed(recorder_nights)))
    if failed_nights:
        cause = "its microphone has been far too quiet"
        faults.append(MicrophoneFault(NEARLY_DEAF, cause, failed_nights[-1].night))

    comparable_nights = _select_comparable_nights(recorder_nights)
    loss = None
    if fading_since is not None and comparable_nights[0].night <= fading_since:
        loss = _measure_lasting_loss(comparable_nights, fading_since, _MIN_LASTING_LOSS_DB)
    if loss is None and not failed_nights:
        loss = _find_new_loss(comparable_nights)
    if loss:
        cause = f"its microphone has faded by about {loss.loss_db:.0f} dB"
        faults.append(MicrophoneFault(LOSING_SENSITIVITY, cause, loss.first_night))
    return faults


def load_fault_history(
    db: Connection, tonight: int, fading_since: Mapping[str, int]
) -> dict[str, list[RecorderNight]]:
    """Return the nights that `find_faults` needs, by recorder.

    Args:
        fading_since: The first night of each loss that was found earlier, by recorder.
    """
    first_night = tonight - TREND_NIGHTS
    nights_by_recorder = load_recorder_nights(db, first_night)
    for recorder, night in fading_since.items():
        if night < first_night:
            nights_by_recorder |= load_recorder_nights(db, night, recorder)
    return nights_by_recorder


def _select_comparable_nights(recorder_nights: Sequence[RecorderNight]) -> list[RecorderNight]:
    """Return the latest nights that share one site and one gain setting."""
    latest = recorder_nights[-1]

    def is_comparable(night: RecorderNight) -> bool:
        return (night.site_key, night.gain_percent) == (latest.site_key, latest.gain_percent)

    return list(takewhile(is_comparable, reversed(recorder_nights)))[::-1]


def _find_new_loss(nights: list[RecorderNight]) -> SensitivityLoss | None:
    """Search up to earlier nights too, since a card or a backlog can bring a whole fall at once."""
    nights = nights[-TREND_NIGHTS:]
    night_numbers = np.array([night.night for night in nights])
    bands = _get_band_levels(nights)
    for end in range(len(nights), MIN_MEASURED_NIGHTS - 1, -_SEARCH_STRIDE_NIGHTS):
        earlier_bands = [band.select_nights(slice(end)) for band in bands]
        if loss := find_gradual_loss(night_numbers[:end], earlier_bands):
            return _measure_lasting_loss(nights, loss.first_night, MIN_LOSS_DB)
    return None


def _measure_lasting_loss(
    nights: list[RecorderNight], first_night: int, min_loss_db: float
) -> SensitivityLoss | None:
    """Return the loss since `first_night`, or None if the microphone has recovered or is new."""
    # Backwards in time, a rise in every band is a loss.
    rise_db = measure_loss_db(_get_band_levels(nights[::-1][:MIN_MEASURED_NIGHTS]))
    if rise_db is not None and rise_db >= MIN_LOSS_DB:
        return None
    later_nights = [night for night in nights if night.night >= first_night]
    loss_db = measure_loss_db(_get_band_levels(later_nights))
    if loss_db is None or loss_db < min_loss_db:
        return None
    return SensitivityLoss(first_night=first_night, loss_db=loss_db)


def _get_band_levels(nights: Sequence[RecorderNight]) -> list[BandLevels]:
    """Return the levels of the bands that the recorder's audio contains."""
    return [
        BandLevels(
            floors_dbfs=np.array([night.floors_dbfs[band] for night in nights], float),
            calls_dbfs=np.array([night.call_levels_dbfs[band] for night in nights], float),
        )
        for band in BANDS
        if any(night.floors_dbfs[band] is not None for night in nights)
    ]
