"""Identifies the client of the current request: its address, its transport and its system user."""

import os
import struct
from collections.abc import Collection
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address
from pathlib import Path
from urllib.parse import urlsplit

from flask import request

from arud.protocol.mqtt_client import is_loopback

_PROXY_HEADERS = (
    "X-Forwarded-For",
    "X-Forwarded-Host",
    "X-Forwarded-Proto",
    "X-Real-IP",
    "Forwarded",
    "Via",
)
_IPV6_PREFIX_LENGTH = 64  # one subscriber usually controls all addresses with this prefix
_SOCKET_TABLES = {4: Path("/proc/net/tcp"), 6: Path("/proc/net/tcp6")}  # by IP version


def get_client_address(trusted_proxies: Collection[IPv4Network | IPv6Network]) -> str:
    """Return the client's IPv4 address or IPv6 network.

    The client is the nearest hop that is not in `trusted_proxies`. Earlier entries of
    X-Forwarded-For are ignored, since a client can forge them.
    """
    forwarded_for = request.headers.get("X-Forwarded-For", "").split(",")
    address = _parse_address(request.remote_addr or "")
    for entry in reversed(forwarded_for):
        if address is None or not any(address in network for network in trusted_proxies):
            break
        address = _parse_address(entry) or address
    if isinstance(address, IPv6Address):
        return str(IPv6Network((int(address), _IPV6_PREFIX_LENGTH), strict=False))
    return str(address)


def is_https_request() -> bool:
    """Return whether the client used HTTPS, according to the proxy or the browser."""
    scheme = request.headers.get("X-Forwarded-Proto") or request.origin or request.scheme
    return scheme.startswith("https")


def is_loopback_request() -> bool:
    """Return whether the request came over loopback, with no sign of a proxy.

    This does not prove that the client is local, since a proxy may add no header.
    """
    if any(header in request.headers for header in _PROXY_HEADERS):
        return False
    # Checking the host name prevents DNS rebinding, in which a site resolves to 127.0.0.1.
    hostname = urlsplit(f"//{request.host}").hostname
    return is_loopback(request.remote_addr or "") and is_loopback(hostname or "")


def is_hub_user_request() -> bool:
    """Return whether a process of the hub's system user, who owns the database, is the client.

    Headers cannot distinguish a local browser from a reverse proxy, but a proxy runs as a
    different user.
    """
    if not is_loopback_request():
        return False
    return is_peer_current_user(
        peer_host=request.environ["REMOTE_ADDR"],
        peer_port=int(request.environ.get("REMOTE_PORT", 0)),
        server_port=int(request.environ["SERVER_PORT"]),
    )


def is_peer_current_user(peer_host: str, peer_port: int, server_port: int) -> bool:
    """Return whether this process's user owns the client socket of a loopback connection.

    The result is always False on systems other than Linux, which have no socket tables to read.
    """
    address = ip_address(peer_host)
    user_id = _find_socket_owner(address, peer_port, server_port)
    if user_id is None and address.version == 4:  # the client may use a dual-stack socket
        user_id = _find_socket_owner(IPv6Address(f"::ffff:{address}"), peer_port, server_port)
    return user_id is not None and user_id == os.geteuid()


def _find_socket_owner(
    local_address: IPv4Address | IPv6Address, local_port: int, remote_port: int
) -> int | None:
    # The kernel prints an address as 32-bit words in the host's byte order.
    words = struct.iter_unpack("=I", local_address.packed)
    expected_local = "".join(f"{word:08X}" for (word,) in words) + f":{local_port:04X}"
    with suppress(OSError), _SOCKET_TABLES[local_address.version].open(encoding="ascii") as table:
        for row in table:
            _, local, remote, _, _, _, _, user_id, _, inode, *_ = row.split()
            is_open = inode != "0"  # the kernel lists a closed socket as root's
            if is_open and local == expected_local and remote.endswith(f":{remote_port:04X}"):
                return int(user_id)
    return None


def _parse_address(text: str) -> IPv4Address | IPv6Address | None:
    """Return the address in `text`, unwrapping an IPv4-mapped one, or None if it is invalid."""
    try:
        address = ip_address(text.strip())
    except ValueError:
        return None
    if isinstance(address, IPv6Address) and address.ipv4_mapped is not None:
        return address.ipv4_mapped
    return address
