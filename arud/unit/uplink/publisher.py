"""The thread that sends the journal to the broker, so that the network never blocks detection."""

import hashlib
import logging
import os
import queue
import random
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple, Protocol

from arud.protocol.messages import Reply, SequenceState, StatusMessage, build_topic
from arud.protocol.mqtt_client import BrokerError, BrokerUnreachableError
from arud.unit.config.settings import UplinkSettings
from arud.unit.journal.database import generate_id
from arud.unit.journal.serializer import MESSAGE_KINDS
from arud.unit.journal.store import JournalStore
from arud.unit.system import board
from arud.unit.uplink.clip_upload import ClipUploader
from arud.unit.uplink.commands import CommandHandler
from arud.unit.uplink.connection import Connection, EventQueue
from arud.unit.uplink.home_assistant import build_discovery_messages
from arud.unit.uplink.outbox import OutboundMessage, Outbox, count_backlog
from arud.unit.uplink.quota import CONNECTION_BYTES, ROUND_TRIP_BYTES, DataCap
from arud.unit.uplink.rate_limits import JournalRoundRobin, StatusRateLimiter, compute_backoff_s

logger = logging.getLogger(__name__)

_IDLE_TIMEOUT_S = 5
_DRAIN_POLL_INTERVAL_S = 0.02
_FINAL_STATUS_TIMEOUT_S = 2
_JOIN_TIMEOUT_S = 3
_MIN_STABLE_SESSION_S = 30  # a connection that lasts this long resets the backoff
# After this many short sessions in a row, a clone is probably using the same client id.
_MAX_SHORT_SESSIONS = 3
_MAX_PENDING_REPLIES = 100
_PAYLOAD_OVERHEAD_FACTOR = 1.1
_NEAR_CAP_MESSAGE = "near the monthly cap: detections wait, and the unit connects only for digests"
_AT_CAP_MESSAGE = "the monthly cap is spent: everything waits for next month"

type JournalSelector = Callable[[list[SequenceState]], list[SequenceState]]


class LinkStatus(NamedTuple):
    """The state of the link. `last_outage` is the reason why the broker was last unreachable."""

    problem: str | None = None
    last_outage: str | None = None
    is_connected: bool = False


class StatusSource(Protocol):
    """The members of `StatusReporter` that the publisher uses."""

    @property
    def monotonic_s(self) -> float: ...

    @property
    def trusted_utc_s(self) -> float | None: ...

    def build_status(
        self, is_online: bool, link_status: LinkStatus, select_journals: JournalSelector
    ) -> StatusMessage:
        """Return the status message."""


class Publisher:
    """Keeps a connection to the broker, and sends stored messages, clips, replies and status."""

    def __init__(
        self,
        settings: UplinkSettings,
        store: JournalStore,
        data_cap: DataCap,
        clip_uploader: ClipUploader,
        command_handler: CommandHandler,
        status_source: StatusSource,
    ) -> None:
        self._settings = settings
        self._store = store
        self._data_cap = data_cap
        self._clip_uploader = clip_uploader
        self._command_handler = command_handler
        self._status_source = status_source
        self._unit = store.current_database.unit
        # The client id is stable across reboots, so that the broker ends the old session before
        # its will can overwrite the new status. It differs on a clone, which has another board or
        # another state directory.
        host_identity = board.read_serial() + os.fsencode(store.state_directory.absolute())
        self._client_id_suffix = hashlib.sha256(host_identity).hexdigest()[:12]

        self._thread = threading.Thread(target=self._run, name="uplink", daemon=True)
        self._events: EventQueue = queue.SimpleQueue()
        self._is_draining = threading.Event()
        self._is_closing = threading.Event()
        self._replies: deque[Reply] = deque(maxlen=_MAX_PENDING_REPLIES)
        self._status_limiter = StatusRateLimiter()
        self._journal_rotation = JournalRoundRobin()

        self._connected_at_s: float | None = None
        self._outage_start_s = time.monotonic()
        self._last_delivery_s = time.monotonic()
        self._short_session_count = 0
        self._connection_error: str | None = None
        self._last_outage: str | None = None
        self._refusals_by_topic: dict[str, str] = {}

    @property
    def link_status(self) -> LinkStatus:
        return LinkStatus(
            problem=self._describe_problem(),
            last_outage=self._last_outage,
            is_connected=self._connected_at_s is not None,
        )

    @property
    def connected_s(self) -> float:
        """The age of the current connection, or 0 if there is none."""
        connected_at_s = self._connected_at_s
        if connected_at_s is None:
            return 0
        return time.monotonic() - connected_at_s

    def start(self) -> None:
        """Start the thread."""
        self._thread.start()

    def wake(self, is_status_stale: bool = False) -> None:
        """Make the thread look for new messages, and send a new status if `is_status_stale`."""
        if is_status_stale:
            self._status_limiter.is_stale = True
        if self._connected_at_s is not None:
            self._events.put(None)

    def close(self, idle_timeout_s: float, should_abort: Callable[[], bool]) -> bool:
        """Send the backlog and stop the thread.

        Args:
            idle_timeout_s: Give up when nothing has been delivered for this long.
            should_abort: Polled while waiting. If it returns True, give up at once.

        Returns:
            Whether every stored message was delivered.
        """
        self._last_delivery_s = time.monotonic()
        self._is_draining.set()
        while self._has_undelivered_data():
            if should_abort() or time.monotonic() - self._last_delivery_s > idle_timeout_s:
                break
            self.wake()
            time.sleep(_DRAIN_POLL_INTERVAL_S)
        self._is_closing.set()
        self.wake()
        self._thread.join(_JOIN_TIMEOUT_S)
        return not count_backlog(self._store)

    def _has_undelivered_data(self) -> bool:
        if count_backlog(self._store):
            return True
        return self._clip_uploader.has_sendable_clip and self.connected_s > 0

    def _describe_problem(self) -> str | None:
        # These are copied first, since the publisher's thread may change them.
        connection_error = self._connection_error
        refusals = list(self._refusals_by_topic.values())
        if connection_error:
            return connection_error
        if refusals:
            return "; ".join(refusals)
        allowed_kinds = self._data_cap.get_allowed_kinds()
        if allowed_kinds == MESSAGE_KINDS:
            return None
        return _NEAR_CAP_MESSAGE if allowed_kinds else _AT_CAP_MESSAGE

    def _run(self) -> None:
        self._outage_start_s = time.monotonic()
        while not self._is_closing.is_set():
            try:
                if self._should_connect():
                    self._run_session()
                    self._outage_start_s = time.monotonic()
            except Exception as error:  # whatever failed, the next connection starts from scratch
                self._handle_session_error(error)
            self._connected_at_s = None
            self._wait_for_backoff()

    def _should_connect(self) -> bool:
        """Near the data cap, connect only when a digest is waiting."""
        allowed_kinds = self._data_cap.get_allowed_kinds()
        if allowed_kinds == MESSAGE_KINDS:
            return True
        return bool(Outbox(self._store).take_messages(1, allowed_kinds))

    def _handle_session_error(self, error: Exception) -> None:
        if not isinstance(error, BrokerError):
            logger.exception("the uplink failed")
        self._connection_error = self._last_outage = str(error)
        if self._connected_at_s is None:
            is_unreachable = isinstance(error, BrokerUnreachableError)
            self._data_cap.add_bytes(ROUND_TRIP_BYTES if is_unreachable else CONNECTION_BYTES)
        elif self.connected_s > _MIN_STABLE_SESSION_S:
            self._outage_start_s = time.monotonic()
            self._short_session_count = 0
        else:
            self._short_session_count += 1
            if self._short_session_count == _MAX_SHORT_SESSIONS:
                self._client_id_suffix = generate_id()

    def _wait_for_backoff(self) -> None:
        """Wait before reconnecting.

        Shutdown interrupts a long backoff and uses the shortest, since the broker may be back.
        """
        if self._is_draining.is_set():
            self._is_closing.wait(compute_backoff_s(0, random.random()))
        else:
            outage_s = time.monotonic() - self._outage_start_s
            self._is_draining.wait(compute_backoff_s(outage_s, random.random()))

    def _run_session(self) -> None:
        client_id = self._settings.client_id or f"arud-{self._unit}-{self._client_id_suffix}"
        will = self._build_status_message(is_online=False, select_journals=lambda journals: [])
        connection = Connection(self._settings, client_id, self._events, will)
        is_graceful = False
        try:
            connection.open()
            self._data_cap.add_bytes(CONNECTION_BYTES)
            self._connected_at_s = time.monotonic()
            self._connection_error = None
            self._status_limiter.reset_interval()
            logger.info("connected to %s", self._settings.url)

            outbox = Outbox(self._store)
            connection.subscribe(build_topic(self._unit, "command"))
            if self._settings.home_assistant:
                for message in build_discovery_messages(self._unit):
                    self._send_message(connection, message)
            self._exchange_messages(connection, outbox)
            if self._is_closing.is_set():
                self._send_final_status(connection, outbox)
            is_graceful = not connection.unacknowledged_count
        finally:
            connection.close(is_graceful)

    def _exchange_messages(self, connection: Connection, outbox: Outbox) -> None:
        """Send and receive until shutdown or, near the data cap, until the digests are sent."""
        has_unreported_progress = False
        while not self._is_closing.is_set():
            allowed_kinds = self._data_cap.get_allowed_kinds(is_connected=True)
            is_capped = allowed_kinds != MESSAGE_KINDS
            self._process_commands(connection, outbox)
            if self._status_limiter.try_acquire(self._status_source.monotonic_s):
                self._send_status(connection, is_online=True)
            max_in_flight = 1 if is_capped else connection.limits.max_in_flight
            capacity = max_in_flight - connection.unacknowledged_count
            for message in outbox.take_messages(capacity, allowed_kinds):
                self._send_message(connection, message)
                has_unreported_progress |= message.kind == "digest"

            if not connection.unacknowledged_count:
                if is_capped:
                    return  # keeping the connection alive would cost more than the digests do
                # Clips have the lowest priority, and are sent one at a time.
                if clip_message := self._clip_uploader.take_next_message():
                    self._send_message(connection, clip_message)
                    has_unreported_progress = True
                elif has_unreported_progress or self._has_unreported_journals():
                    # A new status tells the hub which sequence numbers it should have by now.
                    self._status_limiter.is_stale = True
                    has_unreported_progress = False
                    continue
            self._process_acknowledgement(connection, outbox, _IDLE_TIMEOUT_S)

    def _has_unreported_journals(self) -> bool:
        """Return whether changed journals need a status that has not been requested yet."""
        return self._journal_rotation.has_unreported_changes and not self._status_limiter.is_stale

    def _send_final_status(self, connection: Connection, outbox: Outbox) -> None:
        self._process_commands(connection, outbox)
        self._send_status(connection, is_online=False)
        while self._journal_rotation.has_unreported_changes:
            self._send_status(connection, is_online=False)
        deadline_s = time.monotonic() + _FINAL_STATUS_TIMEOUT_S
        while connection.unacknowledged_count and time.monotonic() < deadline_s:
            self._process_acknowledgement(connection, outbox, timeout_s=0.1)

    def _process_commands(self, connection: Connection, outbox: Outbox) -> None:
        """Execute the commands that have arrived, and send the replies that are ready."""
        while connection.commands:
            payload = connection.commands.popleft()
            self._data_cap.add_bytes(ROUND_TRIP_BYTES + len(payload))
            utc_s = self._status_source.trusted_utc_s
            self._command_handler.handle_command(payload, outbox, utc_s, self._enqueue_reply)
        while self._replies:
            reply = self._replies.popleft()
            message = OutboundMessage(build_topic(self._unit, "reply"), reply.encode())
            self._send_message(connection, message)

    def _enqueue_reply(self, reply: Reply) -> None:
        """Queue a reply. Any thread may call this."""
        self._replies.append(reply)
        self.wake()

    def _process_acknowledgement(
        self, connection: Connection, outbox: Outbox, timeout_s: float
    ) -> None:
        """Wait for one event, and record the outcome if it is the response to a message."""
        start_s = time.monotonic()
        acknowledgement = connection.wait_for_acknowledgement(timeout_s)
        ping_count = (time.monotonic() - start_s) / connection.keepalive_s
        self._data_cap.add_bytes(ping_count * ROUND_TRIP_BYTES)
        if acknowledgement is None:
            return
        message = acknowledgement.message
        if message.kind == "clip":
            self._clip_uploader.mark_sent()
        if acknowledgement.refusal:
            self._handle_refusal(outbox, message, acknowledgement.refusal)
            return
        self._refusals_by_topic.pop(message.topic, None)
        outbox.mark_acknowledged(message)
        if message.row_key or message.kind == "clip":
            self._last_delivery_s = time.monotonic()

    def _handle_refusal(self, outbox: Outbox, message: OutboundMessage, reason: str) -> None:
        has_former_name = message.topic != build_topic(self._unit, message.kind)
        if message.row_key and has_former_name:
            # A renamed unit has new credentials, so every retry would be refused too.
            logger.info("the broker refused %s; its records remain in the journal", message.topic)
            self._store.rejected_database_ids.add(message.database_id)
        elif message.kind in ("discovery", "subscription"):  # no record depends on these
            logger.warning("the broker refused %s: %s", message.topic, reason)
        else:
            self._refusals_by_topic[message.topic] = f"the broker refused {message.topic}: {reason}"
            outbox.mark_refused(message)

    def _send_message(self, connection: Connection, message: OutboundMessage) -> None:
        payload_bytes = _PAYLOAD_OVERHEAD_FACTOR * len(message.payload)
        self._data_cap.add_bytes(ROUND_TRIP_BYTES + len(message.topic) + payload_bytes)
        connection.send(message)

    def _send_status(self, connection: Connection, is_online: bool) -> None:
        message = self._build_status_message(is_online, self._journal_rotation.select_journals)
        self._send_message(connection, message)

    def _build_status_message(
        self, is_online: bool, select_journals: JournalSelector
    ) -> OutboundMessage:
        status = self._status_source.build_status(is_online, self.link_status, select_journals)
        return OutboundMessage(build_topic(self._unit, "status"), status.encode(), retain=True)
