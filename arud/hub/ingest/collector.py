"""The thread that stores messages from the broker, and publishes the outbox."""

import logging
import threading
import time
from contextlib import suppress

from sqlalchemy import Engine, select
from sqlalchemy.exc import DBAPIError

from arud.hub.db import outbox
from arud.hub.db.statements import upsert_rows
from arud.hub.db.tables import broker_sessions
from arud.hub.ingest.intake import Intake
from arud.hub.ingest.session import Session, TopicFilters
from arud.protocol.mqtt_client import BROKER_TIMEOUT_S, BrokerError, BrokerLimits, BrokerSettings

logger = logging.getLogger(__name__)

_SEQUENCED_KINDS = ("detections", "digest")
_OTHER_KINDS = ("clip", "reply", "status")
_OTHER_FILTERS = [f"arud/+/+/{kind}" for kind in _OTHER_KINDS]
_UNSHARED_FILTERS = [f"arud/+/+/{kind}" for kind in (*_SEQUENCED_KINDS, *_OTHER_KINDS)]
# Collectors share only the messages that can be requested again. These filters differ from those
# of release 0.1.0, so that a persistent session left by that release receives no share.
_SHARED_FILTERS = [f"$share/arud/arud/v1/+/{kind}" for kind in _SEQUENCED_KINDS]
_LEGACY_SHARED_FILTERS = [f"$share/arud/{topic_filter}" for topic_filter in _UNSHARED_FILTERS]

_RECONNECT_DELAY_S = 2
_DATABASE_RETRY_DELAY_S = 0.5
_PUBLISH_INTERVAL_S = 0.25
_HEARTBEAT_INTERVAL_S = 3
_HEARTBEAT_TIMEOUT_S = 12  # after this, another collector takes the session over
_DRAIN_IDLE_TIMEOUT_S = 0.5
_SHUTDOWN_TIMEOUT_S = 5
_BUSY_BATCH_SIZE = 200


class Collector:
    """Runs the collector thread within a `with` block, reconnecting after any error.

    A message is acknowledged only after it is committed, so the broker redelivers the others.

    Attributes:
        is_subscribed: Set while the broker has accepted the subscriptions.
        last_error: The current broker or database error, for the web pages.
        is_busy: Whether the collector is working through a backlog.
    """

    def __init__(self, engine: Engine, broker: BrokerSettings, client_id: str) -> None:
        self._engine = engine
        self._broker = broker
        self._client_id = client_id
        self._has_persistent_session = broker.protocol == "5"
        self._intake = Intake(engine)
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run_loop, name="collector", daemon=True)
        self.is_subscribed = threading.Event()
        self.last_error: str | None = None
        self.is_busy = False

    def __enter__(self) -> Collector:
        self._thread.start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._stop_event.set()
        self._thread.join(_SHUTDOWN_TIMEOUT_S)
        # Expire the heartbeat, so that another collector can take the session over at once.
        update = broker_sessions.update().filter_by(client_id=self._client_id).values(seen_s=0)
        with suppress(DBAPIError), self._engine.begin() as connection:
            connection.execute(update)

    def _run_loop(self) -> None:
        while not self._stop_event.is_set():
            try:
                self._run_session()
            except Exception as error:
                self._report_error(error)
            self.is_subscribed.clear()
            self.is_busy = False
            self._stop_event.wait(_RECONNECT_DELAY_S)

    def _report_error(self, error: Exception) -> None:
        """Set `last_error`, and log `error` unless it repeats the previous one."""
        message = str(error)
        if isinstance(error, DBAPIError):
            message = f"database: {error.orig}"
        if message != self.last_error:
            is_expected = isinstance(error, DBAPIError | BrokerError)
            logger.warning("%s", message, exc_info=not is_expected)
        self.last_error = message

    def _choose_filters(self, limits: BrokerLimits) -> TopicFilters:
        """Return the filters to subscribe to, and those that an earlier session may have left."""
        if not self._has_persistent_session:
            return TopicFilters(_UNSHARED_FILTERS, [])
        active_filters = _UNSHARED_FILTERS
        if limits.supports_shared_subscriptions and self._engine.dialect.name == "postgresql":
            active_filters = [*_SHARED_FILTERS, *_OTHER_FILTERS]
        stale_filters = [
            topic_filter
            for topic_filter in _list_all_filters(limits)
            if topic_filter not in active_filters
        ]
        return TopicFilters(active_filters, stale_filters)

    def _run_session(self) -> None:
        next_publish_s = 0.0
        next_heartbeat_s = 0.0
        with Session(self._broker, self._client_id, self._choose_filters) as session:
            while not self._stop_event.is_set():
                self._store_next_batch(session)
                if not session.is_ready:
                    continue
                if not self.is_subscribed.is_set():
                    with self._engine.begin() as connection:
                        outbox.release_leases(connection)
                    self.is_subscribed.set()
                if self._has_persistent_session and time.monotonic() >= next_heartbeat_s:
                    next_heartbeat_s = time.monotonic() + _HEARTBEAT_INTERVAL_S
                    self._maintain_sessions()
                if session.delivered or time.monotonic() >= next_publish_s:
                    next_publish_s = time.monotonic() + _PUBLISH_INTERVAL_S
                    self._publish_outbox(session)

    def _store_next_batch(self, session: Session) -> int:
        """Receive, commit and acknowledge a batch, and return its size."""
        messages = session.receive_batch()
        self.is_busy = len(messages) >= _BUSY_BATCH_SIZE
        while messages and not self._stop_event.is_set():
            try:
                self._intake.store_batch(messages)
            except DBAPIError as error:  # the database is down or full, or detected a deadlock
                self._report_error(error)
                self._stop_event.wait(_DATABASE_RETRY_DELAY_S)
                continue
            session.acknowledge_batch()
            break
        return len(messages)

    def _publish_outbox(self, session: Session) -> None:
        with self._engine.begin() as connection:
            while session.delivered:
                outbox.delete_message(connection, session.delivered.pop())
            messages = outbox.claim_messages(connection, session.publish_capacity, time.time())
        for message in messages:
            session.publish(message)
        if session.refusals:
            self._report_error(BrokerError(min(session.refusals.values())))
        else:
            self.last_error = None

    def _maintain_sessions(self) -> None:
        """Write a heartbeat, and take over one session of a stopped or renamed collector."""
        now_s = time.time()
        with self._engine.begin() as connection:
            heartbeat = {"client_id": self._client_id, "seen_s": now_s}
            upsert_rows(connection, broker_sessions, [heartbeat], seen_s=lambda new: new.seen_s)
            is_abandoned = broker_sessions.c.seen_s < now_s - _HEARTBEAT_TIMEOUT_S
            query = select(broker_sessions.c.client_id).where(is_abandoned).limit(1)
            client_id = connection.scalar(query)
            if client_id is None:
                return
            claim = broker_sessions.update().filter_by(client_id=client_id).where(is_abandoned)
            if not connection.execute(claim.values(seen_s=now_s)).rowcount:
                return
        self._take_over_session(client_id, now_s)

    def _take_over_session(self, client_id: str, claimed_s: float) -> None:
        """Store what the broker has queued for `client_id`, and then end that session."""
        with Session(self._broker, client_id, _unsubscribe_from_all) as session:
            self._drain_session(session)
        if self._stop_event.is_set():
            return
        with Session(
            self._broker, client_id, _unsubscribe_from_all, is_persistent=False
        ) as session:
            self._drain_session(session)
        deletion = broker_sessions.delete().filter_by(client_id=client_id, seen_s=claimed_s)
        with self._engine.begin() as connection:
            connection.execute(deletion)

    def _drain_session(self, session: Session) -> None:
        """Store messages until the session is idle.

        Raises:
            BrokerError: If the broker does not complete the connection in time.
        """
        last_activity_s = time.monotonic()
        while not self._stop_event.is_set():
            was_ready = session.is_ready
            if self._store_next_batch(session) or session.is_ready != was_ready:
                last_activity_s = time.monotonic()
                continue
            idle_s = time.monotonic() - last_activity_s
            if was_ready and idle_s > _DRAIN_IDLE_TIMEOUT_S:
                return
            if not was_ready and idle_s > BROKER_TIMEOUT_S:
                raise BrokerError("the broker does not answer")


def _list_all_filters(limits: BrokerLimits) -> list[str]:
    """Return every filter that any collector may have subscribed to on this broker."""
    if limits.supports_shared_subscriptions:
        return [*_UNSHARED_FILTERS, *_SHARED_FILTERS, *_LEGACY_SHARED_FILTERS]
    return _UNSHARED_FILTERS


def _unsubscribe_from_all(limits: BrokerLimits) -> TopicFilters:
    return TopicFilters([], _list_all_filters(limits))
