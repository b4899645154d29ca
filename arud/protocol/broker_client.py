"""One MQTT connection, as the unit and the hub both use it.

It translates paho's callbacks into typed events, and keeps each publish within the limits that the
broker announces.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import paho.mqtt.client as paho
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from arud.protocol.messages import MAX_MESSAGE_BYTES
from arud.protocol.mqtt_client import (
    PACKET_TOO_LARGE,
    BrokerLimits,
    BrokerSettings,
    connect_client,
    create_client,
    disconnect_client,
)


class Connected(NamedTuple):
    """The broker's CONNACK. `refusal` is its reason if it refused the connection."""

    refusal: str | None


class Disconnected(NamedTuple):
    """The connection has closed."""

    reason: str


class Published(NamedTuple):
    """A publish has been acknowledged or, at QoS 0, written to the socket."""

    packet_id: int
    refusal: str | None


class Subscribed(NamedTuple):
    """The broker's SUBACK. `refusal` is its reason for the first filter that it refused."""

    packet_id: int
    refusal: str | None


class Received(NamedTuple):
    """An incoming message. An oversized payload is truncated to one byte over the maximum."""

    topic: str
    payload: bytes
    is_retained: bool
    packet_id: int
    qos: int


type BrokerEvent = Connected | Disconnected | Published | Subscribed | Received


class PacketTooLargeError(Exception):
    """A message exceeds the broker's maximum packet size, so it was not sent."""


class BrokerClient:
    """A paho client for a single connection.

    Args:
        settings: The broker's address and credentials.
        client_id: The MQTT client id.
        on_event: Called for each event, from paho's thread after `start_thread`, or otherwise
            from within `poll` and `read_pending`.
        limits: The limits to assume until the broker announces its own.
        acknowledges_manually: If True, each `Received` must be passed to `acknowledge`.
    """

    def __init__(
        self,
        settings: BrokerSettings,
        client_id: str,
        on_event: Callable[[BrokerEvent], None],
        limits: BrokerLimits | None = None,
        acknowledges_manually: bool = False,
    ) -> None:
        self.limits = limits or BrokerLimits()
        self._settings = settings
        self._on_event = on_event
        self._paho = create_client(settings, client_id)
        self._paho.manual_ack_set(acknowledges_manually)
        self._paho.on_connect = self._handle_connect
        self._paho.on_disconnect = self._handle_disconnect
        self._paho.on_publish = self._handle_publish
        self._paho.on_subscribe = self._handle_subscribe
        self._paho.on_message = self._handle_message

    @property
    def keepalive_s(self) -> float:
        """The keep-alive interval in use, which the broker may have overridden."""
        return self._paho.keepalive or self._settings.keepalive_s

    def set_will(self, topic: str, payload: bytes, retain: bool) -> None:
        """Set the message that the broker publishes if the connection is lost."""
        self._paho.will_set(topic, payload, self.limits.qos, retain and self.limits.supports_retain)

    def connect(self, **session_options: object) -> None:
        """Open the socket and send CONNECT, with paho's `clean_start` and `properties` if given."""
        connect_client(self._paho, self._settings, **session_options)

    def start_thread(self) -> None:
        """Run the network loop in a background thread until `close`."""
        self._paho.loop_start()

    def poll(self, timeout_s: float) -> bool:
        """Run the network loop once. Return False if the connection is lost."""
        return self._paho.loop(timeout_s) == paho.MQTT_ERR_SUCCESS

    def read_pending(self) -> None:
        """Process input that has already arrived, without blocking."""
        self._paho.loop_read()

    def subscribe(self, topic_filters: Sequence[str]) -> int:
        """Subscribe at QoS 1, and return the packet id."""
        _, packet_id = self._paho.subscribe([(topic_filter, 1) for topic_filter in topic_filters])
        return packet_id or 0

    def unsubscribe(self, topic_filter: str) -> None:
        """Remove one subscription."""
        self._paho.unsubscribe(topic_filter)

    def publish(self, topic: str, payload: bytes, retain: bool = False) -> paho.MQTTMessageInfo:
        """Publish at QoS 1, and retain if requested, as far as the broker supports them.

        Raises:
            PacketTooLargeError: If sending the message would make the broker disconnect.
        """
        if not self.limits.allows_packet(topic, payload):
            raise PacketTooLargeError(PACKET_TOO_LARGE)
        retain = retain and self.limits.supports_retain
        return self._paho.publish(topic, payload, self.limits.qos, retain)

    def acknowledge(self, message: Received) -> None:
        """Tell the broker that `message` need not be sent again."""
        self._paho.ack(message.packet_id, message.qos)

    def close(self, gracefully: bool) -> None:
        """Disconnect. Unless `gracefully` is set, the broker publishes the will."""
        disconnect_client(self._paho, gracefully)
        # A reference cycle through any callback would keep paho's file descriptors open.
        self._paho.on_connect = self._paho.on_disconnect = None
        self._paho.on_publish = self._paho.on_subscribe = None
        self._on_event = lambda event: None

    def _handle_connect(
        self,
        client: paho.Client,
        userdata: object,
        flags: object,
        code: ReasonCode,
        properties: Properties | None,
    ) -> None:
        refusal = _get_refusal([code])
        if refusal is None:
            self.limits = BrokerLimits.from_connack(properties)
        self._on_event(Connected(refusal))

    def _handle_disconnect(
        self,
        client: paho.Client,
        userdata: object,
        flags: object,
        code: ReasonCode,
        properties: Properties | None,
    ) -> None:
        self._on_event(Disconnected(str(code)))

    def _handle_publish(
        self,
        client: paho.Client,
        userdata: object,
        packet_id: int,
        code: ReasonCode,
        properties: Properties | None,
    ) -> None:
        self._on_event(Published(packet_id, _get_refusal([code])))

    def _handle_subscribe(
        self,
        client: paho.Client,
        userdata: object,
        packet_id: int,
        codes: list[ReasonCode],
        properties: Properties | None,
    ) -> None:
        self._on_event(Subscribed(packet_id, _get_refusal(codes)))

    def _handle_message(
        self, client: paho.Client, userdata: object, message: paho.MQTTMessage
    ) -> None:
        received = Received(
            topic=message.topic,
            payload=bytes(message.payload[: MAX_MESSAGE_BYTES + 1]),
            is_retained=message.retain,
            packet_id=message.mid,
            qos=message.qos,
        )
        self._on_event(received)


def _get_refusal(codes: list[ReasonCode]) -> str | None:
    """Return the name of the first failure among `codes`, if any."""
    for code in codes:
        if code.is_failure:
            return str(code)
    return None
