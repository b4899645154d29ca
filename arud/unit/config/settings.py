"""The schema of a unit's settings file. `config/arud.yaml` documents each key."""

import hashlib
from datetime import time
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    TypeAdapter,
    field_validator,
    model_validator,
)

from arud.audio.capture import AudioSettings
from arud.config import ConfigSection, read_yaml, resolve_relative_paths, validate_config
from arud.domain.detections import validate_range_hz
from arud.domain.locations import Coordinates
from arud.protocol.messages import UnitName
from arud.protocol.mqtt_client import BROKER_PATH_KEYS, BrokerSettings
from arud.unit.config.state_dir import DEFAULT_STATE_DIR
from arud.unit.system import board

_MAX_SITE_NAME_LENGTH = 100
_MODEL_SECTIONS = ("detector", "second_stage", "taxa", "tagger")


def _parse_time_of_day(value: object) -> time:
    """Parse `H:MM` or `H:MM:SS`. A full stop may replace the colon, and hour 24 means 0."""
    try:
        hour, minute, *seconds = str(value).replace(".", ":").split(":")
        if hour == "24":
            hour = "0"
        second = int(seconds[0]) if seconds else 0
        return time(int(hour), int(minute), second)
    except ValueError, OverflowError:
        raise ValueError("expected a 24-hour time such as 20:30") from None


def _normalize_site_name(text: str) -> str:
    """Collapse whitespace, and reject a name that is empty, too long or has control characters."""
    name = " ".join(text.split())
    if not 0 < len(name) <= _MAX_SITE_NAME_LENGTH or min(name) < " ":
        raise ValueError(
            f"expected a name of up to {_MAX_SITE_NAME_LENGTH} characters, such as Montezuma Marsh"
        )
    return name


def _parse_bool_or_auto(value: object) -> bool | Literal["auto"]:
    if str(value).strip().lower() == "auto":
        return "auto"
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValueError:
        raise ValueError("expected auto, true or false") from None


Confidence = Annotated[float, Field(ge=0.01, le=1)]
TimeOfDay = Annotated[time, BeforeValidator(_parse_time_of_day)]
FrequencyRange = Annotated[tuple[float, float], AfterValidator(validate_range_hz)]


class Location(ConfigSection):
    """The `location` section, in decimal degrees."""

    latitude: float = Field(ge=-90, le=90)
    longitude: float = Field(ge=-180, le=180)

    @property
    def coordinates(self) -> Coordinates:
        return Coordinates(self.latitude, self.longitude)


class ScheduleSettings(ConfigSection):
    """The `schedule` section: listen at night, always, or between fixed hours."""

    listen: Literal["night", "always", "hours"] = "night"
    sun_angle_deg: float = Field(default=-6, ge=-18, le=10)
    start_offset_min: float = Field(default=0, ge=-360, le=360)
    end_offset_min: float = Field(default=0, ge=-360, le=360)
    start: TimeOfDay | None = None
    end: TimeOfDay | None = None
    zone: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: object) -> object:
        """Accept `schedule: night`, and infer `listen: hours` from a `start` or an `end`."""
        if isinstance(value, str):
            return {"listen": value.lower()}
        if isinstance(value, dict) and ("start" in value or "end" in value):
            return {"listen": "hours"} | value
        return value

    @field_validator("zone")
    @classmethod
    def _validate_zone(cls, zone: str | None) -> str | None:
        if zone is None:
            return None
        try:
            return ZoneInfo(zone).key
        except KeyError, ValueError, OSError, ImportError, RecursionError, TypeError:
            raise ValueError("expected a zone's name, such as America/New_York or UTC") from None

    @model_validator(mode="after")
    def _validate_keys_match_mode(self) -> Self:
        fixed_hours = (self.start, self.end, self.zone)
        if self.listen == "hours" and (None in fixed_hours or self.start == self.end):
            raise ValueError("expected a start, a different end, and a zone")
        if self.listen != "hours" and any(fixed_hours):
            raise ValueError(f"expected no start, end or zone with listen: {self.listen}")
        if self.listen != "night" and (self.start_offset_min or self.end_offset_min):
            raise ValueError("expected offsets only with listen: night")
        return self


class ClockSettings(ConfigSection):
    """The `clock` section: whether the clock is trusted only once it is synchronized."""

    trust: Literal["synced", "always"] = "synced"


class DetectorSettings(ConfigSection):
    """The `detector` section: the first-stage model and the rule for counting a call."""

    model: str = "default"
    threshold: Confidence | None = None
    low_threshold: Confidence | None = None
    high_threshold: Confidence | None = None
    ignore_hz: list[FrequencyRange] = Field(default=[], max_length=20)


class SecondStageSettings(ConfigSection):
    """The `second_stage` section. `anywhere` enables the model outside its region."""

    model: str = "auto"
    anywhere: bool = False


class TaxaSettings(ConfigSection):
    """The `taxa` section. `anywhere` enables the model outside the region of its taxa."""

    model: str = "taxa"
    anywhere: bool = False


class TaggerSettings(ConfigSection):
    """The `tagger` section: the soundscape model and how often it runs."""

    model: str = "yamnet"
    every_s: float = Field(default=5, ge=1, le=60)


class ClipSettings(ConfigSection):
    """The `clips` section: whether a short recording of each call is stored."""

    keep: Annotated[bool | Literal["auto"], BeforeValidator(_parse_bool_or_auto)] = "auto"
    screen_speech: bool = True
    quota_mb: float = Field(default=16_000, gt=0)


class ArchiveSettings(ConfigSection):
    """The `archive` section: whether all audio is stored."""

    keep: bool = False
    quota_mb: float = Field(default=20_000, gt=0)


class UplinkSettings(BrokerSettings):
    """The `mqtt` section: the broker, and how the unit publishes to it."""

    client_id: str | None = Field(default=None, pattern=r"^[\w.:@-]+$", max_length=128)
    batch_s: float = Field(default=0, ge=0, le=3600)
    monthly_cap_mb: float | None = Field(default=None, gt=0)
    home_assistant: bool = False


class RemoteSettings(ConfigSection):
    """The `remote` section: what the hub is allowed to ask of the unit."""

    tune: bool = False
    clips_mb_per_day: float = Field(default=0, ge=0, le=1000)


class Config(ConfigSection):
    """All of a unit's settings."""

    unit: UnitName
    location: Location | None = None
    site: Annotated[str, AfterValidator(_normalize_site_name)] | None = None
    state_dir: Path = DEFAULT_STATE_DIR
    schedule: ScheduleSettings
    clock: ClockSettings = ClockSettings()
    audio: AudioSettings = AudioSettings()
    detector: DetectorSettings = DetectorSettings()
    second_stage: SecondStageSettings = SecondStageSettings()
    taxa: TaxaSettings = TaxaSettings()
    tagger: TaggerSettings = TaggerSettings()
    clips: ClipSettings = ClipSettings()
    archive: ArchiveSettings = ArchiveSettings()
    mqtt: UplinkSettings | None = None
    remote: RemoteSettings = RemoteSettings()

    @property
    def needs_clips(self) -> bool:
        """Whether clips are explicitly required, so that being unable to store them is a fault."""
        if self.clips.keep == "auto":
            return self.remote.clips_mb_per_day > 0
        return self.clips.keep

    @model_validator(mode="before")
    @classmethod
    def _set_default_schedule(cls, values: dict[str, Any]) -> dict[str, Any]:
        default_schedule = "night" if values.get("location") else "always"
        return {"schedule": default_schedule} | values

    @model_validator(mode="before")
    @classmethod
    def _set_default_unit_name(cls, values: dict[str, Any]) -> dict[str, Any]:
        if "unit" in values:
            return values
        state_dir = Path(str(values.get("state_dir", DEFAULT_STATE_DIR)))
        identity_hash = hashlib.sha256(board.read_identity(state_dir)).hexdigest()
        return values | {"unit": f"arud-{identity_hash[:8]}"}

    @model_validator(mode="after")
    def _require_location_for_night(self) -> Self:
        if self.schedule.listen == "night" and not self.location:
            raise ValueError("schedule: night needs a location with latitude and longitude")
        return self


def load_config(path: Path, content_path: Path | None = None) -> Config:
    """Read and validate a settings file.

    Args:
        path: The settings file. Relative paths in it are resolved against its directory.
        content_path: A file to read in its place, such as a saved copy. Relative paths and error
            messages still refer to `path`.
    """
    values = read_yaml(content_path or path)
    resolve_relative_paths(values, ["state_dir"], path)
    resolve_relative_paths(values.get("mqtt"), BROKER_PATH_KEYS, path)
    for section_name in _MODEL_SECTIONS:
        section = values.get(section_name)
        if isinstance(section, dict) and str(section.get("model")).endswith(".tflite"):
            resolve_relative_paths(section, ["model"], path)
    return validate_config(Config, values, path)
