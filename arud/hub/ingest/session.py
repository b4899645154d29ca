"""The hub's MQTT session. One thread reads messages, stores them, and then acknowledges them."""

import time
from collections.abc import Callable
from typing import NamedTuple

import paho.mqtt.client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from arud.domain.time import DAY_S
from arud.hub.db.outbox import OutboundMessage
from arud.hub.ingest.validation import InboundMessage
from arud.protocol.broker_client import (
    BrokerClient,
    BrokerEvent,
    Connected,
    PacketTooLargeError,
    Published,
    Received,
    Subscribed,
)
from arud.protocol.mqtt_client import BrokerError, BrokerLimits, BrokerSettings

_MAX_BATCH_SIZE = 1000
_BATCH_TIMEOUT_S = 0.1


class TopicFilters(NamedTuple):
    """The filters to subscribe to, and those to remove in case an earlier session left them."""

    subscribe: list[str]
    unsubscribe: list[str]


class Session:
    """A connection to the broker, with no thread of its own. Use it as a context manager.

    Args:
        broker: The broker's address and credentials.
        client_id: The MQTT client id, which identifies a persistent session.
        get_filters: Returns the topic filters for a broker with the given limits.
        is_persistent: With MQTT 5, whether the broker keeps the session, and queues its messages,
            for a day after the connection closes.

    Attributes:
        is_ready: Whether the connection and its subscriptions have been accepted.
        delivered: Published messages that the broker has accepted. The caller removes them.
        refusals: An error message for each topic whose last publish was refused.
    """

    def __init__(
        self,
        broker: BrokerSettings,
        client_id: str,
        get_filters: Callable[[BrokerLimits], TopicFilters],
        is_persistent: bool = True,
    ) -> None:
        self.is_ready = False
        self.delivered: list[OutboundMessage] = []
        self.refusals: dict[str, str] = {}
        self._get_filters = get_filters
        self._received: list[Received] = []
        self._in_flight: dict[int, OutboundMessage] = {}
        self._error: str | None = None
        self._client = BrokerClient(
            broker, client_id, self._handle_event, acknowledges_manually=True
        )
        if broker.protocol == "5":
            properties = _build_connect_properties(is_persistent)
            self._client.connect(clean_start=not is_persistent, properties=properties)
        else:
            self._client.connect()

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._client.close(gracefully=not self._error)

    @property
    def publish_capacity(self) -> int:
        """How many more messages may be published before an acknowledgement arrives."""
        if not self.is_ready:
            return 0
        return self._client.limits.max_in_flight - len(self._in_flight)

    def receive_batch(self) -> list[InboundMessage]:
        """Read for a short time, and return every message that has not been acknowledged.

        Messages are batched because one commit costs more than inserting many rows.

        Raises:
            BrokerError: If the connection has failed and no message remains.
        """
        deadline_s = time.monotonic() + _BATCH_TIMEOUT_S
        while len(self._received) < _MAX_BATCH_SIZE:
            remaining_s = deadline_s - time.monotonic()
            if remaining_s <= 0:
                break
            if not self._client.poll(remaining_s):
                self._error = self._error or "the connection to the broker was lost"
                break
            self._read_pending_messages()
        if self._error and not self._received:
            raise BrokerError(self._error)
        return [
            InboundMessage(message.topic, message.payload, message.is_retained)
            for message in self._received
        ]

    def acknowledge_batch(self) -> None:
        """Acknowledge the messages from `receive_batch`. Call this once they are stored."""
        for message in self._received:
            self._client.acknowledge(message)
        self._received.clear()

    def publish(self, message: OutboundMessage) -> None:
        """Publish `message`. The outcome appears in `delivered` or in `refusals`."""
        try:
            result = self._client.publish(message.topic, message.payload)
        except PacketTooLargeError as error:
            self._record_outcome(message, str(error))
            return
        if self._client.limits.qos:
            self._in_flight[result.mid] = message
        elif result.rc == paho.MQTT_ERR_SUCCESS:  # QoS 0 has no acknowledgement
            self._record_outcome(message, None)

    def _read_pending_messages(self) -> None:
        """Read until the batch is full or a read yields no new message."""
        while len(self._received) < _MAX_BATCH_SIZE:
            previous_count = len(self._received)
            self._client.read_pending()
            if len(self._received) == previous_count:
                return

    def _handle_event(self, event: BrokerEvent) -> None:
        match event:
            case Received():
                self._received.append(event)
            case Published(packet_id, refusal) if packet_id in self._in_flight:
                self._record_outcome(self._in_flight.pop(packet_id), refusal)
            case Connected(refusal=None):
                self._update_subscriptions()
            case Connected(refusal):
                self._error = f"the broker refused the connection: {refusal}"
            case Subscribed(refusal=None):
                self.is_ready = True
            case Subscribed(refusal=refusal):
                self.is_ready = False
                self._error = f"the broker refused a subscription: {refusal}"

    def _update_subscriptions(self) -> None:
        filters = self._get_filters(self._client.limits)
        if filters.subscribe:
            self._client.subscribe(filters.subscribe)
        for topic_filter in filters.unsubscribe:  # AWS IoT accepts at most eight in one packet
            self._client.unsubscribe(topic_filter)
        self.is_ready = not filters.subscribe

    def _record_outcome(self, message: OutboundMessage, refusal: str | None) -> None:
        if refusal:
            self.refusals[message.topic] = f"the broker refused {message.topic}: {refusal}"
        else:
            self.refusals.pop(message.topic, None)
            self.delivered.append(message)


def _build_connect_properties(is_persistent: bool) -> Properties:
    properties = Properties(PacketTypes.CONNECT)
    properties.SessionExpiryInterval = DAY_S if is_persistent else 0
    properties.ReceiveMaximum = 2 * _MAX_BATCH_SIZE  # the broker's default of 20 would cap a batch
    return properties
