"""The People page, on which an owner adds, changes and removes accounts."""

from collections.abc import Callable

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from sqlalchemy import Connection

from arud.errors import ArudError
from arud.hub.users import accounts
from arud.hub.users.passwords import MIN_PASSWORD_LENGTH, confirm_password
from arud.hub.users.roles import ACCOUNT_ROLES, Role, parse_role
from arud.hub.web.auth.authentication import get_authenticator
from arud.hub.web.auth.authorization import require_role
from arud.hub.web.context import get_db, open_transaction

blueprint = Blueprint("users", __name__, url_prefix="/people")


@blueprint.get("")
@require_role(Role.OWNER)
def show_users() -> str:
    """Show all accounts, with the forms that change them."""
    return _render_users_page()


@blueprint.post("/add")
def add_user() -> ResponseReturnValue:
    """Create an account from the form."""
    return _apply_change(
        lambda db, name: accounts.add_account(db, name, _get_form_role(), _get_form_password())
    )


@blueprint.post("/role")
def set_role() -> ResponseReturnValue:
    """Change the role of the account that the form names."""
    return _apply_change(lambda db, name: accounts.set_role(db, name, _get_form_role()))


@blueprint.post("/password")
def set_password() -> ResponseReturnValue:
    """Change the password of the account that the form names."""
    return _apply_change(lambda db, name: accounts.set_password(db, name, _get_form_password()))


@blueprint.post("/remove")
def remove_user() -> ResponseReturnValue:
    """Delete the account that the form names."""
    return _apply_change(accounts.remove_account)


def _apply_change(change_account: Callable[[Connection, str], str]) -> ResponseReturnValue:
    """Call `change_account` with the form's name, and roll back if no owner would remain."""
    try:
        with open_transaction() as db:
            message = change_account(db, request.form["name"])
            if not (get_authenticator().has_hub_password or accounts.has_owner(db)):
                raise ArudError(accounts.NO_OWNER_MESSAGE)
    except ArudError as error:
        return _render_users_page(str(error)), 400
    flash(message)
    return redirect(url_for(".show_users"), 303)


def _get_form_role() -> Role:
    return parse_role(request.form["role"])


def _get_form_password() -> str:
    return confirm_password(request.form["password"], request.form["again"])


def _render_users_page(error_message: str | None = None) -> str:
    return render_template(
        "users.html",
        accounts=accounts.list_accounts(get_db()),
        roles=ACCOUNT_ROLES,
        error_message=error_message,
        min_password_length=MIN_PASSWORD_LENGTH,
    )
