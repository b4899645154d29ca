"""The status message, the control socket's response, and how `arud status` prints it."""

import json

import pytest

from arud.cli.status import format_status_rows
from arud.protocol.messages import StatusMessage
from tests.support.fake_unit import FakeAudioSource, run_stub_unit


@pytest.fixture(scope="module")
def control_status(tmp_path_factory):
    """The control socket's response after two calls, as a client decodes it."""
    responses = []
    events = {2: lambda source: responses.append(source.daemon.reporter.build_control_status())}
    run_stub_unit(tmp_path_factory.mktemp("state"), 3, events, site="Marsh")
    return json.loads(json.dumps(responses[0]))


@pytest.mark.slow
def test_dead_microphone_is_still_reported_off_schedule(tmp_path, night):
    statuses = []
    events = {70: lambda source: statuses.append(source.daemon.reporter.build_status())}
    schedule = {"start": "20:00", "end": "03:11", "zone": "UTC"}
    FakeAudioSource(night * 0, 80, events).run_daemon(tmp_path, schedule=schedule)
    [status] = statuses
    assert status.health == "off schedule"
    assert status.deaf == "dead signal"


def test_control_status_adds_local_keys(control_status):
    added_keys = set(control_status) - set(StatusMessage.model_fields)
    assert added_keys == {"loss", "is_on_trial", "is_connected", "last_detections"}


def test_status_rows_show_site_state_and_calls(control_status):
    rows = list(format_status_rows(control_status))
    text_by_label = dict(rows)
    assert text_by_label["unit"].startswith("marsh-01 at Marsh (marsh-01), model ")
    assert text_by_label["state"] == "listening"
    assert text_by_label["clock"] == "2026-09-21T03:10:02.000Z, trusted; card drift unknown"
    assert text_by_label["tonight"] == "2 calls"
    assert [text for label, text in rows if not label] == [
        f"2026-09-21T03:10:0{second}.500Z   7000 Hz  confidence 0.90  "
        "American Redstart (Setophaga ruticilla)"
        for second in (0, 1)
    ]


def test_status_rows_end_with_problems(control_status):
    status = control_status | {"deaf": "dead signal", "problems": {"broker": "refused"}}
    assert list(format_status_rows(status))[-2:] == [
        ("PROBLEM", "when it last tried to listen: dead signal"),
        ("PROBLEM", "broker: refused"),
    ]
