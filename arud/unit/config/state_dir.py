"""Locates a unit's state directory.

This module is separate from `settings` so that `arud status` starts without importing NumPy or
the MQTT client.
"""

from pathlib import Path

from arud.config import read_yaml, resolve_relative_paths

DEFAULT_STATE_DIR = Path("/var/lib/arud")


def load_state_dir(config_path: Path) -> Path:
    """Return `state_dir` from a settings file without validating any other key.

    A running unit can therefore be queried even when the rest of its file is invalid.
    """
    values = read_yaml(config_path)
    resolve_relative_paths(values, ["state_dir"], config_path)
    return Path(str(values.get("state_dir", DEFAULT_STATE_DIR)))
