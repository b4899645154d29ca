"""A hub and a unit of commit 777172b are upgraded to Python 3.14. The tests run in order."""

from types import SimpleNamespace

import pytest
from machines import NAME
from steps import (
    APT,
    NEW,
    PREVIOUS,
    add_virtual_microphone,
    assert_nothing_failed,
    get_unit_status,
    play_thrush_call,
    sign_in,
    wait_for_calls,
)

EXPORT_RECORDS = "sudo arud export /var/lib/arud"
MODEL_CHECKSUMS = (
    "find /opt/arud/current/{lib/python3*/site-packages/arud*,share/arud} -type f "
    r"-regex '.*/\(shipped\|arud_models\|share/arud\)/[^/]*\.\(tflite\|json\|npz\)' "
    "-execdir sha256sum {} + | sort"
)


@pytest.fixture(scope="module")
def deployment(create_machine):
    hub, unit = create_machine("hub"), create_machine("unit")
    hub.run(f"sudo {PREVIOUS}/deploy/install-hub.sh {NAME}")
    hub.run("sudo arud hub add-unit marsh-01 --site Marsh --location 42.99,-76.77")
    add_virtual_microphone(unit)
    # That installer reloads the broker, which corrupts it on Debian 13; see hub/reload-broker.
    hub.run("sudo systemctl restart mosquitto")
    unit.run("cat >unit.yaml", text=hub.run("cat arud-marsh-01.yaml"))
    unit.run(f"sudo {PREVIOUS}/deploy/install.sh unit.yaml; {APT} curl")
    unit.run("cat >authority.pem", text=hub.run("sudo cat /etc/arud-hub/authority.pem"))
    password = hub.run("sudo cat /etc/arud-hub/first-password")
    pages = sign_in(unit, password, "--cacert authority.pem")
    unit.wait_until(f"{pages}/api/units | grep marsh-01")
    hub.run("sudo arud hub tune marsh-01 schedule=always")
    # Makes the installed card differ from the new release's, so that a replacement would show.
    unit.run("echo | sudo tee -a /opt/arud/current/lib/*/*/arud/models/shipped/default.json")
    deployment = SimpleNamespace(hub=hub, unit=unit, pages=pages, call_ids=set())
    assert_new_call_is_delivered(deployment)
    return deployment


def assert_new_call_is_delivered(deployment):
    """Also asserts that the hub still has every earlier call."""
    play_thrush_call(deployment.unit)
    line_count = len(deployment.call_ids) + 1  # with the header
    deployment.unit.wait_until(f"(($({EXPORT_RECORDS} | wc -l) > {line_count}))", timeout_s=60)
    rows = wait_for_calls(deployment.unit, deployment.pages, line_count)
    call_ids = {row.partition(",")[0] for row in rows}
    assert call_ids > deployment.call_ids
    deployment.call_ids = call_ids


def read_installation(unit):
    files = "/etc/arud/arud.yaml /etc/systemd/system/arud{,-setup}.service"
    return unit.run(f"sudo cat {files}; readlink /opt/arud/current; ls /opt/arud")


def run_broken_installer(machine, damage_command, installer):
    machine.run(f"rm -rf broken; cp -r {NEW} broken; cd broken; {damage_command}")
    result = machine.try_run(f"sudo broken/deploy/{installer}")
    assert result.returncode, result.stdout
    return result.stdout


def get_service_python(machine, service):
    return machine.run(f"sudo readlink /proc/$(systemctl show --value -p MainPID {service})/exe")


def test_failed_python_download_leaves_unit_running(deployment):
    unit = deployment.unit
    installation, pid = read_installation(unit), unit.run("systemctl show -p MainPID arud")
    output = run_broken_installer(unit, "echo 3.99 >.python-version", "install.sh")
    assert "Python 3.99 could not be downloaded" in output
    assert read_installation(unit) == installation
    assert unit.run("systemctl show -p MainPID arud") == pid


@pytest.mark.parametrize("failing_line", ["service.notify_ready()", "daemon.run(on_progress)"])
def test_unit_release_that_fails_as_service_is_rolled_back(deployment, failing_line):
    installation = read_installation(deployment.unit)
    damage_command = f"sed -i 's/{failing_line}/1 \\/ 0/' arud/cli/run.py"
    output = run_broken_installer(deployment.unit, damage_command, "install.sh")
    assert "ZeroDivisionError" in output
    assert "previous release is running again" in output
    assert read_installation(deployment.unit) == installation
    assert_new_call_is_delivered(deployment)


def test_hub_release_that_fails_as_service_is_rolled_back(deployment):
    damage_command = "sed -i 's/hub.yaml/none.yaml/' deploy/arud-hub.service"
    assert "started again" in run_broken_installer(deployment.hub, damage_command, "install-hub.sh")
    assert get_service_python(deployment.hub, "arud-hub").startswith("/usr/bin/")
    password = deployment.hub.run("sudo cat /etc/arud-hub/first-password")
    deployment.unit.wait_until(f"{deployment.pages}/sign-in")
    sign_in(deployment.unit, password, "--cacert authority.pem")  # a restore ends every session
    assert_new_call_is_delivered(deployment)


def test_upgraded_hub_keeps_its_settings_and_calls(deployment):
    hub = deployment.hub
    settings = hub.run("sudo cat /etc/arud-hub/hub.yaml")
    hub.run(f"sudo {NEW}/deploy/install-hub.sh")
    assert hub.run("sudo cat /etc/arud-hub/hub.yaml") == settings
    assert get_service_python(hub, "arud-hub").startswith("/opt/arud-hub-releases/")
    assert_new_call_is_delivered(deployment)
    assert_nothing_failed(hub)


def test_upgraded_unit_keeps_its_settings_records_and_models(deployment):
    unit = deployment.unit
    settings, checksums = unit.run("sudo cat /etc/arud/arud.yaml"), unit.run(MODEL_CHECKSUMS)
    unit.wait_until(f"! {EXPORT_RECORDS} | grep ,gone")  # until the last clip has been written
    model_id, records = get_unit_status(unit)["model"], unit.run(EXPORT_RECORDS)
    assert all(name in checksums for name in ("default.json", "nighthawk.tflite", "yamnet.tflite"))

    unit.run(f"sudo {NEW}/deploy/install.sh")

    python = get_service_python(unit, "arud")
    assert python.startswith("/opt/arud/") and python.endswith("/python3.14")
    assert unit.run("sudo cat /etc/arud/arud.yaml") == settings
    assert unit.run(MODEL_CHECKSUMS) == checksums
    assert get_unit_status(unit)["model"] == model_id
    assert unit.run(EXPORT_RECORDS) == records
    assert len(unit.run("ls -d /opt/arud/release-*").split()) == 1
    assert_new_call_is_delivered(deployment)
