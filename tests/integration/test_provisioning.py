"""A generated configuration file connects a real unit to a real broker and hub."""

import yaml

from arud.unit.config.settings import load_config
from tests.support.services import create_certificate, run_arud, wait_until


def test_config_file_connects_unit_over_tls(
    tmp_path, monkeypatch, mosquitto, create_hub, unit, night_file
):
    monkeypatch.chdir(tmp_path)
    certificate_path, key_path = create_certificate(tmp_path, "broker")
    logins_path = tmp_path / "logins"
    hub_config = {
        "mqtt": {"url": f"mqtt://127.0.0.1:{mosquitto.open_port}"},
        "units": {
            "broker_url": f"mqtts://127.0.0.1:{mosquitto.port}",
            "logins_file": logins_path.name,
            "authority_file": certificate_path.name,
        },
    }
    (tmp_path / "hub.yaml").write_text(yaml.safe_dump(hub_config))
    site_options = ("--site", "Montezuma Marsh", "--location", "42.48,-76.45")
    result = run_arud("hub", "add-unit", "marsh-01", *site_options, "-c", "hub.yaml")
    assert "America/New_York" in result.stdout
    assert "Wrote arud-marsh-01.yaml" in result.stdout

    config_path = tmp_path / "arud-marsh-01.yaml"
    assert config_path.stat().st_mode & 0o777 == 0o600
    assert logins_path.stat().st_mode & 0o777 == 0o600
    password = load_config(config_path).mqtt.password.get_secret_value()
    assert len(password) == 32
    assert password not in result.stdout
    for stored_path in (*tmp_path.glob("arud-hub.db*"), logins_path):
        assert password.encode() not in stored_path.read_bytes()

    mosquitto.start(f"certfile {certificate_path}\nkeyfile {key_path}\npassword_file {logins_path}")
    hub = create_hub("-c", "hub.yaml").start()
    hub.read_printed_settings()
    assert "waiting" in hub.get("/fleet")
    assert "not heard from it yet" in hub.get("/fleet/marsh-01")

    unit.config.write_text(f"{config_path.read_text()}state_dir: {unit.state_dir}\n")
    assert unit.replay(night_file).returncode == 0
    calls = wait_until(lambda: hub.get_rows("/api/detections.csv?source=replay"))
    assert {call["site"] for call in calls} == {"Montezuma Marsh"}
    assert "Checklist" in hub.get("/fleet/marsh-01")
    assert "Not heard from" not in hub.get("/fleet")
