"""A unit's connection to the broker.

paho's network thread only puts events in a queue, so no exception in this package can kill it.
"""

import queue
import time
from collections import deque
from dataclasses import replace
from functools import partial
from itertools import count
from typing import NamedTuple

from arud.protocol.broker_client import (
    BrokerClient,
    BrokerEvent,
    Connected,
    Disconnected,
    PacketTooLargeError,
    Published,
    Received,
    Subscribed,
)
from arud.protocol.mqtt_client import BROKER_TIMEOUT_S, BrokerError, BrokerLimits, BrokerSettings
from arud.unit.uplink.outbox import OutboundMessage

_ACK_TIMEOUT_S = 40  # with messages in flight and no acknowledgement, the link is considered dead
_MAX_PENDING_COMMANDS = 50  # the hub repeats any command that gets no reply


class QueuedEvent(NamedTuple):
    """An event, and a token for the client that produced it, by which stale events are ignored."""

    client_token: object
    event: BrokerEvent


# Putting None in the queue only wakes the thread that is waiting on it.
type EventQueue = queue.SimpleQueue[QueuedEvent | None]


class Acknowledgement(NamedTuple):
    """The broker's response to a message. `refusal` is its reason if it refused it."""

    message: OutboundMessage
    refusal: str | None


class Connection:
    """Sends messages in order, and never exceeds the broker's limits.

    Args:
        settings: The broker's address and credentials.
        client_id: The MQTT client id.
        events: A queue that may be shared with earlier connections.
        will: The message that the broker publishes if the connection is lost.

    Attributes:
        commands: The payloads of received commands. The caller removes them.
    """

    def __init__(
        self,
        settings: BrokerSettings,
        client_id: str,
        events: EventQueue,
        will: OutboundMessage | None = None,
    ) -> None:
        self.commands: deque[bytes] = deque(maxlen=_MAX_PENDING_COMMANDS)
        self._settings = settings
        self._client_id = client_id
        self._events = events
        self._will = will
        self._unsent: deque[OutboundMessage] = deque()
        self._in_flight: dict[int, OutboundMessage] = {}
        self._local_packet_ids = count(-1, -1)  # for messages that are refused without being sent
        self._last_progress_s = time.monotonic()
        self._create_client(BrokerLimits())

    @property
    def limits(self) -> BrokerLimits:
        return self._client.limits

    @property
    def keepalive_s(self) -> float:
        return self._client.keepalive_s

    @property
    def unacknowledged_count(self) -> int:
        return len(self._unsent) + len(self._in_flight)

    def open(self) -> None:
        """Connect, and wait for the broker to accept the connection.

        The will is sent before the broker announces its limits. If the broker does not support its
        retain flag or its QoS, the connection is retried without that feature.

        Raises:
            BrokerError: If the broker cannot be reached, or refuses the connection.
        """
        while refusal := self._attempt_connection():
            if refusal == "Retain not supported" and self.limits.supports_retain:
                limits = replace(self.limits, supports_retain=False)
            elif refusal == "QoS not supported" and self.limits.qos:
                limits = replace(self.limits, qos=0)
            else:
                hint = '; try protocol: "3.1.1"' if "protocol" in refusal else ""
                raise BrokerError(f"the broker refused the connection: {refusal}{hint}")
            self.close(gracefully=False)
            self._create_client(limits)

    def subscribe(self, topic: str) -> None:
        """Subscribe to `topic`. The response is an `Acknowledgement` of kind "subscription"."""
        self.send(OutboundMessage(topic, b"", kind="subscription"))

    def send(self, message: OutboundMessage) -> None:
        """Send `message`, or queue it until the broker's in-flight limit allows."""
        if not self.unacknowledged_count:
            self._last_progress_s = time.monotonic()
        self._unsent.append(message)
        self._send_queued_messages()

    def wait_for_acknowledgement(self, timeout_s: float) -> Acknowledgement | None:
        """Wait for one event, and return it if it acknowledges a message.

        Raises:
            BrokerError: If the connection was lost, or acknowledgements have stopped arriving.
        """
        event = self._wait_for_event(timeout_s)
        if isinstance(event, Disconnected):
            raise BrokerError(f"the connection was lost: {event.reason}")
        if isinstance(event, Published | Subscribed) and event.packet_id in self._in_flight:
            self._last_progress_s = time.monotonic()
            message = self._in_flight.pop(event.packet_id)
            self._send_queued_messages()
            return Acknowledgement(message=message, refusal=event.refusal)
        idle_s = time.monotonic() - self._last_progress_s
        if self.unacknowledged_count and idle_s > _ACK_TIMEOUT_S:
            raise BrokerError(f"the link went silent: no acknowledgement for {_ACK_TIMEOUT_S} s")
        return None

    def close(self, gracefully: bool) -> None:
        """Disconnect. Unless `gracefully` is set, the broker publishes the will."""
        self._client.close(gracefully)

    def _create_client(self, assumed_limits: BrokerLimits) -> None:
        self._client_token = object()
        on_event = partial(self._enqueue_event, self._client_token)
        self._client = BrokerClient(self._settings, self._client_id, on_event, assumed_limits)
        if self._will:
            self._client.set_will(self._will.topic, self._will.payload, self._will.retain)

    def _attempt_connection(self) -> str | None:
        """Connect, and return the broker's reason if it refuses."""
        self._client.connect()
        self._client.start_thread()
        deadline_s = time.monotonic() + BROKER_TIMEOUT_S
        while (remaining_s := deadline_s - time.monotonic()) > 0:
            event = self._wait_for_event(remaining_s)
            if isinstance(event, Connected):
                return event.refusal
            if isinstance(event, Disconnected):
                raise BrokerError(
                    "the broker hung up at once; check mqtt:// against mqtts://, the "
                    "protocol, and whether it wants a client certificate or a client_id"
                )
        raise BrokerError(f"the broker did not answer within {BROKER_TIMEOUT_S} s")

    def _send_queued_messages(self) -> None:
        while self._unsent and len(self._in_flight) < self.limits.max_in_flight:
            message = self._unsent.popleft()
            self._in_flight[self._write_packet(message)] = message

    def _write_packet(self, message: OutboundMessage) -> int:
        """Hand `message` to the client, and return the packet id that its response will have."""
        if message.kind == "subscription":
            return self._client.subscribe([message.topic])
        try:
            return self._client.publish(message.topic, message.payload, message.retain).mid
        except PacketTooLargeError as error:
            packet_id = next(self._local_packet_ids)
            self._enqueue_event(self._client_token, Published(packet_id, str(error)))
            return packet_id

    def _enqueue_event(self, client_token: object, event: BrokerEvent) -> None:
        """Pass an event from paho's thread to the thread that owns this connection."""
        if not isinstance(event, Received):
            self._events.put(QueuedEvent(client_token, event))
        elif not event.is_retained:  # a retained command would run again at every connection
            self.commands.append(event.payload)
            self._events.put(None)

    def _wait_for_event(self, timeout_s: float) -> BrokerEvent | None:
        try:
            queued = self._events.get(timeout=timeout_s)
        except queue.Empty:
            return None
        if queued is None or queued.client_token is not self._client_token:
            return None
        return queued.event
