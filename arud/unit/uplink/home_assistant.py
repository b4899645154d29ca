"""Home Assistant's MQTT discovery messages, for three entities that read the unit's status."""

import json
from typing import NamedTuple

from arud import __version__
from arud.protocol.messages import build_topic
from arud.unit.uplink.outbox import OutboundMessage


class _Entity(NamedTuple):
    key: str
    component: str
    name: str
    value_expression: str  # in Jinja
    options: dict[str, str]


_ENTITIES = (
    _Entity(
        key="calls_tonight",
        component="sensor",
        name="Calls tonight",
        value_expression="value_json.calls_tonight",
        options={"state_class": "total_increasing"},
    ),
    _Entity(
        key="last_call",
        component="sensor",
        name="Last call",
        value_expression="value_json.last_call",
        options={"device_class": "timestamp"},
    ),
    _Entity(
        key="listening",
        component="binary_sensor",
        name="Listening",
        value_expression="'ON' if value_json.health == 'listening' else 'OFF'",
        options={"device_class": "running"},
    ),
)


def build_discovery_messages(unit: str) -> list[OutboundMessage]:
    """Return the retained messages that register the unit's entities."""
    node_id = "arud_" + "".join(map(_escape_character, unit))
    device = {"identifiers": [node_id], "name": unit, "model": "arud", "sw_version": __version__}
    status_topic = build_topic(unit, "status")
    messages = []
    for entity in _ENTITIES:
        config = {
            "name": entity.name,
            "unique_id": f"{node_id}_{entity.key}",
            "device": device,
            "state_topic": status_topic,
            "value_template": "{{ " + entity.value_expression + " }}",
            "availability_topic": status_topic,
            "availability_template": "{{ 'online' if value_json.online else 'offline' }}",
            **entity.options,
        }
        config_topic = f"homeassistant/{entity.component}/{node_id}/{entity.key}/config"
        payload = json.dumps(config).encode()
        messages.append(OutboundMessage(config_topic, payload, retain=True, kind="discovery"))
    return messages


def _escape_character(character: str) -> str:
    """Replace a character that Home Assistant forbids in ids by its code, keeping ids unique."""
    if character.isascii() and character != ".":
        return character
    return f"_{ord(character):x}"
