"""Installs a unit file: the settings and broker login that `arud hub add-unit` writes for a unit.

The file is given by name, or left on the SD card's boot partition, which any computer can write.
Settings that were made locally on the unit are preserved unless the file sets them.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from arud.config import MAX_FILE_BYTES, expand_dotted_key, merge_config, read_yaml, validate_config
from arud.errors import ArudError
from arud.fileio import replace_atomically
from arud.protocol.mqtt_client import create_client, is_loopback
from arud.unit.config.settings import Config, load_config

type YamlMapping = dict[str, Any]

BOOT_DIRECTORIES = (Path("/boot/firmware"), Path("/boot"))
REPORT_FILE_NAME = "arud-setup.txt"

# The unit's identity, its position and its consent to remote control come only from the unit file.
_NEVER_PRESERVED_SECTIONS = ("unit", "site", "location", "remote")
_PRESERVED_MQTT_KEYS = ("keepalive_s", "batch_s", "monthly_cap_mb", "home_assistant")
_MERGED_FILE_HEADER = (
    "# A unit's settings: its file from the hub, and the choices that were made here.\n"
)

_UNIT_FILE_NAME_PATTERN = re.compile(r"arud.*\.ya?ml", re.IGNORECASE)
_UNIT_FILE_HEADER = b"# The settings of the arud unit"
_REQUIRED_KEYS = ("unit", "mqtt")
_REQUIRED_KEY_PATTERNS = [  # a key may follow a byte order mark
    re.compile(rb"^[\x80-\xff]*%b:" % key.encode(), re.MULTILINE | re.IGNORECASE)
    for key in _REQUIRED_KEYS
]
_REJECTION_ADVICE = (
    "The unit keeps the settings that it had. Copy the right file onto this drive, just as you "
    "got it, and switch the unit on again. If it is refused again, send this note to whoever "
    "runs your hub."
)


class BootInstallResult(NamedTuple):
    """Whether a file was installed, and the report that was left on the boot partition."""

    is_installed: bool
    report: str


def install_unit_file(unit_file: Path, config_path: Path) -> str:
    """Replace the settings at `config_path`, keeping a backup, and return a report for the user.

    Raises:
        ArudError: If `unit_file` is invalid or incomplete. Nothing is changed.
    """
    values = _read_unit_file(unit_file, config_path)
    site = f", at {values['site']}" if "site" in values else ""
    report = [f"This unit is {values['unit']}{site}, and reports to {values['mqtt']['url']}."]
    current_values: YamlMapping = {}
    if config_path.exists():
        try:
            current_values = read_yaml(config_path)
        except ArudError as error:
            report.append(f"It keeps no choices of its own, since they cannot be read: {error}")

    values, preserved_keys = _merge_local_settings(values, current_values)
    if values == current_values:
        report.append("It had these settings already.")
        return "\n".join(report)
    if preserved_keys:
        report.append(f"It keeps its own {', '.join(preserved_keys)}.")
    if config_path.exists():
        backup_path = _back_up_file(config_path, config_path.parent / "earlier")
        report.append(f"Its earlier settings are in {backup_path}.")
    content = _serialize_settings(values) if preserved_keys else unit_file.read_bytes()
    _write_private_file(config_path, content)
    return "\n".join(report)


def find_unit_files(directories: Iterable[Path], config_path: Path) -> list[Path]:
    """Return the unit files in `directories`, recognized by name or, if renamed, by content."""
    unit_files = []
    for directory in directories:
        for path in sorted(directory.glob("[!.]*")):
            if _is_unit_file(path) and path.resolve() != config_path.resolve():
                unit_files.append(path)
    return unit_files


def install_from_boot_partition(unit_files: list[Path], config_path: Path) -> BootInstallResult:
    """Install one of `unit_files`, erase them all, and leave a report in their place.

    Nothing is installed unless all the valid files have the same settings. Rejected files are
    saved in `refused/`, beside `config_path`.
    """
    accepted_files, rejections = _validate_unit_files(unit_files, config_path)
    is_installed = bool(accepted_files)
    paragraphs = []
    try:
        if accepted_files:
            paragraphs.append(f"Took {_join_file_names(accepted_files)}.")
            paragraphs.append(install_unit_file(accepted_files[0], config_path))
        for path in unit_files:
            if path not in accepted_files and path.stat().st_size <= MAX_FILE_BYTES:
                _back_up_file(path, config_path.with_name("refused"))
        paragraphs += rejections
        if not accepted_files:
            paragraphs.append(_REJECTION_ADVICE)
        paragraphs += [_erase_file(path) for path in unit_files]
    except OSError as error:
        is_installed = False
        paragraphs = [
            f"The file could not be saved: {error.strerror}. The card may be full or worn out."
        ]
    report = "\n\n".join(paragraphs)
    for directory in {path.parent for path in unit_files}:
        with suppress(OSError):
            report_path = directory / REPORT_FILE_NAME
            report_path.write_text(f"{report}\n", "utf-8", "replace", newline="\r\n")
    os.sync()
    return BootInstallResult(is_installed=is_installed, report=report)


def _is_unit_file(path: Path) -> bool:
    try:
        if path.is_symlink() or not path.is_file():
            return False
        if _UNIT_FILE_NAME_PATTERN.search(path.name):
            return True
        if path.stat().st_size > MAX_FILE_BYTES:
            return False
        content = path.read_bytes().replace(b"\0", b"")  # Notepad may have saved it as UTF-16
    except OSError:
        return False
    if _UNIT_FILE_HEADER in content:
        return True
    return all(pattern.search(content) for pattern in _REQUIRED_KEY_PATTERNS)


def _read_unit_file(unit_file: Path, config_path: Path) -> YamlMapping:
    """Return the file's values, rejecting one that would leave the unit unable to publish.

    A truncated file is often valid YAML, so the keys and the login are checked explicitly.
    """
    values = read_yaml(unit_file)
    for key in _REQUIRED_KEYS:
        if key not in values:
            raise ArudError(
                f"{unit_file}: has no `{key}:`, so it is not the whole of a unit's file"
            )
    validate_config(Config, values, unit_file)  # so that errors name `unit_file`, not `config_path`
    config = load_config(config_path, unit_file)
    broker = config.mqtt
    assert broker
    host, _ = broker.address
    has_login = broker.password or broker.password_file or broker.cert_file
    if not has_login and not is_loopback(host):
        raise ArudError(f"{unit_file}: has no password, so it is not the whole of a unit's file")
    try:
        create_client(broker, config.unit)  # this reads the password and certificate files
    except ArudError as error:
        raise ArudError(f"{unit_file}: {error}") from None
    return values


def _validate_unit_files(unit_files: list[Path], config_path: Path) -> tuple[list[Path], list[str]]:
    """Return the files that may be installed, and a message for each rejection."""
    valid_files, valid_settings, rejections = [], [], []
    for path in unit_files:
        try:
            valid_settings.append(_read_unit_file(path, config_path))
            valid_files.append(path)
        except ArudError as error:
            rejections.append(f"Refused {error}".replace(f"{path.parent}/", ""))
    if any(values != valid_settings[0] for values in valid_settings):
        names = _join_file_names(valid_files)
        rejections.append(f"Refused {names}: they differ, and a unit takes only one file.")
        return [], rejections
    return valid_files, rejections


def _join_file_names(paths: list[Path]) -> str:
    return " and ".join(path.name for path in paths)


def _merge_local_settings(
    values: YamlMapping, current_values: YamlMapping
) -> tuple[YamlMapping, list[str]]:
    """Add each local setting that `values` does not set, if it is valid and has an effect.

    Returns:
        The merged values, and the dotted keys that were added.
    """
    preserved_keys = []
    for key, local_setting in _iterate_local_settings(current_values):
        merged_values = merge_config(local_setting, values)
        try:
            merged_config = validate_config(Config, merged_values, key)
            has_effect = merged_config != validate_config(Config, values, key)
        except ArudError:
            continue
        if has_effect and _is_clip_upload_consistent(merged_config):
            values = merged_values
            preserved_keys.append(key)
    return values, preserved_keys


def _iterate_local_settings(current_values: YamlMapping) -> Iterator[tuple[str, YamlMapping]]:
    """Yield the dotted key of each setting that may be preserved, and a mapping with only it."""
    for section, value in current_values.items():
        if section in _NEVER_PRESERVED_SECTIONS:
            continue
        if section == "schedule" or not isinstance(value, dict):
            yield section, {section: value}
            continue
        for key in value:
            if section != "mqtt" or key in _PRESERVED_MQTT_KEYS:
                dotted_key = f"{section}.{key}"
                yield dotted_key, expand_dotted_key(dotted_key, value[key])


def _is_clip_upload_consistent(config: Config) -> bool:
    """Return whether clips are stored and screened for speech, if they are to be uploaded.

    A unit file that enables uploads implies both, and local settings must not override that. The
    settings files of release 0.1.0 all had clips turned off.
    """
    if not config.remote.clips_mb_per_day:
        return True
    return bool(config.clips.keep and config.clips.screen_speech)


def _get_null_resolvers() -> dict[str | None, list[tuple[str, re.Pattern[str]]]]:
    """Return the subset of PyYAML's implicit resolvers that recognizes null."""
    null_resolvers = {}
    for first_character, resolvers in yaml.SafeDumper.yaml_implicit_resolvers.items():
        null_resolvers[first_character] = [
            (tag, pattern) for tag, pattern in resolvers if tag.endswith(":null")
        ]
    return null_resolvers


class _StringDumper(yaml.SafeDumper):
    """Quotes only the strings that would be read as null, since every scalar is read as text."""

    yaml_implicit_resolvers = _get_null_resolvers()

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        if "\n" in value:
            style = "|"
        return super().represent_scalar(tag, value, style)


def _serialize_settings(values: YamlMapping) -> bytes:
    ordered_values = {key: values[key] for key in Config.model_fields if key in values}
    text = yaml.dump(ordered_values, Dumper=_StringDumper, allow_unicode=True, sort_keys=False)
    return (_MERGED_FILE_HEADER + text).encode()


def _back_up_file(path: Path, directory: Path) -> Path:
    """Copy `path` into `directory`. Copies are numbered, since the clock may not be set yet."""
    directory.mkdir(0o700, exist_ok=True)
    candidates = (directory / f"arud-{number}.yaml" for number in count(1))
    backup_path = next(candidate for candidate in candidates if not candidate.exists())
    _write_private_file(backup_path, path.read_bytes())
    return backup_path


def _write_private_file(path: Path, content: bytes) -> None:
    """Write durably, readable only by the owner and by the directory's group, the service's."""
    with replace_atomically(path, durable=True) as temporary_path:
        temporary_path.touch(0o600)
        temporary_path.write_bytes(content)
        os.chown(temporary_path, -1, path.parent.stat().st_gid)
        temporary_path.chmod(0o640)
    directory_descriptor = os.open(path.parent, os.O_RDONLY)
    os.fsync(directory_descriptor)  # the only other copy may be erased next
    os.close(directory_descriptor)


def _erase_file(path: Path) -> str:
    """Overwrite a file that may contain a password, delete it, and describe the outcome."""
    try:
        size_bytes = path.stat().st_size
        if size_bytes > MAX_FILE_BYTES:
            return f"{path.name} is still on this drive. Delete it."
        with path.open("rb+", buffering=0) as file:
            file.write(bytes(size_bytes))
            os.fsync(file.fileno())
        path.unlink()
        path.with_name(f"._{path.name}").unlink(missing_ok=True)  # macOS's metadata for it
    except OSError as error:
        return f"{path.name} holds a password, and cannot be removed: {error.strerror}. Delete it."
    return f"{path.name} has been moved off this drive, to keep its password private."
