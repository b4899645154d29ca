"""Which broker certificates a unit trusts."""

import ssl
import subprocess

import pytest

from arud.errors import ArudError
from arud.unit.config.settings import load_config
from arud.unit.diagnostics.broker import check_broker
from tests.support.services import create_certificate


def check_tls_connection(unit, mosquitto, **mqtt_settings):
    unit.configure(mqtt={"url": f"mqtts://127.0.0.1:{mosquitto.port}"} | mqtt_settings)
    return check_broker(load_config(unit.config))


def test_trusts_inline_authority_in_addition_to_system_authorities(
    unit, mosquitto, tmp_path, monkeypatch
):
    broker_certificate, broker_key = create_certificate(tmp_path, "broker")
    other_certificate, _ = create_certificate(tmp_path, "other")
    mosquitto.start(f"allow_anonymous true\ncertfile {broker_certificate}\nkeyfile {broker_key}")
    broker_pem, other_pem = broker_certificate.read_text(), other_certificate.read_text()

    assert "accepts" in check_tls_connection(unit, mosquitto, authority=broker_pem)
    with pytest.raises(ArudError, match=r"certificate of .* is refused"):
        check_tls_connection(unit, mosquitto, authority=other_pem)
    monkeypatch.setenv("SSL_CERT_FILE", str(broker_certificate))  # now a system authority
    assert "accepts" in check_tls_connection(unit, mosquitto, authority=other_pem)


def test_trusts_authority_from_mosquitto_manual_despite_strict_defaults(
    unit, mosquitto, tmp_path, monkeypatch
):
    (tmp_path / "names").write_text("subjectAltName=IP:127.0.0.1")
    for command in (
        "req -new -x509 -nodes -extensions v3_ca -subj /CN=ca -keyout ca.key -out ca.crt",
        "req -new -nodes -subj /CN=broker -keyout key -out csr",
        "x509 -req -in csr -CA ca.crt -CAkey ca.key -CAcreateserial -extfile names -out crt",
    ):
        subprocess.run(["openssl", *command.split()], cwd=tmp_path, check=True, capture_output=True)
    mosquitto.start(f"allow_anonymous true\ncertfile {tmp_path}/crt\nkeyfile {tmp_path}/key")
    create_default_context = ssl.create_default_context

    def create_strict_context(**options):
        context = create_default_context(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

    monkeypatch.setattr(ssl, "create_default_context", create_strict_context)
    assert "accepts" in check_tls_connection(unit, mosquitto, ca_file=str(tmp_path / "ca.crt"))
