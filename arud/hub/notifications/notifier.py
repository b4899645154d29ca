"""Creates and sends notifications in background threads, so that a slow server blocks nothing."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from sqlalchemy import Connection, Engine, select

from arud.hub.config import HubConfig
from arud.hub.counts.daylight import get_current_night
from arud.hub.counts.queries import SiteFilter, SiteNight, load_site_nights
from arud.hub.db.engine import open_snapshot
from arud.hub.db.tables import notifications
from arud.hub.notifications.channels import Channel
from arud.hub.notifications.heavy_migration import HeavyMigrationMonitor
from arud.hub.notifications.morning_report import build_report_notification
from arud.hub.notifications.outbox import (
    Notification,
    delete_expired_notifications,
    enqueue_notification,
    reset_retry_delays,
    send_due_messages,
)
from arud.hub.notifications.unit_outages import build_outage_notifications, read_active_outages
from arud.hub.notifications.watch_list import WatchListMonitor
from arud.hub.report.builder import build_report_filter
from arud.hub.scheduler import GuardedJob

_OUTAGE_CHECK_INTERVAL_S = 3
_COUNT_CHECK_INTERVAL_S = 20
_SEND_INTERVAL_S = 2
_IDLE_TO_CPU_RATIO = 20  # a slow job, as in a large fleet, runs less often
_SHUTDOWN_TIMEOUT_S = 5


class Notifier:
    """Runs the notification jobs within a `with` block, if there is any channel.

    Args:
        engine: The hub's database.
        config: The hub's configuration.
        channels: One for each recipient.
        default_hub_url: The base of links, unless `notifications.hub_url` is set.
    """

    def __init__(
        self, engine: Engine, config: HubConfig, channels: Sequence[Channel], default_hub_url: str
    ) -> None:
        self._engine = engine
        self._config = config
        self._settings = config.notifications
        self._channels = channels
        self._hub_url = self._settings.hub_url or default_hub_url.rstrip("/")
        self._watch_list = WatchListMonitor(self._settings.watch, self._hub_url)
        self._heavy_migration = HeavyMigrationMonitor(config)
        self._is_closing = threading.Event()
        self._threads: list[threading.Thread] = []

    def __enter__(self) -> Notifier:
        if not self._channels:
            return self
        with self._engine.begin() as db:
            reset_retry_delays(db)
        self._start_job(self.check_outages, _OUTAGE_CHECK_INTERVAL_S)
        self._start_job(self.check_counts, _COUNT_CHECK_INTERVAL_S)
        for channel in self._channels:
            self._start_job(partial(self.send_messages, channel), _SEND_INTERVAL_S)
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._is_closing.set()
        # Wait for a message that is being sent to be recorded, or it would be sent again.
        deadline_s = time.monotonic() + _SHUTDOWN_TIMEOUT_S
        for thread in self._threads:
            thread.join(max(0, deadline_s - time.monotonic()))

    def check_outages(self, now_s: float) -> None:
        """Queue the notifications about deaf and silent units."""
        with open_snapshot(self._engine) as db:
            new_notifications = build_outage_notifications(db, self._hub_url, now_s)
        self._enqueue_notifications(new_notifications, now_s)

    def check_counts(self, now_s: float) -> None:
        """Queue the notifications about calls, and delete expired notifications of any topic."""
        with self._engine.connect() as db:
            new_notifications = self._build_count_notifications(db, now_s)
        self._enqueue_notifications(new_notifications, now_s)
        with self._engine.begin() as db:
            delete_expired_notifications(db, set(read_active_outages(db)), now_s)

    def send_messages(self, channel: Channel, now_s: float) -> None:
        """Send the messages that are due to one recipient."""
        send_due_messages(self._engine, channel, self._settings, now_s)

    def _build_count_notifications(self, db: Connection, now_s: float) -> list[Notification]:
        """Check the watch list, heavy migration and the report, if anyone receives them."""
        topics = {topic for recipient in self._settings.to for topic in recipient.send}
        subject_query = select(notifications.c.subject).where(notifications.c.topic != "trouble")
        known_subjects = set(db.scalars(subject_query))
        site_filter = build_report_filter(db, self._config.counts, "field")
        tonight = []
        if "watch" in topics or "heavy" in topics:
            tonight = _load_current_nights(db, site_filter, now_s)

        results: list[Notification] = []
        rules = site_filter.rules
        if "watch" in topics and self._settings.watch:
            results += self._watch_list.check_sites(db, tonight, rules, known_subjects, now_s)
        if "heavy" in topics:
            results += self._heavy_migration.check_sites(db, tonight, rules, known_subjects, now_s)
        if "report" in topics:
            report = build_report_notification(
                db, site_filter, known_subjects, self._hub_url, now_s
            )
            if report:
                results.append(report)
        return results

    def _enqueue_notifications(
        self, new_notifications: Iterable[Notification], now_s: float
    ) -> None:
        with self._engine.begin() as db:
            for notification in new_notifications:
                enqueue_notification(db, notification, self._channels, now_s)

    def _start_job(self, job: Callable[[float], None], interval_s: float) -> None:
        arguments = (GuardedJob(job), interval_s)
        thread = threading.Thread(
            target=self._repeat_job, args=arguments, name="notifications", daemon=True
        )
        self._threads.append(thread)
        thread.start()

    def _repeat_job(self, run_job: GuardedJob, interval_s: float) -> None:
        delay_s = interval_s
        while not self._is_closing.wait(delay_s):
            start_s = time.thread_time()
            run_job()
            cpu_s = min(time.thread_time() - start_s, interval_s)
            delay_s = max(interval_s, _IDLE_TO_CPU_RATIO * cpu_s)


def _load_current_nights(db: Connection, site_filter: SiteFilter, now_s: float) -> list[SiteNight]:
    """Return the summary of each site's current night, which depends on its longitude."""
    night_by_site = {site.key: get_current_night(site, now_s) for site in site_filter.sites}
    site_nights = load_site_nights(db, site_filter, sorted(set(night_by_site.values())))
    return [
        site_night
        for site_night in site_nights
        if site_night.night == night_by_site[site_night.site.key]
    ]
