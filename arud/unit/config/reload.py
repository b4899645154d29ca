"""Reloading the settings file, and falling back to the last good copy of it.

Without the copy, a typo in the file would stop the unit at its next power cut.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from pathlib import Path

from arud.errors import ArudError
from arud.fileio import replace_atomically
from arud.unit.config.settings import Config, load_config

FALLBACK_MESSAGE = "the last good settings are still in use."

# A reload cannot change these. All other settings take effect with no gap in recording.
_RESTART_KEYS = (
    "unit",
    "state_dir",
    "location",
    "site",
    "clock",
    "audio",
    "detector.model",
    "second_stage",
    "taxa",
    "tagger",
)
_RELOADABLE_MQTT_KEYS = {"batch_s", "monthly_cap_mb"}


def check_reloadable(running_config: Config, new_config: Config) -> None:
    """Raise `ArudError` if the two differ in a setting that only a restart can change."""
    before = _get_restart_settings(running_config)
    after = _get_restart_settings(new_config)
    changed_keys = [key for key in before | after if before.get(key) != after.get(key)]
    if changed_keys:
        raise ArudError(f"{', '.join(changed_keys)}: changing this needs a restart")


def _get_restart_settings(config: Config) -> dict[str, object]:
    settings = {key: attrgetter(key)(config) for key in _RESTART_KEYS}
    if config.mqtt:
        for key, value in config.mqtt.model_dump(exclude=_RELOADABLE_MQTT_KEYS).items():
            settings[f"mqtt.{key}"] = value
    return settings


class ConfigFile:
    """A settings file, and a copy of the last content with which the service ran."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._last_good_path: Path | None = None
        self._applied_content: bytes | None = None  # applied, but not yet saved as good
        # Only systemd sets this variable. When run manually, an invalid file is simply rejected.
        if state_directory := os.environ.get("STATE_DIRECTORY"):
            self._last_good_path = Path(state_directory, "last-good.yaml")

    def apply[Result](self, use_config: Callable[[Config], Result]) -> Result:
        """Load the file, pass it to `use_config`, and return the result.

        If `use_config` succeeds, the next `save_as_last_good` stores this content.
        """
        content = self._read_content()
        result = use_config(load_config(self._path))
        is_unchanged = self._read_content() == content
        self._applied_content = content if is_unchanged else None
        return result

    def apply_with_fallback[Result](
        self, use_config: Callable[[Config], Result]
    ) -> tuple[Result, str | None]:
        """Like `apply`, but retry with the last good copy if that fails.

        Returns:
            The result of `use_config`, and the file's error if the copy was used.
        """
        try:
            return self.apply(use_config), None
        except Exception as error:  # no setting may stop a unit, whatever it raises
            if not (self._last_good_path and self._last_good_path.exists()):
                raise
            config = load_config(self._path, self._last_good_path)
            return use_config(config), f"{FALLBACK_MESSAGE} {error}"

    def save_as_last_good(self) -> None:
        """Store the most recently applied content. Call this once the unit has run with it."""
        content, path = self._applied_content, self._last_good_path
        self._applied_content = None
        if content is None or path is None:
            return
        with suppress(OSError):
            if path.exists() and path.read_bytes() == content:
                return
            with replace_atomically(path, durable=True) as temporary_path:
                temporary_path.touch(0o600)  # it may contain a password
                temporary_path.write_bytes(content)

    def _read_content(self) -> bytes | None:
        if not self._last_good_path:
            return None
        try:
            return self._path.read_bytes()
        except OSError:
            return None
