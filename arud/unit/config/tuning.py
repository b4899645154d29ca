"""Settings changed by remote command. They override the settings file and survive restarts.

The last change wins: editing a setting in the file discards the override for it.
"""

import logging
from typing import Any

from pydantic import BaseModel, Field

from arud.config import expand_dotted_key, merge_config, validate_config
from arud.domain.bands import BANDS
from arud.errors import ArudError
from arud.protocol.messages import TUNABLE_KEYS, Provenance
from arud.unit.config.settings import Config, ScheduleSettings
from arud.unit.journal.store import JournalStore

logger = logging.getLogger(__name__)

_METADATA_KEY = "tuning"
_MAX_COMMAND_IDS = 50
_FINGERPRINTED_SCHEDULE_KEYS = (
    "listen",
    "sun_angle_deg",
    "start_offset_min",
    "end_offset_min",
    "start",
    "end",
    "zone",
)

type SettingValues = dict[str, Any]  # by dotted key, such as "detector.threshold"


class _TuningState(BaseModel):
    """The journal metadata. The aliases are the stored keys."""

    overrides: SettingValues = Field(default={}, alias="values")
    # A fingerprint of each overridden setting's value in the file when it was overridden.
    file_fingerprints: dict[str, str] = Field(default={}, alias="file")
    command_ids: list[str] = Field(default=[], alias="done")


class Tuning:
    """Combines the settings file with the overrides, and persists the overrides.

    Attributes:
        config: The effective settings.
    """

    def __init__(self, store: JournalStore, file_config: Config) -> None:
        self._store = store
        self._state: _TuningState = (
            store.get_metadata(_METADATA_KEY, _TuningState) or _TuningState()
        )
        self.set_file_config(file_config)

    @property
    def overrides(self) -> SettingValues:
        return self._state.overrides

    def get_tunable_values(self, provenance: Provenance) -> SettingValues:
        """Return the effective value of each tunable setting that is set.

        The threshold and the schedule come from `provenance`, which has the model's default
        threshold and the schedule as text.
        """
        values = {key: _get_setting(self.config, key) for key in TUNABLE_KEYS}
        values["detector.threshold"] = provenance.threshold
        values["schedule"] = provenance.schedule
        return _drop_none_values(values)

    def set_file_config(self, file_config: Config) -> None:
        """Use new settings from the file, and discard the overrides that no longer apply."""
        self._file_config = self.config = file_config
        if not self.overrides:
            return
        retained: SettingValues = {}
        for key, value in self.overrides.items():
            if not self._is_override_current(key):
                continue
            try:
                self.config = self._build_config(retained | {key: value})
                retained[key] = value
            except ArudError as error:  # it may be invalid in combination with the new file
                logger.warning("discarded the override of %s: %s", key, error)
        self._save_state(retained, self._state.command_ids)

    def apply_command(self, command_id: str, changes: SettingValues) -> str:
        """Apply a `tune` command. A value of None removes that setting's override.

        Returns:
            A warning for the sender, or an empty string.

        Raises:
            ArudError: If tuning is not allowed or a change is invalid. Nothing is changed.
        """
        if command_id in self._state.command_ids:
            return ""  # a retry after a lost reply must not undo a later command
        if not self._file_config.remote.tune:
            raise ArudError("this unit's file does not allow it: set remote.tune to true there")
        forbidden_keys = sorted(set(changes) - set(TUNABLE_KEYS))
        if forbidden_keys:
            raise ArudError(
                f"{', '.join(forbidden_keys)}: only {', '.join(TUNABLE_KEYS)} can be tuned"
            )
        overrides = _drop_none_values(self.overrides | changes)
        config = self._build_config(overrides)
        warning = _check_band_thresholds(config, changes)
        command_ids = [*self._state.command_ids, command_id]
        self._save_state(overrides, command_ids[-_MAX_COMMAND_IDS:])
        self.config = config
        return warning

    def _is_override_current(self, key: str) -> bool:
        """Return whether the override is still allowed, and the file's value has not changed."""
        if not self._file_config.remote.tune or key not in TUNABLE_KEYS:
            return False
        fingerprint = self._state.file_fingerprints.get(key)
        return fingerprint is None or fingerprint == fingerprint_setting(self._file_config, key)

    def _build_config(self, overrides: SettingValues) -> Config:
        settings = self._file_config.model_dump()
        if "schedule" in overrides:
            del settings["schedule"]  # the section is replaced, not merged
        for key, value in overrides.items():
            settings = merge_config(settings, expand_dotted_key(key, value))
        return validate_config(Config, settings, "tuning")

    def _save_state(self, overrides: SettingValues, command_ids: list[str]) -> None:
        fingerprints = {key: fingerprint_setting(self._file_config, key) for key in overrides}
        self._state = _TuningState(values=overrides, file=fingerprints, done=command_ids)
        self._store.set_metadata(_METADATA_KEY, self._state.model_dump(by_alias=True), durable=True)


def fingerprint_setting(config: Config, key: str) -> str:
    """Return the text by which a later change to one setting in the file is detected.

    Journals store this text, so changing its format would discard every unit's overrides.
    """
    value = _get_setting(config, key)
    if not isinstance(value, ScheduleSettings):
        return repr(value)
    fields = [f"{name}={getattr(value, name)!r}" for name in _FINGERPRINTED_SCHEDULE_KEYS]
    return f"ScheduleSettings({', '.join(fields)})"


def _get_setting(config: Config, dotted_key: str) -> object:
    """Return a setting's value, or None if its section is absent."""
    value: object = config
    for name in dotted_key.split("."):
        value = getattr(value, name, None)
    return value


def _drop_none_values(values: SettingValues) -> SettingValues:
    return {key: value for key, value in values.items() if value is not None}


def _check_band_thresholds(config: Config, changes: SettingValues) -> str:
    """Return a warning if one band's threshold takes precedence over a new `detector.threshold`.

    Raises:
        ArudError: If that is so for every band, so that the change would have no effect.
    """
    if changes.get("detector.threshold") is None:
        return ""
    conflicts = []
    for band in BANDS:
        key = f"detector.{band}_threshold"
        threshold = _get_setting(config, key)
        if threshold and not changes.get(key):
            conflicts.append(f"{key} is {threshold:g}")
    if not conflicts:
        return ""
    reason = f"{' and '.join(conflicts)} on this unit, and a band's own threshold comes first"
    if len(conflicts) == len(BANDS):
        raise ArudError(f"detector.threshold would change nothing: {reason}; tune those instead")
    return f"that holds for one band only: {reason}"
