"""Gives views the database, the configuration, the clock and the application's services.

Each feature is a module with a module-level `blueprint`, which `create_app` registers.
Its views are plain functions that call the accessors below:

    blueprint = Blueprint("fleet", __name__, url_prefix="/fleet")

    @blueprint.get("")
    def show_fleet() -> str:
        units = list_units(get_db(), get_config().counts, get_request_time_s())
        return render_template("fleet.html", units=units)

    @blueprint.post("/<name>")
    def retire_unit(name: str) -> ResponseReturnValue:
        with open_transaction() as db:
            mark_retired(db, name)
        return redirect(url_for(".show_fleet"), 303)

    @blueprint.get("/units.csv")
    def export_units() -> Response:
        return create_streamed_response(generate_csv(get_db()), "text/csv")

`auth/authorization.py` decides who may call a view.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from flask import Flask, Response, current_app, g
from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError

from arud.hub.config import HubConfig
from arud.hub.db.engine import open_snapshot
from arud.hub.db.labels import register_stored_names
from arud.hub.notifications.channels import Channel


@dataclass(frozen=True)
class AppServices:
    """The objects that all requests of one application share."""

    engine: Engine
    config: HubConfig
    get_collector_problem: Callable[[], str | None]  # returns None while the collector works
    channels: Sequence[Channel]


class _Snapshot:
    """A read connection that stays open until `close` is called."""

    def __init__(self, engine: Engine) -> None:
        self._exit_stack = ExitStack()
        self.connection = self._exit_stack.enter_context(open_snapshot(engine))

    def close(self) -> None:
        """Return the connection to the pool. Further calls do nothing."""
        with suppress(DBAPIError):  # a failed rollback of reads loses no data
            self._exit_stack.close()


def init_context(app: Flask, services: AppServices) -> None:
    """Attach `services` to `app`, and close each request's read connection at teardown."""
    app.extensions["services"] = services
    app.teardown_appcontext(lambda _error: _close_snapshot())


def get_services() -> AppServices:
    """Return the services of the current application."""
    services: AppServices = current_app.extensions["services"]
    return services


def get_config() -> HubConfig:
    """Return the hub's configuration."""
    return get_services().config


def get_request_time_s() -> float:
    """Return the Unix time, read once for each request."""
    request_time_s: float = g.setdefault("request_time_s", time.time())
    return request_time_s


def get_db() -> Connection:
    """Return the request's read connection, on which all statements see one snapshot.

    The first call opens it. Do not close it, and do not write through it.
    """
    if "snapshot" not in g:
        g.snapshot = _Snapshot(get_services().engine)
        register_stored_names(g.snapshot.connection)
    snapshot: _Snapshot = g.snapshot
    return snapshot.connection


@contextmanager
def open_transaction() -> Iterator[Connection]:
    """Yield a write connection, and commit unless the block raises an exception.

    This closes the request's read connection. After the block, `get_db` opens a new one, which
    sees the committed changes.
    """
    _close_snapshot()
    try:
        with get_services().engine.begin() as db:
            yield db
    finally:
        _close_snapshot()


def create_streamed_response(chunks: Iterable[str], mimetype: str) -> Response:
    """Return a response that sends `chunks`, and that takes over the request's read connection.

    `chunks` is consumed after the request context has ended. It can use a connection that `get_db`
    returned before this call, but it cannot call the functions of this module or read `request`.
    """
    snapshot: _Snapshot | None = g.pop("snapshot", None)
    if snapshot is None:
        return Response(chunks, mimetype=mimetype)

    def generate_chunks() -> Iterator[str]:
        try:
            yield from chunks
        finally:
            snapshot.close()

    response = Response(generate_chunks(), mimetype=mimetype)
    response.call_on_close(snapshot.close)  # the generator never starts for a HEAD request
    return response


def _close_snapshot() -> None:
    snapshot: _Snapshot | None = g.pop("snapshot", None)
    if snapshot is not None:
        snapshot.close()
