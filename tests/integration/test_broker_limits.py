"""The unit, the hub and `arud check` respect a broker's announced limits and its access policy."""

import queue

import pytest
from paho.mqtt.packettypes import PacketTypes

from arud.errors import ArudError
from arud.hub.db import outbox
from arud.hub.ingest.collector import Collector
from arud.protocol.mqtt_client import BrokerSettings
from arud.unit.config.settings import load_config
from arud.unit.diagnostics import CheckWarningError
from arud.unit.diagnostics.broker import check_broker
from arud.unit.uplink.connection import Connection
from tests.support.fake_unit import run_stub_unit
from tests.support.hub_harness import NIGHT_S, SimulatedUnit
from tests.support.services import wait_until
from tests.support.strict_broker import StrictBroker

LIMITS = [
    {"ReceiveMaximum": 2},
    {"MaximumQoS": 0, "RetainAvailable": 0, "SharedSubscriptionAvailable": 0},
]


def run_broker_check(unit, **mqtt):
    return check_broker(load_config(unit.configure(mqtt=mqtt).config))


@pytest.mark.parametrize("limits", LIMITS)
def test_unit_sends_backlog_in_one_connection(tmp_path, mosquitto, subscriber, limits):
    broker = StrictBroker(mosquitto.port, **limits)
    run_stub_unit(tmp_path, 40)
    run_stub_unit(tmp_path, 1, mqtt={"url": broker.url, "home_assistant": True})
    subscriber.wait_until_offline()
    assert len(subscriber.get_calls()) == 41
    assert broker.connection_count == 1
    assert broker.violations == []


@pytest.mark.parametrize("limits", LIMITS)
def test_hub_publishes_and_collects_in_one_connection(harness, mosquitto, subscriber, limits):
    broker = StrictBroker(mosquitto.port, MaximumPacketSize=500, **limits)
    with harness.engine.begin() as db:
        outbox.enqueue_message(db, "arud/v1/marsh-01/command", bytes(500))
        for _ in range(6):
            outbox.enqueue_message(db, "arud/v1/alerts", b"{}")
    with Collector(harness.engine, BrokerSettings(url=broker.url), "hub") as collector:
        wait_until(lambda: len(subscriber.get_messages("alerts")) == 6)
        wait_until(lambda: "largest packet size" in (collector.last_error or ""))
        message = SimulatedUnit().build_detections(NIGHT_S)
        subscriber.client.publish(message.topic, message.payload, 1)
        wait_until(lambda: harness.get_rows("detections"))
    assert broker.connection_count == 1
    assert broker.violations == []


def test_broker_keepalive_overrides_setting(mosquitto, subscriber):
    broker = StrictBroker(mosquitto.port, ServerKeepAlive=1)
    connection = Connection(BrokerSettings(url=broker.url), "unit", queue.SimpleQueue())
    connection.open()
    wait_until(lambda: broker.ping_count)
    connection.close(gracefully=True)
    assert connection.keepalive_s == 1


@pytest.mark.parametrize(
    "is_allowed",
    [
        lambda packet: not packet.has_will,
        lambda packet: not packet.is_retained,
        lambda packet: packet.type != PacketTypes.SUBSCRIBE,
    ],
    ids=["will", "retain", "subscribe"],
)
def test_check_fails_when_policy_denies_required_feature(unit, mosquitto, subscriber, is_allowed):
    broker = StrictBroker(mosquitto.port, is_allowed)
    with pytest.raises(ArudError, match="with a will, and publish, retain and subscribe"):
        run_broker_check(unit, url=broker.url)
    assert broker.violations == ["policy"]


def test_check_warns_of_missing_retain_and_qos(unit, mosquitto):
    mosquitto.start("allow_anonymous true\nmax_qos 0\nretain_available false")
    with pytest.raises(CheckWarningError, match=r"retains nothing.*acknowledges nothing"):
        run_broker_check(unit, url=mosquitto.url)


@pytest.mark.parametrize(
    ("settings", "expected_detail"), [({}, "accepts"), ({"client_id": "thing-7"}, "is connected")]
)
def test_check_does_not_disconnect_running_unit(
    unit, mosquitto, subscriber, night_file, settings, expected_detail
):
    client_id_prefix = settings.get("client_id", "arud-marsh-01-").encode()

    def has_allowed_client_id(packet):
        return packet.type != PacketTypes.CONNECT or client_id_prefix in packet.body

    mqtt = {"url": StrictBroker(mosquitto.port, has_allowed_client_id).url} | settings
    assert "accepts" in run_broker_check(unit, **mqtt)
    unit.start("--replay", night_file)
    wait_until(lambda: subscriber.get_messages("status"))
    assert expected_detail in run_broker_check(unit, **mqtt)
    assert all(status["online"] for status in subscriber.get_messages("status"))
    unit.stop()
    subscriber.wait_until_offline()
    assert subscriber.get_messages("status")[-1]["last_outage"] is None


def test_refused_discovery_is_only_check_warning(unit, tmp_path, mosquitto, subscribe):
    (tmp_path / "acl").write_text("topic readwrite arud/v1/marsh-01/#\n")
    mosquitto.start(f"allow_anonymous true\nacl_file {tmp_path / 'acl'}")
    subscriber = subscribe()
    mqtt = {"url": mosquitto.url, "home_assistant": True}
    run_stub_unit(tmp_path / "state", 3, mqtt=mqtt)
    subscriber.wait_until_offline()
    assert subscriber.get_messages("status")[-1]["problems"] == {}
    assert len(subscriber.get_calls()) == 3
    with pytest.raises(CheckWarningError, match="Home Assistant will not find the unit"):
        run_broker_check(unit, **mqtt)
