"""Sends a message to one recipient through Apprise.

A recipient's URL contains secrets, so neither it nor any text from Apprise is logged or returned.
"""

import logging
import re

import apprise

from arud.errors import ArudError
from arud.hub.notifications.settings import Recipient
from arud.protocol.mqtt_client import BrokerError, read_secret

# Both libraries log URLs.
logging.getLogger("apprise").propagate = False
logging.getLogger("urllib3").propagate = False

_SEND_TIMEOUT_S = 60
_UNKNOWN_FAILURE = "the service did not take it; check the address"


class Channel:
    """A recipient's delivery service.

    Attributes:
        name: The recipient's name, which identifies it in the database, in pages and in logs.
        topics: The topics that it receives.
        service_name: Apprise's name for the service, such as "E-Mail".

    Raises:
        ArudError: If the recipient's URL cannot be read or is invalid.
    """

    def __init__(self, recipient: Recipient) -> None:
        self.name = recipient.name
        self.topics = recipient.send
        url = _read_url(recipient)
        plugin = _create_plugin(url)
        if plugin is None:
            raise ArudError(
                f"notifications: {self.name}: expected one Apprise address, such as "
                "mailtos://USER:PASSWORD@HOST or ntfys://HOST/TOPIC; write @, / and ? in a "
                "password as %40, %2F and %3F"
            )
        if "overflow=" not in url:  # otherwise a service would refuse a long report at every retry
            plugin.overflow_mode = apprise.OverflowMode.TRUNCATE
        self.service_name = str(plugin.service_name)
        self._apprise = apprise.Apprise(plugin)

    def send_message(self, title: str, body: str) -> str | None:
        """Send plain text. Return None on success, or else a description of the failure."""
        single_line_title = " ".join(title.split())
        try:
            with self._apprise.notify(
                body, single_line_title, body_format="text", timeout=_SEND_TIMEOUT_S
            ) as result:
                if result:
                    return None
                return _describe_failure(" ".join(entry.message for entry in result.logs()))
        except Exception:  # its message could contain the URL
            return _UNKNOWN_FAILURE

    def send_test_message(self) -> str | None:
        """Send a fixed message, and return the same as `send_message`."""
        body = "Notifications from your hub reach this address."
        return self.send_message("A test from arud", body)


def _read_url(recipient: Recipient) -> str:
    try:
        url = read_secret(recipient.url, recipient.url_file)
    except OSError, BrokerError, ValueError:
        # The path is not quoted, since it may be a URL that was given under the wrong key.
        raise ArudError(
            f"notifications: {recipient.name}: its url_file cannot be read as text"
        ) from None
    return (url or "").strip()


def _create_plugin(url: str) -> apprise.NotifyBase | None:
    """Return Apprise's plugin for `url`, or None unless it is exactly one valid URL."""
    if "\n" in url:
        return None
    try:
        return apprise.Apprise.instantiate(url, apprise.AppriseAsset(app_id="arud"))
    except Exception:  # its message would contain the URL
        return None


def _describe_failure(apprise_log: str) -> str:
    """Classify a failure from Apprise's log, without quoting the log."""
    if match := re.search(r"error=([1-5]\d\d)\b", apprise_log):
        return f"the service refused it, with HTTP status {match[1]}; check the address"
    if "connection error" in apprise_log.lower():
        return "the server could not be reached, or refused the login; check the address"
    return _UNKNOWN_FAILURE
