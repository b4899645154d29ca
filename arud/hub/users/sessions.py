"""Login sessions. They are stored in the database, so they end in all hub processes at once."""

import hashlib
import secrets

from sqlalchemy import Connection, select

from arud.hub.db.statements import upsert_rows
from arud.hub.db.tables import login_sessions, signing_keys, users
from arud.hub.users.accounts import to_account_key
from arud.hub.users.passwords import verify_password
from arud.hub.users.roles import ACCOUNT_ROLES, User


def create_session(db: Connection, name: str, password: str, now_s: float) -> str | None:
    """Store a session and return its token, or return None if `name` or `password` is wrong."""
    key = to_account_key(name)
    password_hash = db.scalar(select(users.c.password_hash).filter_by(key=key))
    if not verify_password(password, password_hash):
        return None
    # This matches no row if the password was changed during the verification.
    update = users.update().filter_by(key=key, password_hash=password_hash)
    if not db.execute(update.values(signed_in_s=now_s)).rowcount:
        return None
    token = secrets.token_urlsafe(32)
    row = {"token_hash": _hash_token(token), "person": key, "made_s": now_s}
    db.execute(login_sessions.insert(), row)
    return token


def find_session_user(db: Connection, token: str, created_after_s: float) -> User | None:
    """Return the user of the session with `token`, if it was created after `created_after_s`."""
    query = (
        select(users.c.name, users.c.role)
        .join(login_sessions, login_sessions.c.person == users.c.key)
        .where(
            login_sessions.c.token_hash == _hash_token(token),
            login_sessions.c.made_s > created_after_s,
        )
    )
    row = db.execute(query).first()
    if row is None:
        return None
    return User(name=row.name, role=ACCOUNT_ROLES[row.role])


def delete_session(db: Connection, token: str) -> None:
    """Delete the session with `token`, if it exists."""
    db.execute(login_sessions.delete().where(login_sessions.c.token_hash == _hash_token(token)))


def delete_expired_sessions(db: Connection, cutoff_s: float) -> None:
    """Delete all sessions that were created at or before `cutoff_s`."""
    db.execute(login_sessions.delete().where(login_sessions.c.made_s <= cutoff_s))


def get_or_create_signing_key(db: Connection) -> str:
    """Return the key that signs cookies. Forging a session would also need a session token."""
    query = select(signing_keys.c.key).filter_by(purpose="cookies")
    if db.scalar(query) is None:
        upsert_rows(db, signing_keys, [{"purpose": "cookies", "key": secrets.token_hex()}])
    return str(db.scalar(query))


def _hash_token(token: str) -> str:
    """Only hashes are stored, so that a copy of the database authenticates nobody."""
    return hashlib.sha256(token.encode()).hexdigest()
