"""Reads and changes user accounts.

Each function that changes an account returns a confirmation message for the page or command.
"""

import re
import unicodedata
from dataclasses import dataclass

from sqlalchemy import Connection, select

from arud.errors import ArudError
from arud.hub.counts.lookup import build_unknown_name_error, normalize_name
from arud.hub.db.statements import USERS_LOCK, acquire_advisory_lock, insert_new_rows
from arud.hub.db.tables import failed_logins, login_sessions, users
from arud.hub.users.passwords import hash_password
from arud.hub.users.roles import ACCOUNT_ROLES, Role

MAX_NAME_LENGTH = 60
NO_OWNER_MESSAGE = "That would leave the hub without an owner. Make somebody an owner first."
_NAME_PATTERN = re.compile(r"[^\W_][\w .@+'\u2019-]*")


@dataclass(frozen=True)
class Account:
    """A stored account, without its password hash."""

    key: str
    name: str
    role: Role
    last_login_s: float | None


class DuplicateNameError(ArudError):
    """Another account has a name with the same key."""

    def __init__(self, name: str) -> None:
        super().__init__(f"There is already somebody called {name}; choose another name.")


def to_account_key(name: str) -> str:
    """Return the primary key for `name`, which ignores case, spacing and Unicode encoding."""
    key = normalize_name(unicodedata.normalize("NFKC", name))
    return key.replace("\u2019", "'").replace("\0", "")


def list_accounts(db: Connection) -> list[Account]:
    """Return all accounts, ordered by key."""
    rows = db.execute(select(users).order_by(users.c.key))
    return [
        Account(
            key=row.key, name=row.name, role=ACCOUNT_ROLES[row.role], last_login_s=row.signed_in_s
        )
        for row in rows
    ]


def has_accounts(db: Connection) -> bool:
    """Return whether at least one account exists."""
    return db.scalar(select(users.c.key).limit(1)) is not None


def has_owner(db: Connection) -> bool:
    """Return whether at least one account has the owner role.

    Call this after a change and in the same transaction. The lock then prevents two owners from
    removing each other concurrently.
    """
    acquire_advisory_lock(db, USERS_LOCK)
    return any(account.role == Role.OWNER for account in list_accounts(db))


def get_account(db: Connection, name: str) -> Account:
    """Return the account called `name`, or raise an `ArudError` that suggests similar names."""
    key = to_account_key(name)
    accounts = list_accounts(db)
    for account in accounts:
        if account.key == key:
            return account
    raise build_unknown_name_error("person", name, [account.name for account in accounts])


def validate_new_name(db: Connection, name: str) -> str:
    """Return the normalized form of `name`, or raise `ArudError` if it is invalid or in use."""
    name = " ".join(unicodedata.normalize("NFKC", name).split())
    # `\w` does not match combining marks, which many scripts need.
    base_characters = "".join(
        character for character in name if not unicodedata.category(character).startswith("M")
    )
    if len(name) > MAX_NAME_LENGTH or not _NAME_PATTERN.fullmatch(base_characters):
        raise ArudError(
            f"A name starts with a letter or digit, and has up to {MAX_NAME_LENGTH} letters, "
            "digits, spaces and . @ + ' _ -"
        )
    if db.scalar(select(users.c.key).filter_by(key=to_account_key(name))):
        raise DuplicateNameError(name)
    return name


def add_account(db: Connection, name: str, role: Role, password: str) -> str:
    """Create an account."""
    name = validate_new_name(db, name)
    is_first_account = not has_accounts(db)
    row = {
        "key": to_account_key(name),
        "name": name,
        "role": str(role),
        "password_hash": hash_password(password),
        "signed_in_s": None,
    }
    if not insert_new_rows(db, users, [row], users.c.key):  # a concurrent request added the name
        raise DuplicateNameError(name)
    message = f"Added {name} as {role}."
    if is_first_account:
        message += " From now on everybody must sign in, on the hub's own machine too."
    return message


def set_role(db: Connection, name: str, role: Role) -> str:
    """Change the role of an account, with immediate effect on its sessions."""
    account = get_account(db, name)
    db.execute(users.update().filter_by(key=account.key).values(role=str(role)))
    if role == account.role:
        return f"{account.name} is still {role.name_with_article}."
    return f"{account.name} is now {role.name_with_article}."


def set_password(db: Connection, name: str, password: str) -> str:
    """Change the password of an account, and end its sessions."""
    account = get_account(db, name)
    password_hash = hash_password(password)
    db.execute(users.update().filter_by(key=account.key).values(password_hash=password_hash))
    _delete_login_state(db, account)
    return f"{account.name} has a new password, and was signed out everywhere."


def remove_account(db: Connection, name: str) -> str:
    """Delete an account and its sessions. Its verdicts remain."""
    account = get_account(db, name)
    db.execute(users.delete().filter_by(key=account.key))
    _delete_login_state(db, account)
    return f"{account.name} was removed and signed out. Their verdicts stay."


def _delete_login_state(db: Connection, account: Account) -> None:
    """Delete the sessions of `account`, and the failed logins that count against it."""
    db.execute(login_sessions.delete().filter_by(person=account.key))
    db.execute(failed_logins.delete().filter_by(target=account.key))
