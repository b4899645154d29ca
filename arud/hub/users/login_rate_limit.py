"""Rate limits on failed logins, counted in the database so that all hub processes share them."""

import hmac
import math
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, select

from arud.errors import ArudError
from arud.hub.db.statements import upsert_rows
from arud.hub.db.tables import failed_logins

WINDOW_S = 15 * 60
MAX_FAILURES_PER_SOURCE_AND_TARGET = 10
MAX_FAILURES_PER_SOURCE = 50
MAX_FAILURES_PER_TARGET = 100
# A wrong password is often close to the right one, so only a short prefix of its HMAC is stored.
_FINGERPRINT_BYTES = 2


class RateLimitError(ArudError):
    """A login attempt was rejected without checking its password."""

    def __init__(self, retry_after_s: float) -> None:
        minutes = math.ceil(retry_after_s / 60)
        delay = "a minute" if minutes == 1 else f"{minutes} minutes"
        super().__init__(f"There have been too many wrong passwords. Try again in {delay}.")
        self.retry_after_s = math.ceil(retry_after_s)


@dataclass(frozen=True)
class LoginAttempt:
    """The keys under which a login attempt is counted.

    Attributes:
        source: The client's address, or the id of a browser that has logged in before.
        target: An account's key, or the name that stands for the hub's password and read token.
        is_trusted_source: Whether the source is local or has authenticated before. Such a source
            is exempt from `MAX_FAILURES_PER_TARGET`, so that other clients cannot lock it out.
        time_s: The Unix time of the attempt.
    """

    source: str
    target: str
    is_trusted_source: bool
    time_s: float


def check_rate_limit(db: Connection, attempt: LoginAttempt) -> None:
    """Raise `RateLimitError` if a limit that applies to `attempt` has been reached.

    Call this before verifying the password, or the response would still reveal a correct one.
    """
    same_source = failed_logins.c.source == attempt.source
    same_target = failed_logins.c.target == attempt.target
    limits = [
        (same_source & same_target, MAX_FAILURES_PER_SOURCE_AND_TARGET),
        (same_source, MAX_FAILURES_PER_SOURCE),
    ]
    if not attempt.is_trusted_source:
        limits.append((same_target, MAX_FAILURES_PER_TARGET))
    blocked_until_s = max(_get_block_end_s(db, condition, limit) for condition, limit in limits)
    if blocked_until_s > attempt.time_s:
        raise RateLimitError(blocked_until_s - attempt.time_s)


def record_failure(db: Connection, attempt: LoginAttempt, password: str, hmac_key: str) -> None:
    """Count a failed attempt, and delete the failures that have left the window.

    Repeats of one `password` count once, so that a script with an outdated token does not lock
    out other clients at its address.
    """
    db.execute(failed_logins.delete().where(failed_logins.c.made_s <= attempt.time_s - WINDOW_S))
    digest = hmac.digest(hmac_key.encode(), password.encode(), "sha256")
    row = {
        "source": attempt.source,
        "target": attempt.target,
        "mark": digest[:_FINGERPRINT_BYTES].hex(),
        "made_s": attempt.time_s,
    }
    upsert_rows(db, failed_logins, [row])


def _get_block_end_s(db: Connection, condition: ColumnElement[bool], limit: int) -> float:
    """Return the time at which the window holds fewer than `limit` matching failures."""
    query = (
        select(failed_logins.c.made_s)
        .where(condition)
        .order_by(failed_logins.c.made_s.desc())
        .offset(limit - 1)
        .limit(1)
    )
    failure_s: float | None = db.scalar(query)
    if failure_s is None:
        return -math.inf
    return failure_s + WINDOW_S
