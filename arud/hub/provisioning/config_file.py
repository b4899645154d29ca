"""Generates a unit's configuration file, with comments for the volunteer who opens it."""

import json
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from arud.config import validate_config
from arud.domain.locations import Coordinates
from arud.errors import ArudError
from arud.hub.config import HubConfig
from arud.protocol.mqtt_client import BrokerSettings

DEFAULT_CLIPS_MB_PER_DAY = 3  # about 85 clips: the rarities, the best of each taxon, and a sample
_EMBEDDED_BROKER = BrokerSettings(url="mqtt://127.0.0.1:1883", protocol="3.1.1")
_INHERITED_BROKER_KEYS = {"protocol", "allow_cleartext_password", "authority"}
_TEMPLATE = """\
# The settings of the arud unit {unit.name}. They hold its password, so keep this file private.
#
# On a card that has arud: copy this file to the card's boot drive, and switch the unit on.
# On any other Pi: sudo deploy/install.sh {unit.file_name}

unit: {name}
site: {site}
location: {{latitude: {unit.coordinates.latitude}, longitude: {unit.coordinates.longitude}}}

remote:
  # Clips are 2 s of sound around a call, screened for speech. With 0, no sound leaves the unit.
  clips_mb_per_day: {unit.permissions.clips_mb_per_day:g}
  # Whether the hub may change its thresholds and its hours.
  tune: {tune}

mqtt:
"""


@dataclass(frozen=True)
class RemotePermissions:
    """What a unit allows the hub to do: the `remote` section of its configuration."""

    clips_mb_per_day: float = DEFAULT_CLIPS_MB_PER_DAY  # 0 disables clip uploads
    accepts_tuning: bool = True


@dataclass(frozen=True)
class NewUnit:
    """The validated parameters of a unit to provision."""

    name: str
    site: str
    coordinates: Coordinates
    permissions: RemotePermissions

    @property
    def file_name(self) -> str:
        """The default name of its configuration file."""
        return f"arud-{self.name}.yaml"


def build_mqtt_section(config: HubConfig, username: str, password: str) -> dict[str, str | bool]:
    """Return the `mqtt` section for a unit.

    Without `units.broker_url`, the unit inherits the settings of the hub's own connection.

    Raises:
        ArudError: If the section would be invalid, or would contain a private key.
    """
    hub_broker = config.mqtt or _EMBEDDED_BROKER
    authority_path = config.units.authority_file
    section: dict[str, str | bool] = {"url": config.units.broker_url or hub_broker.url}
    if not config.units.broker_url:
        section |= hub_broker.model_dump(include=_INHERITED_BROKER_KEYS, exclude_defaults=True)
        authority_path = authority_path or hub_broker.ca_file
    section["username"] = username
    section["password"] = password
    if authority_path:
        section["authority"] = _read_certificate(authority_path)
    if "PRIVATE KEY" in str(section.get("authority", "")):
        source = authority_path or "mqtt.authority"
        raise ArudError(f"{source} holds a private key, which no unit may get")
    validate_config(BrokerSettings, section, "the unit's broker")
    return section


def render_config_file(unit: NewUnit, mqtt_section: Mapping[str, str | bool]) -> str:
    """Return the YAML text of the configuration file for `unit`."""
    text = _TEMPLATE.format(
        unit=unit,
        name=_to_yaml_scalar(unit.name),
        site=_to_yaml_scalar(unit.site),
        tune=_to_yaml_scalar(unit.permissions.accepts_tuning),
    )
    for key, value in mqtt_section.items():
        if key != "authority":
            text += f"  {key}: {_to_yaml_scalar(value)}\n"
    if "authority" in mqtt_section:
        certificate = textwrap.indent(str(mqtt_section["authority"]).strip(), "    ")
        text += f"  authority: |\n{certificate}\n"
    return text


def _read_certificate(path: Path) -> str:
    try:
        return path.read_text("ascii", "ignore")
    except OSError as error:
        raise ArudError(f"cannot read {path}: {error.strerror}") from None


def _to_yaml_scalar(value: str | bool) -> str:
    """JSON quoting keeps a name such as 007 or null a string."""
    return json.dumps(value, ensure_ascii=False)
