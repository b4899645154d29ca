"""Provisioning a unit by command and by form: its configuration file and its broker login."""

import base64
import re

import pytest
import yaml

from arud.cli.main import main
from arud.hub.config import HubConfig
from arud.hub.web.app import create_app
from arud.unit.config.settings import load_config
from tests.support.hub_harness import SimulatedUnit, create_owner_client
from tests.support.services import create_certificate

pytestmark = pytest.mark.slow

SITE_OPTIONS = ("--site", "Montezuma Marsh", "--location", "42.48,-76.45")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_hub_command(harness, tmp_path):
    """A function that runs `arud hub` on a hub that manages its broker's logins."""
    units = {"broker_url": "mqtts://hub.example.org", "logins_file": str(tmp_path / "logins")}
    config = {"database": harness.database, "units": units}
    (tmp_path / "hub.yaml").write_text(yaml.safe_dump(config))
    harness.web = create_owner_client(create_app(harness.engine, HubConfig(units=units)))
    return lambda *arguments: main(["hub", *arguments, "-c", "hub.yaml"])


def read_logins(directory):
    return dict(line.split(":") for line in (directory / "logins").read_text().splitlines())


def test_defaults_to_embedded_broker(tmp_path, capsys):
    assert main(["hub", "add-unit", "marsh-01", *SITE_OPTIONS]) == 0
    assert "works only on this machine" in capsys.readouterr().out
    mqtt = load_config(tmp_path / "arud-marsh-01.yaml").mqtt
    assert (mqtt.url, mqtt.protocol) == ("mqtt://127.0.0.1:1883", "3.1.1")


@pytest.mark.parametrize("site", ['Bob\'s "Point": #1, {north}', "007", "null", "Öland \\ 🐦"])
def test_names_and_permissions_round_trip_through_yaml(tmp_path, site):
    options = ("--site", site, "--location", "-33.9,0.00001", "--no-clips", "--no-tuning")
    assert main(["hub", "add-unit", "007", *options, "-o", "."]) == 0
    assert main(["hub", "add-unit", "no", "--site", site.upper(), "-o", "other.yaml"]) == 0
    restricted = load_config(tmp_path / "arud-007.yaml")
    default = load_config(tmp_path / "other.yaml")
    assert (restricted.unit, restricted.mqtt.username, default.unit) == ("007", "007", "no")
    assert restricted.site == default.site == site
    for config in (restricted, default):
        assert (config.location.latitude, config.location.longitude) == (-33.9, 0.00001)
    assert (restricted.remote.clips_mb_per_day, restricted.remote.tune) == (0, False)
    assert (default.remote.clips_mb_per_day, default.remote.tune) == (3, True)


def test_rejected_command_changes_nothing(run_hub_command, tmp_path, capsys):
    assert run_hub_command("add-unit", "marsh-01", *SITE_OPTIONS) == 0
    (tmp_path / "arud-taken.yaml").touch()
    initial_logins = read_logins(tmp_path)
    initial_files = sorted(tmp_path.glob("*.yaml"))
    for arguments, expected_error in (
        (("marsh-01", *SITE_OPTIONS), "already"),
        (("Marsh-01", *SITE_OPTIONS, "--replace"), "spell it so"),
        (("marsh 02", *SITE_OPTIONS), "no spaces"),
        (("a:b\nhub", *SITE_OPTIONS), "no spaces"),
        (("../up", *SITE_OPTIONS), "no spaces"),
        (("hub", *SITE_OPTIONS), "keeps the name"),
        (("marsh-02", *SITE_OPTIONS, "--replace"), "no file to replace"),
        (("marsh-02", "--site", "Ridge"), "give its location"),
        (("marsh-02", "--site", "Ridge", "--location", "142,1"), "not a latitude"),
        (("taken", *SITE_OPTIONS), "exists already"),
        (("marsh-02", *SITE_OPTIONS, "-o", "nowhere/file.yaml"), "cannot write"),
    ):
        assert run_hub_command("add-unit", *arguments) == 1, arguments
        assert expected_error in capsys.readouterr().err
    assert read_logins(tmp_path) == initial_logins
    assert sorted(tmp_path.glob("*.yaml")) == initial_files
    assert run_hub_command("add-unit", "marsh-02", *SITE_OPTIONS) == 0


@pytest.mark.parametrize(
    ("units", "expected_error"),
    [
        ({"broker_url": "mqtt://hub.example.org"}, "in the clear"),
        ({"broker_url": "mqtts://hub.example.org", "authority_file": "hub.key"}, "private key"),
        ({"broker_url": "mqtts://hub.example.org", "logins_file": "no/logins"}, "logins_file"),
    ],
)
def test_writes_no_file_for_insecure_or_invalid_settings(tmp_path, capsys, units, expected_error):
    create_certificate(tmp_path, "hub")
    (tmp_path / "hub.yaml").write_text(yaml.safe_dump({"units": units}))
    assert main(["hub", "add-unit", "marsh-01", *SITE_OPTIONS, "-c", "hub.yaml"]) == 1
    assert expected_error in capsys.readouterr().err
    assert not list(tmp_path.glob("*arud-marsh*"))


@pytest.mark.parametrize(
    ("site", "location", "expected_texts"),
    [
        ("Ridge", "42.48,76.45", ["Asia/Bishkek", "needs a minus sign"]),
        ("Ridge", "42.4801,-76.45", ["Montezuma Marsh is within 200 m"]),
        ("montezuma marsh", "42.58,-76.45", ["11.1 km from there"]),
    ],
)
def test_warns_about_implausible_location(capsys, site, location, expected_texts):
    main(["hub", "add-unit", "marsh-01", *SITE_OPTIONS])
    assert main(["hub", "add-unit", "ridge", "--site", site, "--location", location]) == 0
    output = capsys.readouterr().out
    for text in expected_texts:
        assert text in output


def test_retiring_revokes_generated_and_manual_logins(run_hub_command, harness, tmp_path, capsys):
    harness.ingest(SimulatedUnit("manual").build_status(), SimulatedUnit("reader").build_status())
    run_hub_command("add-unit", "marsh-01", *SITE_OPTIONS)
    initial_logins = read_logins(tmp_path)

    for name in ("marsh-01", "reader"):
        assert run_hub_command("unit", "retire", name) == 0
    assert capsys.readouterr().out.count("login is revoked") == 1
    assert harness.web.post("/fleet/manual", data={"retire": ""}).status_code == 303
    assert read_logins(tmp_path) == {"manual": "retired", "marsh-01": "retired"}
    assert "Not heard from" not in harness.web.get("/fleet").text

    for name in ("marsh-01", "manual"):
        run_hub_command("unit", "restore", name)
    assert read_logins(tmp_path) == initial_logins

    run_hub_command("unit", "retire", "marsh-01")
    assert run_hub_command("add-unit", "marsh-01", *SITE_OPTIONS, "--replace") == 0
    assert read_logins(tmp_path)["marsh-01"] not in ("retired", initial_logins["marsh-01"])


def test_replacement_keeps_permissions_unless_overridden(run_hub_command, harness, tmp_path):
    def provision_unit(name, *options):
        """Return the clip quota and the tuning permission in the generated file."""
        assert run_hub_command("add-unit", name, *SITE_OPTIONS, *options) == 0
        remote = load_config(tmp_path / f"arud-{name}.yaml").remote
        return remote.clips_mb_per_day, remote.tune

    assert provision_unit("yard", "--no-clips") == (0, True)
    assert provision_unit("yard", "--replace") == (0, True)
    form = harness.web.get("/add-unit?name=yard&replace=").text
    assert 'name="clips">' in form
    assert 'name="tuning" checked>' in form

    harness.ingest(SimulatedUnit("old").build_status())
    assert provision_unit("old", "--replace") == (0, False)
    assert provision_unit("old", "--replace", "--tuning", "--clips-mb-per-day", "10") == (10, True)


@pytest.mark.usefixtures("run_hub_command")
def test_form_generates_config_file(harness, tmp_path):
    assert 'href="/add-unit"' in harness.web.get("/fleet").text
    form = {"name": "marsh-01", "site": "<b>Marsh", "location": "42°28'48\"N 76°27'W", "clips": ""}
    response = harness.web.post("/add-unit", data=form)
    assert response.cache_control.no_store
    assert "<b>Marsh" not in response.text

    config_path = tmp_path / "downloaded.yaml"
    config_path.write_bytes(base64.b64decode(re.search('base64,(.*?)"', response.text)[1]))
    config = load_config(config_path)
    assert config.site == "<b>Marsh"
    assert (config.remote.clips_mb_per_day, config.remote.tune) == (3, False)
    assert (config.location.latitude, config.location.longitude) == pytest.approx((42.48, -76.45))
    assert "marsh-01" in read_logins(tmp_path)

    duplicate_response = harness.web.post("/add-unit", data=form)
    assert duplicate_response.status_code == 400
    assert 'value="marsh-01"' in duplicate_response.text
