"""Identification of a request's client by address and by system user."""

import socket
from ipaddress import ip_network

import pytest
from flask import Flask

from arud.hub.web.auth import client


def has_ipv6_loopback():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.fixture(params=["127.0.0.1", "::1", "::ffff:127.0.0.1"])
def connection(request):
    """A client socket, and the arguments for `is_peer_current_user` as the server sees them."""
    if ":" in request.param and not has_ipv6_loopback():
        pytest.skip("needs IPv6 on loopback")
    server_host = request.param.removeprefix("::ffff:")
    family = socket.AF_INET6 if ":" in server_host else socket.AF_INET
    with socket.create_server((server_host, 0), family=family) as server:
        server_port = server.getsockname()[1]
        with socket.create_connection((request.param, server_port)) as client_socket:
            yield client_socket, (server_host, client_socket.getsockname()[1], server_port)


def test_finds_socket_owner_until_socket_is_closed(connection):
    client_socket, endpoints = connection
    assert client.is_peer_current_user(*endpoints)
    client_socket.close()
    assert not client.is_peer_current_user(*endpoints)


def test_rejects_same_ports_on_other_address(connection):
    _, (_, peer_port, server_port) = connection
    assert not client.is_peer_current_user("127.0.0.2", peer_port, server_port)


def test_rejects_peer_without_socket_tables(connection, monkeypatch, tmp_path):
    _, endpoints = connection
    monkeypatch.setattr(client, "_SOCKET_TABLES", dict.fromkeys((4, 6), tmp_path / "missing"))
    assert not client.is_peer_current_user(*endpoints)


@pytest.mark.parametrize(
    ("remote_address", "forwarded_for", "expected"),
    [
        ("192.0.2.1", "198.51.100.1", "192.0.2.1"),
        ("127.0.0.1", "198.51.100.1, 192.0.2.1", "192.0.2.1"),
        ("127.0.0.1", "192.0.2.1, 127.0.0.1", "192.0.2.1"),
        ("127.0.0.1", "unknown", "127.0.0.1"),
        ("::ffff:127.0.0.1", "2001:db8::1", "2001:db8::/64"),
    ],
)
def test_returns_nearest_untrusted_address(remote_address, forwarded_for, expected):
    with Flask(__name__).test_request_context(
        environ_base={"REMOTE_ADDR": remote_address}, headers={"X-Forwarded-For": forwarded_for}
    ):
        assert client.get_client_address([ip_network("127.0.0.1")]) == expected
