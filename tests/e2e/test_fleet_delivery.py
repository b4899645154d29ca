"""Real hubs, brokers and units, each in its own process, end with the same records."""

import csv
import queue
import random
import re
import shutil
import signal
import subprocess
import sys
import time
from functools import partial

import pytest
import yaml

from arud.protocol.mqtt_client import BrokerError, BrokerSettings
from arud.unit.uplink.connection import Connection
from arud.unit.uplink.outbox import OutboundMessage
from tests.support.fake_unit import read_journal_messages, select_latest_digests
from tests.support.services import (
    UnitProcess,
    create_certificate,
    find_free_port,
    is_port_open,
    kill_process,
    run_arud,
    wait_until,
)

DETECTIONS_PATH = "/api/detections.csv?source=all"
DIGESTS_PATH = "/api/digests.csv?source=all"
UNSCREENED_CLIPS = {"keep": True, "screen_speech": False}


@pytest.fixture
def two_units(tmp_path):
    units = []
    for name in ("0", "1"):
        (tmp_path / name).mkdir()
        units.append(UnitProcess(tmp_path / name))
    yield units
    for unit in units:
        unit.kill()


def export_calls(unit):
    return list(csv.DictReader(run_arud("export", unit.state_dir).stdout.splitlines()))


def count_digest_calls(digest_rows):
    return sum(int(row["calls"] or 0) for row in digest_rows)


def wait_until_hub_matches_journals(hub, units):
    expected_calls = []
    digests = []
    for unit in units:
        expected_calls += [(row["id"], row["utc"]) for row in export_calls(unit)]
        digests += select_latest_digests(read_journal_messages(unit.state_dir, "digest"))
    expected_call_count = sum(digest["calls"] for digest in digests)
    expected_listened_s = round(sum(digest["listened_s"] for digest in digests))

    def is_hub_complete():
        calls = [(row["id"], row["utc"]) for row in hub.get_rows(DETECTIONS_PATH)]
        digest_rows = hub.get_rows(DIGESTS_PATH)
        listened_s = sum(float(row["listened_s"]) for row in digest_rows) / 2  # a row for each band
        return (
            sorted(calls) == sorted(expected_calls)
            and count_digest_calls(digest_rows) == expected_call_count
            and round(listened_s) == expected_listened_s
        )

    assert expected_calls
    wait_until(is_hub_complete, timeout_s=60)


def test_unit_connects_with_printed_settings(create_hub, unit, night_file):
    hub = create_hub().start()
    assert unit.configure(**hub.read_printed_settings()).replay(night_file).returncode == 0
    wait_until_hub_matches_journals(hub, [unit])


def test_recovers_from_random_crashes_and_queue_overflows(
    create_hub, two_units, mosquitto, database, night_file, request
):
    start_hours = iter(range(24))

    def start_replay(unit):
        start_time = f"2026-09-21T{next(start_hours):02}:59:00Z"
        unit.start("--replay", *[night_file] * 100, "--speed", 15, "--start", start_time)

    def crash_unit(unit):
        unit.kill()
        start_replay(unit)

    def crash_hub(hub):
        hub.kill()
        time.sleep(1.5)  # its queue at the broker overflows
        hub.start().read_printed_settings()  # waits, since it cannot start without its database

    def crash_broker():
        mosquitto.stop()
        mosquitto.start(queue=5)

    def crash_database():
        postgres = request.getfixturevalue("postgres")
        postgres.stop()
        postgres.start()

    def get_gap_counts():
        return {unit["missing"] + unit["lost"] for unit in hubs[0].get_units().values()}

    random.seed(1)
    mosquitto.start(queue=5)
    is_postgresql = database.startswith("postgresql")
    hub_count = 2 if is_postgresql else 1
    hubs = [create_hub("--broker", mosquitto.url, "--database", database) for _ in range(hub_count)]
    for index, unit in enumerate(two_units):
        start_replay(unit.configure(unit=f"u{index}", mqtt={"url": mosquitto.url}))
    time.sleep(2)  # the hubs start late, with an empty database
    for hub in hubs:
        hub.start().read_printed_settings()

    crashes = [partial(crash_unit, unit) for unit in two_units]
    crashes += [partial(crash_hub, hub) for hub in hubs]
    crashes += [crash_broker, crash_broker]
    if is_postgresql:
        crashes.append(crash_database)
    for crash in random.sample(crashes, len(crashes)):
        time.sleep(random.uniform(0.2, 1.5))
        crash()

    for unit in two_units:  # stay online, but detect nothing more
        unit.stop()
        unit.start("--replay", night_file, "--speed", 0.001, "--start", "2026-09-23T00:00Z")
    wait_until(lambda: all(is_port_open(hub.port) for hub in hubs))
    wait_until_hub_matches_journals(hubs[0], two_units)
    # The hub recounts `missing` at its next request, whose interval has doubled after each failure.
    wait_until(lambda: get_gap_counts() == {0}, timeout_s=180)


def test_late_hub_catches_up_within_ten_seconds(
    create_hub, unit, mosquitto, night_file, night_calls
):
    unit.configure(mqtt={"url": mosquitto.start().url}).replay(night_file)
    unit.start()  # live, so the replay is now in an earlier journal
    hub = create_hub("--broker", mosquitto.url).start()
    hub.read_printed_settings()
    wait_until(lambda: len(hub.get_rows(DETECTIONS_PATH)) == len(night_calls), timeout_s=10)


def test_imported_copy_of_running_unit_adds_no_duplicates(
    create_hub, unit, mosquitto, night_file, tmp_path
):
    def run_hub_command(*arguments):
        return run_arud("hub", *arguments, cwd=tmp_path)

    hub = create_hub("--broker", mosquitto.start().url).start()
    hub.read_printed_settings()
    unit.configure(mqtt={"url": mosquitto.url}, clips=UNSCREENED_CLIPS).replay(night_file)
    unreachable_broker = {"url": f"mqtt://127.0.0.1:{find_free_port()}", "batch_s": 3000}
    unit.configure(mqtt=unreachable_broker, clips=UNSCREENED_CLIPS)
    unit.start("--replay", *[night_file] * 50, "--speed", 30, "--start", "2026-09-22T03:00Z")
    wait_until(lambda: unit.get_status()["calls_tonight"] > 5)
    unit.process.send_signal(signal.SIGSTOP)
    unit_copy = UnitProcess(tmp_path / "copy")
    shutil.copytree(unit.state_dir, unit_copy.state_dir)
    copied_calls = export_calls(unit_copy)

    assert ": 3 new messages" in run_hub_command("import", unit_copy.state_dir).stdout
    assert ": 0 new messages" in run_hub_command("import", unit_copy.state_dir).stdout
    stored_ids = [row["id"] for row in hub.get_rows(DETECTIONS_PATH)]
    assert sorted(stored_ids) == sorted(row["id"] for row in copied_calls)
    assert count_digest_calls(hub.get_rows(DIGESTS_PATH)) == len(copied_calls)
    pages = "".join(hub.get(f"/review?show=all&night=2026-09-{day}") for day in (20, 21))
    assert pages.count("data-audio-url=") == sum(bool(row["clip"]) for row in copied_calls)

    unit.process.send_signal(signal.SIGCONT)
    wait_until(lambda: unit.get_status()["calls_tonight"] > len(copied_calls))
    unit.kill()
    unit.configure(mqtt={"url": mosquitto.url}).replay(night_file, start="2026-09-23T03:00Z")
    wait_until_hub_matches_journals(hub, [unit])
    assert "set aside" not in hub.get("/fleet")

    assert run_hub_command("backup", "backup.db").returncode == 0
    assert run_hub_command("restore", "backup.db", "--database", "new.db").returncode == 0


def write_deployment_configs(repository, directory, tls_port, local_port):
    """Adapt the shipped Mosquitto and hub configurations to `directory` and the given ports."""
    shutil.copy(repository / "deploy/mosquitto.acl", directory / "arud.acl")
    (directory / "passwords").write_text("hub:h\nmarsh-01:m\nreader:r\n")
    subprocess.run(["mosquitto_passwd", "-U", directory / "passwords"], check=True)
    broker_config = (repository / "deploy/mosquitto.conf").read_text()
    broker_config = re.sub("/(etc|var/lib)/mosquitto", str(directory), broker_config)
    broker_config = broker_config.replace("8883", f"{tls_port} 127.0.0.1")
    broker_config = broker_config.replace("r 1883", f"r {local_port}")
    (directory / "mosquitto.conf").write_text(f"user root\n{broker_config}")

    hub_config = yaml.safe_load((repository / "config/hub.yaml").read_text())
    hub_config["database"] = "hub.db"
    hub_config["mqtt"]["url"] = f"mqtt://127.0.0.1:{local_port}"
    (directory / "hub.yaml").write_text(yaml.safe_dump(hub_config))
    (directory / "broker-password").write_text("h\n")


def assert_acl_confines_unit(mqtt, login):
    with pytest.raises(BrokerError, match="Not authorized"):
        Connection(BrokerSettings(**mqtt), "anonymous", queue.SimpleQueue()).open()
    connection = Connection(BrokerSettings(**login), "me", queue.SimpleQueue())
    connection.open()
    for topic in ("other/digest", "other/command", "marsh-01/command", "alerts"):
        connection.send(OutboundMessage(f"arud/v1/{topic}", b"{}"))
        assert connection.wait_for_acknowledgement(5)[1] == "Not authorized"
    connection.close(gracefully=True)


def start_documented_subscriber(repository, tls_port, certificate_path):
    """Run the example script of `docs/messages.md` against the local broker."""
    page = (repository / "docs/messages.md").read_text()
    script = re.search(r"```python\n(.*?)```", page, re.S)[1]
    script = script.replace('"hub.example.org", 8883', f'"127.0.0.1", {tls_port}')
    script = script.replace("tls_set()", f"tls_set('{certificate_path}')").replace("PASSWORD", "r")
    return subprocess.Popen([sys.executable, "-u", "-c", script], stdout=subprocess.PIPE, text=True)


def test_shipped_broker_config_confines_unit_and_serves_hub_and_subscriber(
    pytestconfig, tmp_path, create_hub, unit, night_file
):
    repository = pytestconfig.rootpath
    tls_port = find_free_port()
    local_port = find_free_port()
    (tmp_path / "certs").mkdir()
    certificate_path, _ = create_certificate(tmp_path / "certs", "broker")
    write_deployment_configs(repository, tmp_path, tls_port, local_port)
    mqtt = {"url": f"mqtts://127.0.0.1:{tls_port}", "ca_file": str(certificate_path)}
    login = mqtt | {"username": "marsh-01", "password": "m"}
    broker_process = subprocess.Popen(
        ["mosquitto", "-c", tmp_path / "mosquitto.conf"], stderr=subprocess.DEVNULL
    )
    subscriber_process = None
    try:
        wait_until(lambda: is_port_open(local_port))
        assert_acl_confines_unit(mqtt, login)

        # The hub starts after the replay, so it needs a resend command and the unit's reply.
        unit.configure(mqtt=login).replay(night_file)
        hub = create_hub("-c", tmp_path / "hub.yaml").start()
        hub.read_printed_settings()
        unit.start("--replay", night_file, "--speed", 0.001)
        wait_until_hub_matches_journals(hub, [unit])

        subscriber_process = start_documented_subscriber(repository, tls_port, certificate_path)
        assert subscriber_process.stdout.readline().startswith("marsh-01 2026-09-21T03:00:00Z")
    finally:
        kill_process(subscriber_process)
        kill_process(broker_process)
