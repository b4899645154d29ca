"""Views for logging in and out, and for changing the current user's password."""

import re

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from arud.errors import ArudError
from arud.hub.users import accounts
from arud.hub.users.login_rate_limit import RateLimitError
from arud.hub.users.passwords import MIN_PASSWORD_LENGTH, confirm_password
from arud.hub.users.roles import Role
from arud.hub.web.auth.authentication import get_authenticator, get_current_user
from arud.hub.web.auth.authorization import BASIC_AUTH_CHALLENGE, require_role
from arud.hub.web.context import open_transaction

# A path that no browser resolves to another host.
_LOCAL_PATH_PATTERN = re.compile(r"/(?!/)[^\\\x00-\x20\x7f]*")

blueprint = Blueprint("accounts", __name__)


@blueprint.get("/sign-in")
@require_role(Role.ANONYMOUS)
def show_login_form() -> ResponseReturnValue:
    """Show the login form, or skip it if the hub has no accounts."""
    if not get_authenticator().has_accounts():
        return _redirect_to_next_url()
    return _render_login_form()


@blueprint.post("/sign-in")
@require_role(Role.ANONYMOUS)
def log_in() -> ResponseReturnValue:
    """Start a session from the form's `name` and `password`."""
    try:
        is_logged_in = get_authenticator().log_in(request.form["name"], request.form["password"])
    except RateLimitError as error:
        return _render_login_form(str(error)), 429, {"Retry-After": str(error.retry_after_s)}
    if not is_logged_in:
        return _render_login_form("That name or password is wrong."), 400
    return _redirect_to_next_url()


@blueprint.get("/hub-password")
@require_role(Role.ANONYMOUS)
def request_hub_password() -> ResponseReturnValue:
    """Make the browser prompt for the hub password.

    The URL is at the top level, so that the browser then sends the password for every page.
    """
    if get_current_user().has_role(Role.READER):
        return _redirect_to_next_url()
    return _render_login_form(), 401, BASIC_AUTH_CHALLENGE


@blueprint.post("/sign-out")
@require_role(Role.ANONYMOUS)  # the session may have expired already
def log_out() -> ResponseReturnValue:
    """End the browser's session."""
    get_authenticator().log_out()
    return redirect(url_for(".show_login_form"), 303)


@blueprint.get("/account")
def show_account() -> str:
    """Show the current user's name and role, and the form that changes their password."""
    return _render_account_page()


@blueprint.post("/account")
@require_role(Role.READER)
def change_password() -> ResponseReturnValue:
    """Change the current user's password, which ends their sessions in other browsers."""
    user = get_current_user()
    if not user.has_account:
        return _render_account_page("You have no account, and so no password to change."), 403
    authenticator = get_authenticator()
    try:
        new_password = confirm_password(request.form["password"], request.form["again"])
        # A login verifies the current password under the rate limit.
        if not authenticator.log_in(user.name, request.form["present"]):
            raise ArudError("Your present password is not that one.")
        with open_transaction() as db:
            accounts.set_password(db, user.name, new_password)
        authenticator.log_in(user.name, new_password)
    except RateLimitError as error:
        return _render_account_page(str(error)), 429, {"Retry-After": str(error.retry_after_s)}
    except ArudError as error:
        return _render_account_page(str(error)), 400
    flash("Your password is changed, and you are signed out everywhere else.")
    return redirect(url_for(".show_account"), 303)


def _redirect_to_next_url() -> ResponseReturnValue:
    """Redirect to the `next` query parameter if it is a local path, or else to the root."""
    next_url = request.args.get("next", "")
    if not _LOCAL_PATH_PATTERN.fullmatch(next_url):
        next_url = "/"
    return redirect(next_url, 303)


def _render_login_form(error_message: str | None = None) -> str:
    return render_template(
        "login.html",
        error_message=error_message,
        has_hub_password=get_authenticator().has_hub_password,
    )


def _render_account_page(error_message: str | None = None) -> str:
    return render_template(
        "account.html", error_message=error_message, min_password_length=MIN_PASSWORD_LENGTH
    )
