"""Parses inbound MQTT messages, and rejects values that fit the schema but are implausible."""

import io
from collections.abc import Iterable, Sized
from dataclasses import dataclass
from typing import NamedTuple

import soundfile
from pydantic import ValidationError

from arud.domain.bands import BANDS, get_band
from arud.domain.digests import Digest
from arud.domain.sensitivity import Sensitivity
from arud.domain.time import HOUR_S
from arud.protocol.messages import (
    MAX_MESSAGE_BYTES,
    MESSAGE_TYPES,
    ClipMessage,
    DigestMessage,
    Message,
    SequencedMessage,
)

_MINUTES_PER_HOUR = 60
_MAX_CLIP_SAMPLES = 500_000
_MAX_CALLS_PER_HOUR = 1_000_000  # a detector produces at most 40 scores a second
_MIN_LISTENED_S = 0.005  # durations are rounded to 0.01 s
_MAX_LISTENED_S = 100 * HOUR_S  # a replay can cover the same hour many times
_MAX_GAP_S = 4e10
_MIN_CLIP_WEIGHT = 0.001
_MIN_LEVEL_DBFS = -320
_MAX_LEVEL_DBFS = 100
_MAX_PITCH_HZ = 100_000
_MIN_CURVE_WIDTH_DB = 0.2


class TopicParts(NamedTuple):
    """The levels of `arud/VERSION/UNIT/KIND`. A missing level is empty."""

    version: str
    unit: str
    kind: str


@dataclass(frozen=True)
class InboundMessage:
    """An MQTT message as received, before validation."""

    topic: str
    payload: bytes
    is_retained: bool = False

    @property
    def topic_parts(self) -> TopicParts:
        """The version, unit and kind in the topic."""
        levels = [*self.topic.split("/"), "", "", ""]
        return TopicParts(version=levels[1], unit=levels[2], kind=levels[3])


class InvalidMessageError(Exception):
    """A message cannot be stored. The text is shown on the Fleet page."""


def parse_message(inbound: InboundMessage) -> Message:
    """Parse and validate a message, choosing its type by its topic.

    Raises:
        InvalidMessageError: If the topic is unknown, or the payload is malformed or implausible.
    """
    version, unit, kind = inbound.topic_parts
    if version != "v1" or kind not in MESSAGE_TYPES:
        raise InvalidMessageError("an unknown version or kind of message; upgrade the hub")
    if len(inbound.payload) > MAX_MESSAGE_BYTES:
        raise InvalidMessageError(f"over {MAX_MESSAGE_BYTES:,} bytes")
    try:
        message = MESSAGE_TYPES[kind].model_validate_json(inbound.payload)
    except ValidationError as error:
        first_error = error.errors()[0]
        field_path = ".".join(map(str, first_error["loc"]))
        raise InvalidMessageError(f"malformed: {field_path} {first_error['msg']}") from None
    if getattr(message, "unit", None) != unit:
        raise InvalidMessageError("its unit differs from its topic")

    if isinstance(message, SequencedMessage):
        _check_field("threshold", 0 <= message.threshold <= 1)
    if isinstance(message, DigestMessage):
        _validate_digest(message)
    if isinstance(message, ClipMessage):
        _check_field("weight", message.weight == 0 or message.weight >= _MIN_CLIP_WEIGHT)
        validate_flac(message.flac)
    return message


def validate_flac(flac: bytes) -> None:
    """Raise `InvalidMessageError` unless `flac` is a short, mono FLAC file."""
    try:
        info = soundfile.info(io.BytesIO(flac))
    except soundfile.LibsndfileError:
        raise InvalidMessageError("its sound is not FLAC") from None
    if info.format != "FLAC" or info.channels > 1 or info.frames > _MAX_CLIP_SAMPLES:
        raise InvalidMessageError("its sound is not a short FLAC of one channel")


def _check_field(field_name: str, is_valid: bool) -> None:
    if not is_valid:
        raise InvalidMessageError(f"its {field_name} cannot be true")


def _check_range(field_name: str, values: Iterable[float], low: float, high: float) -> None:
    _check_field(field_name, all(low <= value <= high for value in values))


def _validate_digest(digest: DigestMessage) -> None:
    _validate_minute_lists(digest)
    _check_field("hour", digest.hour.timestamp() % HOUR_S == 0)
    for listened_s in (digest.listened_s, *digest.minutes.listened_s):
        if listened_s != 0:
            _check_field("listened_s", _MIN_LISTENED_S < listened_s <= _MAX_LISTENED_S)
    _validate_call_counts(digest)

    durations_s = list(digest.gap_s.values())
    durations_s += [gap.duration_s for gap in digest.gaps]
    durations_s += [fault.duration_s for fault in digest.faults]
    _check_range("gaps", durations_s, 0, _MAX_GAP_S)
    for fault in digest.faults:
        _check_range("faults", fault.minutes, 0, _MINUTES_PER_HOUR - 1)

    minutes = digest.minutes
    levels_dbfs = (digest.noise_dbfs, *minutes.low_floor_dbfs, *minutes.high_floor_dbfs)
    known_levels_dbfs = [level for level in levels_dbfs if level is not None]
    _check_range("noise", known_levels_dbfs, _MIN_LEVEL_DBFS, _MAX_LEVEL_DBFS)

    for provenance in digest.settings_used:
        _check_range("thresholds", [provenance.threshold, *provenance.thresholds.values()], 0, 1)
        _check_range("gain_percent", [provenance.gain_percent or 0], 0, 100)
    if digest.sensitivity:
        _validate_sensitivity(digest.sensitivity)


def _validate_sensitivity(sensitivity: Sensitivity) -> None:
    """Require pitches, an error and a width for each band."""
    _check_range("sensitivity", sensitivity.levels_dbfs, 0, _MAX_PITCH_HZ)
    for bands in (
        map(get_band, sensitivity.levels_dbfs),
        sensitivity.error_db,
        sensitivity.width_db,
    ):
        _check_field("sensitivity", set(bands) == set(BANDS))
    _check_field("sensitivity", min(sensitivity.width_db.values()) >= _MIN_CURVE_WIDTH_DB)


def _validate_minute_lists(digest: Digest) -> None:
    """Require 60 entries in each per-minute list. The lists of noise floors may be empty."""
    minutes = digest.minutes
    minute_lists: list[Sized] = [minutes.listened_s, minutes.low, minutes.high, minutes.tags]
    for floors_dbfs in (minutes.low_floor_dbfs, minutes.high_floor_dbfs):
        if floors_dbfs:
            minute_lists.append(floors_dbfs)
    _check_field("minutes", all(len(values) == _MINUTES_PER_HOUR for values in minute_lists))


def _validate_call_counts(digest: Digest) -> None:
    peaks = digest.peaks
    counts = [digest.calls, sum(digest.minutes.low), sum(digest.minutes.high)]
    counts += digest.calls_by_band.values()
    counts += [sum(by_taxon.values()) for by_taxon in digest.calls_by_taxon.values()]
    counts += [*peaks.low, *peaks.high]
    _check_field("number of calls", max(counts) <= _MAX_CALLS_PER_HOUR)
    _check_field("peaks", len(peaks.confidence) == len(peaks.low) == len(peaks.high))
