"""The control socket, through which `arud status` and `arud test` reach a running unit.

The client sends one line of JSON and receives one. The socket is in Linux's abstract namespace, so
it works when the disk is full or read-only.
"""

import hashlib
import json
import os
import socket
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from arud.errors import ArudError

_TIMEOUT_S = 5
_MAX_REQUEST_BYTES = 1000
_MAX_TEST_DURATION_S = 3600
_PEER_CREDENTIALS = struct.Struct("3i")  # pid, uid and gid

type JsonObject = dict[str, Any]


class ControlServer:
    """Answers requests from root and from the unit's own user, in a background thread.

    Args:
        state_dir: The unit's state directory, which determines the socket's address.
        build_status: Returns the response to every request.
        request_test: Called with a client's key and the duration of its test, in seconds, and
            again with a duration of 0 when the test ends.

    Raises:
        ArudError: If another unit is running with the same `state_dir`.
    """

    def __init__(
        self,
        state_dir: Path,
        build_status: Callable[[], JsonObject],
        request_test: Callable[[object, float], None],
    ) -> None:
        self._build_status = build_status
        self._request_test = request_test
        self._socket = socket.socket(socket.AF_UNIX)
        try:
            self._socket.bind(_get_socket_address(state_dir))
        except OSError:
            raise ArudError(f"another arud is running with state_dir {state_dir}") from None
        self._socket.listen()

    def start(self) -> None:
        """Serve until the process exits."""
        threading.Thread(target=self._accept_connections, name="control", daemon=True).start()

    def _accept_connections(self) -> None:
        while True:
            # A malformed request or a broken connection affects only that client.
            with suppress(OSError, ValueError, TypeError, RecursionError):
                connection, _ = self._socket.accept()
                with connection:
                    self._handle_request(connection)

    def _handle_request(self, connection: socket.socket) -> None:
        connection.settimeout(_TIMEOUT_S)
        request = json.loads(connection.makefile("rb").readline(_MAX_REQUEST_BYTES))
        if _get_peer_uid(connection) not in (0, os.geteuid()):
            error = "the unit answers only root and its own user; use sudo"
            _send_json(connection, {"error": error})
        elif "test_s" in request:
            duration_s = min(_MAX_TEST_DURATION_S, max(0, float(request["test_s"])))
            _send_json(connection, self._build_status())
            arguments = (connection.dup(), duration_s)
            threading.Thread(target=self._run_test, args=arguments, daemon=True).start()
        else:
            _send_json(connection, self._build_status())

    def _run_test(self, connection: socket.socket, duration_s: float) -> None:
        """Run a test until `duration_s` elapses or the client disconnects, for whatever reason."""
        self._request_test(connection, duration_s)
        with suppress(OSError), connection:
            connection.settimeout(duration_s)
            connection.recv(1)
        self._request_test(connection, 0)


def is_running(state_dir: Path) -> bool:
    """Return whether a unit is running with this state directory."""
    with socket.socket(socket.AF_UNIX) as connection:
        return connection.connect_ex(_get_socket_address(state_dir)) == 0


def request_status(state_dir: Path) -> JsonObject:
    """Return the running unit's status, as `arud status --json` prints it."""
    with socket.socket(socket.AF_UNIX) as connection:
        return _send_request(connection, state_dir, {})


@contextmanager
def start_test(state_dir: Path, duration_s: float) -> Iterator[JsonObject]:
    """Put the running unit in test mode until the context exits or `duration_s` elapses.

    Yields:
        The unit's status from just before the test.
    """
    with socket.socket(socket.AF_UNIX) as connection:
        yield _send_request(connection, state_dir, {"test_s": duration_s})


def _send_request(connection: socket.socket, state_dir: Path, request: JsonObject) -> JsonObject:
    """Connect to the unit, send `request`, and return the response."""
    connection.settimeout(_TIMEOUT_S)
    try:
        connection.connect(_get_socket_address(state_dir))
        _send_json(connection, request)
        response: JsonObject = json.loads(connection.makefile("rb").readline())
    except ConnectionRefusedError:
        raise ArudError(
            f"no unit is running with state_dir {state_dir}; see `systemctl status arud`"
        ) from None
    except OSError, ValueError:
        raise ArudError("the unit is running but does not answer") from None
    if "error" in response:
        raise ArudError(response["error"])
    return response


def _send_json(connection: socket.socket, message: JsonObject) -> None:
    connection.sendall(json.dumps(message).encode() + b"\n")


def _get_socket_address(state_dir: Path) -> str:
    return "\0arud-" + hashlib.sha256(os.fsencode(state_dir.resolve())).hexdigest()[:16]


def _get_peer_uid(connection: socket.socket) -> int:
    credentials = connection.getsockopt(
        socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER_CREDENTIALS.size
    )
    _, uid, _ = _PEER_CREDENTIALS.unpack(credentials)
    return int(uid)
