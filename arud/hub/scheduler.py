"""The thread that runs the hub's periodic jobs. Their MQTT messages go through the outbox."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from sqlalchemy import Engine
from sqlalchemy.exc import DBAPIError

from arud.hub.config import HubConfig
from arud.hub.counts.invalidation import invalidate_changed_settings
from arud.hub.counts.summary_store import recompute_stale_nights
from arud.hub.db import outbox
from arud.hub.db.engine import open_snapshot
from arud.hub.db.labels import register_stored_names
from arud.hub.fleet.alerts import find_microphone_faults, update_alerts, update_microphone_alerts
from arud.hub.fleet.commands import claim_due_commands
from arud.hub.ingest.collector import Collector
from arud.hub.ingest.missing_ranges import build_resend_commands, retry_abandoned_ranges
from arud.protocol.messages import ALERTS_TOPIC, build_topic

logger = logging.getLogger(__name__)

_TICK_S = 0.5
_COMMAND_INTERVAL_S = 1
_SUMMARY_INTERVAL_S = 2
_ALERT_INTERVAL_S = 5
# Lets statuses arrive first. Otherwise every unit would appear silent for the hub's own downtime.
_FIRST_ALERT_DELAY_S = 4
_COMMAND_EXPIRY_S = 60  # in the outbox; the job enqueues the command again if it is still due
_SUMMARY_TIME_BUDGET_S = 0.2  # for each run, so that the collector keeps most of the CPU
_MICROPHONE_IDLE_TO_CPU_RATIO = 100  # so that a large fleet is checked less often
_SHUTDOWN_TIMEOUT_S = 5


class GuardedJob:
    """Calls a recurring job with the current time, and logs its exceptions instead of raising.

    An error is logged once, until the job succeeds or fails differently.
    """

    def __init__(self, job: Callable[[float], None]) -> None:
        self._job = job
        self._last_error: str | None = None

    def __call__(self) -> None:
        try:
            self._job(time.time())
        except Exception as error:
            message = str(getattr(error, "orig", error))
            if message != self._last_error:
                logger.warning("%s", message, exc_info=not isinstance(error, DBAPIError))
            self._last_error = message
        else:
            self._last_error = None


@dataclass
class _ScheduledJob:
    run: GuardedJob
    interval_s: float
    next_run_s: float = 0  # on the monotonic clock


class Scheduler:
    """Sends commands, raises alerts and refreshes count summaries, within a `with` block.

    Alerts and summaries do not depend on a connection to the broker.
    """

    def __init__(self, engine: Engine, config: HubConfig, collector: Collector) -> None:
        self._engine = engine
        self._config = config
        self._collector = collector
        self._next_microphone_check_s = 0.0  # on the monotonic clock
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run_loop, name="scheduler", daemon=True)

    def __enter__(self) -> Scheduler:
        with self._engine.begin() as connection:
            retry_abandoned_ranges(connection)
            invalidate_changed_settings(connection, self._config.counts)
        self._thread.start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._stop_event.set()
        self._thread.join(_SHUTDOWN_TIMEOUT_S)

    def _run_loop(self) -> None:
        first_alert_s = time.monotonic() + _FIRST_ALERT_DELAY_S
        jobs = [
            _ScheduledJob(GuardedJob(self._enqueue_commands), _COMMAND_INTERVAL_S),
            _ScheduledJob(GuardedJob(self._enqueue_alerts), _ALERT_INTERVAL_S, first_alert_s),
            _ScheduledJob(GuardedJob(self._refresh_summaries), _SUMMARY_INTERVAL_S),
            _ScheduledJob(GuardedJob(self._check_microphones), _SUMMARY_INTERVAL_S),
        ]
        while not self._stop_event.wait(_TICK_S):
            due_jobs = [job for job in jobs if time.monotonic() >= job.next_run_s]
            for job in due_jobs:
                # Half a tick early, so that jitter cannot delay the next run by a whole tick.
                job.next_run_s = time.monotonic() + job.interval_s - _TICK_S / 2
                job.run()

    def _enqueue_commands(self, now_s: float) -> None:
        if not self._collector.is_subscribed.is_set():  # unsent commands would count as failures
            return
        with self._engine.begin() as connection:
            resend_commands = list(build_resend_commands(connection, now_s))
            user_commands = list(claim_due_commands(connection, now_s))
            for unit, command in resend_commands + user_commands:
                topic = build_topic(unit, "command")
                expires_s = now_s + _COMMAND_EXPIRY_S
                outbox.enqueue_message(connection, topic, command.encode(), expires_s)

    def _enqueue_alerts(self, now_s: float) -> None:
        with self._engine.begin() as connection:
            register_stored_names(connection)  # also for notifications, which share the process
            for alert in update_alerts(connection, self._config.alerts, now_s):
                outbox.enqueue_message(connection, ALERTS_TOPIC, alert.encode())

    def _check_microphones(self, now_s: float) -> None:
        """Run straight after `_refresh_summaries`, when the fewest nights are stale."""
        if time.monotonic() < self._next_microphone_check_s:
            return
        start_cpu_s = time.thread_time()
        with open_snapshot(self._engine) as connection:
            faults_by_unit = find_microphone_faults(connection, now_s)
        with self._engine.begin() as connection:
            for alert in update_microphone_alerts(connection, faults_by_unit, now_s):
                outbox.enqueue_message(connection, ALERTS_TOPIC, alert.encode())
        idle_s = _MICROPHONE_IDLE_TO_CPU_RATIO * (time.thread_time() - start_cpu_s)
        self._next_microphone_check_s = time.monotonic() + idle_s

    def _refresh_summaries(self, now_s: float) -> None:
        if self._collector.is_busy:  # pages compute stale nights on demand meanwhile
            return
        deadline_s = time.monotonic() + _SUMMARY_TIME_BUDGET_S
        for _ in recompute_stale_nights(self._engine, self._config.counts):
            if time.monotonic() > deadline_s:
                break
