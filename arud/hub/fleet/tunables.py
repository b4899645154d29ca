"""The settings that can be tuned remotely: their labels, validation and formatting.

The hub validates a value because an offline unit might take days to reject a typo. The unit
validates it again. Values are `Any`, since they come from YAML or from another release's JSON.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from arud.domain.detections import validate_range_hz
from arud.errors import ArudError

_EN_DASH = "\u2013"
_RANGE_PATTERN = re.compile(rf"([\d.]+)\s*(?:-|{_EN_DASH}|to)\s*([\d.]+)\s*(?:hz)?", re.IGNORECASE)
_RANGE_SEPARATOR_PATTERN = re.compile(r"[,;]| and ")
# A comma after a leading zero, or before one or two digits, cannot be a thousands separator.
_DECIMAL_COMMA_PATTERN = re.compile(r"^(0(?=,)|\d+(?=,\d\d?$)),")
_RANGES_ADAPTER = TypeAdapter(list[tuple[float, float]])
_BOOLEAN_ADAPTER = TypeAdapter(bool)


@dataclass(frozen=True)
class Tunable:
    """A setting that can be tuned.

    Attributes:
        label: Its name on pages.
        expected: A description of its valid values.
        parse_value: Converts user input to what a unit reads; raises `ValueError` or `TypeError`.
        format_value: Converts a value to text for users.
    """

    label: str
    expected: str
    parse_value: Callable[[Any], Any]
    format_value: Callable[[Any], str]


class FormattedSetting(NamedTuple):
    """A setting and its value, as pages show them."""

    key: str
    label: str
    text: str


def _parse_number(value: Any, minimum: float, maximum: float) -> Any:
    if isinstance(value, str):
        value = _DECIMAL_COMMA_PATTERN.sub(r"\1.", value)
    if not minimum <= float(value) <= maximum:
        raise ValueError(f"{value} is not from {minimum} to {maximum}")
    return value


def _format_number(value: Any) -> str:
    return f"{float(value):g}"


def _format_seconds(value: Any) -> str:
    return f"{_format_number(value)} s"


def _parse_ranges(value: Any) -> Any:
    if isinstance(value, str):
        value = _split_ranges(value)
    for range_hz in _RANGES_ADAPTER.validate_python(value):
        validate_range_hz(range_hz)
    return value


def _split_ranges(text: str) -> list[list[str]]:
    if text.lower() in ("none", "nothing"):
        return []
    ranges = []
    for part in _RANGE_SEPARATOR_PATTERN.split(text):
        match = _RANGE_PATTERN.fullmatch(part.strip())
        if match is None:
            raise ValueError(f"{part!r} is not a range")
        ranges.append(list(match.groups()))
    return ranges


def _format_ranges(value: Any) -> str:
    ranges = [f"{_format_number(low)}{_EN_DASH}{_format_number(high)}" for low, high in value]
    if not ranges:
        return "none"
    return f"{', '.join(ranges)} Hz"


def _parse_schedule(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    name = str(value).lower()
    if name not in ("night", "always"):
        raise ValueError(f"{value!r} is not a schedule")
    return name


def _format_schedule(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {item}" for key, item in value.items())
    return str(value).removesuffix(", +0 min to +0 min")


def _normalize_keep_clips(value: Any) -> str:
    if str(value).lower() == "auto":
        return "auto"
    return "yes" if _BOOLEAN_ADAPTER.validate_python(value) else "no"


def _define_threshold(label: str) -> Tunable:
    return Tunable(
        label=label,
        expected="a number from 0.01 to 1, such as 0.7",
        parse_value=partial(_parse_number, minimum=0.01, maximum=1),
        format_value=_format_number,
    )


TUNABLES = {
    "detector.threshold": _define_threshold("Threshold"),
    "detector.low_threshold": _define_threshold("Low band's threshold"),
    "detector.high_threshold": _define_threshold("High band's threshold"),
    "detector.ignore_hz": Tunable(
        label="Pitches to ignore",
        expected="ranges in Hz, such as 2600-3200, or none",
        parse_value=_parse_ranges,
        format_value=_format_ranges,
    ),
    "schedule": Tunable(
        label="When to listen",
        expected=(
            "night, always, or hours such as {start: 20:00, end: 06:00, zone: America/New_York}"
        ),
        parse_value=_parse_schedule,
        format_value=_format_schedule,
    ),
    "clips.keep": Tunable(
        label="Keep clips",
        expected="yes, no, or auto to keep them if speech can be screened",
        parse_value=_normalize_keep_clips,
        format_value=_normalize_keep_clips,
    ),
    "mqtt.batch_s": Tunable(
        label="Wait before sending",
        expected="seconds, from 0 to 3600",
        parse_value=partial(_parse_number, minimum=0, maximum=3600),
        format_value=_format_seconds,
    ),
}


def get_tunable(key: str) -> Tunable:
    """Return the setting `key`. Raises `ArudError` if it cannot be tuned."""
    if key not in TUNABLES:
        raise ArudError(f"{key}: only {', '.join(TUNABLES)} can be tuned")
    return TUNABLES[key]


def parse_setting(key: str, value: Any) -> Any:
    """Validate and normalize a value. None, which restores the unit's own value, is valid."""
    tunable = get_tunable(key)
    if value is None:
        return None
    try:
        return tunable.parse_value(value)
    except ValueError, TypeError:
        raise ArudError(f"{tunable.label} ({key}): expected {tunable.expected}") from None


def format_setting(key: str, value: Any) -> FormattedSetting:
    """Format a setting, even an unknown or invalid one from a newer unit or an older hub."""
    tunable = TUNABLES.get(key)
    if tunable is None:
        return FormattedSetting(key=key, label=key, text=str(value))
    text = "as in its file"
    if value is not None:
        try:
            text = tunable.format_value(value)
        except ValueError, TypeError, OverflowError:
            text = str(value)
    return FormattedSetting(key=key, label=tunable.label, text=text)
