"""Accounts and logged-in test clients for a hub in the test's process."""

from arud.hub.users import accounts
from arud.hub.users.roles import parse_role
from arud.hub.web.app import create_app

ACCOUNT_PASSWORD = "thrushes at midnight"
HUB_PASSWORD = "a long password"
READ_TOKEN = "a-read-only-token"


def add_user(engine, name, role):
    """Create an account with `ACCOUNT_PASSWORD`. The hub then requires a login from everyone."""
    with engine.begin() as db:
        accounts.add_account(db, name, parse_role(str(role)), ACCOUNT_PASSWORD)


def log_in(client, name, password=ACCOUNT_PASSWORD, **request_options):
    """Submit the login form, and return the response."""
    return client.post("/sign-in", data={"name": name, "password": password}, **request_options)


def create_user_client(engine, name, role, app=None):
    """Create an account, and return a test client that is logged in to it."""
    add_user(engine, name, role)
    client = (app or create_app(engine)).test_client()
    assert log_in(client, name).status_code == 303
    return client


def is_authenticated(client):
    """Return whether `client` can read from the hub."""
    return client.get("/api/units").status_code == 200
