"""A hub without a password accepts changes only from its own pages."""

import pytest

from tests.support.hub_harness import SimulatedUnit

TUNE_FORM = {"unit": "marsh-01", "key": "schedule", "value": "always"}


@pytest.fixture
def client(sqlite_harness):
    sqlite_harness.ingest(SimulatedUnit().build_status())
    return sqlite_harness.web


def test_accepts_tuning_only_from_same_origin(client):
    for headers in (
        {"Origin": "http://localhost:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
    ):
        assert client.post("/tune", data=TUNE_FORM, headers=headers).status_code == 403
    response = client.post("/tune", data=TUNE_FORM, headers={"Origin": "http://localhost"})
    assert response.status_code == 303


def test_rejects_key_that_is_not_tunable(client):
    assert "can be tuned" in client.post("/tune", data=TUNE_FORM | {"key": "mqtt.url"}).text
