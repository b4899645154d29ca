"""Checks that the user of a request has the role that its view requires.

A view declares its role with `require_role`. A view that declares none requires a reader for GET
and HEAD, and an owner for any other method.
"""

from collections.abc import Callable

from flask import Response, current_app, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue

from arud.hub.users.login_rate_limit import RateLimitError
from arud.hub.users.roles import ANONYMOUS_USER, READ_TOKEN_USER, Role
from arud.hub.web.auth.authentication import get_authenticator, get_current_user
from arud.hub.web.auth.csrf import SAFE_METHODS
from arud.hub.web.errors import accepts_html, create_text_response

BASIC_AUTH_CHALLENGE = {"WWW-Authenticate": "Basic realm=arud"}
_ROLE_ATTRIBUTE = "required_role"
_ACCESS_TOKEN_MESSAGE = (
    "This hub has no accounts yet, so it needs its access token. Open the address with the token "
    "that arud printed when it started. A script sends it as `Authorization: Bearer TOKEN`. "
    "To sign in by name, add an owner with `arud hub user add NAME`."
)


def require_role[View: Callable[..., object]](role: Role) -> Callable[[View], View]:
    """Return a decorator that declares the minimum `role` for a view."""

    def set_required_role(view: View) -> View:
        setattr(view, _ROLE_ATTRIBUTE, role)
        return view

    return set_required_role


def get_required_role(view: Callable[..., object] | None, method: str) -> Role:
    """Return the minimum role for an HTTP `method` on `view`, which is None for an unknown URL."""
    default_role = Role.READER if method in SAFE_METHODS else Role.OWNER
    return getattr(view, _ROLE_ATTRIBUTE, default_role)


def authorize_request() -> ResponseReturnValue | None:
    """Return None if the request may reach its view, or else the response to send instead."""
    if request.endpoint == "static":  # the login page needs the stylesheet
        return None
    authenticator = get_authenticator()
    if request.path == "/" and "token" in request.args:
        authenticator.store_access_token(request.args["token"])
        return redirect(f"{request.script_root}/", 303)  # removes it from the address bar

    view = current_app.view_functions.get(request.endpoint or "")
    required_role = get_required_role(view, request.method)
    try:
        authenticator.authenticate_request()
    except RateLimitError as error:
        if required_role > Role.ANONYMOUS:
            return _deny_access(str(error), 429, {"Retry-After": str(error.retry_after_s)})

    user = get_current_user()
    if user.has_role(required_role):
        return None
    if user == ANONYMOUS_USER:
        return _request_credentials()
    if user == READ_TOKEN_USER:
        return _deny_access("That token only reads.", 403)
    return _deny_access(
        f"That needs {required_role.name_with_article}, and you are "
        f"{user.role.name_with_article}. An owner can change your role.",
        403,
    )


def _request_credentials() -> ResponseReturnValue:
    """Return the response that asks an anonymous client for the credentials this hub accepts."""
    authenticator = get_authenticator()
    if authenticator.accepts_access_token():
        return _deny_access(_ACCESS_TOKEN_MESSAGE, 403)
    if not authenticator.has_accounts():
        return _deny_access("The hub needs its password.", 401, BASIC_AUTH_CHALLENGE)
    if accepts_html():
        next_url = None
        if request.method in SAFE_METHODS:
            next_url = request.full_path.rstrip("?")
        return redirect(url_for("accounts.show_login_form", next=next_url), 303)
    # A challenge would open the browser's password dialog over a page whose session has ended.
    headers = None if session else BASIC_AUTH_CHALLENGE
    return _deny_access("Sign in, or give the hub's password.", 401, headers)


def _deny_access(message: str, status: int, headers: dict[str, str] | None = None) -> Response:
    if accepts_html():
        return Response(render_template("access_denied.html", message=message), status, headers)
    return create_text_response(message, status, headers)
