"""The JSON schemas in `docs/schemas` describe the current messages."""

import json

import jsonschema
import pytest

from arud.protocol.messages import MESSAGE_TYPES
from tests.support.hub_harness import NIGHT_S, SimulatedUnit


@pytest.fixture
def schemas_by_kind(pytestconfig):
    directory = pytestconfig.rootpath / "docs/schemas"
    return {kind: json.loads((directory / f"{kind}.json").read_text()) for kind in MESSAGE_TYPES}


def test_schemas_match_message_types(schemas_by_kind):
    for kind, message_type in MESSAGE_TYPES.items():
        assert schemas_by_kind[kind] == message_type.model_json_schema()


@pytest.mark.slow
def test_schemas_accept_valid_messages(schemas_by_kind):
    unit = SimulatedUnit()
    for message in (*unit.build_hour(NIGHT_S, [0.9]), unit.build_status(), unit.build_clip(0)):
        jsonschema.validate(json.loads(message.payload), schemas_by_kind[message.topic_parts.kind])
