"""The quick parts of `deploy/`. `scripts/test-install` tries the whole, under systemd."""

import os
import queue
import re
import runpy
import shutil
import ssl
import subprocess

import pytest

from arud.hub.provisioning.credentials import generate_credentials
from arud.protocol.mqtt_client import BrokerError, BrokerSettings
from arud.unit.uplink.connection import Connection
from arud.unit.uplink.home_assistant import build_discovery_messages
from tests.support.paths import CHECKOUT_DIRECTORY
from tests.support.services import Mosquitto, wait_until

pytestmark = pytest.mark.slow

DEPLOY_DIRECTORY = CHECKOUT_DIRECTORY / "deploy"
HOST_NAME = "hub.example.org"


def run_command(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


def test_shell_scripts_pass_shellcheck():
    paths = [*DEPLOY_DIRECTORY.rglob("*"), *DEPLOY_DIRECTORY.parent.glob("scripts/*")]
    files = [item for item in paths if item.is_file() and item.suffix in ("", ".sh")]
    scripts = [item for item in files if "python" not in item.read_text().partition("\n")[0]]
    process = run_command("shellcheck", "-x", *scripts, cwd=DEPLOY_DIRECTORY.parent)
    assert not process.returncode, process.stdout


def test_systemd_units_are_valid(tmp_path):
    for item in DEPLOY_DIRECTORY.rglob("arud-*.*"):
        (tmp_path / item.name).write_text(re.sub(r"/opt/\S+", "/bin/true", item.read_text()))
    process = run_command("systemd-analyze", "verify", "--recursive-errors=no", *tmp_path.iterdir())
    assert not process.returncode, process.stderr


@pytest.mark.parametrize(
    ("platform", "refusal"),
    [
        ("arm64 aarch64 'glibc 2.41'", ""),
        ("amd64 x86_64 'glibc 2.36'", ""),
        ("armhf aarch64 'glibc 2.36'", "64-bit"),
        ("armhf armv7l 'glibc 2.36'", "64-bit"),
        ("armhf armv6l 'glibc 2.36'", "ARMv6"),
        ("i386 i686 'glibc 2.36'", "64-bit"),
        ("arm64 aarch64 'glibc 2.31'", "too old"),
    ],
)
def test_platform_check_refuses_unsupported_systems(platform, refusal):
    process = run_command(
        "bash", "-c", f". {DEPLOY_DIRECTORY}/common.sh; check_platform {platform}"
    )
    assert process.returncode == bool(refusal) and refusal in process.stderr


def test_installer_refuses_32_bit_system_before_any_change(tmp_path):
    """PATH has only read-only commands, so any other would be reported as not found."""
    for name in ("bash", "dirname", "getconf", "uname"):
        (tmp_path / name).symlink_to(shutil.which(name))
    for name, script in {"dpkg": "echo armhf", "apt-get": "echo apt-get was run >&2"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    result = run_command(DEPLOY_DIRECTORY / "install.sh", env={"PATH": str(tmp_path)})
    (message,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert message.startswith("arud needs a 64-bit system")


@pytest.fixture
def broker(tmp_path):
    host = Mosquitto(tmp_path)
    host.passwords = host.write_password_file("hub", "hub's")
    for name in ("reader", "by-hand"):
        run_command("mosquitto_passwd", "-b", host.passwords, name, f"{name}'s", check=True)
    yield host.start(f"password_file {host.passwords}\nacl_file {DEPLOY_DIRECTORY}/mosquitto.acl")
    host.stop()


def apply_logins(broker, *lines):
    entries = broker.directory / "broker-logins"
    if lines:
        entries.write_text("".join(f"{line}\n" for line in lines), errors="surrogateescape")
    process = run_command(
        DEPLOY_DIRECTORY / "hub/apply-logins", entries, broker.passwords, timeout=60
    )
    broker.reload()
    return process


def connect_to_broker(broker, name, password):
    settings = BrokerSettings(url=broker.url, username=name, password=password)
    connection = Connection(settings, "test", queue.SimpleQueue())
    connection.open()
    return connection


def can_log_in(broker, name, password):
    try:
        connect_to_broker(broker, name, password).close(gracefully=True)
    except BrokerError:
        return False
    return True


def test_apply_logins_follows_list_and_keeps_manual_logins(broker):
    password, hashed = generate_credentials()
    apply_logins(broker, f"étang.1:{hashed}", "by-hand:retired")
    wait_until(lambda: can_log_in(broker, "étang.1", password))
    assert not can_log_in(broker, "by-hand", "by-hand's")
    assert not can_log_in(broker, "#retired#by-hand", "by-hand's")

    run_command("mosquitto_passwd", "-b", broker.passwords, "later", "later's", check=True)
    apply_logins(broker, "étang.1:retired")
    wait_until(lambda: can_log_in(broker, "by-hand", "by-hand's"))
    assert can_log_in(broker, "later", "later's")
    assert not can_log_in(broker, "étang.1", password)


def test_retired_name_stays_locked_after_new_login(broker):
    apply_logins(broker, "by-hand:retired")
    run_command("mosquitto_passwd", "-b", broker.passwords, "by-hand", "another", check=True)
    apply_logins(broker)
    assert "\nby-hand:" not in broker.passwords.read_text()
    apply_logins(broker, "other:retired")
    wait_until(lambda: can_log_in(broker, "by-hand", "another"))


def test_apply_logins_ignores_invalid_entries(broker):
    before, hashed = broker.passwords.read_bytes(), generate_credentials()[1]
    names = ["hub", "reader", " hub", "hub ", "a/b", "+", "#retired#hub", "x" * 65, "", "\udcff"]
    values = ["plain", hashed[:-1], hashed.replace("$101$", "$999999999$"), f"{hashed}:x"]
    lines = [*(f"{n}:{v}" for n in names for v in (hashed, "retired")), *(f"x:{v}" for v in values)]
    assert "left out 24 lines" in apply_logins(broker, *lines).stdout

    entries, link_target = broker.directory / "broker-logins", broker.directory / "elsewhere"
    link_target.write_text(f"x:{hashed}\n")
    for create_entry in (
        lambda: entries.symlink_to(link_target),
        lambda: os.mkfifo(entries),
        lambda: None,
    ):
        entries.unlink()
        create_entry()
        assert "no login was changed" in apply_logins(broker).stderr
    assert broker.passwords.read_bytes() == before


def test_acl_limits_discovery_to_own_unit(broker):
    connection = connect_to_broker(broker, "by-hand", "by-hand's")
    for unit, refusal in (("by-hand", None), ("other", "Not authorized")):
        for message in build_discovery_messages(unit):
            connection.send(message)
            assert connection.wait_for_acknowledgement(10)[1] == refusal
    connection.close(gracefully=True)


def test_chores_run_on_hub_database(tmp_path, monkeypatch, capsys):
    chores = runpy.run_path(str(DEPLOY_DIRECTORY / "hub/chores.py"))["CHORES"]
    settings = tmp_path / "hub.yaml"
    settings.write_text("database: hub.db\nunits: {logins_file: logins}\n")
    monkeypatch.setitem(chores["migrate"].__globals__, "CONFIG_PATH", settings)
    chores["migrate"]()
    chores["try"](str(shutil.copy(tmp_path / "hub.db", tmp_path / "copy.db")))
    assert not (tmp_path / "logins").exists()  # a trial leaves the broker's logins alone
    chores["count-people"]()
    assert capsys.readouterr().out == "0\n"
    chores["set-aside"]()
    assert not (tmp_path / "hub.db").exists() and any(tmp_path.glob("hub.db.set_aside_*"))


class CertificateHost:
    """An /etc of its own, with no servers running. It trusts the authority `public` alone."""

    def __init__(self, directory):
        self.etc, self.broker_certificate = directory, directory / "mosquitto/certs/broker.pem"
        self.authority = directory / "arud-hub/authority.pem"
        for item in ("arud-hub", "mosquitto/certs", "letsencrypt/live/hub", "bin"):
            (directory / item).mkdir(parents=True)
        (directory / "bin/systemctl").symlink_to("/bin/false")
        (directory / "arud-hub/name").write_text(HOST_NAME)
        for name in ("public", "private"):
            self.run_openssl(
                f"req -x509 {self.NEW_KEY} -subj /CN={name} -out {name} -keyout {name}.key"
            )

    NEW_KEY = "-nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"

    def run_openssl(self, arguments):
        return run_command("openssl", *arguments.split(), cwd=self.etc, check=True).stdout

    def issue_certificate(self, authority, days, names, certificate, key):
        entries = ",".join(f"DNS:{item}" for item in names)
        self.run_openssl(
            f"req {self.NEW_KEY} -subj /CN=x -addext subjectAltName={entries} "
            f"-keyout {key} -out csr"
        )
        self.run_openssl(
            f"x509 -req -in csr -copy_extensions copy -CA {authority} -CAkey {authority}.key "
            f"-days {days} -out {certificate}"
        )
        return (self.etc / certificate).read_text()

    def install_broker_certificate(self, authority, days, names=(HOST_NAME,)):
        return self.issue_certificate(
            authority,
            days,
            names,
            self.broker_certificate,
            self.broker_certificate.with_suffix(".key"),
        )

    def install_certbot_certificate(self, days, names=(HOST_NAME,), authority="public"):
        live = "letsencrypt/live/hub"
        return self.issue_certificate(
            authority, days, names, f"{live}/fullchain.pem", f"{live}/privkey.pem"
        )

    def renew_certificates(self):
        path = f"{self.etc}/bin:{os.environ['PATH']}"
        env = {"ARUD_ETC": self.etc, "SSL_CERT_FILE": self.etc / "public", "PATH": path}
        self.process = run_command(DEPLOY_DIRECTORY / "hub/certificates", env=env)
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(
            self.broker_certificate, self.broker_certificate.with_suffix(".key")
        )
        return self.broker_certificate.read_text()

    def assert_issued_by_hub(self, *checks):
        past_time = "-attime 1000000000"
        for check in checks:
            self.run_openssl(
                f"verify -x509_strict -CAfile {self.authority} {past_time} {check} "
                f"{self.broker_certificate}"
            )


@pytest.fixture
def host(tmp_path):
    if os.geteuid() or not shutil.which("mosquitto"):
        pytest.skip("only root can give a key to Mosquitto's group")
    return CertificateHost(tmp_path)


def test_own_certificate_gains_names_and_keeps_authority(host):
    (host.etc / "arud-hub/name").write_text("192.0.2.7")
    assert host.renew_certificates() == host.renew_certificates() and not host.process.returncode
    authority = host.authority.read_text()
    (host.etc / "arud-hub/name").write_text(HOST_NAME)
    public = host.install_certbot_certificate(90)
    host.renew_certificates()
    host.assert_issued_by_hub("-verify_ip 192.0.2.7", f"-verify_hostname {HOST_NAME}")
    assert host.authority.read_text() == authority
    assert (host.etc / "arud-hub/tls/pages.pem").read_text() == public


def test_public_certificate_is_replaced_only_by_better_one(host):
    both = (HOST_NAME, "mqtt.example.org")
    copied = host.install_broker_certificate("public", 5, both)
    assert host.renew_certificates() == copied
    assert host.process.returncode and "could not be renewed" in host.process.stderr
    for worse in ((3, both), (90, (HOST_NAME,)), (90, both, "private")):
        host.install_certbot_certificate(*worse)
        assert host.renew_certificates() == copied
    assert (
        host.install_certbot_certificate(90, both) == host.renew_certificates()
        and not host.process.returncode
    )


def test_own_certificate_replaces_expired_one(host):
    host.install_broker_certificate("public", -1)
    host.renew_certificates()
    host.assert_issued_by_hub(f"-verify_hostname {HOST_NAME}")
    assert host.install_certbot_certificate(90) == host.renew_certificates()


def test_private_authority_certificate_is_unchanged(host):
    copied = host.install_broker_certificate("private", 300)
    host.install_certbot_certificate(400)
    assert host.renew_certificates() == copied and "authority of yours" in host.process.stderr
