"""`arud hub user`: lists and changes user accounts."""

import argparse
import getpass
import sys
from datetime import datetime
from typing import TYPE_CHECKING

from arud.cli.hub_actions import ActionRegistrar, format_table
from arud.errors import ArudError

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from arud.hub.config import HubConfig

_ROLE_HELP = "reader, reviewer or owner"
_PASSWORD_HELP = "the password is asked for, or read from standard input"
_MAX_PASSWORD_LINE_BYTES = 4096


def add_actions(add_action: ActionRegistrar) -> None:
    """Register `arud hub user` and its subcommands through `add_action`."""
    parser = add_action("user", "list, add or remove the people who may sign in", _list_users)
    subparsers = parser.add_subparsers(metavar="CHANGE")
    add_action("list", "list them, as with no change", _list_users, subparsers)

    parser = add_action("add", f"add a person; {_PASSWORD_HELP}", _add_user, subparsers)
    parser.add_argument("name", metavar="NAME")
    parser.add_argument("--role", help=f"{_ROLE_HELP}; default: owner for the first, then reader")

    summary = f"set a person's password; {_PASSWORD_HELP}"
    parser = add_action("password", summary, _set_password, subparsers)
    parser.add_argument("name", metavar="NAME")

    parser = add_action("role", "change a person's role", _set_role, subparsers)
    parser.add_argument("name", metavar="NAME")
    parser.add_argument("role", help=_ROLE_HELP)

    parser = add_action("remove", "remove a person; their verdicts stay", _remove_user, subparsers)
    parser.add_argument("name", metavar="NAME")
    parser.add_argument(
        "--open-hub",
        action="store_true",
        help="remove the last person too, so that the hub needs no sign-in on its own machine",
    )


def _list_users(config: HubConfig, args: argparse.Namespace) -> None:
    from arud.hub.database import open_transaction
    from arud.hub.users import accounts

    with open_transaction(config.database_address) as db:
        rows = [
            (account.name, account.role, _format_login_time(account.last_login_s))
            for account in accounts.list_accounts(db)
        ]
    empty_message = "Nobody has an account yet; `arud hub user add NAME` adds an owner."
    print(format_table(("name", "role", "last signed in"), rows, empty_message))


def _add_user(config: HubConfig, args: argparse.Namespace) -> None:
    from arud.hub.database import open_transaction
    from arud.hub.db.engine import format_database_url
    from arud.hub.users import accounts
    from arud.hub.users.roles import Role, parse_role

    # The database may not exist: without a password, a hub needs an account before it first
    # serves off loopback.
    with open_transaction(config.database_address, must_exist=False) as db:
        if args.role:
            role = parse_role(args.role)
        elif accounts.has_accounts(db):
            role = Role.READER
        else:
            role = Role.OWNER
        name = accounts.validate_new_name(db, args.name)
        message = accounts.add_account(db, name, role, _read_password(name))
        _check_owner_remains(db, config)
    print(f"{message}\nThe database is {format_database_url(db.engine)}.")


def _set_password(config: HubConfig, args: argparse.Namespace) -> None:
    from arud.hub.database import open_transaction
    from arud.hub.users import accounts

    with open_transaction(config.database_address) as db:
        name = accounts.get_account(db, args.name).name
        message = accounts.set_password(db, name, _read_password(name))
        _check_owner_remains(db, config)
    print(message)


def _set_role(config: HubConfig, args: argparse.Namespace) -> None:
    from arud.hub.database import open_transaction
    from arud.hub.users import accounts
    from arud.hub.users.roles import parse_role

    with open_transaction(config.database_address) as db:
        message = accounts.set_role(db, args.name, parse_role(args.role))
        _check_owner_remains(db, config)
    print(message)


def _remove_user(config: HubConfig, args: argparse.Namespace) -> None:
    from arud.hub.database import open_transaction
    from arud.hub.users import accounts

    with open_transaction(config.database_address) as db:
        message = accounts.remove_account(db, args.name)
        _check_owner_remains(db, config, allow_no_accounts=args.open_hub)
    print(message)


def _check_owner_remains(
    db: Connection, config: HubConfig, allow_no_accounts: bool = False
) -> None:
    """Raise `ArudError`, which rolls the change back, if nobody could authenticate as an owner."""
    from arud.hub.users import accounts

    if config.web.has_password or accounts.has_owner(db):
        return
    if accounts.has_accounts(db):
        raise ArudError(accounts.NO_OWNER_MESSAGE)
    if not allow_no_accounts:
        raise ArudError(
            "With nobody left, the hub would admit its own system user, and anyone who "
            "has its access token, as an owner. Give --open-hub if you mean that."
        )


def _format_login_time(utc_s: float | None) -> str:
    if not utc_s:
        return "never"
    return f"{datetime.fromtimestamp(utc_s).astimezone():%F %R %Z}"


def _read_password(name: str) -> str:
    """Prompt twice on a terminal, or else read one line from standard input."""
    from arud.hub.users.passwords import confirm_password

    try:
        if not sys.stdin.isatty():
            return sys.stdin.buffer.readline(_MAX_PASSWORD_LINE_BYTES).decode("utf-8-sig")
        password = getpass.getpass(f"Password for {name}: ")
        return confirm_password(password, getpass.getpass("Again: "))
    except UnicodeDecodeError:
        raise ArudError("The password is not UTF-8 text.") from None
    except EOFError:
        raise ArudError("No password was given, and nothing was changed.") from None
