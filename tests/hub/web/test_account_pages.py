"""Changing one's own password, and managing other accounts, through the pages."""

import pytest
from sqlalchemy import select

from arud.hub.db import tables
from arud.hub.users import login_rate_limit
from tests.support.users import ACCOUNT_PASSWORD, create_user_client, is_authenticated, log_in

pytestmark = pytest.mark.slow

NEW_PASSWORD = "sparrows at daybreak"


def test_password_change_ends_only_other_sessions(sqlite_harness):
    client = create_user_client(sqlite_harness.engine, "Zoë", "reader")
    other_client = sqlite_harness.web
    log_in(other_client, "ZOE\u0308")

    def change_password(current=ACCOUNT_PASSWORD, new=NEW_PASSWORD, confirmation=NEW_PASSWORD):
        form = {"present": current, "password": new, "again": confirmation}
        return client.post("/account", data=form)

    assert "present password is not" in change_password(current="forgotten").text
    assert "differ" in change_password(confirmation=NEW_PASSWORD.title()).text
    assert "12 to 200" in change_password(new="short", confirmation="short").text
    assert is_authenticated(other_client)

    assert change_password().status_code == 303
    assert is_authenticated(client)
    assert not is_authenticated(other_client)
    assert log_in(other_client, "Zoë", ACCOUNT_PASSWORD).status_code == 400
    assert log_in(other_client, "Zoë", NEW_PASSWORD).status_code == 303
    with sqlite_harness.engine.connect() as db:
        assert db.scalar(select(tables.users.c.password_hash)).startswith("$argon2id$")


def test_rate_limited_password_change_returns_429(sqlite_harness, monkeypatch):
    monkeypatch.setattr(login_rate_limit, "MAX_FAILURES_PER_SOURCE_AND_TARGET", 1)
    client = create_user_client(sqlite_harness.engine, "Ann", "reader")
    form = {"present": "forgotten", "password": NEW_PASSWORD, "again": NEW_PASSWORD}
    assert client.post("/account", data=form).status_code == 400

    response = client.post("/account", data=form | {"present": ACCOUNT_PASSWORD})
    assert response.status_code == 429
    assert int(response.headers["Retry-After"]) > 0
    assert "too many wrong passwords" in response.text


def test_role_change_applies_immediately_and_keeps_one_owner(sqlite_harness):
    ann = create_user_client(sqlite_harness.engine, "Ann", "owner")
    bea = create_user_client(sqlite_harness.engine, "Bea", "reader")
    demotion = {"name": "Ann", "role": "reader"}
    for path in ("/people/role", "/people/remove"):
        assert "without an owner" in ann.post(path, data=demotion).text

    ann.post("/people/role", data={"name": "Bea", "role": "owner"})
    assert bea.post("/people/role", data=demotion).status_code == 303
    assert ann.get("/people").status_code == 403


def test_rejects_duplicate_or_invalid_name(sqlite_harness):
    client = create_user_client(sqlite_harness.engine, "Ann", "owner")
    for name in ("ANN", "(at the hub)", "<b>", "=1+1", "", "a\0", "a" * 61):
        form = {"name": name, "role": "reader", "password": NEW_PASSWORD, "again": NEW_PASSWORD}
        assert client.post("/people/add", data=form).status_code == 400, name
