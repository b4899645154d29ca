"""A hub and a unit that follow 0.1.0's manual are upgraded. Each test goes on from the last."""

import re
from types import SimpleNamespace

import pytest
from machines import NAME
from steps import (
    APT,
    NEW,
    RELEASED,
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

UPGRADE = f"sudo {NEW}/deploy/install-hub.sh {NAME}"
PASSWORD = "the hub's own password"
OLD_PAGES = f'curl -sSf -u "x:{PASSWORD}" http://127.0.0.1:8123'
UNIT_SETTINGS = f"""
unit: marsh-01
location: {{latitude: 42.99, longitude: -76.77}}
schedule: always
mqtt: {{url: "mqtts://{NAME}", username: marsh-01, password_file: password}}
"""
THEIR_SITE = f"""
server {{
    listen 443 ssl;
    server_name {NAME};
    ssl_certificate /etc/mosquitto/certs/broker.pem;
    ssl_certificate_key /etc/mosquitto/certs/broker.key;
    location / {{ proxy_pass http://127.0.0.1:8123; }}
}}
"""


@pytest.fixture(scope="module", params=["plain", "postgresql-and-nginx"])
def deployment(request, create_machine, shared):
    hub, unit, is_plain = create_machine("hub"), create_machine("unit"), request.param == "plain"
    start_pebble(hub, unit)
    hub.run(
        f"{APT} certbot procps; cp -r {RELEASED} arud; sudo certbot certonly -n --standalone "
        "--key-type rsa "
        f"--agree-tos --register-unsafely-without-email -d {NAME};"
        f"sudo cp /etc/letsencrypt/live/{NAME}/{{fullchain,privkey}}.pem arud"
    )
    recipe = re.findall(r"```sh\n(.*?)```", (shared / "released/docs/hub.md").read_text(), re.S)[1]
    recipe = recipe.replace("sudo apt install", APT).replace("pip install", "pip install -q")
    recipe, _, starting = recipe.strip().rpartition("\n")
    typed = r'\1 -b \2 "$(sudo cat /etc/arud-hub/broker-password)"'
    hub.run("cd arud\n" + re.sub(r"(mosquitto_passwd) (\S+ hub)", typed, recipe))
    hub.run("sudo mosquitto_passwd -b /etc/mosquitto/passwords marsh-01 by-hand")
    hub.write("etc/arud-hub/web-password", PASSWORD)
    edits = "s/port: 8080/port: 8123/; s/# password_file: web/password_file: web/"
    if not is_plain:  # whose certificate came from elsewhere
        hub.write("etc/nginx/conf.d/theirs.conf", THEIR_SITE)
        hub.run(
            f"sudo certbot delete -n --cert-name {NAME}; {APT} postgresql nginx; cd /;"
            "sudo -u postgres createuser arud-hub; sudo -u postgres createdb -O arud-hub arud"
        )
        edits += "; /^database/d; s/^# database/database/"
    hub.run(f"sudo sed -i '{edits}' /etc/arud-hub/hub.yaml")
    hub.run(f"cd arud; sudo systemctl reload mosquitto; {starting}")

    add_virtual_microphone(unit)
    unit.run(f"{APT} curl; sudo {RELEASED}/deploy/install.sh")
    unit.write("etc/arud/password", "by-hand\n")
    unit.run("sudo tee -a /etc/arud/arud.yaml; sudo systemctl restart arud", text=UNIT_SETTINGS)
    deployment = SimpleNamespace(hub=hub, unit=unit, is_plain=is_plain, ids=set())
    assert_new_call_is_delivered(deployment)
    return deployment


def wait_for_call_ids(hub, more_than):
    rows = wait_for_calls(hub, OLD_PAGES, more_than)
    return {re.search(r"\b[0-9a-f]{12}-\d+", row)[0] for row in rows}


def assert_new_call_is_delivered(deployment):
    play_thrush_call(deployment.unit)
    ids = wait_for_call_ids(deployment.hub, len(deployment.ids) + 1)
    assert ids > deployment.ids
    deployment.ids = ids


def run_failing_upgrade(deployment, damage_command):
    deployment.hub.run(f"rm -rf broken; cp -r {NEW} broken; cd broken; {damage_command}")
    process = deployment.hub.try_run(f"sudo broken/deploy/install-hub.sh {NAME}")
    print(process.stdout)
    assert process.returncode
    assert deployment.hub.try_run("sudo /opt/arud-hub/bin/arud hub add-unit --help").returncode == 2
    assert_new_call_is_delivered(deployment)
    return process.stdout


def test_name_that_units_do_not_know_is_refused(deployment):
    process = deployment.hub.try_run(f"sudo {NEW}/deploy/install-hub.sh other.example.org")
    assert process.returncode and NAME in process.stdout


def test_release_that_cannot_migrate_never_stops_old_hub(deployment):
    pid = deployment.hub.run("systemctl show -p MainPID arud-hub")
    run_failing_upgrade(
        deployment, "echo 'upgrade = None' >>arud/hub/db/migrations/versions/schema_3.py"
    )
    assert deployment.hub.run("systemctl show -p MainPID arud-hub") == pid


def test_release_that_migrates_and_cannot_start_is_undone(deployment):
    output = run_failing_upgrade(
        deployment, "sed -i 's/hub.yaml/none.yaml/' deploy/arud-hub.service"
    )
    assert "started again" in output


def test_hub_is_upgraded_while_no_certificate_can_be_had(deployment):
    hub, before = deployment.hub, get_served_certificate(deployment.hub, 8883)
    hub.run("sudo systemctl stop arud-hub")
    play_thrush_call(deployment.unit)  # which waits at the broker
    hub.run("sudo find /etc/letsencrypt -type f -exec sed -i s/:14000/:14001/ {} +")
    hub.run(UPGRADE)
    hub.run("sudo find /etc/letsencrypt -type f -exec sed -i s/:14001/:14000/ {} +")
    assert get_served_certificate(hub, 8883) == get_served_certificate(hub, 443) == before
    ids = wait_for_call_ids(hub, len(deployment.ids) + 1)
    assert ids > deployment.ids
    deployment.ids = ids
    pages = sign_in(deployment.unit, hub.run("sudo cat /etc/arud-hub/first-password"))
    assert "marsh-01" in deployment.unit.run(f"{pages}/api/units")
    assert hub.run("getent passwd arud-hub | cut -d: -f6") == "/var/lib/arud-hub"
    assert "before-upgrade" in hub.run("sudo ls /var/backups/arud-hub")
    assert (hub.root / "etc/nginx/sites-enabled/with-arud-hub").exists() == deployment.is_plain


def test_its_certificate_then_renews_and_old_unit_trusts_each(deployment):
    for _ in range(2):
        before = get_served_certificate(deployment.hub, 8883)
        renew_certificates(deployment.hub)
        after = get_served_certificate(deployment.hub, 8883)
        assert (
            "Pebble" in after
            and after != before
            and after == get_served_certificate(deployment.hub, 443)
        )
        deployment.unit.run("sudo arud check --only broker")
    deployment.hub.run("sudo systemctl restart mosquitto")
    assert_new_call_is_delivered(deployment)


def test_unit_is_upgraded_with_its_backlog(deployment):
    hub, unit = deployment.hub, deployment.unit
    hub.run("sudo systemctl stop mosquitto")
    play_thrush_call(unit)
    settings, before = unit.run("sudo cat /etc/arud/arud.yaml"), get_unit_status(unit)
    unit.run(f"sudo {NEW}/deploy/install.sh")
    assert unit.run("sudo cat /etc/arud/arud.yaml") == settings
    assert get_unit_status(unit)["model"].startswith(before["model"])
    hub.run("sudo systemctl start mosquitto")
    deployment.ids = wait_for_call_ids(hub, len(deployment.ids) + 1)
    assert_new_call_is_delivered(deployment)
    on_the_card = unit.run("sudo arud export /var/lib/arud")
    assert set(re.findall(r"\b[0-9a-f]{12}-\d+", on_the_card)) == deployment.ids


def test_login_made_by_hand_is_retired_and_restored(deployment):
    hub, check = deployment.hub, "sudo arud check --only broker"
    hub.run("sudo arud hub unit retire marsh-01")
    deployment.unit.wait_until(f"{check} | grep 'Not authorized'", timeout_s=20)
    hub.run("sudo mosquitto_passwd -b /etc/mosquitto/passwords marsh-02 by-hand-too")
    hub.run("sudo arud hub unit restore marsh-01")
    deployment.unit.wait_until(check, timeout_s=20)
    hub.run("sudo grep -q ^marsh-02: /etc/mosquitto/passwords")


def test_old_unit_takes_file_and_new_models(deployment):
    hub, unit = deployment.hub, deployment.unit
    hub.run("sudo arud hub add-unit marsh-01 --replace --site Marsh --location 42.99,-76.77")
    unit.run("cat >file.yaml", text=hub.run("cat arud-marsh-01.yaml"))
    assert "reaches its hub" in unit.run(f"sudo {NEW}/deploy/install.sh --new-model file.yaml")
    assert "nighthawk" in get_unit_status(unit)["model"]
    assert_new_call_is_delivered(deployment)
    assert_nothing_failed(hub)


def test_new_server_takes_its_place(deployment, create_machine, shared):
    newest = deployment.hub.run("sudo /opt/arud-hub/tools/backup")
    (shared / "backup.tar.gz").write_bytes((deployment.hub.root / newest[1:]).read_bytes())
    root = (deployment.unit.root / "usr/local/share/ca-certificates/pebble.crt").read_text()
    hub = deployment.hub = create_machine("hub")
    hub.write("usr/local/share/ca-certificates/pebble.crt", root)
    hub.run("sudo update-ca-certificates")
    hub.run(f"sudo {NEW}/deploy/install-hub.sh --restore /srv/shared/backup.tar.gz; {APT} curl")
    assert "Pebble" in get_served_certificate(hub, 8883)
    assert_new_call_is_delivered(deployment)
