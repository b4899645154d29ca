"""Runs the demo: a hub with simulated seasons, a real unit on synthetic audio, and a subscriber."""

import json
import logging
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from paho.mqtt.client import MQTTMessage

from arud.config import validate_config
from arud.demo.audio_source import SEGMENT_S, DemoAudioSource
from arud.demo.history import simulate_fleet
from arud.demo.simulated_units import STATIONS
from arud.domain.effort import OFF_SCHEDULE
from arud.domain.formatting import format_count
from arud.domain.time import DAY_S, floor_to_hour
from arud.hub.config import HubConfig
from arud.hub.server import run_hub
from arud.protocol.messages import build_topic
from arud.protocol.mqtt_client import (
    BROKER_TIMEOUT_S,
    BrokerSettings,
    connect_client,
    create_client,
    disconnect_client,
)
from arud.unit.config.settings import Config
from arud.unit.daemon import Daemon
from arud.unit.system.clock import ReplayClock

_UNIT_NAME = "marsh-01"
_STATION = STATIONS[0]  # the real unit shares a simulated unit's site
_BANNER = "This is a demo. Everything in it is synthetic."
_REPLAYED_DAYS = 3


def run_demo(is_json: bool, serve_s: float | None) -> None:
    """Replay the last nights through a unit, and then serve the hub's pages.

    Args:
        is_json: Whether to print each message whole, rather than as a summary.
        serve_s: How long to serve after the replay; None serves until interrupted.
    """
    logging.getLogger("arud.unit").setLevel(logging.ERROR)
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        settings = {"database": str(directory / "hub.db"), "web": {"port": 0}}
        config = validate_config(HubConfig, settings, "demo")
        print("Inventing two autumns for the hub.", file=sys.stderr)
        stack.enter_context(simulate_fleet(config))
        hub = stack.enter_context(run_hub(config, 0, _BANNER))
        print(
            f"Playing {_REPLAYED_DAYS} synthetic nights, {SEGMENT_S} s of each hour, through a "
            f"unit. A subscriber to {_UNIT_NAME} receives:",
            file=sys.stderr,
        )
        with _print_messages(hub.broker, is_json):
            stack.enter_context(_run_unit(directory, hub.broker))
            time.sleep(1)  # for the broker to deliver the last messages
        until = "Ctrl-C" if serve_s is None else f"{serve_s:g} s have passed"
        print(f"\nThe hub's pages are at {hub.url} until {until}.", flush=True)
        hub.print_token_url()
        threading.Event().wait(serve_s)


@contextmanager
def _run_unit(directory: Path, broker: BrokerSettings) -> Iterator[None]:
    """Run a unit. The context is entered once it has reached the present and sent everything."""
    settings = {
        "unit": _UNIT_NAME,
        "site": _STATION.site,
        "location": _STATION.coordinates._asdict(),
        "state_dir": directory / _UNIT_NAME,
        "schedule": "always",  # the audio source applies its own schedule
        "clips": {"keep": True, "quota_mb": 50, "screen_speech": False},
        "mqtt": {"url": broker.url, "protocol": broker.protocol},
        "remote": {"tune": True, "clips_mb_per_day": 0.6},
    }
    config = validate_config(Config, settings, "demo")
    start_s = floor_to_hour(time.time() - _REPLAYED_DAYS * DAY_S)
    source = DemoAudioSource(_STATION.coordinates, start_s)
    daemon = Daemon(config, source, ReplayClock(start_s), "replay")
    thread = threading.Thread(target=daemon.run, name=_UNIT_NAME, daemon=True)
    thread.start()
    try:
        while thread.is_alive():
            status = daemon.reporter.build_status()
            if source.has_reached_present and status.health != OFF_SCHEDULE and not status.backlog:
                break
            time.sleep(0.1)
        yield
    finally:
        daemon.request_stop()
        thread.join(BROKER_TIMEOUT_S)


@contextmanager
def _print_messages(broker: BrokerSettings, is_json: bool) -> Iterator[None]:
    """Subscribe to the unit's calls and digests, and print them until the context exits."""

    def print_message(client: object, user_data: object, message: MQTTMessage) -> None:
        text = message.payload.decode()
        if not is_json:
            text = _summarize_message(json.loads(text))
        if text:
            print(f"{message.topic:27} {text}", flush=True)

    subscribed_event = threading.Event()
    client = create_client(broker, "demo-subscriber")
    client.on_message = print_message
    client.on_subscribe = lambda *_: subscribed_event.set()
    connect_client(client, broker)
    client.subscribe([(build_topic(_UNIT_NAME, kind), 1) for kind in ("detections", "digest")])
    client.loop_start()
    try:
        subscribed_event.wait(BROKER_TIMEOUT_S)
        yield
    finally:
        disconnect_client(client, gracefully=True)


def _summarize_message(body: dict[str, Any]) -> str:
    """Return one line about a message, or an empty string for an hour without audio."""
    if "detections" in body:
        template = "{utc} {taxon:4} {freq_hz:5} Hz, confidence {confidence:.2f}"
        return "; ".join(template.format(**call) for call in body["detections"])
    if not body["listened_s"]:
        return ""
    calls = format_count(body["calls"], "call")
    return f"hour {body['hour']}: {calls} in {body['listened_s']:g} s listened"
