"""Broker settings and limits, and paho clients whose errors name the cause."""

import ipaddress
import socket
import ssl
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlsplit

import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.properties import Properties
from pydantic import Field, SecretStr, field_validator, model_validator

from arud.config import ConfigSection
from arud.errors import ArudError

BROKER_PATH_KEYS = ("password_file", "ca_file", "cert_file", "key_file")
BROKER_TIMEOUT_S = 20  # for a connection or an acknowledgement
MAX_IN_FLIGHT = 20  # unacknowledged messages; paho has the same limit
PACKET_TOO_LARGE = "over the broker's largest packet size"
_PACKET_OVERHEAD_BYTES = 12
_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}


class BrokerError(ArudError):
    """The broker cannot be used at present."""


class BrokerUnreachableError(BrokerError):
    """The broker's host name does not resolve, or its address accepts no connection."""


class BrokerSettings(ConfigSection):
    """The address and credentials of a broker. The field names are YAML keys."""

    url: str
    protocol: Literal["5", "3.1.1"] = "5"
    username: str | None = None
    password: SecretStr | None = None
    password_file: Path | None = None
    allow_cleartext_password: bool = False
    authority: str | None = None  # PEM text; trusted in addition to `ca_file` or the system's CAs
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    keepalive_s: int = Field(default=120, ge=5, le=3600)

    @field_validator("url")
    @classmethod
    def _validate_url(cls, url: str) -> str:
        url = url.strip()
        if "@" in url:
            raise ValueError("expected no credentials here; use username and password_file")
        if not _is_broker_url(url):
            raise ValueError("expected mqtts://host[:port], or mqtt://host[:port] without TLS")
        return url

    @field_validator("authority")
    @classmethod
    def _validate_authority(cls, pem_text: str | None) -> str | None:
        if pem_text is None:
            return None
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem_text)
        except ssl.SSLError, TypeError, ValueError:
            raise ValueError(
                "expected a whole certificate, from -----BEGIN CERTIFICATE----- to its END line, "
                "indented on the lines under `authority: |`"
            ) from None
        return pem_text

    @model_validator(mode="after")
    def _validate_credentials(self) -> Self:
        has_password = self.password or self.password_file
        if self.password and self.password_file:
            raise ValueError("expected password or password_file, not both")
        if has_password and not self.username:
            raise ValueError("expected a username with the password")
        if self.key_file and not self.cert_file:
            raise ValueError("expected a cert_file with the key_file")
        if not self.uses_tls and (self.authority or self.ca_file or self.cert_file):
            raise ValueError("expected an mqtts:// url, since certificates are set")
        host, _ = self.address
        is_exposed = not self.uses_tls and not is_loopback(host)
        if has_password and is_exposed and not self.allow_cleartext_password:
            raise ValueError(
                "the password would cross the network in the clear; "
                "use an mqtts:// url, or set allow_cleartext_password: true"
            )
        return self

    @property
    def uses_tls(self) -> bool:
        """Whether the URL's scheme is mqtts."""
        return urlsplit(self.url).scheme == "mqtts"

    @property
    def address(self) -> tuple[str, int]:
        """The host and the port."""
        parts = urlsplit(self.url)
        return parts.hostname or "", parts.port or _DEFAULT_PORTS[parts.scheme]


@dataclass(frozen=True)
class BrokerLimits:
    """The limits that a broker states in its CONNACK. It disconnects a client that exceeds them.

    MQTT 3.1.1 cannot state limits, so the defaults apply there. The broker's keep-alive interval
    is not included, because paho applies it.
    """

    max_in_flight: int = MAX_IN_FLIGHT
    max_packet_bytes: int = 2**28
    qos: int = 1
    supports_retain: bool = True
    supports_shared_subscriptions: bool = True

    @classmethod
    def from_connack(cls, properties: Properties | None) -> BrokerLimits:
        """Read the limits from the properties of a CONNACK packet."""
        return cls(
            max_in_flight=min(MAX_IN_FLIGHT, getattr(properties, "ReceiveMaximum", MAX_IN_FLIGHT)),
            max_packet_bytes=getattr(properties, "MaximumPacketSize", cls.max_packet_bytes),
            qos=getattr(properties, "MaximumQoS", cls.qos),
            supports_retain=bool(getattr(properties, "RetainAvailable", True)),
            supports_shared_subscriptions=bool(
                getattr(properties, "SharedSubscriptionAvailable", True)
            ),
        )

    def allows_packet(self, topic: str, payload: bytes) -> bool:
        """Return whether a PUBLISH packet with this content is within the size limit."""
        packet_bytes = len(topic.encode()) + len(payload) + _PACKET_OVERHEAD_BYTES
        return packet_bytes <= self.max_packet_bytes


def is_loopback(host: str) -> bool:
    """Return whether `host` is a loopback address or "localhost"."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def read_secret(inline_value: SecretStr | None, path: Path | None) -> str | None:
    """Return the content of `path` without its line ending, or else `inline_value`."""
    if path is None:
        return inline_value.get_secret_value() if inline_value else None
    try:
        return path.read_text("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise BrokerError(f"{path} is not UTF-8 text") from None


def create_tls_context(settings: BrokerSettings) -> ssl.SSLContext:
    """Create a client context that verifies the broker, with the client certificate if set."""
    context = ssl.create_default_context(cafile=settings.ca_file)
    if settings.authority:
        context.load_verify_locations(cadata=settings.authority)
    # By default, Python rejects a CA certificate that lacks optional extensions, such as one made
    # by following `man mosquitto-tls`. Signatures, dates and the host name are still verified.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if settings.cert_file:
        context.load_cert_chain(settings.cert_file, settings.key_file, password="")
    return context


def create_client(settings: BrokerSettings, client_id: str) -> paho.Client:
    """Create a client for one connection.

    Credential files are read on every call, so a renewed secret needs no restart.

    Raises:
        BrokerError: If a credential file is unreadable or invalid.
    """
    client = paho.Client(
        CallbackAPIVersion.VERSION2,
        client_id,
        protocol=paho.MQTTv5 if settings.protocol == "5" else paho.MQTTv311,
        reconnect_on_failure=False,
    )
    client.connect_timeout = BROKER_TIMEOUT_S
    _check_files_readable(settings)
    password = read_secret(settings.password, settings.password_file)
    if settings.uses_tls:
        try:
            client.tls_set_context(create_tls_context(settings))
        except ssl.SSLError:
            message = "ca_file, cert_file and key_file must be unencrypted PEM files"
            raise BrokerError(message) from None
    if settings.username:
        client.username_pw_set(settings.username, password)
    return client


def connect_client(client: paho.Client, settings: BrokerSettings, **session_options: Any) -> None:
    """Open the connection and send CONNECT. `session_options` are passed to paho's `connect`.

    Raises:
        BrokerUnreachableError: If the DNS lookup or the TCP connection fails.
        BrokerError: If the TLS handshake fails.
    """
    host, port = settings.address
    try:
        client.connect(host, port, settings.keepalive_s, **session_options)
    except socket.gaierror as error:
        raise BrokerUnreachableError(f"DNS cannot find {host}: {error.strerror}") from None
    except ssl.SSLCertVerificationError as error:
        raise BrokerError(f"the certificate of {host} is refused: {error.verify_message}") from None
    except ssl.SSLError as error:
        raise BrokerError(f"TLS with {host}:{port} failed: {error.reason}") from None
    except OSError as error:
        message = f"cannot reach {host}:{port}: {error.strerror or error}"
        raise BrokerUnreachableError(message) from None


def disconnect_client(client: paho.Client, gracefully: bool) -> None:
    """Disconnect, and stop paho's network thread.

    Unless `gracefully`, the socket is shut down first, so that a dead connection cannot block.
    """
    connection = client.socket()
    if connection and not gracefully:
        with suppress(OSError):
            socket.socket.shutdown(connection, socket.SHUT_RDWR)  # type: ignore[arg-type]
    client.disconnect()
    client.loop_stop()
    client.on_message = None  # a reference cycle would keep the client's descriptors open


def _is_broker_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        (parts.hostname or "").encode("idna")  # raises a ValueError for an invalid host name
        has_address = parts.scheme in _DEFAULT_PORTS and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return has_address and not parts.path.strip("/") and not parts.query


def _check_files_readable(settings: BrokerSettings) -> None:
    for key in BROKER_PATH_KEYS:
        path: Path | None = getattr(settings, key)
        if path is None:
            continue
        try:
            path.open("rb").close()
        except OSError as error:
            raise BrokerError(f"cannot read {path}: {error.strerror}") from None
