"""Servers and cards that differ from the usual ones."""

import pytest
from machines import ADDRESSES, NAME
from steps import (
    APT,
    NEW,
    add_virtual_microphone,
    get_served_certificate,
    get_unit_status,
    play_thrush_call,
    renew_certificates,
    sign_in,
    start_pebble,
)

INSTALL = f"sudo {NEW}/deploy/install-hub.sh"
ADD_UNIT = "sudo arud hub add-unit marsh-01 --site Marsh --location 42.99,-76.77"


@pytest.fixture
def hub(create_machine):
    hub = create_machine("hub")
    hub.run(f"sudo apt-get update -qq; {APT} curl python3 mosquitto-clients")
    return hub


def start_server(hub, port):
    hub.run(f"sudo systemd-run -q -u other python3 -m http.server -d /srv/debs {port}")
    hub.wait_until(f"curl -sf localhost:{port}/wanted")


def assert_new_unit_connects(hub):
    hub.run(f"{ADD_UNIT} --replace || {ADD_UNIT}")
    hub.wait_until("arud check -c arud-marsh-01.yaml --only broker", timeout_s=20)


def test_public_name_has_public_certificate_at_once_and_may_move_to_postgresql(hub):
    start_pebble(hub)
    start_server(hub, 8080)  # which the pages must not be mistaken for
    hub.run(f"{INSTALL} {NAME}")
    assert "Pebble" in get_served_certificate(hub, 8883) and get_served_certificate(
        hub, 8883
    ) == get_served_certificate(hub, 443)
    before = get_served_certificate(hub, 8883)
    renew_certificates(hub)
    assert get_served_certificate(hub, 8883) != before
    assert_new_unit_connects(hub)

    hub.run(
        f"{APT} postgresql; cd /; sudo -u postgres createuser arud-hub;"
        "sudo -u postgres createdb -O arud-hub arud; cd;"
        "sudo systemctl stop arud-hub; sudo arud hub backup moving.db;"
        "sudo sed -i '/^database/d; s/^# database/database/' /etc/arud-hub/hub.yaml;"
        "sudo arud hub restore moving.db; sudo systemctl start arud-hub"
    )
    hub.wait_until(f"curl -sf https://{NAME}/sign-in")
    pages = sign_in(hub, hub.run("sudo cat /etc/arud-hub/first-password"))
    assert "marsh-01" in hub.run(f"{pages}/fleet")


def test_address_serves_and_name_can_follow(hub):
    address, trust = ADDRESSES["hub"], "--cacert /etc/arud-hub/authority.pem"
    assert "Fingerprint" in hub.run(f"{INSTALL} {address}")
    hub.run(f"sudo curl -sSf {trust} https://{address}/sign-in")
    assert_new_unit_connects(hub)

    hub.run(f"{INSTALL} {NAME}")
    hub.run("arud check -c arud-marsh-01.yaml --only broker")
    assert_new_unit_connects(hub)
    assert NAME in hub.run("grep url: arud-marsh-01.yaml")
    login = '-u reader -P "$(sudo cat /etc/arud-hub/reader-password)"'
    hub.run(f"mosquitto_sub {login} -t arud/v1/alerts -E")

    backup = hub.run("sudo /opt/arud-hub/tools/backup")
    hub.run(f"sudo arud hub unit retire marsh-01; {INSTALL} --restore {backup}")
    hub.wait_until("arud check -c arud-marsh-01.yaml --only broker", timeout_s=20)
    assert "set_aside" in hub.run("sudo ls /var/lib/arud-hub")


def test_other_servers_are_left_as_they_are(hub):
    hub.run(f"{APT} mosquitto; echo 'listener 1884' | sudo tee /etc/mosquitto/conf.d/mine.conf")
    result = hub.try_run(f"{INSTALL} {NAME}")
    assert result.returncode and "settings of its own" in result.stdout
    assert not (hub.root / "etc/arud-hub").exists()

    hub.run(result.stdout.rpartition(": ")[2])
    start_server(hub, 80)
    assert "should pass" in hub.run(f"{INSTALL} {NAME}")
    hub.run("curl -sf localhost/wanted; test ! -e /etc/nginx")
    assert_new_unit_connects(hub)


def test_card_that_was_prepared_with_no_file_takes_one_later(hub, create_machine):
    unit = create_machine("unit")
    add_virtual_microphone(unit)
    assert "no hub yet" in unit.run(f"sudo {NEW}/deploy/install.sh")
    play_thrush_call(unit)  # under the board's own name, which the broker will refuse
    unit.shut_down()
    hub.run(f"{INSTALL} {NAME}; {ADD_UNIT}")
    unit.write("boot/arud-marsh-01.yaml", hub.run("cat arud-marsh-01.yaml"))
    unit.boot()
    password = hub.run("sudo cat /etc/arud-hub/first-password")
    hub.run("sudo cat /etc/arud-hub/authority.pem >authority.pem")
    pages = sign_in(hub, password, "--cacert authority.pem")
    hub.wait_until(f"{pages}/api/units | grep '\"online\":true'")
    unit.wait_until("sudo arud status | grep '^backlog *0 '", timeout_s=60)
    assert not {"config", "broker"} & set(get_unit_status(unit)["problems"])
    assert "behind" not in hub.run(f"{pages}/api/units")

    settings = unit.run("sudo cat /etc/arud/arud.yaml; readlink /opt/arud/current")
    result = unit.try_run(f"echo 'unit: x' >cut.yaml; sudo {NEW}/deploy/install.sh cut.yaml")
    assert result.returncode and "not the whole" in result.stdout
    assert unit.run("sudo cat /etc/arud/arud.yaml; ls -d /opt/arud/release-*") == settings

    hub.run(f"{ADD_UNIT} --replace")
    unit.run("cat >new.yaml", text=hub.run("cat arud-marsh-01.yaml"))
    assert "sudo" in unit.try_run("arud setup new.yaml").stdout
    started = unit.run("systemctl show -p MainPID arud")
    unit.run("sudo arud setup new.yaml; sudo arud check --only broker")
    assert unit.run("systemctl show -p MainPID arud") != started
    hub.run("sudo install -m 600 -o $USER $(sudo /opt/arud-hub/tools/backup) ~; tar -tf nightly-*")
