"""Roles, and the identity under which a request or a command runs."""

from dataclasses import dataclass
from enum import IntEnum

from arud.errors import ArudError


class Role(IntEnum):
    """A level of access. Each role includes the permissions of all lower roles."""

    ANONYMOUS = 0  # is not authenticated
    READER = 1  # views pages and downloads exports
    REVIEWER = 2  # records verdicts
    OWNER = 3  # resolves disputes, tunes units and manages users

    def __str__(self) -> str:
        return self.name.lower()

    @property
    def name_with_article(self) -> str:
        """The name for use in a sentence, such as "an owner"."""
        if self in (Role.ANONYMOUS, Role.OWNER):
            return f"an {self}"
        return f"a {self}"


# The roles that an account can have, by their names in the database.
ACCOUNT_ROLES = {str(role): role for role in Role if role > Role.ANONYMOUS}


def parse_role(text: str) -> Role:
    """Return the account role named by `text`, ignoring case and surrounding whitespace."""
    name = text.strip().lower()
    if name not in ACCOUNT_ROLES:
        raise ArudError(f"There is no role called {text}; there are {', '.join(ACCOUNT_ROLES)}.")
    return ACCOUNT_ROLES[name]


@dataclass(frozen=True)
class User:
    """An identity, with or without an account. Verdicts and commands store its name."""

    name: str
    role: Role

    def has_role(self, role: Role | str) -> bool:
        """Return whether the user has `role` or a higher one. Templates pass the role's name."""
        if isinstance(role, str):
            role = ACCOUNT_ROLES[role]
        return self.role >= role

    @property
    def has_account(self) -> bool:
        """False for the built-in users, whose parenthesized names no account can have."""
        return not self.name.startswith("(")


ANONYMOUS_USER = User("(not signed in)", Role.ANONYMOUS)
LOCAL_USER = User("(at the hub)", Role.OWNER)  # the hub's system user, or its access token
HUB_PASSWORD_USER = User("(hub password)", Role.OWNER)  # `web.password`
READ_TOKEN_USER = User("(read token)", Role.READER)  # `web.read_token`
