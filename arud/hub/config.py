"""The hub's configuration. `config/hub.yaml` documents each key."""

import logging
import socket
from ipaddress import ip_network
from pathlib import Path
from typing import Any, NamedTuple, Self

import yaml
from pydantic import Field, IPvAnyNetwork, SecretStr, field_validator, model_validator

from arud.config import (
    ConfigSection,
    merge_config,
    read_yaml,
    resolve_relative_paths,
    validate_config,
)
from arud.errors import ArudError
from arud.hub.notifications.settings import NotificationSettings
from arud.hub.taxonomy import TaxonomySettings, get_taxonomy_version, load_taxonomy
from arud.protocol.mqtt_client import BROKER_PATH_KEYS, BrokerSettings, is_loopback, read_secret

logger = logging.getLogger(__name__)

_MIN_SECRET_LENGTH = 12
_SECRET_KEYS = ("password", "password_file", "read_token", "read_token_file")
_DEFAULT_DATABASE_FILE = "arud-hub.db"
_SQLITE_PREFIX = "sqlite:///"


class WebSecrets(NamedTuple):
    """The hub's shared password and its read-only token. Each is None if it is not configured."""

    password: str | None
    read_token: str | None


class WebSettings(ConfigSection):
    """The `web` section: the address of the pages, and access to them."""

    host: str = "127.0.0.1"
    port: int = Field(default=8080, ge=0, le=65_535)
    password: SecretStr | None = None
    password_file: Path | None = None
    read_token: SecretStr | None = None
    read_token_file: Path | None = None
    session_days: float = Field(default=14, gt=0, le=365)
    proxies: list[IPvAnyNetwork] = Field(default=[ip_network("127.0.0.1"), ip_network("::1")])

    @field_validator("proxies", mode="before")
    @classmethod
    def _split_proxies(cls, value: object) -> object:
        if isinstance(value, str):
            return value.replace(",", " ").split()
        return value

    @property
    def has_password(self) -> bool:
        """Whether a shared password is configured."""
        return self.password is not None or self.password_file is not None

    @property
    def requires_login(self) -> bool:
        """Whether these settings require authentication even if the hub has no accounts."""
        has_read_token = self.read_token is not None or self.read_token_file is not None
        return self.has_password or has_read_token or not is_loopback(self.host)

    def read_secrets(self) -> WebSecrets:
        """Return the password and the read token, from the configuration or from their files.

        Raises:
            ArudError: If one is too short or has several lines, or if they are equal.
        """
        password = _read_valid_secret("password", self.password, self.password_file)
        read_token = _read_valid_secret("read_token", self.read_token, self.read_token_file)
        if password and password == read_token:
            raise ArudError("web: the read token is the password, so it could write; make another")
        return WebSecrets(password=password, read_token=read_token)


class AlertSettings(ConfigSection):
    """The `alerts` section: the delay before a fault's alert, and the rate of heavy migration."""

    after_s: float = Field(default=120, ge=0)
    heavy_calls_per_hour: float = Field(default=300, gt=0)


class CountSettings(ConfigSection):
    """The `counts` section: the limit on sunlight for a minute to be usable."""

    sun_below_deg: float = Field(default=-12, ge=-90, le=90)

    @model_validator(mode="before")
    @classmethod
    def _drop_floor_limits(cls, values: object) -> object:
        """Ignore the keys that the detection probability has replaced, so old files still load."""
        if not isinstance(values, dict):
            return values
        obsolete_keys = ("low_masked_above_db", "high_masked_above_db")
        for key in obsolete_keys:
            if key in values:
                logger.warning("counts.%s no longer has any effect; delete it", key)
        return {key: value for key, value in values.items() if key not in obsolete_keys}

    @property
    def summary_key(self) -> str:
        """Identifies what stored summaries depend on besides records: these settings, and taxa."""
        return f"{self.model_dump_json()} {get_taxonomy_version()}"


class UnitsSettings(ConfigSection):
    """The `units` section: how new units are provisioned."""

    broker_url: str | None = None
    authority_file: Path | None = None
    logins_file: Path | None = None


class HubConfig(ConfigSection):
    """The whole configuration. Without `mqtt`, the hub runs an embedded broker."""

    database: SecretStr = SecretStr(_SQLITE_PREFIX + _DEFAULT_DATABASE_FILE)
    mqtt: BrokerSettings | None = None
    collector: str | None = Field(default=None, pattern=r"^[\w.-]+$", max_length=80)
    units: UnitsSettings = UnitsSettings()
    web: WebSettings = WebSettings()
    alerts: AlertSettings = AlertSettings()
    counts: CountSettings = CountSettings()
    notifications: NotificationSettings = NotificationSettings()
    taxonomy: TaxonomySettings = TaxonomySettings()

    @model_validator(mode="after")
    def _validate_broker_credentials(self) -> Self:
        broker = self.mqtt
        if broker is None or broker.username or broker.cert_file:
            return self
        host, _ = broker.address
        if not is_loopback(host):
            raise ValueError("mqtt: a broker off this machine needs a username or a cert_file")
        return self

    @property
    def database_address(self) -> str:
        """The database's URL or file name, including any password."""
        return self.database.get_secret_value()

    @property
    def client_id(self) -> str:
        """The MQTT client id. It is stable, so that a restarted hub resumes its session."""
        collector_name = self.collector or f"{socket.gethostname()}-{self.web.port}"
        return f"arud-hub-{collector_name}"


def load_hub_config(path: Path | None, overrides: dict[str, Any]) -> HubConfig:
    """Load the YAML file at `path`, if given, and apply the nested `overrides`.

    Relative paths in the file are resolved against its directory. The names that the `taxonomy`
    section gives are registered, for this process.

    Raises:
        ArudError: If the file cannot be read, or a value is invalid.
    """
    values = {}
    if path:
        values = read_yaml(path)
        _reject_blank_secrets(path, values.get("web"))
        _resolve_config_paths(values, path)
    values = merge_config(values, overrides)
    source = path or "options"
    # The watch list is validated against these names.
    taxonomy_values = {"taxonomy": values.get("taxonomy", {})}
    load_taxonomy(validate_config(HubConfig, taxonomy_values, source).taxonomy)
    return validate_config(HubConfig, values, source)


def _resolve_config_paths(values: dict[str, Any], config_path: Path) -> None:
    """Make every path in `values` absolute, in place."""
    resolve_relative_paths(values.get("mqtt"), BROKER_PATH_KEYS, config_path)
    resolve_relative_paths(values.get("web"), ("password_file", "read_token_file"), config_path)
    resolve_relative_paths(values.get("units"), ("authority_file", "logins_file"), config_path)
    resolve_relative_paths(values.get("taxonomy"), ("ebird_file",), config_path)

    notification_values = values.get("notifications")
    if isinstance(notification_values, dict):
        recipients = notification_values.get("to")
        if not isinstance(recipients, list):
            recipients = [recipients]
        for recipient in recipients:
            resolve_relative_paths(recipient, ("url_file",), config_path)

    database = str(values.get("database", _DEFAULT_DATABASE_FILE)).removeprefix(_SQLITE_PREFIX)
    if "://" not in database:
        values["database"] = f"{_SQLITE_PREFIX}{config_path.absolute().parent / database}"


def _reject_blank_secrets(path: Path, web_values: object) -> None:
    """Reject a secret's key with no value. Its default, None, would disable authentication."""
    if not isinstance(web_values, dict):
        return
    # `read_yaml` omits keys that have no value, so parse the file again to find them.
    raw_sections = yaml.load(path.read_bytes(), yaml.BaseLoader)
    for section_name, raw_section in raw_sections.items():
        if section_name.lower() != "web":
            continue
        for key in map(str.lower, raw_section):
            if key in _SECRET_KEYS and not web_values.get(key):
                raise ArudError(f"{path}: web.{key} is empty; fill it in, or take the line out")


def _read_valid_secret(key: str, inline_value: SecretStr | None, path: Path | None) -> str | None:
    if inline_value is None and path is None:
        return None
    secret = (read_secret(inline_value, path) or "").strip()
    source_name = f"web.{key}"
    if path:
        source_name = f"web.{key}_file {path}"
    requirement = f"it needs {_MIN_SECRET_LENGTH} characters or more"
    if not secret:
        raise ArudError(f"{source_name} is empty; {requirement}")
    if len(secret) < _MIN_SECRET_LENGTH:
        raise ArudError(f"{source_name} is too short; {requirement}")
    if len(secret.splitlines()) > 1:
        raise ArudError(f"{source_name} has several lines; expected the secret alone")
    return secret
