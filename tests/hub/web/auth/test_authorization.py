"""Every role against every route in the application's URL map."""

import re
from typing import NamedTuple

import pytest

from arud.hub.config import HubConfig, WebSettings
from arud.hub.users.roles import Role
from arud.hub.web.app import create_app
from arud.hub.web.auth.authorization import get_required_role
from tests.support.hub_harness import NIGHT_S, SimulatedUnit
from tests.support.sqlite_hub import create_sqlite_harness
from tests.support.users import HUB_PASSWORD, READ_TOKEN, add_user, create_user_client

# These list every route that requires less than the default, so that none does by accident.
ANONYMOUS_ROUTES = {"GET /sign-in", "POST /sign-in", "POST /sign-out", "GET /hub-password"}
READER_WRITE_ROUTES = {"POST /account"}
OWNER_ROUTE_PREFIXES = ("GET /people", "POST /people", "POST /tune", "GET /add-unit", "POST /fleet")


class Route(NamedTuple):
    method: str
    path: str
    required_role: Role

    def __str__(self):
        return f"{self.method} {self.path}"


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    harness = create_sqlite_harness(tmp_path_factory)
    unit = SimulatedUnit()
    harness.ingest(unit.build_status(), *unit.build_hour(NIGHT_S, [0.9]), unit.build_clip(0))
    yield harness.engine
    harness.engine.dispose()


@pytest.fixture(scope="module")
def app(engine):
    config = HubConfig(web=WebSettings(password=HUB_PASSWORD, read_token=READ_TOKEN))
    app = create_app(engine, config, lambda: "the broker at marsh-01 is unreachable")
    app.add_url_rule("/undeclared", "undeclared", lambda: "", methods=["GET", "POST", "DELETE"])
    return app


@pytest.fixture(scope="module")
def routes(app):
    """All routes but the static files, with logout last so that a session lasts for the rest."""
    routes = []
    for rule in sorted(app.url_map.iter_rules(), key=lambda rule: rule.rule == "/sign-out"):
        if rule.endpoint == "static":
            continue
        path = re.sub(r"<any\(\W?([\w-]+).*?>", r"\1", rule.rule)
        path = re.sub(r"<.*?>", "1", path)
        for method in rule.methods - {"OPTIONS", "HEAD"}:
            assert app.url_map.bind("").match(path, method)[0] == rule.endpoint
            role = get_required_role(app.view_functions[rule.endpoint], method)
            routes.append(Route(method, path, role))
    return routes


def assert_access(client, route, is_allowed, **request_options):
    status = client.open(route.path, method=route.method, **request_options).status_code
    assert status != 401 and status < 500, route
    assert (status != 403) == is_allowed, route


def test_only_listed_routes_allow_anonymous_access(routes):
    anonymous_routes = {str(route) for route in routes if route.required_role == Role.ANONYMOUS}
    assert anonymous_routes == ANONYMOUS_ROUTES


def test_only_listed_routes_allow_readers_to_write(routes):
    write_routes = [route for route in routes if route.method != "GET"]
    reader_routes = {str(route) for route in write_routes if route.required_role == Role.READER}
    assert reader_routes == READER_WRITE_ROUTES


def test_administration_requires_owner_and_review_requires_reviewer(routes):
    roles = {str(route): route.required_role for route in routes}
    assert {roles[key] for key in roles if key.startswith(OWNER_ROUTE_PREFIXES)} == {Role.OWNER}
    assert roles["POST /api/reviews"] == Role.REVIEWER


def test_undeclared_role_defaults_to_reader_for_get_and_owner_otherwise(routes):
    roles = {route.method: route.required_role for route in routes if route.path == "/undeclared"}
    assert roles == {"GET": Role.READER, "POST": Role.OWNER, "DELETE": Role.OWNER}


@pytest.mark.slow
@pytest.mark.parametrize("role", [Role.READER, Role.REVIEWER, Role.OWNER], ids=str)
def test_account_reaches_only_routes_of_its_role(engine, app, routes, role):
    client = create_user_client(engine, f"the {role}", role, app)
    for route in routes:
        assert_access(client, route, is_allowed=role >= route.required_role)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("credentials", "role"),
    [
        ({"auth": ("anyone", HUB_PASSWORD)}, Role.OWNER),
        ({"auth": ("", READ_TOKEN)}, Role.READER),
        ({"headers": {"Authorization": f"Bearer {READ_TOKEN}"}}, Role.READER),
    ],
    ids=["hub-password", "basic-token", "bearer-token"],
)
def test_shared_secret_reaches_only_routes_of_its_role(app, routes, credentials, role):
    client = app.test_client()
    for route in routes:
        requires_account = str(route) in READER_WRITE_ROUTES
        is_allowed = role >= route.required_role and not requires_account
        assert_access(client, route, is_allowed, **credentials)


@pytest.mark.slow
def test_anonymous_client_receives_no_data(engine, app, routes):
    add_user(engine, "Ann", "owner")
    client = app.test_client()
    variants = [{}, {"auth": ("Ann", "wrong é")}, {"headers": {"Accept": "text/html"}}]
    for route in [*routes, Route("GET", "/nowhere", Role.READER)]:
        responses = [client.open(route.path, method=route.method, **item) for item in variants]
        for response in responses:
            assert "marsh-01" not in response.text and "Ann" not in response.text, route
        if route.required_role > Role.ANONYMOUS:
            assert [response.status_code for response in responses] == [401, 401, 303], route
            assert responses[0].headers["WWW-Authenticate"] == "Basic realm=arud"
            assert responses[2].location.startswith("/sign-in")


def test_static_files_need_no_authentication(app):
    assert app.test_client().get("/static/hub.css").status_code == 200


def test_rejects_cross_site_writes(engine, app, routes):
    client = create_user_client(engine, "Bea", "owner", app)
    for route in routes:
        if route.method == "GET":
            continue
        for headers in ({"Origin": "https://birds.example"}, {"Sec-Fetch-Site": "same-site"}):
            assert_access(client, route, is_allowed=False, headers=headers)


def test_pages_are_excluded_from_shared_caches(app):
    response = app.test_client().get("/", auth=("", READ_TOKEN))
    assert response.status_code == 200
    assert response.cache_control.private
