"""Stores notifications for each recipient until they are delivered.

A message is composed at send time from all the pending notifications of one topic. Fifty units that
fail together, or a day's outage of the mail server, therefore result in one message.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Connection, Engine, Update, func, select, tuple_

from arud.domain.time import DAY_S
from arud.hub.db.engine import open_snapshot
from arud.hub.db.statements import build_insert, upsert_rows
from arud.hub.db.tables import notification_channels, notifications, pending_notifications
from arud.hub.notifications.channels import Channel
from arud.hub.notifications.settings import NotificationSettings, Topic

logger = logging.getLogger(__name__)

_RETENTION_DAYS = 14
_LEASE_S = 120  # after this, another hub process, or this one after a restart, may send
_INITIAL_RETRY_DELAY_S = 15
_MAX_RETRY_DELAY_S = 900
_MAX_RETRY_EXPONENT = 10
_MAX_DELAY_FACTOR = 5  # a steady stream of notifications delays a message by this many `gather_s`
_MAX_ITEMS_PER_HEADING = 60

_PENDING_KEY = tuple_(pending_notifications.c.subject, pending_notifications.c.turn)


class Notification(NamedTuple):
    """An event to report.

    Attributes:
        subject: What the event is about, such as "deaf/marsh-01".
        title: The title of a message that contains only this notification.
        heading: The heading under which a message lists it and similar notifications.
        revision: Counts the events of one subject. Each pair is sent only once.
    """

    subject: str
    topic: Topic
    title: str
    heading: str
    text: str
    revision: int = 0


@dataclass(frozen=True)
class DeliveryStatus:
    """The state of delivery to one recipient, over all topics."""

    pending_count: int
    last_sent_s: float | None
    last_error: str | None


class _Message(NamedTuple):
    title: str
    body: str


@dataclass(frozen=True)
class _Batch:
    """The pending notifications of one recipient and topic, oldest first, and its retry state."""

    recipient: str
    topic: Topic
    notifications: list[Notification]
    first_created_s: float
    last_created_s: float
    due_s: float
    failure_count: int
    last_error: str | None

    def is_complete(self, gather_s: float, now_s: float) -> bool:
        """Return whether to stop waiting for more notifications to join the batch."""
        if now_s - self.last_created_s >= gather_s:
            return True
        return now_s - self.first_created_s >= _MAX_DELAY_FACTOR * gather_s

    def build_update(self) -> Update:
        """Return an update of the row that holds the retry state."""
        return notification_channels.update().filter_by(recipient=self.recipient, topic=self.topic)


def enqueue_notification(
    db: Connection, notification: Notification, channels: Sequence[Channel], now_s: float
) -> None:
    """Queue `notification` for the channels that receive its topic, unless it is already stored."""
    key = {"subject": notification.subject, "turn": notification.revision}
    statement = build_insert(db, notifications).values(
        **key,
        topic=notification.topic,
        title=notification.title,
        heading=notification.heading,
        text=notification.text,
        made_s=now_s,
    )
    inserted_row = db.execute(
        statement.on_conflict_do_nothing().returning(notifications.c.turn)
    ).first()
    if inserted_row is None:
        return
    recipients = [channel.name for channel in channels if notification.topic in channel.topics]
    upsert_rows(db, pending_notifications, [{"recipient": name, **key} for name in recipients])
    initial_state = {"topic": notification.topic, "due_s": 0, "failures": 0}
    state_rows = [{"recipient": name, **initial_state} for name in recipients]
    upsert_rows(db, notification_channels, state_rows)


def send_due_messages(
    engine: Engine, channel: Channel, settings: NotificationSettings, now_s: float
) -> None:
    """Send one message for each of the channel's topics that is due.

    No transaction is open while a message is being sent.
    """
    with open_snapshot(engine) as db:
        batches = _read_due_batches(db, channel.name, now_s)
    for batch in batches:
        if not batch.is_complete(settings.gather_s, now_s):
            continue
        with engine.begin() as db:
            if not _acquire_lease(db, batch, now_s):
                continue
        message = _compose_message(batch.notifications)
        error = channel.send_message(message.title, message.body)
        with engine.begin() as db:
            if error:
                _record_failure(db, batch, error, now_s)
            else:
                _record_success(db, batch, settings.apart_s, now_s)
        if error and error != batch.last_error:
            logger.warning(
                "a notification to %s failed and will be retried: %s", channel.name, error
            )


def reset_retry_delays(db: Connection) -> None:
    """Make failed deliveries due now. Call this at start-up, since a URL may have been fixed."""
    has_failed = notification_channels.c.failures > 0
    db.execute(notification_channels.update().where(has_failed).values(due_s=0))


def delete_expired_notifications(db: Connection, active_subjects: set[str], now_s: float) -> None:
    """Delete old notifications, except those of `active_subjects`, which would be sent again."""
    is_old = notifications.c.made_s < now_s - _RETENTION_DAYS * DAY_S
    is_expired = is_old & notifications.c.subject.not_in(active_subjects)
    expired_keys = select(notifications.c.subject, notifications.c.turn).where(is_expired)
    result = db.execute(pending_notifications.delete().where(_PENDING_KEY.in_(expired_keys)))
    if result.rowcount:
        logger.warning(
            "discarded %d notifications that were undelivered after %d days",
            result.rowcount,
            _RETENTION_DAYS,
        )
    db.execute(notifications.delete().where(is_expired))


def read_delivery_status(db: Connection, recipient: str) -> DeliveryStatus:
    """Return the state of delivery to the recipient with this name."""
    count_query = select(func.count()).select_from(pending_notifications)
    pending_count = db.scalar(count_query.filter_by(recipient=recipient))
    columns = notification_channels.c
    query = select(func.max(columns.sent_s), func.max(columns.problem))
    last_sent_s, last_error = db.execute(query.where(columns.recipient == recipient)).one()
    return DeliveryStatus(
        pending_count=pending_count or 0, last_sent_s=last_sent_s, last_error=last_error
    )


def _read_due_batches(db: Connection, recipient: str, now_s: float) -> list[_Batch]:
    state_query = select(notification_channels).where(
        notification_channels.c.recipient == recipient, notification_channels.c.due_s <= now_s
    )
    is_pending = (
        (pending_notifications.c.subject == notifications.c.subject)
        & (pending_notifications.c.turn == notifications.c.turn)
        & (pending_notifications.c.recipient == recipient)
    )
    pending_query = (
        select(notifications)
        .join(pending_notifications, is_pending)
        .order_by(notifications.c.made_s, notifications.c.subject)
    )
    batches = []
    for state in db.execute(state_query).all():
        rows = db.execute(pending_query.where(notifications.c.topic == state.topic)).all()
        if not rows:
            continue
        pending = [
            Notification(
                subject=row.subject,
                topic=row.topic,
                title=row.title,
                heading=row.heading,
                text=row.text,
                revision=row.turn,
            )
            for row in rows
        ]
        batch = _Batch(
            recipient=recipient,
            topic=state.topic,
            notifications=pending,
            first_created_s=rows[0].made_s,
            last_created_s=rows[-1].made_s,
            due_s=state.due_s,
            failure_count=state.failures,
            last_error=state.problem,
        )
        batches.append(batch)
    return batches


def _acquire_lease(db: Connection, batch: _Batch, now_s: float) -> bool:
    """Postpone the batch's due time. Return False if another process has already changed it."""
    statement = batch.build_update().filter_by(due_s=batch.due_s).values(due_s=now_s + _LEASE_S)
    return db.execute(statement).rowcount > 0


def _record_failure(db: Connection, batch: _Batch, error: str, now_s: float) -> None:
    exponent = min(batch.failure_count, _MAX_RETRY_EXPONENT)
    delay_s = min(_INITIAL_RETRY_DELAY_S * 2**exponent, _MAX_RETRY_DELAY_S)
    update = batch.build_update()
    db.execute(
        update.values(due_s=now_s + delay_s, failures=batch.failure_count + 1, problem=error)
    )


def _record_success(db: Connection, batch: _Batch, min_interval_s: float, now_s: float) -> None:
    update = batch.build_update()
    db.execute(update.values(due_s=now_s + min_interval_s, failures=0, sent_s=now_s, problem=None))
    sent_keys = [(sent.subject, sent.revision) for sent in batch.notifications]
    delete = pending_notifications.delete().filter_by(recipient=batch.recipient)
    db.execute(delete.where(_PENDING_KEY.in_(sent_keys)))


def _compose_message(pending: list[Notification]) -> _Message:
    """Combine notifications. Only the latest of each subject is used, so that none is stale."""
    latest = list({notification.subject: notification for notification in pending}.values())
    if latest[0].topic == "report":
        return _compose_reports(latest)

    texts_by_heading = defaultdict(list)
    for notification in latest:
        texts_by_heading[notification.heading].append(notification.text)
    sections, title_parts = [], []
    for heading, texts in texts_by_heading.items():
        sections.append(_format_section(heading, texts))
        first_sentence, _, _ = heading.partition(".")
        title_parts.append(f"{first_sentence} ({len(texts):,})")
    title = latest[0].title if len(latest) == 1 else "; ".join(title_parts)
    return _Message(title=title, body="\n\n".join(sections))


def _compose_reports(reports: list[Notification]) -> _Message:
    """Put the newest report first, followed by any earlier ones under their own titles."""
    newest, *earlier = reversed(reports)
    paragraphs = [newest.text]
    for report in earlier:
        paragraphs += [report.title, report.text]
    return _Message(title=newest.title, body="\n\n".join(paragraphs))


def _format_section(heading: str, texts: list[str]) -> str:
    items = texts[:_MAX_ITEMS_PER_HEADING]
    if len(texts) > _MAX_ITEMS_PER_HEADING:
        items.append(f"and {len(texts) - _MAX_ITEMS_PER_HEADING:,} more")
    return "\n".join([heading, *(f"- {item}" for item in items)])
