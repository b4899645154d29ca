"""The hub refuses to start without credentials unless it stays on the loopback interface."""

import pytest

from tests.support.services import run_arud


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (("--host", "0.0.0.0"), "expected a password"),
        (("--broker", "mqtts://hub.example"), "needs a username"),
    ],
)
def test_refuses_to_start_without_credentials(tmp_path, options, expected_message):
    assert expected_message in run_arud("hub", *options, cwd=tmp_path).stderr
