"""The board's temperature, supply voltage and identity."""

import pytest

from arud.config import validate_config
from arud.unit.config.settings import Config
from arud.unit.system import board
from tests.support.fake_unit import run_stub_unit

ALARM_PATH = "class/hwmon/hwmon1/in0_lcrit_alarm"


@pytest.fixture
def pi_sysfs(tmp_path):
    """The parts of a Raspberry Pi's /sys that a unit reads."""
    root = tmp_path / "sys"
    contents = {
        "class/thermal/thermal_zone0/temp": "48312",
        "class/hwmon/hwmon1/name": "rpi_volt",
        ALARM_PATH: "0",
    }
    for name, text in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return root


def test_reads_pi_temperature_and_voltage(pi_sysfs):
    assert board.read_temperature_c(pi_sysfs) == 48.3
    assert board.VoltageMonitor(pi_sysfs).poll_under_voltage(0) is False


def test_other_boards_report_neither(tmp_path):
    assert board.read_temperature_c(tmp_path) is None
    assert board.VoltageMonitor(tmp_path).poll_under_voltage(0) is None


def test_brief_under_voltage_is_reported_for_one_day(tmp_path, pi_sysfs, monkeypatch):
    monitor = board.VoltageMonitor(pi_sysfs)
    monkeypatch.setattr(board, "VoltageMonitor", lambda: monitor)
    reported_values = []

    def record_status(source):
        reported_values.append(source.daemon.reporter.build_status().under_voltage)

    events = {
        4: record_status,
        5: lambda _: (pi_sysfs / ALARM_PATH).write_text("1\n"),
        7: lambda _: (pi_sysfs / ALARM_PATH).write_text("0\n"),
        20: record_status,
    }
    run_stub_unit(tmp_path / "state", 21, events)
    assert reported_values == [False, True]
    assert monitor.poll_under_voltage(86_000) is True
    assert monitor.poll_under_voltage(87_000) is False


def test_default_name_in_container_depends_only_on_volume(tmp_path, monkeypatch):
    def get_default_name(volume, host_name):
        monkeypatch.setattr(board, "read_serial", lambda: host_name)
        return validate_config(Config, {"state_dir": tmp_path / volume}, "test").unit

    monkeypatch.setattr(board, "_CONTAINER_FLAGS", (tmp_path,))
    name = get_default_name("one", b"pi")
    assert get_default_name("one", b"recreated") == name
    assert get_default_name("two", b"pi") != name
