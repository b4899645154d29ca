"""Sessions, the login form, and the rate limit on failed logins."""

import time

import pytest

from arud.domain.time import DAY_S
from arud.errors import ArudError
from arud.hub.config import HubConfig, WebSettings, load_hub_config
from arud.hub.database import open_database
from arud.hub.users import login_rate_limit, sessions
from arud.hub.web.app import create_app
from tests.support.users import (
    ACCOUNT_PASSWORD,
    HUB_PASSWORD,
    READ_TOKEN,
    add_user,
    create_user_client,
    is_authenticated,
    log_in,
)

SHARED_SECRETS_CONFIG = HubConfig(web=WebSettings(password=HUB_PASSWORD, read_token=READ_TOKEN))


@pytest.fixture
def set_clock_offset(monkeypatch):
    get_real_time = time.time

    def set_clock_offset(offset_s):
        monkeypatch.setattr(time, "time", lambda: get_real_time() + offset_s)

    return set_clock_offset


def build_proxy_headers(forwarded_for):
    return {"X-Forwarded-For": forwarded_for}


def copy_cookie_to_new_client(client, app):
    cookie_name = app.config["SESSION_COOKIE_NAME"]
    new_client = app.test_client()
    new_client.set_cookie(cookie_name, client.get_cookie(cookie_name).value)
    return new_client


@pytest.mark.slow
def test_session_is_shared_by_hubs_and_ends_on_all(harness, set_clock_offset):
    other_engine = open_database(harness.database)
    other_app = create_app(other_engine)
    owner = create_user_client(harness.engine, "Ann", "owner")
    reader = create_user_client(harness.engine, "Bea", "reader")
    password_form = {"name": "Bea", "password": ACCOUNT_PASSWORD, "again": ACCOUNT_PASSWORD}
    for end_session in (
        lambda: reader.post("/sign-out"),
        lambda: owner.post("/people/password", data=password_form),
        lambda: owner.post("/people/remove", data={"name": "Bea"}),
    ):
        log_in(reader, " bea ")
        reader_on_other_hub = copy_cookie_to_new_client(reader, other_app)
        assert is_authenticated(reader_on_other_hub)
        assert end_session().status_code == 303
        assert not is_authenticated(reader_on_other_hub)
        assert not is_authenticated(reader)

    add_user(harness.engine, "Bea", "owner")  # a new account with the same name
    assert not is_authenticated(reader_on_other_hub)
    other_engine.dispose()

    set_clock_offset(13.9 * DAY_S)
    assert is_authenticated(owner)
    set_clock_offset(14.1 * DAY_S)
    assert not is_authenticated(owner)


def test_accepts_cookie_from_previous_release(sqlite_harness):
    add_user(sqlite_harness.engine, "Ann", "owner")
    with sqlite_harness.engine.begin() as db:
        token = sessions.create_session(db, "Ann", ACCOUNT_PASSWORD, time.time())
    client = sqlite_harness.web
    with client.session_transaction() as session:
        session.update(_user_id=token, _fresh=True, _id="0" * 128, of="ann", browser="1a")
    assert is_authenticated(client)
    client.post("/sign-out")
    assert not is_authenticated(client)


def test_access_token_is_invalid_once_an_account_exists(sqlite_harness):
    assert is_authenticated(sqlite_harness.web)
    add_user(sqlite_harness.engine, "Ann", "owner")
    assert not is_authenticated(sqlite_harness.web)


def test_login_over_https_returns_to_requested_page_with_secure_cookie(sqlite_harness):
    add_user(sqlite_harness.engine, "Ann", "owner")
    client = sqlite_harness.web
    login_url = client.get("/tune?unit=a", headers={"Accept": "text/html"}).location
    form = {"name": "Ann", "password": ACCOUNT_PASSWORD}
    response = client.post(login_url, data=form, headers={"X-Forwarded-Proto": "https"})
    assert response.location == "/tune?unit=a"
    cookie_attributes = set(response.headers["Set-Cookie"].split("; "))
    assert {"Secure", "HttpOnly", "SameSite=Lax"} <= cookie_attributes


@pytest.mark.slow
def test_login_does_not_redirect_to_another_site(sqlite_harness):
    add_user(sqlite_harness.engine, "Ann", "owner")
    for url in ("//birds.example", "/\\birds.example", "https://birds.example", "/\t/a.example"):
        assert log_in(sqlite_harness.web, "Ann", query_string={"next": url}).location == "/"


@pytest.mark.slow
def test_limits_failures_per_client_address_within_window(harness, set_clock_offset):
    add_user(harness.engine, "Ann", "owner")
    apps = [create_app(harness.engine, SHARED_SECRETS_CONFIG) for _ in range(2)]
    clients = [app.test_client(use_cookies=False) for app in apps]

    def submit_form(password, address, client=clients[0]):
        return log_in(client, "Ann", password, headers=build_proxy_headers(address)).status_code

    def send_secret(secret, address, client=clients[0]):
        headers = build_proxy_headers(address)
        return client.get("/api/units", auth=("", secret), headers=headers).status_code

    for index in range(11):  # one more than the limit, since two fingerprints may collide
        # Only the last entry, which the trusted proxy added, identifies the client.
        forwarded_for = f"198.51.100.{index}, 2001:db8::{index}"
        submit_form(f"wrong {index}", forwarded_for, clients[index % 2])
        send_secret(f"wrong {index}", forwarded_for, clients[index % 2])
    assert submit_form(ACCOUNT_PASSWORD, "2001:db8::ff") == 429
    assert send_secret(HUB_PASSWORD, "2001:db8::ff") == 429
    assert send_secret(READ_TOKEN, "2001:db8::ff") == 429

    assert submit_form(ACCOUNT_PASSWORD, "192.0.2.2") == 303
    assert send_secret(READ_TOKEN, "192.0.2.2") == 200
    assert {send_secret("an outdated token", "192.0.2.2") for _ in range(12)} == {401}

    set_clock_offset(login_rate_limit.WINDOW_S)
    assert submit_form(ACCOUNT_PASSWORD, "2001:db8::1") == 303
    assert send_secret(READ_TOKEN, "2001:db8::1") == 200


@pytest.mark.slow
def test_limit_per_account_exempts_trusted_sources(sqlite_harness, monkeypatch):
    monkeypatch.setattr(login_rate_limit, "MAX_FAILURES_PER_TARGET", 3)
    app = create_app(sqlite_harness.engine, SHARED_SECRETS_CONFIG)
    known_browser = create_user_client(sqlite_harness.engine, "Ann", "owner", app)
    known_browser.post("/sign-out")
    known_address = build_proxy_headers("198.51.100.1")
    new_address = build_proxy_headers("192.0.2.9")
    client = app.test_client()
    client.get("/", auth=("", READ_TOKEN), headers=known_address)
    for index in range(3):
        headers = build_proxy_headers(f"192.0.2.{index}")
        log_in(client, "Ann", "wrong", headers=headers)
        client.get("/", auth=("", "wrong"), headers=headers)

    assert "Try again in 15 minutes" in log_in(client, "Ann", headers=new_address).text
    assert client.get("/", auth=("", READ_TOKEN), headers=new_address).status_code == 429
    assert client.get("/", auth=("", READ_TOKEN), headers=known_address).status_code == 200
    assert log_in(known_browser, "Ann", headers=new_address).status_code == 303
    assert log_in(client, "Ann").status_code == 303  # over loopback, as through an SSH tunnel


@pytest.mark.parametrize(
    ("web_section", "expected_error"),
    [
        (f"password: {HUB_PASSWORD}\n  read_token: {HUB_PASSWORD}", "read token is the password"),
        (f"password_file: full\n  read_token: {HUB_PASSWORD}", "read token is the password"),
        ("password: ''", "web.password is empty"),
        ("Password:", "web.password is empty"),
        ("password: #starts with a hash", "single quotes"),
        ("password: '              '", "web.password is empty"),
        ("password_file:\n  port: 80", "web.password_file is empty"),
        ("password_file: empty", "empty is empty"),
        (f"password: {HUB_PASSWORD}\n  read_token_file: empty", "empty is empty"),
        ("password: short", "too short"),
        (f"read_token: {READ_TOKEN}", "add an owner first"),
        ("host: 192.0.2.1", "add an owner first"),
    ],
)
def test_rejects_insecure_settings(sqlite_harness, tmp_path, web_section, expected_error):
    (tmp_path / "hub.yaml").write_text(f"web:\n  {web_section}\n")
    (tmp_path / "empty").write_text("\n")
    (tmp_path / "full").write_text(f"{HUB_PASSWORD} \n \n")
    with pytest.raises(ArudError, match=expected_error):
        create_app(sqlite_harness.engine, load_hub_config(tmp_path / "hub.yaml", {}))
