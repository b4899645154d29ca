"""Determines the user of a request from a session, a shared secret or the client's system user."""

import hashlib
import hmac
import secrets
import time
from datetime import timedelta

from flask import Flask, current_app, g, request, session
from flask.sessions import SecureCookieSessionInterface
from sqlalchemy import Engine
from werkzeug.local import LocalProxy

from arud.domain.time import DAY_S
from arud.errors import ArudError
from arud.hub.config import WebSettings
from arud.hub.db.engine import open_snapshot
from arud.hub.users import accounts, sessions
from arud.hub.users.login_rate_limit import LoginAttempt, check_rate_limit, record_failure
from arud.hub.users.roles import (
    ANONYMOUS_USER,
    HUB_PASSWORD_USER,
    LOCAL_USER,
    READ_TOKEN_USER,
    User,
)
from arud.hub.web.auth import client

# Keys in the signed cookie. Changing one invalidates that part of the cookies in browsers.
_SESSION_TOKEN_KEY = "_user_id"
_ACCESS_TOKEN_KEY = "access_token"
_LAST_ACCOUNT_KEY = "of"
_BROWSER_ID_KEY = "browser"
_IS_HTTPS_KEY = "over_tls"

# The cookie outlasts its session, to identify a browser that has logged in before.
_COOKIE_LIFETIME = timedelta(days=365)
_ACCESS_TOKEN_LENGTH = 32
# Bounds the stored key of an unknown name. Case folding can triple the length of a valid one.
_MAX_TARGET_LENGTH = 3 * accounts.MAX_NAME_LENGTH


class Authenticator:
    """Verifies credentials, and starts and ends the sessions of one application.

    Attributes:
        signing_key: The stored key that signs cookies.
        access_token: The credential of an owner while `accepts_access_token` is true.
        has_hub_password: Whether `web.password` or `web.password_file` is set.
    """

    def __init__(self, engine: Engine, settings: WebSettings) -> None:
        self._engine = engine
        self._settings = settings
        self._authenticated_addresses: set[str] = set()
        self._users_by_secret: dict[bytes, User] = {}
        hub_password, read_token = settings.read_secrets()
        if hub_password:
            self._users_by_secret[hub_password.encode()] = HUB_PASSWORD_USER
        if read_token:
            self._users_by_secret[read_token.encode()] = READ_TOKEN_USER
        self.has_hub_password = hub_password is not None
        if settings.requires_login and not (self.has_hub_password or self.has_accounts()):
            raise ArudError(
                "web: expected a password_file or password, off loopback or with a token; "
                "or add an owner first, with `arud hub user add NAME`"
            )
        with engine.begin() as db:
            self.signing_key = sessions.get_or_create_signing_key(db)
        # It is derived from the stored key, so that bookmarks and scripts work after a restart.
        token_hmac = hmac.new(self.signing_key.encode(), b"access token", "sha256")
        self.access_token = token_hmac.hexdigest()[:_ACCESS_TOKEN_LENGTH]

    def has_accounts(self) -> bool:
        """Return whether at least one account exists."""
        with open_snapshot(self._engine) as db:
            return accounts.has_accounts(db)

    def accepts_access_token(self) -> bool:
        """Return whether the access token and the hub's system user authenticate as an owner."""
        return not self._settings.requires_login and not self.has_accounts()

    def authenticate_request(self) -> None:
        """Determine the user that `get_current_user` returns for the rest of the request.

        Raises:
            RateLimitError: If the request has a shared secret, and its client is rate-limited.
        """
        g.current_user = self._find_session_user() or self._authenticate_without_session()

    def store_access_token(self, token: str) -> None:
        """Store `token` in the browser's cookie, if it is valid."""
        if self._is_access_token(token):
            _update_cookie({_ACCESS_TOKEN_KEY: token})

    def log_in(self, name: str, password: str) -> bool:
        """Replace the browser's session with a new one, or return False for wrong credentials.

        Raises:
            RateLimitError: If the client or the account has too many failed logins.
        """
        account_key = accounts.to_account_key(name)[:_MAX_TARGET_LENGTH]
        browser_id = None
        if session.get(_LAST_ACCOUNT_KEY) == account_key:
            browser_id = session.get(_BROWSER_ID_KEY)
        attempt = LoginAttempt(
            source=browser_id or client.get_client_address(self._settings.proxies),
            target=account_key,
            is_trusted_source=bool(browser_id) or client.is_loopback_request(),
            time_s=time.time(),
        )
        with self._engine.begin() as db:
            check_rate_limit(db, attempt)
            token = sessions.create_session(db, name, password, attempt.time_s)
            if token is None:
                record_failure(db, attempt, password, self.signing_key)
                return False
        self.log_out()
        _update_cookie(
            {
                _SESSION_TOKEN_KEY: token,
                _LAST_ACCOUNT_KEY: account_key,
                _BROWSER_ID_KEY: browser_id or secrets.token_hex(8),
            }
        )
        return True

    def log_out(self) -> None:
        """End the browser's session, if it has one, and delete all expired sessions."""
        with self._engine.begin() as db:
            sessions.delete_expired_sessions(db, self._get_session_cutoff_s())
            if _SESSION_TOKEN_KEY in session:
                sessions.delete_session(db, session[_SESSION_TOKEN_KEY])
        session.pop(_SESSION_TOKEN_KEY, None)

    def _find_session_user(self) -> User | None:
        # A session is not bound to an address, since a phone's address changes often.
        token = session.get(_SESSION_TOKEN_KEY)
        if token is None:
            return None
        with open_snapshot(self._engine) as db:
            return sessions.find_session_user(db, token, self._get_session_cutoff_s())

    def _authenticate_without_session(self) -> User:
        secret = _get_authorization_secret()
        if self.accepts_access_token():
            token = secret or session.get(_ACCESS_TOKEN_KEY, "")
            if self._is_access_token(token) or client.is_hub_user_request():
                return LOCAL_USER
        elif secret and self._users_by_secret:
            return self._authenticate_shared_secret(secret.strip())
        return ANONYMOUS_USER

    def _authenticate_shared_secret(self, secret: str) -> User:
        """Compare `secret` with the hub password and the read token, under the rate limit."""
        address = client.get_client_address(self._settings.proxies)
        is_known_address = address in self._authenticated_addresses
        attempt = LoginAttempt(
            source=address,
            target=HUB_PASSWORD_USER.name,
            is_trusted_source=is_known_address or client.is_loopback_request(),
            time_s=time.time(),
        )
        with self._engine.begin() as db:
            check_rate_limit(db, attempt)
            for expected_secret, user in self._users_by_secret.items():
                if hmac.compare_digest(secret.encode(), expected_secret):
                    self._authenticated_addresses.add(address)
                    return user
            record_failure(db, attempt, secret, self.signing_key)
        return ANONYMOUS_USER

    def _is_access_token(self, token: str) -> bool:
        return hmac.compare_digest(token.strip().encode(), self.access_token.encode())

    def _get_session_cutoff_s(self) -> float:
        """Return the creation time up to which sessions have expired."""
        return time.time() - self._settings.session_days * DAY_S


class _SessionInterface(SecureCookieSessionInterface):
    def get_cookie_secure(self, app: Flask) -> bool:
        """The hub serves plain HTTP behind any proxy, so use the scheme recorded at login."""
        return bool(session.get(_IS_HTTPS_KEY))


def init_authentication(app: Flask, engine: Engine, settings: WebSettings) -> None:
    """Attach an `Authenticator` to `app`, set up its cookie, and give templates `current_user`."""
    authenticator = Authenticator(engine, settings)
    app.extensions["authenticator"] = authenticator
    app.secret_key = authenticator.signing_key
    app.session_interface = _SessionInterface()
    # Browsers share cookies between ports, so each hub on a machine needs its own cookie name.
    key_hash = hashlib.sha256(authenticator.signing_key.encode()).hexdigest()
    app.config.update(
        SESSION_COOKIE_NAME=f"arud-{key_hash[:8]}",
        SESSION_COOKIE_SAMESITE="Lax",
        SESSION_REFRESH_EACH_REQUEST=False,
        PERMANENT_SESSION_LIFETIME=_COOKIE_LIFETIME,
    )
    app.jinja_env.globals["current_user"] = LocalProxy(get_current_user)


def get_authenticator() -> Authenticator:
    """Return the authenticator of the current application."""
    authenticator: Authenticator = current_app.extensions["authenticator"]
    return authenticator


def get_current_user() -> User:
    """Return the user of the current request, or `ANONYMOUS_USER`."""
    user: User = g.get("current_user", ANONYMOUS_USER)
    return user


def _get_authorization_secret() -> str | None:
    """Return the bearer token or the basic password from the Authorization header."""
    if not request.authorization:
        return None
    return request.authorization.token or request.authorization.password


def _update_cookie(values: dict[str, str]) -> None:
    session.update(values)
    session[_IS_HTTPS_KEY] = client.is_https_request()
    session.permanent = True
