"""The collector with a real broker: abandoned sessions, outages and rejected messages."""

import threading

import paho.mqtt.client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from sqlalchemy import func, select

from arud.domain.time import DAY_S
from arud.hub.config import HubConfig
from arud.hub.db import outbox, tables
from arud.hub.ingest.collector import Collector
from arud.hub.scheduler import Scheduler
from arud.protocol.mqtt_client import BrokerSettings
from tests.support.hub_harness import NIGHT_S, SimulatedUnit
from tests.support.services import wait_until


def count_rows(harness, table):
    with harness.engine.connect() as connection:
        return connection.scalar(select(func.count()).select_from(table))


def create_legacy_session(port):
    """Leave a persistent session with the shared subscriptions of release 0.1.0."""
    client = paho.Client(paho.CallbackAPIVersion.VERSION2, "released", protocol=paho.MQTTv5)
    properties = Properties(PacketTypes.CONNECT)
    properties.SessionExpiryInterval = DAY_S
    subscribed_event = threading.Event()
    client.on_subscribe = lambda *_: subscribed_event.set()
    client.connect("127.0.0.1", port, clean_start=False, properties=properties)
    client.subscribe([(f"$share/arud/arud/+/+/{kind}", 1) for kind in ("detections", "clip")])
    client.loop_start()
    assert subscribed_event.wait(10)
    client.disconnect()
    client.loop_stop()


def test_takes_over_session_of_previous_client_id(harness, mosquitto, subscriber):
    unit = SimulatedUnit()
    broker = BrokerSettings(url=mosquitto.url)

    def publish_calls(indices):
        for index in indices:
            for message in (unit.build_clip(index), unit.build_detections(NIGHT_S + index)):
                subscriber.client.publish(message.topic, message.payload, 1).wait_for_publish()

    def get_row_counts():
        checked_tables = (tables.clips, tables.calls, tables.broker_sessions)
        return [count_rows(harness, table) for table in checked_tables]

    create_legacy_session(mosquitto.port)
    with Collector(harness.engine, broker, "port-1") as collector:
        assert collector.is_subscribed.wait(30)
    publish_calls(range(5))
    with Collector(harness.engine, broker, "port-2") as collector:
        assert collector.is_subscribed.wait(30)
        publish_calls(range(5, 12))
        wait_until(lambda: get_row_counts() == [12, 12, 1])


def test_keeps_alerts_in_outbox_until_broker_accepts_them(harness, mosquitto, subscribe):
    harness.ingest(SimulatedUnit().build_status(online=False))
    config = HubConfig(alerts={"after_s": 0})
    broker = BrokerSettings(url=mosquitto.url)
    with (
        Collector(harness.engine, broker, "hub") as disconnected_collector,
        Scheduler(harness.engine, config, disconnected_collector),
    ):
        wait_until(lambda: count_rows(harness, tables.outbox))
    with harness.engine.begin() as connection:
        for number in range(30):
            outbox.enqueue_message(connection, "arud/v1/alerts", b'{"number": %d}' % number)

    acl_path = mosquitto.directory / "acl"
    acl_path.write_text("topic read #\n")
    mosquitto.start(f"allow_anonymous true\nacl_file {acl_path}\nmax_inflight_messages 3")
    subscriber = subscribe()
    with Collector(harness.engine, broker, "hub") as collector:
        wait_until(lambda: "refused arud/v1/alerts" in (collector.last_error or ""))
    assert count_rows(harness, tables.outbox) == 31

    acl_path.write_text("topic readwrite #\n")
    mosquitto.reload()
    with Collector(harness.engine, broker, "hub"):
        wait_until(lambda: count_rows(harness, tables.outbox) == 0, timeout_s=60)
        wait_until(lambda: len(subscriber.get_messages("alerts")) == 31)
    first_alert, *numbered_alerts = subscriber.get_messages("alerts")
    assert first_alert["kind"] == "silent"
    assert [alert["number"] for alert in numbered_alerts] == list(range(30))
