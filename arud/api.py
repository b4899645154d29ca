"""The Python API: `arud.detect_file`, `arud.detect_array` and `arud.streaming_detector`."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import TypedDict, Unpack

from numpy.typing import ArrayLike

from arud.arrays import Samples, retain_freed_memory, to_mono_array
from arud.audio.reader import SUPPORTED_RATES_HZ, open_audio
from arud.detection.detector import Detector
from arud.domain.detections import Call, CallRule
from arud.domain.locations import Coordinates
from arud.errors import ArudError
from arud.models.bundle import SELECT_BY_LOCATION, Bundle, BundleOptions, load_bundle

# The public name of a call. As in arud's tables, `taxon` is the band if the call has no taxon.
Detection = Call

_BLOCK_S = 4


class Settings(TypedDict, total=False):
    """The keyword arguments of `streaming_detector`."""

    threshold: float | None
    low_threshold: float | None
    high_threshold: float | None
    ignore_hz: Sequence[tuple[float, float]]
    model: str | Path
    location: tuple[float, float] | None
    taxa: str | Path | None
    second_stage: str | Path | None
    sweep: bool
    start: datetime | None


class StreamingDetector:
    """Detects the calls in one stream that satisfy `rule`. Create it with `streaming_detector`.

    Attributes:
        model: The id of the models in use.
    """

    def __init__(
        self, bundle: Bundle, rate_hz: int, rule: CallRule, start_s: float | None = None
    ) -> None:
        self.model = bundle.id
        self._detector = Detector(bundle, rate_hz, min(rule.thresholds.values()), start_s=start_s)
        self._rule = rule

    def push(self, samples: Samples) -> list[Detection]:
        """Process one block of any size, and return the new detections in time order."""
        calls = self._detector.push(samples)
        if not calls:  # the usual case for small blocks
            return []
        return self._to_detections(calls)

    def finish(self) -> list[Detection]:
        """End the stream, and return the remaining detections."""
        return self._to_detections(self._detector.finish())

    def run(self, blocks: Iterable[Samples]) -> Iterator[Detection]:
        """Push all `blocks` and finish, yielding each detection as soon as it is final."""
        for block in blocks:
            yield from self.push(block)
        yield from self.finish()

    def _detect_recording(self, blocks: Iterable[Samples]) -> list[Detection]:
        """Return the same detections as `run`, but faster, since latency does not matter."""
        return self._to_detections(self._detector.run(blocks))

    def _to_detections(self, calls: Iterable[Call]) -> list[Detection]:
        return [replace(call, taxon=call.label) for call in calls if self._rule.is_counted(call)]


def streaming_detector(
    rate_hz: int,
    *,
    threshold: float | None = None,
    low_threshold: float | None = None,
    high_threshold: float | None = None,
    ignore_hz: Sequence[tuple[float, float]] = (),
    model: str | Path = "default",
    location: tuple[float, float] | None = None,
    taxa: str | Path | None = SELECT_BY_LOCATION,
    second_stage: str | Path | None = SELECT_BY_LOCATION,
    sweep: bool = False,
    start: datetime | None = None,
) -> StreamingDetector:
    """Create a detector for one channel. Call its `push` for each block, and then its `finish`.

    Args:
        rate_hz: The sample rate, from 8,000 to 768,000.
        threshold: The minimum confidence, from 0 to 1. The default is the models'.
        low_threshold: Overrides `threshold` below 5 kHz.
        high_threshold: Overrides `threshold` from 5 kHz.
        ignore_hz: (low, high) ranges of call frequencies to omit.
        model: The first stage: "default", "paper" or a `.tflite` file.
        location: The latitude and longitude, in degrees.
        taxa: A taxa model to use at any location, or None for bands only. By default, the
            packaged model is used within its region.
        second_stage: "nighthawk" or "birdnet" to use it at any location, or None for neither. By
            default, Nighthawk is used in its region and BirdNET elsewhere, if it is installed.
        sweep: Run the second stage on all audio, not only on candidates.
        start: When the audio starts, which limits BirdNET's species to those of that season.

    Raises:
        ArudError: If an argument is invalid, or a model cannot be loaded.
    """
    if rate_hz not in SUPPORTED_RATES_HZ:
        raise ArudError(f"rate_hz: expected a whole number from 8,000 to 768,000, not {rate_hz}")
    _check_threshold("threshold", threshold)
    _check_threshold("low_threshold", low_threshold)
    _check_threshold("high_threshold", high_threshold)
    if start is not None and not isinstance(start, datetime):
        raise ArudError(f"start: expected a datetime, not {start!r}")
    coordinates = None if location is None else _parse_location(location)

    retain_freed_memory()
    options = BundleOptions.from_arguments(
        model, _to_model_argument(taxa), _to_model_argument(second_stage), sweep
    )
    bundle = load_bundle(options, coordinates)
    if bundle.warning:
        _log_warning_once(bundle.warning.replace("--location LAT,LON", "location=(LAT, LON)"))
    rule = bundle.build_rule(threshold, low_threshold, high_threshold, ignore_hz)
    start_s = None if start is None else start.timestamp()
    return StreamingDetector(bundle, int(rate_hz), rule, start_s)


def detect_file(
    path: str | Path, *, channel: int | None = None, **settings: Unpack[Settings]
) -> list[Detection]:
    """Return the calls in one channel of an audio file, which is read block by block.

    Args:
        path: The audio file.
        channel: The channel's number, from 1. By default, the first that has a microphone.
        **settings: As for `streaming_detector`. `location` and `start` default to the file's.
    """
    audio = open_audio(Path(path), channel)
    if audio.channel_warning:
        _log_warning_once(f"{path}: {audio.channel_warning}")
    settings["location"] = settings.get("location") or audio.metadata.coordinates
    settings["start"] = settings.get("start") or audio.metadata.start
    detector = streaming_detector(audio.rate_hz, **settings)
    return detector._detect_recording(audio.read_blocks(_BLOCK_S))


def detect_array(samples: ArrayLike, rate_hz: int, **settings: Unpack[Settings]) -> list[Detection]:
    """Return the calls in one channel of samples.

    Args:
        samples: Floats with a full scale of 1, or integers.
        rate_hz: The sample rate.
        **settings: As for `streaming_detector`.
    """
    detector = streaming_detector(rate_hz, **settings)
    array = to_mono_array(samples)
    block_size = _BLOCK_S * int(rate_hz)
    blocks = (array[start : start + block_size] for start in range(0, len(array), block_size))
    return detector._detect_recording(blocks)


def _check_threshold(name: str, value: float | None) -> None:
    if value is not None and not 0 <= value <= 1:
        raise ArudError(f"{name}: expected a confidence from 0 to 1, not {value}")


def _to_model_argument(value: str | Path | None) -> str | Path | None:
    """Convert to the command line's convention: None selects by location, and "none" disables."""
    if value == SELECT_BY_LOCATION:
        return None
    return value or "none"


def _parse_location(location: tuple[float, float]) -> Coordinates:
    with suppress(TypeError, ValueError):
        latitude, longitude = map(float, location)
        coordinates = Coordinates(latitude, longitude)
        if coordinates.is_valid:
            return coordinates
    raise ArudError(f"location: expected degrees such as (42.48, -76.45), not {location!r}")


@cache
def _log_warning_once(message: str) -> None:
    logging.getLogger("arud").warning("arud: %s", message)
