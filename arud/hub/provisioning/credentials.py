"""The broker credentials of units.

The hub has no permission to write Mosquitto's files. It writes `units.logins_file` instead, which
`deploy/hub/apply-logins` applies as root. Each line is `NAME:HASH` or `NAME:retired`.
"""

import base64
import hashlib
import secrets
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, select

from arud.errors import ArudError
from arud.fileio import replace_atomically
from arud.hub.config import UnitsSettings
from arud.hub.db.statements import ENROLMENT_LOCK, acquire_advisory_lock
from arud.hub.db.tables import enrolments, recorder_flags, units

RESERVED_USERNAMES = ("hub", "reader")  # the ACL lets these read the topics of every unit
SECRET_FILE_MODE = 0o600
_PASSWORD_BYTES = 16
_SALT_BYTES = 12
_PBKDF2_ITERATIONS = 101  # as in mosquitto_passwd; enough for a password of 128 random bits


class Credentials(NamedTuple):
    """A broker password, and its hash in the format of Mosquitto's password file."""

    password: str
    password_hash: str


def generate_credentials() -> Credentials:
    """Return a random password with its hash."""
    password = secrets.token_hex(_PASSWORD_BYTES)
    salt = secrets.token_bytes(_SALT_BYTES)
    digest = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, _PBKDF2_ITERATIONS)
    salt_base64 = base64.b64encode(salt).decode()
    digest_base64 = base64.b64encode(digest).decode()
    password_hash = f"$7${_PBKDF2_ITERATIONS}${salt_base64}${digest_base64}"
    return Credentials(password=password, password_hash=password_hash)


def get_unit_usernames(db: Connection) -> set[str]:
    """Return the names of all units that were provisioned or have sent a status."""
    names = db.scalars(select(enrolments.c.unit).union(select(units.c.unit)))
    return set(names) - set(RESERVED_USERNAMES)


def write_logins_file(db: Connection, settings: UnitsSettings) -> None:
    """Write the current credentials to `settings.logins_file`, if that is set.

    Call this in the transaction that changes them, so that a failed write rolls the change back.
    """
    if settings.logins_file is None:
        return
    acquire_advisory_lock(db, ENROLMENT_LOCK)
    entries = dict(db.execute(select(enrolments.c.unit, enrolments.c.password_hash)).all())
    marked_recorders = db.scalars(select(recorder_flags.c.recorder)).all()
    for name in get_unit_usernames(db).intersection(marked_recorders):
        entries[name] = "retired"
    lines = [f"{name}:{entries[name]}\n" for name in sorted(entries)]
    _write_lines(settings.logins_file, lines)


def _write_lines(path: Path, lines: list[str]) -> None:
    try:
        with replace_atomically(path, durable=True) as temporary_path:
            temporary_path.touch(SECRET_FILE_MODE)
            temporary_path.write_text("".join(lines), "utf-8")
    except OSError as error:
        raise ArudError(f"cannot write units.logins_file, {path}: {error.strerror}") from None
