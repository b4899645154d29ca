"""Two bare machines become a hub and a unit. Each test goes on from the one before."""

import html
import re
from types import SimpleNamespace

import pytest
from machines import NAME
from steps import (
    APT,
    NEW,
    add_virtual_microphone,
    assert_nothing_failed,
    get_served_certificate,
    get_unit_status,
    play_thrush_call,
    renew_certificates,
    sign_in,
    start_pebble,
    wait_for_calls,
)

ADD_UNIT = "sudo arud hub add-unit marsh-01 --site 'Montezuma Marsh' --location 42.99,-76.77"
BROKER_CHECK = "sudo arud check --only broker"


@pytest.fixture(scope="module")
def deployment(create_machine):
    return SimpleNamespace(hub=create_machine("hub"), unit=create_machine("unit"), calls=0)


def assert_new_call_is_delivered(deployment):
    play_thrush_call(deployment.unit)
    rows = wait_for_calls(deployment.unit, deployment.pages, deployment.calls + 1)
    deployment.calls = len(rows)
    return rows


def test_two_commands_and_one_file_lead_to_named_call_and_its_clip(deployment):
    hub, unit = deployment.hub, deployment.unit
    assert f"https://{NAME}" in hub.run(f"sudo {NEW}/deploy/install-hub.sh {NAME}")
    hub.run(ADD_UNIT)
    assert hub.run("stat -c '%U %a' arud-marsh-01.yaml") == "ann 600"

    add_virtual_microphone(unit)
    unit.run("cat >arud-marsh-01.yaml", text=hub.run("cat arud-marsh-01.yaml"))
    assert "reaches its hub" in unit.run(f"sudo {NEW}/deploy/install.sh arud-marsh-01.yaml")

    unit.run(
        f"{APT} curl; cat >authority.pem", text=hub.run("sudo cat /etc/arud-hub/authority.pem")
    )
    deployment.password = hub.run("sudo cat /etc/arud-hub/first-password")
    deployment.pages = sign_in(unit, deployment.password, "--cacert authority.pem")
    assert unit.try_run(f"curl -sf --cacert authority.pem https://{NAME}/api/units").returncode
    unit.wait_until(f"{deployment.pages}/api/units | grep marsh-01")
    hub.run("sudo arud hub tune marsh-01 schedule=always")  # since it may be day at the marsh
    assert "Swainson's Thrush" in assert_new_call_is_delivered(deployment)[0]

    unit.wait_until(f"{deployment.pages}/review | grep data-audio-url")
    page = html.unescape(unit.run(f"{deployment.pages}/review"))
    assert "Swainson's Thrush" in page
    sound = re.search(r'data-audio-url="(.*?)"', page)[1]
    assert int(unit.run(f"{deployment.pages}'{sound}' | wc -c")) > 10_000


def test_unit_carries_on_when_brokers_certificate_is_replaced(deployment):
    hub, before = deployment.hub, get_served_certificate(deployment.hub, 8883)
    hub.run("sudo rm /etc/arud-hub/tls/own.{pem,key}")
    renew_certificates(hub)
    assert get_served_certificate(hub, 8883) != before
    hub.run("sudo systemctl restart mosquitto")  # so that the unit must trust the new one
    assert_new_call_is_delivered(deployment)


def test_pages_take_public_certificate_once_one_can_be_had(deployment):
    start_pebble(deployment.hub, deployment.unit)
    renew_certificates(deployment.hub)
    assert "Pebble" in get_served_certificate(deployment.hub, 443)
    assert "arud hub authority" in get_served_certificate(deployment.hub, 8883)
    deployment.pages = sign_in(deployment.unit, deployment.password)


def test_retiring_cuts_unit_off_and_restoring_lets_it_back(deployment):
    hub, unit = deployment.hub, deployment.unit
    connections = "ss -Htn state established 'sport = 8883' | wc -l"
    hub.wait_until(f"(($({connections}) == 1))", timeout_s=60)  # a renewal may restart the broker
    hub.run("sudo arud hub unit retire marsh-01")
    hub.wait_until(f"(($({connections}) == 0))", timeout_s=20)
    unit.wait_until(f"{BROKER_CHECK} | grep 'Not authorized'", timeout_s=20)
    hub.run("sudo arud hub unit restore marsh-01")
    unit.wait_until(BROKER_CHECK, timeout_s=20)


def test_many_quick_changes_all_reach_broker(deployment):
    add = "sudo arud hub add-unit wood-{} --site Wood --location 43,-76 >/dev/null"
    deployment.hub.run(f"seq 8 | xargs -P 4 -I {{}} {add}")
    deployment.hub.wait_until(
        "(($(sudo grep -c ^wood /etc/mosquitto/passwords) == 8))", timeout_s=20
    )


def test_reload_with_restored_session_offline_disconnects_no_later_client(deployment):
    hub = deployment.hub
    hub.run("sudo systemctl stop arud-hub; sudo systemctl restart mosquitto")
    hub.run("sudo systemctl reload mosquitto; sleep 3; sudo systemctl start arud-hub")
    assert_new_call_is_delivered(deployment)
    assert "Expiring client" not in hub.run("sudo journalctl -u mosquitto -o cat")


def test_file_on_boot_drive_is_taken_at_next_start(deployment):
    hub, unit = deployment.hub, deployment.unit
    unit.run("printf '\\naudio: {rate_hz: 48000}' | sudo tee -a /etc/arud/arud.yaml")
    hub.run(f"{ADD_UNIT} --replace")
    text = hub.run("cat arud-marsh-01.yaml")
    unit.shut_down()
    unit.write("boot/firmware/arud-marsh-01 (1).yaml.txt", "\ufeff" + text.replace("\n", "\r\n"))
    unit.boot()
    assert unit.run("ls -A /boot/firmware") == "arud-setup.txt"
    assert "keeps its own audio.rate_hz" in unit.run("cat /boot/firmware/arud-setup.txt")
    assert_new_call_is_delivered(deployment)

    unit.shut_down()
    unit.write("boot/firmware/arud-marsh-01.yaml", text[: len(text) // 3])
    unit.boot()
    assert "Refused arud-marsh-01.yaml" in unit.run("cat /boot/firmware/arud-setup.txt")
    assert get_unit_status(unit)["site_name"] == "Montezuma Marsh"
    unit.run(BROKER_CHECK)


def test_running_installer_again_changes_no_setting(deployment):
    hub = deployment.hub
    files = "/etc/arud-hub /etc/mosquitto /etc/nginx -type f ! -name 'pages.*'"  # those renew
    digest = f"sudo find {files} -exec md5sum {{}} + | sort"
    before = hub.run(digest)
    hub.run(f"sudo {NEW}/deploy/install-hub.sh")
    assert hub.run(digest) == before
    assert len(hub.run("ls /opt/arud-hub-releases").split()) == 1
    hub.run("for _ in {1..8}; do sudo /opt/arud-hub/tools/backup; sleep 1; done")
    assert hub.run("sudo ls /var/backups/arud-hub | grep -c nightly") == "7"
    assert_nothing_failed(hub)


def test_backup_rebuilds_server_and_unit_needs_no_visit(deployment, create_machine, shared):
    deployment.hub.run("sudo systemctl start arud-hub-backup")
    newest = max((deployment.hub.root / "var/backups/arud-hub").glob("nightly-*"))
    (shared / "backup.tar.gz").write_bytes(newest.read_bytes())
    assert_new_call_is_delivered(deployment)  # which the backup lacks

    hub = deployment.hub = create_machine("hub")
    hub.run(f"sudo {NEW}/deploy/install-hub.sh --restore /srv/shared/backup.tar.gz")
    deployment.pages = sign_in(deployment.unit, deployment.password, "--cacert authority.pem")
    wait_for_calls(deployment.unit, deployment.pages, deployment.calls)
    assert_new_call_is_delivered(deployment)


def test_hub_can_be_unit_too(deployment):
    hub = deployment.hub
    hub.run("sudo arud hub add-unit roof --site Roof --location 42.4,-76.5 -o /tmp/roof.yaml")
    assert "reaches its hub" in hub.run(f"sudo {NEW}/deploy/install.sh /tmp/roof.yaml")
    assert get_unit_status(hub)["unit"] == "roof"
    hub.wait_until("sudo arud hub unit | grep roof")
    hub.run("sudo cp -r /var/lib/arud card; sudo arud hub import card; sudo arud hub backup own.db")
    assert hub.run("stat -c %U own.db card /tmp/roof.yaml").split() == ["ann", "root", "ann"]
