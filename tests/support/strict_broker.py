"""A proxy for Mosquitto that announces limits and, like HiveMQ, disconnects on a violation."""

import select
import socket
import threading
from contextlib import suppress
from typing import NamedTuple

from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties, VariableByteIntegers

# Acknowledgements are delayed until the client pauses, so that too many in flight are detected.
_ACK_DELAY_S = 0.01
_RETAIN_NOT_SUPPORTED = 0x9A
_QOS_NOT_SUPPORTED = 0x9B
_CONNECT_FLAGS_INDEX = 7  # in the body, after the protocol's name and version
_WILL_FLAG = 0x04
_WILL_QOS_FLAGS = 0x18
_WILL_RETAIN_FLAG = 0x20


class Packet(NamedTuple):
    """An MQTT control packet."""

    header: bytes  # the type, flags and remaining length
    body: bytes

    @property
    def type(self):
        return self.header[0] >> 4

    @property
    def needs_puback(self):
        return self.type == PacketTypes.PUBLISH and bool(self.header[0] & 0x06)

    @property
    def is_retained(self):
        return self.type == PacketTypes.PUBLISH and bool(self.header[0] & 0x01)

    @property
    def connect_flags(self):
        return self.body[_CONNECT_FLAGS_INDEX] if self.type == PacketTypes.CONNECT else 0

    @property
    def has_will(self):
        return bool(self.connect_flags & _WILL_FLAG)

    def to_bytes(self):
        return self.header + self.body


class StrictBroker:
    """A proxy on loopback, at `url`.

    Args:
        target_port: Mosquitto's port.
        is_allowed: Called with each `Packet` from a client. False is a violation of policy.
        **limits: The CONNACK properties to announce and enforce, by their paho names.
    """

    def __init__(self, target_port, is_allowed=lambda packet: True, **limits):
        self.violations = []
        self.connection_count = 0
        self.ping_count = 0
        self._target_port = target_port
        self._is_allowed = is_allowed
        self._limits = limits
        self._server = socket.create_server(("127.0.0.1", 0))
        self.url = f"mqtt://127.0.0.1:{self._server.getsockname()[1]}"
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def _accept_connections(self):
        while True:
            client, _ = self._server.accept()
            threading.Thread(target=self._serve_client, args=[client], daemon=True).start()

    def _serve_client(self, client):
        address = ("127.0.0.1", self._target_port)
        with suppress(OSError), client, socket.create_connection(address) as upstream:
            self._forward_packets(client, upstream)

    def _forward_packets(self, client, upstream):
        in_flight_count = 0
        while True:
            select.select([client, upstream], [], [])
            timeout_s = _ACK_DELAY_S if in_flight_count else 0
            is_client_readable, _, _ = select.select([client], [], [], timeout_s)
            if is_client_readable:
                packet = _read_packet(client)
                in_flight_count += packet.needs_puback
                self.ping_count += packet.type == PacketTypes.PINGREQ
                if reason_code := self._find_unsupported_will(packet):
                    client.sendall(_build_connack(reason_code, {}).to_bytes())
                    return
                if violation := self._find_violation(packet, in_flight_count):
                    self.violations.append(violation)
                    return
                upstream.sendall(packet.to_bytes())
            else:
                packet = _read_packet(upstream)
                in_flight_count -= packet.type == PacketTypes.PUBACK
                if packet.type == PacketTypes.CONNACK:
                    self.connection_count += 1
                    packet = _build_connack(packet.body[1], self._limits)
                client.sendall(packet.to_bytes())

    def _is_disabled(self, property_name):
        return self._limits.get(property_name) == 0

    def _find_unsupported_will(self, packet):
        """Return the reason code with which to refuse a CONNECT, if any."""
        if packet.connect_flags & _WILL_RETAIN_FLAG and self._is_disabled("RetainAvailable"):
            return _RETAIN_NOT_SUPPORTED
        if packet.connect_flags & _WILL_QOS_FLAGS and self._is_disabled("MaximumQoS"):
            return _QOS_NOT_SUPPORTED
        return None

    def _find_violation(self, packet, in_flight_count):
        if not self._is_allowed(packet):
            return "policy"
        if in_flight_count > self._limits.get("ReceiveMaximum", 2**16):
            return "in flight"
        max_size = self._limits.get("MaximumPacketSize", 2**28)
        if packet.type == PacketTypes.PUBLISH and len(packet.to_bytes()) > max_size:
            return "size"
        if packet.needs_puback and self._is_disabled("MaximumQoS"):
            return "QoS"
        if packet.is_retained and self._is_disabled("RetainAvailable"):
            return "retain"
        has_filter = packet.type in (PacketTypes.SUBSCRIBE, PacketTypes.UNSUBSCRIBE)
        is_shared = has_filter and b"$share" in packet.body
        if is_shared and self._is_disabled("SharedSubscriptionAvailable"):
            return "share"
        return None


def _read_packet(connection):
    header = connection.recv(2, socket.MSG_WAITALL)
    if len(header) < 2:
        raise ConnectionError
    while header[-1] & 0x80:  # the remaining length continues
        header += connection.recv(1)
    body_size, _ = VariableByteIntegers.decode(header[1:])
    body = connection.recv(body_size, socket.MSG_WAITALL) if body_size else b""
    return Packet(header, body)


def _build_connack(reason_code, limits):
    properties = Properties(PacketTypes.CONNACK)
    for name, value in limits.items():
        setattr(properties, name, value)
    body = bytes([0, reason_code]) + properties.pack()
    return Packet(bytes([PacketTypes.CONNACK << 4, len(body)]), body)
