"""Starts and stops the hub's database, broker, collector, scheduler, notifier and web server."""

import gc
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from flask import Flask
from waitress.server import create_server

from arud.errors import ArudError
from arud.hub.config import HubConfig, WebSettings
from arud.hub.database import open_database
from arud.hub.embedded_broker import run_embedded_broker
from arud.hub.ingest.collector import Collector
from arud.hub.notifications.channels import Channel
from arud.hub.notifications.notifier import Notifier
from arud.hub.provisioning.credentials import write_logins_file
from arud.hub.scheduler import Scheduler
from arud.hub.web.app import create_app
from arud.protocol.mqtt_client import BrokerSettings

_DEFAULT_MQTT_PORT = 1883
_WEB_THREAD_COUNT = 8
_SUBSCRIBE_TIMEOUT_S = 3


@dataclass(frozen=True)
class RunningHub:
    """The addresses of a hub that has started.

    Attributes:
        url: The root of the web pages.
        access_token: Grants access to the pages; None if the hub has accounts or a password.
    """

    url: str
    broker: BrokerSettings
    access_token: str | None

    def print_token_url(self) -> None:
        """Print the URL that includes the access token, if there is one."""
        if self.access_token:
            token_url = f"{self.url}?token={self.access_token}"
            print(f"If the pages ask for a token, open {token_url}", flush=True)


@contextmanager
def run_hub(
    config: HubConfig, embedded_port: int = _DEFAULT_MQTT_PORT, banner: str = ""
) -> Iterator[RunningHub]:
    """Run the hub in background threads until the `with` block ends.

    Args:
        embedded_port: The preferred port of the embedded broker, if `config.mqtt` is not set.
        banner: A notice to show on every page.

    Raises:
        ArudError: If the database cannot be opened, or the web address cannot be bound.
    """
    channels = [Channel(recipient) for recipient in config.notifications.to]
    engine = open_database(config.database_address)
    with ExitStack() as stack:
        stack.callback(engine.dispose)
        broker = config.mqtt
        if broker is None:
            broker_url = stack.enter_context(run_embedded_broker(embedded_port))
            broker = BrokerSettings(url=broker_url, protocol="3.1.1")
            config = config.model_copy(update={"mqtt": broker})
        with engine.begin() as connection:
            write_logins_file(connection, config.units)  # the file is stale after a restore

        collector = Collector(engine, broker, config.client_id)
        app = create_app(engine, config, lambda: collector.last_error, channels)
        app.config["BANNER"] = banner
        url = stack.enter_context(_run_web_server(app, config.web))
        gc.freeze()  # keeps garbage collection during a large page from scanning every library
        stack.enter_context(Scheduler(engine, config, collector))
        stack.enter_context(collector).is_subscribed.wait(_SUBSCRIBE_TIMEOUT_S)
        stack.enter_context(Notifier(engine, config, channels, url))

        authenticator = app.extensions["authenticator"]
        access_token = None
        if authenticator.accepts_access_token():
            access_token = authenticator.access_token
        yield RunningHub(url=url, broker=broker, access_token=access_token)


@contextmanager
def _run_web_server(app: Flask, settings: WebSettings) -> Iterator[str]:
    """Serve `app` in a thread, and yield its root URL."""
    host = settings.host
    try:
        # The app validates forwarding headers itself, against `web.proxies`.
        server = create_server(
            app,
            host=host,
            port=settings.port,
            threads=_WEB_THREAD_COUNT,
            clear_untrusted_proxy_headers=False,
        )
    except (OSError, ValueError) as error:
        raise ArudError(f"cannot serve on {host}:{settings.port}: {error}; try --port") from None
    threading.Thread(target=server.run, name="web", daemon=True).start()
    port = getattr(server, "effective_port", settings.port)  # absent if `host` has several sockets
    if ":" in host:
        host = f"[{host}]"
    try:
        yield f"http://{host}:{port}/"
    finally:
        server.task_dispatcher.shutdown()  # so that no late request reopens the database
