"""A real SMTP server and a webhook, on loopback, which record the notifications they receive."""

import email
import email.policy
import json
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import NamedTuple

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from tests.support.services import find_free_port

SECRET = "hunter2secret"  # in each receiver's URL; it must never appear in output


class ReceivedMessage(NamedTuple):
    """A notification as its recipient sees it."""

    title: str
    body: str


class Mailbox:
    """An SMTP server that requires a login. It refuses connections until `start` is called."""

    def __init__(self):
        self.messages = []
        self.last_email = None
        self._port = find_free_port()
        self._server = None
        self.url = (
            f"mailto://hub:{SECRET}@127.0.0.1:{self._port}?from=hub@example.org&to=me@example.org"
        )

    def start(self):
        self._server = Controller(
            self, "127.0.0.1", self._port, authenticator=_check_login, auth_require_tls=False
        )
        self._server.start()
        return self

    def stop(self):
        if self._server:
            self._server.stop()

    async def handle_DATA(self, server, session, envelope):
        """Record an email. aiosmtpd calls this by name."""
        self.last_email = email.message_from_bytes(envelope.content, policy=email.policy.default)
        body = self.last_email.get_body(["plain"]).get_content()
        self.messages.append(ReceivedMessage(self.last_email["Subject"], body))
        return "250 OK"


class Webhook:
    """An HTTP server for Apprise's JSON notifications. Set `status` to make it refuse them."""

    def __init__(self):
        self.messages = []
        self.status = 200
        self._server = HTTPServer(("127.0.0.1", 0), partial(_WebhookHandler, self))
        self.url = f"json://127.0.0.1:{self._server.server_port}/hooks/{SECRET}"
        options = {"poll_interval": 0.02}
        threading.Thread(target=self._server.serve_forever, kwargs=options, daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()


class _WebhookHandler(BaseHTTPRequestHandler):
    def __init__(self, webhook, *arguments):
        self._webhook = webhook  # first, since the base class handles the request in its __init__
        super().__init__(*arguments)

    def do_POST(self):
        webhook = self._webhook
        payload = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if webhook.status == 200:
            webhook.messages.append(ReceivedMessage(payload["title"], payload["message"]))
        self.send_response(webhook.status)
        self.end_headers()
        self.wfile.write(self.path.encode())  # like some services, it echoes the secret

    def log_message(self, *_):
        pass


def _check_login(server, session, envelope, mechanism, login):
    return AuthResult(success=login.password == SECRET.encode(), handled=False)
