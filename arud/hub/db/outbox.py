"""The transactional outbox: MQTT messages stay here until the broker acknowledges them."""

import time
from typing import NamedTuple

from sqlalchemy import Connection, select

from arud.hub.db.tables import outbox

_LEASE_S = 30  # after this, any collector may send a claimed message again


class OutboundMessage(NamedTuple):
    """A queued message. `created_ns` and `topic` identify its row."""

    created_ns: int
    topic: str
    payload: bytes


def enqueue_message(
    connection: Connection, topic: str, payload: bytes, expires_s: float | None = None
) -> None:
    """Append a message, which is dropped if it is still unsent at the timestamp `expires_s`."""
    newest_query = select(outbox.c.made_ns).order_by(outbox.c.made_ns.desc()).limit(1)
    newest_ns = connection.scalar(newest_query) or 0
    values = {
        "made_ns": max(time.time_ns(), newest_ns + 1),
        "topic": topic,
        "payload": payload,
        "expires_s": expires_s,
        "due_s": 0,
    }
    connection.execute(outbox.insert(), values)


def claim_messages(connection: Connection, max_count: int, now_s: float) -> list[OutboundMessage]:
    """Lease up to `max_count` messages, oldest first, and delete the expired ones among them.

    A topic is skipped while it has a leased message, whether in flight or rejected, so that the
    messages of each topic stay in order.
    """
    leased_topics = select(outbox.c.topic).where(outbox.c.due_s > now_s)
    query = select(outbox).where(outbox.c.topic.not_in(leased_topics)).order_by(outbox.c.made_ns)
    claimed_messages = []
    for row in connection.execute(query.limit(max_count)).all():
        message = OutboundMessage(created_ns=row.made_ns, topic=row.topic, payload=row.payload)
        if row.expires_s is not None and row.expires_s < now_s:
            delete_message(connection, message)
            continue
        # Matching `due_s` makes the update fail if another collector has just taken the lease.
        lease = outbox.update().filter_by(made_ns=row.made_ns, topic=row.topic, due_s=row.due_s)
        if connection.execute(lease.values(due_s=now_s + _LEASE_S)).rowcount:
            claimed_messages.append(message)
    return claimed_messages


def delete_message(connection: Connection, message: OutboundMessage) -> None:
    """Remove a delivered or expired message."""
    connection.execute(outbox.delete().filter_by(made_ns=message.created_ns, topic=message.topic))


def release_leases(connection: Connection) -> None:
    """Make every leased message available to claim again."""
    connection.execute(outbox.update().where(outbox.c.due_s > 0).values(due_s=0))
