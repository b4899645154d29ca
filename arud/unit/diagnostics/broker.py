"""Checks that the broker permits everything that a unit does, without disturbing a running unit."""

import queue
import time
from typing import NamedTuple

from arud.errors import ArudError
from arud.protocol.messages import build_topic
from arud.protocol.mqtt_client import BROKER_TIMEOUT_S, BrokerError, BrokerLimits
from arud.unit.config.settings import Config, UplinkSettings
from arud.unit.diagnostics import CheckWarningError
from arud.unit.system import control
from arud.unit.uplink.connection import Connection
from arud.unit.uplink.home_assistant import build_discovery_messages
from arud.unit.uplink.outbox import OutboundMessage

_POLL_INTERVAL_S = 0.2


class _ProbeResult(NamedTuple):
    limits: BrokerLimits
    refusals_by_kind: dict[str, str]


def check_broker(config: Config) -> str:
    """Connect with a will, subscribe to commands, and publish a retained message."""
    mqtt, unit = config.mqtt, config.unit
    if not mqtt:
        return "none is set, so everything stays on the unit"
    if mqtt.client_id and control.is_running(config.state_dir):
        # A second connection with the same client id would disconnect the running unit.
        return _check_running_unit(config)
    try:
        result = _probe_broker(mqtt, unit)
    except BrokerError as error:
        raise ArudError(f"{error}. {_describe_required_policy(mqtt, unit)}") from None
    if refusal := result.refusals_by_kind.get("check"):
        raise ArudError(
            f"a publish failed: {refusal}. Let this user write {build_topic(unit, '#')}"
        )
    summary = f"{mqtt.url} accepts this unit's messages"
    if limitations := _list_limitations(result, unit):
        raise CheckWarningError(f"{summary}, but {'; and '.join(limitations)}")
    return summary


def _probe_broker(mqtt: UplinkSettings, unit: str) -> _ProbeResult:
    # Like a status, the probe is retained and is also the will, but nothing reads its topic.
    probe = OutboundMessage(build_topic(unit, "check"), b"{}", retain=True, kind="check")
    messages = [probe]
    if mqtt.home_assistant:
        messages += build_discovery_messages(unit)
    client_id = mqtt.client_id or f"arud-{unit}-check"
    connection = Connection(mqtt, client_id, queue.SimpleQueue(), will=probe)
    refusals_by_kind = {}
    try:
        connection.open()
        connection.subscribe(build_topic(unit, "command"))
        for message in messages:
            connection.send(message)
        deadline_s = time.monotonic() + BROKER_TIMEOUT_S
        while connection.unacknowledged_count:
            if time.monotonic() > deadline_s:
                raise BrokerError(f"the broker acknowledged no message within {BROKER_TIMEOUT_S} s")
            acknowledgement = connection.wait_for_acknowledgement(timeout_s=1)
            if acknowledgement and acknowledgement.refusal:
                refusals_by_kind[acknowledgement.message.kind] = acknowledgement.refusal
    finally:
        connection.close(gracefully=True)
    return _ProbeResult(limits=connection.limits, refusals_by_kind=refusals_by_kind)


def _list_limitations(result: _ProbeResult, unit: str) -> list[str]:
    limitations = []
    if "subscription" in result.refusals_by_kind:
        limitations.append(
            f"it may not read {build_topic(unit, 'command')}, so a hub cannot ask again for what "
            "it missed"
        )
    if "discovery" in result.refusals_by_kind:
        limitations.append(
            "it may not write under homeassistant/, so Home Assistant will not find the unit"
        )
    if not result.limits.supports_retain:
        limitations.append(
            "the broker retains nothing, so a hub that starts may wait 10 minutes for a status"
        )
    if not result.limits.qos:
        limitations.append(
            "the broker acknowledges nothing, so only a hub will notice a lost message"
        )
    return limitations


def _describe_required_policy(mqtt: UplinkSettings, unit: str) -> str:
    """List what the policy must allow. Brokers such as AWS IoT deny by silently disconnecting."""
    client_id = mqtt.client_id or f"any client id that begins arud-{unit}-"
    return (
        f"Check the network, mqtt.url and the credentials. The broker must let {client_id} "
        f"connect with a will, and publish, retain and subscribe under {build_topic(unit, '#')}"
    )


def _check_running_unit(config: Config) -> str:
    """Report the state of the running unit's own connection."""
    deadline_s = time.monotonic() + BROKER_TIMEOUT_S
    while time.monotonic() < deadline_s:
        status = control.request_status(config.state_dir)
        if problem := status["problems"].get("broker"):
            raise ArudError(f"the running unit reports: {problem}")
        if status["is_connected"]:
            return "the running unit is connected; restart it to try any new mqtt settings"
        time.sleep(_POLL_INTERVAL_S)
    raise ArudError("the running unit is not connected; restart it to try any new mqtt settings")
