"""`arud setup`: installing a unit file that is given by name or left on the boot partition."""

import os
from pathlib import Path

import pytest

from arud.cli.main import main
from arud.domain.locations import Coordinates
from arud.hub.provisioning.config_file import NewUnit, RemotePermissions, render_config_file
from arud.unit.config.settings import load_config
from tests.support.paths import CHECKOUT_DIRECTORY
from tests.support.services import create_certificate

PASSWORD = "0123456789abcdef"
LOCAL_SETTINGS = """
unit: old-name
site: Old Place
location: {latitude: 10, longitude: 10}
state_dir: state
schedule: {start: 20:00, end: 06:00, zone: UTC}
audio: {device: "007", channel: 1}
detector: {ignore_hz: [[2600, 3200]], treshold: 0.5}
clips: {keep: false, screen_speech: false, quota_mb: 2000}
remote: {tune: true, clips_mb_per_day: 50}
mqtt: {url: "mqtts://old.example.org", username: old, password_file: password, batch_s: 60}
"""


@pytest.fixture(scope="module")
def render_unit_file(tmp_path_factory):
    """A function that returns the text of a unit file, as the hub writes it."""
    certificate_path, _ = create_certificate(tmp_path_factory.mktemp("tls"), "hub")

    def render_text(name="marsh-01", **permissions):
        mqtt = {
            "url": "mqtts://hub.example.org",
            "username": name,
            "password": PASSWORD,
            "authority": certificate_path.read_text(),
        }
        unit = NewUnit(
            name, "Étang: no 1", Coordinates(42.99, -76.77), RemotePermissions(**permissions)
        )
        return render_config_file(unit, mqtt)

    return render_text


@pytest.fixture(scope="module")
def unit_file_text(render_unit_file):
    return render_unit_file()


@pytest.fixture
def config_path(tmp_path):
    """The settings of a newly installed unit."""
    (tmp_path / "etc").mkdir()
    path = tmp_path / "etc/arud.yaml"
    path.write_bytes((CHECKOUT_DIRECTORY / "config/arud.yaml").read_bytes())
    return path


@pytest.fixture
def boot(tmp_path, monkeypatch):
    """A boot partition that contains only unrelated files."""
    monkeypatch.setattr(os, "sync", lambda: None)  # it would flush every other test's files too
    directory = tmp_path / "boot"
    (directory / "overlays").mkdir(parents=True)
    (directory / "config.txt").write_text("dtparam=audio=on\n")
    (directory / "network.yaml").write_text("version: 2\n")
    return directory


def run_setup(source_path, config_path):
    return main(["setup", str(source_path), "-c", str(config_path)])


def list_added_files(boot):
    return {path.name for path in boot.iterdir()} - {"overlays", "config.txt", "network.yaml"}


def read_report(boot):
    report = (boot / "arud-setup.txt").read_text()
    assert PASSWORD not in report
    return report


def test_installs_file_verbatim_with_one_backup(unit_file_text, config_path, boot):
    original_text = config_path.read_text()
    unit_file = boot / "given.yaml"
    unit_file.write_text(unit_file_text)
    for _ in range(2):
        assert run_setup(unit_file, config_path) == 0
        assert config_path.read_text() == unit_file.read_text() == unit_file_text
        backups = [path.read_text() for path in config_path.parent.glob("earlier/*")]
        assert backups == [original_text]
    assert config_path.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("clips_mb", [0, 3])
def test_preserves_local_settings_that_file_omits(
    render_unit_file, config_path, boot, capsys, clips_mb
):
    config_path.write_text(LOCAL_SETTINGS)
    unit_file = boot / "given.yaml"
    unit_file.write_text(render_unit_file(clips_mb_per_day=clips_mb, accepts_tuning=False))
    assert run_setup(unit_file, config_path) == 0

    config, file_config = load_config(config_path), load_config(unit_file)
    for key in ("unit", "site", "location", "remote"):
        assert getattr(config, key) == getattr(file_config, key)
    assert config.mqtt == file_config.mqtt.model_copy(update={"batch_s": 60})
    assert config.audio.device == "007"
    assert config.schedule.start.hour == 20
    assert config.detector.ignore_hz == [(2600, 3200)]
    assert config.state_dir == config_path.parent / "state"
    assert config.clips.quota_mb == 2000
    assert bool(config.clips.keep) == config.clips.screen_speech == bool(clips_mb)
    assert "keeps its own state_dir, schedule, audio.device," in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("arud-marsh-01.yaml", "utf-8"),
        ("arud-marsh-01 (1).yaml", "utf-8-sig"),
        ("ARUD-MARSH-01.YAML.txt", "utf-16"),
        ("from Ann", "utf-16"),
    ],
)
def test_installs_and_erases_boot_file(unit_file_text, config_path, boot, name, encoding):
    (boot / name).write_text(unit_file_text, encoding, newline="\r\n")
    (boot / f"._{name}").write_bytes(b"\0\5\26\7Mac OS X")
    hard_link = boot.parent / "hard-link"
    os.link(boot / name, hard_link)
    assert run_setup(boot, config_path) == 0
    assert load_config(config_path).site == "Étang: no 1"
    assert list_added_files(boot) == {"arud-setup.txt"}
    assert set(hard_link.read_bytes()) == {0}
    assert f"Took {name}.\n\nThis unit is marsh-01, at Étang: no 1" in read_report(boot)


@pytest.mark.slow
def test_rejects_file_truncated_at_any_line(unit_file_text, config_path, boot):
    config_path.write_text(LOCAL_SETTINGS)
    lines = unit_file_text.splitlines(keepends=True)
    for line_count in range(len(lines)):
        if line_count and PASSWORD in lines[line_count - 1]:
            continue  # a complete file can end here too
        (boot / "arud-marsh-01.yaml").write_text("".join(lines[:line_count]))
        assert run_setup(boot, config_path) == 1
        assert config_path.read_text() == LOCAL_SETTINGS


@pytest.mark.parametrize(
    ("corrupt_text", "expected_reason"),
    [
        (lambda text: text.replace("site:", "sight:"), "sight: unknown key"),
        (lambda text: text.replace("  username", "\tusername"), "not tabs"),
        (lambda text: text + "  key_file: no.key\n  cert_file: no.pem\n", "cannot read"),
        (lambda text: "database: hub.db\n", "has no `unit:`"),
    ],
)
def test_explains_and_moves_invalid_file(
    unit_file_text, config_path, boot, corrupt_text, expected_reason
):
    config_path.write_text(LOCAL_SETTINGS)
    invalid_text = corrupt_text(unit_file_text)
    (boot / "arud-marsh-01.yaml").write_text(invalid_text)
    assert run_setup(boot, config_path) == 1
    assert config_path.read_text() == LOCAL_SETTINGS
    assert list_added_files(boot) == {"arud-setup.txt"}
    assert read_report(boot).startswith("Refused arud-marsh-01.yaml")
    assert expected_reason in read_report(boot)
    assert (config_path.parent / "refused/arud-1.yaml").read_text() == invalid_text


@pytest.mark.parametrize("second_file", ["equivalent", "invalid"])
def test_accepts_two_files_that_do_not_conflict(unit_file_text, config_path, boot, second_file):
    texts = {"equivalent": unit_file_text + "\n", "invalid": ""}
    (boot / "arud-marsh-01.yaml").write_text(unit_file_text)
    (boot / "arud-marsh-01 (1).yaml").write_text(texts[second_file])
    assert run_setup(boot, config_path) == 0
    assert load_config(config_path).unit == "marsh-01"
    assert "differ" not in read_report(boot)
    assert list_added_files(boot) == {"arud-setup.txt"}


def test_rejects_two_conflicting_files(render_unit_file, config_path, boot):
    original_text = config_path.read_text()
    (boot / "arud-marsh-01.yaml").write_text(render_unit_file())
    (boot / "arud-marsh-01 (1).yaml").write_text(render_unit_file("wood-02"))
    assert run_setup(boot, config_path) == 1
    assert config_path.read_text() == original_text
    assert "differ" in read_report(boot)
    assert list_added_files(boot) == {"arud-setup.txt"}


def test_recognizes_renamed_and_truncated_file(unit_file_text, config_path, boot):
    (boot / "marsh.txt").write_text(unit_file_text[:200])
    assert run_setup(boot, config_path) == 1
    assert read_report(boot).startswith("Refused marsh.txt")


def test_ignores_boot_file_that_config_links_to(unit_file_text, config_path, boot):
    (boot / "arud.yaml").write_text(unit_file_text)
    config_path.unlink()
    config_path.symlink_to(boot / "arud.yaml")
    run_setup(boot, config_path)
    assert list_added_files(boot) == {"arud.yaml"}
    assert config_path.read_text() == unit_file_text


def test_leaves_boot_file_when_disk_is_full(unit_file_text, config_path, boot, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    original_text = config_path.read_text()
    (boot / "arud-marsh-01.yaml").write_text(unit_file_text)
    monkeypatch.setattr(Path, "write_bytes", raise_disk_full)
    assert run_setup(boot, config_path) == 1
    assert (boot / "arud-marsh-01.yaml").read_text() == unit_file_text
    assert config_path.read_text() == original_text
    assert "No space left" in read_report(boot)
