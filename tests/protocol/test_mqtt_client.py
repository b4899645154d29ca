"""Validation of a broker's settings."""

import pytest

from arud.protocol.mqtt_client import BrokerSettings


@pytest.mark.parametrize("text", ["", "/etc/arud/ca.pem", "-----BEGIN CERTIFICATE-----\nMIIé"])
def test_rejects_authority_that_is_not_a_certificate(text):
    with pytest.raises(ValueError, match="a whole certificate"):
        BrokerSettings(url="mqtts://hub.example.org", authority=text)
