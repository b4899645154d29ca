"""An in-process MQTT 3.1.1 broker on the loopback interface, for a hub or demo without one."""

import asyncio
import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from amqtt.broker import Broker

_HOST = "127.0.0.1"
_SHUTDOWN_TIMEOUT_S = 10


@contextmanager
def run_embedded_broker(preferred_port: int = 0) -> Iterator[str]:
    """Run the broker in a thread and yield its URL. If `preferred_port` is in use, take another."""
    address = f"{_HOST}:{_find_free_port(preferred_port)}"
    for logger_name in ("amqtt", "transitions"):
        logging.getLogger(logger_name).setLevel(logging.CRITICAL)
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="broker", daemon=True)
    thread.start()
    broker = asyncio.run_coroutine_threadsafe(_start_broker(address), loop).result()
    try:
        yield f"mqtt://{address}"
    finally:
        asyncio.run_coroutine_threadsafe(broker.shutdown(), loop).result(_SHUTDOWN_TIMEOUT_S)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()


def _find_free_port(preferred_port: int) -> int:
    try:
        listener = socket.create_server((_HOST, preferred_port))
    except OSError:
        listener = socket.create_server((_HOST, 0))
    with listener:
        port: int = listener.getsockname()[1]
    return port


async def _start_broker(address: str) -> Broker:
    config = {
        "listeners": {"default": {"type": "tcp", "bind": address}},
        "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
    }
    broker = Broker(config)
    await broker.start()
    return broker
