"""`arud run` as a real process: its journals, its settings fallback and its supervision."""

import os
import re
import socket
import subprocess
import sys

import pytest

from tests.support.fake_unit import FakeAudioSource, read_journal_messages
from tests.support.paths import CHECKOUT_DIRECTORY
from tests.support.services import ARUD_COMMAND, kill_process, run_arud, wait_until


@pytest.fixture
def service_env(unit):
    """The environment that systemd gives the service."""
    return os.environ | {"STATE_DIRECTORY": str(unit.config.parent)}


def test_replay_and_live_records_never_share_journal(unit, night, night_file):
    assert unit.configure().replay(night_file).returncode == 0
    FakeAudioSource(night, 30).run_daemon(unit.state_dir)
    digests = read_journal_messages(unit.state_dir, "digest")
    assert [digest["source"] for digest in digests] == ["replay", "live"]
    assert digests[0]["journal"] != digests[1]["journal"]
    result = unit.replay(night_file)
    assert result.returncode == 1
    assert "holds a live unit's records" in result.stderr


def test_service_falls_back_when_file_is_invalid(unit, night_file, service_env):
    unit.configure(detector={"threshold": 0.7}).start("--replay", night_file, env=service_env)
    settings_id = unit.get_status()["settings"]
    unit.stop()
    unit.configure(detector={"threshold": 70})
    assert unit.replay(night_file).returncode == 1  # outside systemd there is no fallback
    status = unit.start("--replay", night_file, env=service_env).get_status()
    assert status["settings"] == settings_id
    assert "detector.threshold" in status["problems"]["config"]


def test_service_falls_back_when_model_is_missing(unit, night_file, service_env):
    unit.configure().start("--replay", night_file, env=service_env).stop()
    valid_text = unit.config.read_text()
    unit.configure(detector={"model": "defualt"}).start("--replay", night_file, env=service_env)
    assert "defualt" in unit.get_status()["problems"]["config"]
    unit.stop()
    assert unit.config.with_name("last-good.yaml").read_text() == valid_text


def test_test_mode_ends_when_client_is_killed(unit, night_file):
    unit.configure().start("--replay", *[night_file] * 9)
    client = subprocess.Popen([*ARUD_COMMAND, "test", "-c", unit.config], stdout=subprocess.DEVNULL)
    unit.wait_for_health("test")
    kill_process(client)
    unit.wait_for_health("listening")


def test_restarts_in_place_when_over_memory_limit(unit):
    script = f"""
import os, sys
from arud.cli.main import main
from arud.unit.system import service
if not os.path.exists("{unit.state_dir}"):  # only before the restart
    service.MEMORY_LIMIT_MB, service.MEMORY_GRACE_PERIOD_S = 10, 0
sys.exit(main(["run", "-c", "{unit.config}"]))"""
    unit.configure(audio={"device": "none such"})
    with unit.log_path.open("w") as log:
        unit.process = subprocess.Popen([sys.executable, "-c", script], stderr=log)
    wait_until(lambda: unit.log_path.read_text().count("state: starting") == 2)
    wait_until(unit.get_status)
    assert "exceeds the limit of 10 MB; restarting" in unit.log_path.read_text()
    unit.stop()


def test_rejects_second_unit_with_same_state_dir(unit):
    unit.configure().start()
    assert "another arud is running" in run_arud("run", "-c", unit.config).stderr


def test_notifies_systemd_of_readiness_and_progress(unit, tmp_path):
    socket_path = str(tmp_path / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
        notify_socket.bind(socket_path)
        notify_socket.settimeout(20)
        unit.configure().start(env=os.environ | {"NOTIFY_SOCKET": socket_path})
        assert notify_socket.recv(99) == b"READY=1"
        assert notify_socket.recv(99) == b"WATCHDOG=1"


@pytest.mark.parametrize("name", ["arud.service", "arud-hub.service"])
def test_systemd_unit_is_valid_and_hardened(tmp_path, name):
    text = (CHECKOUT_DIRECTORY / "deploy" / name).read_text()
    (tmp_path / name).write_text(re.sub(r"/opt/\S+", "/bin/true", text))
    for arguments in ("verify --recursive-errors=no", "security --offline=true --threshold=25"):
        subprocess.run(["systemd-analyze", *arguments.split(), tmp_path / name], check=True)
