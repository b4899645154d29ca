"""Password validation and Argon2id hashing."""

import secrets
import unicodedata
from functools import cache

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from arud.errors import ArudError

MIN_PASSWORD_LENGTH = 12
MAX_PASSWORD_LENGTH = 200
# Uses less memory than the default of 64 MiB, since a small server may verify eight at once.
_HASHER = PasswordHasher(time_cost=2, memory_cost=19 * 1024, parallelism=1)


def hash_password(password: str) -> str:
    """Return the hash to store for `password`.

    Raises:
        ArudError: If the normalized password is too short or too long.
    """
    password = _normalize_password(password)
    if not MIN_PASSWORD_LENGTH <= len(password) <= MAX_PASSWORD_LENGTH:
        raise ArudError(
            f"A password needs {MIN_PASSWORD_LENGTH} to {MAX_PASSWORD_LENGTH} characters; "
            "a few words do."
        )
    return _HASHER.hash(password)


def verify_password(password: str, password_hash: str | None) -> bool:
    """Return whether `password` matches `password_hash`.

    Without a hash, a dummy is verified, so the duration does not reveal which accounts exist.
    """
    try:
        return _HASHER.verify(password_hash or _get_dummy_hash(), _normalize_password(password))
    except VerificationError:
        return False


def confirm_password(password: str, confirmation: str) -> str:
    """Return `password`, or raise `ArudError` if `confirmation` differs from it."""
    if password != confirmation:
        raise ArudError("The two passwords differ; type the same one twice.")
    return password


@cache
def _get_dummy_hash() -> str:
    return hash_password(secrets.token_hex())


def _normalize_password(password: str) -> str:
    """Keyboards encode accents differently, and phones append a space to a word."""
    return unicodedata.normalize("NFKC", password).strip()
