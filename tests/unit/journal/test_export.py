"""`arud export --known-time`, which dates the boots whose clock was never set."""

import pytest

from arud.formats.parsing import parse_utc
from tests.support.fake_unit import read_journal_messages, run_stub_unit


@pytest.fixture(scope="module")
def undated_state(tmp_path_factory):
    """Two boots with an unset clock, and three calls in each."""
    state_dir = tmp_path_factory.mktemp("undated")
    for boot_id in ("aaaa-1", "bbbb-2"):
        run_stub_unit(state_dir, 3, start_s=1000, boot=boot_id, is_trusted=False)
    return state_dir


def test_untrusted_message_identifies_its_boot(undated_state):
    message = read_journal_messages(undated_state, "detections")[0]

    assert message["boot"] == "aaaa-1"
    assert parse_utc(message["booted"]) == 1000


def test_known_time_of_boot_or_call_dates_whole_boot(undated_state, run_export):
    last_call_id = run_export(undated_state).rows[-1]["id"]

    result = run_export(
        undated_state,
        "--known-time=AAAA=2026-09-20 18:00",
        f"--known-time={last_call_id}=2026-09-21T03:00Z",
    )

    assert [(row["utc"], row["clock"]) for row in result.rows[2:4]] == [
        ("2026-09-20T18:00:02.500Z", "dated"),
        ("2026-09-21T02:59:58.000Z", "dated"),
    ]


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        (["--known-time=cccc=2026-09-20"], "cccc names no boot"),
        (["--known-time=aaa=2026-09-20"], "aaa names no boot"),
        (["--known-time=2026-09-20"], "expected a boot's or a call's id"),
        (["--known-time=aaaa=2026-09-20", "--known-time=aaaa-1=2026-09-21"], "two known times"),
        (["--threshold=0.05"], "only down to a confidence of 0.1"),
    ],
)
def test_rejects_invalid_options(undated_state, run_export, options, expected_error):
    result = run_export(undated_state, *options)

    assert result.exit_status == 1
    assert expected_error in result.stderr
    assert result.rows == []
