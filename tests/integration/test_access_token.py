"""Access to a hub that has no accounts and no password, over real connections."""

import os
import re
import socket
from http.client import HTTPConnection

import pytest

from tests.support.services import HubProcess

NOBODY_USER_ID = 65534
requires_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to act as another user")


def start_hub(directory):
    """Start a hub, and store the access token that it prints in its `token` attribute."""
    hub = HubProcess(directory).start()
    matches = (re.search(r"\?token=(\w+)", line) for line in hub.process.stdout)
    hub.token = next(filter(None, matches))[1]
    return hub


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    hub = start_hub(tmp_path_factory.mktemp("hub"))
    yield hub
    hub.kill()


def send_request(hub, path, headers=None, method="GET", user_id=None):
    """Send HTTP/1.1 with a loopback Host and no forwarding header, as nginx does by default."""
    connection = HTTPConnection("127.0.0.1", hub.port)
    original_user_id = os.geteuid()
    os.seteuid(user_id or original_user_id)
    try:
        connection.sock = socket.socket()
    finally:
        os.seteuid(original_user_id)
    with connection.sock:
        connection.sock.connect(("127.0.0.1", hub.port))
        connection.request(method, path, headers=headers or {})
        response = connection.getresponse()
        response.text = response.read().decode()
    return response


def test_accepts_hub_system_user_without_token(hub):
    assert send_request(hub, "/people").status == 200


@requires_root
@pytest.mark.parametrize(
    ("method", "path"),
    [("GET", "/"), ("GET", "/api/counts.csv"), ("POST", "/people/add"), ("POST", "/api/reviews")],
)
def test_rejects_other_system_user(hub, method, path):
    response = send_request(hub, path, method=method, user_id=NOBODY_USER_ID)
    assert response.status == 403
    assert "access token" in response.text
    assert hub.token not in response.text


@pytest.mark.parametrize("header", ["X-Forwarded-For", "Forwarded", "Host"])
def test_requires_token_for_forwarded_request(hub, header):
    headers = {header: "elsewhere.example"}
    assert send_request(hub, "/people", headers).status == 403
    headers["Authorization"] = f"Bearer {hub.token}"
    assert send_request(hub, "/people", headers).status == 200


@requires_root
def test_token_url_sets_cookie_that_authenticates(hub):
    response = send_request(hub, f"/?token={hub.token}", user_id=NOBODY_USER_ID)
    assert (response.status, response.headers["Location"]) == (303, "/")
    headers = {"Cookie": response.headers["Set-Cookie"].partition(";")[0]}
    assert send_request(hub, "/people", headers, user_id=NOBODY_USER_ID).status == 200


@pytest.mark.parametrize("token", ["", "0" * 32, "%C3%A9"])
def test_rejects_wrong_token(hub, token):
    headers = {"Via": "proxy", "Authorization": f"Bearer {token}"}
    assert send_request(hub, f"/?token={token}", headers).headers["Set-Cookie"] is None
    assert send_request(hub, "/people", headers).status == 403


def test_token_persists_across_restarts_and_differs_between_hubs(hub, tmp_path):
    tokens = []
    for _ in range(2):
        other_hub = start_hub(tmp_path)
        other_hub.kill()
        tokens.append(other_hub.token)
    assert tokens[0] == tokens[1] != hub.token
