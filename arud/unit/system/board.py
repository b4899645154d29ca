"""Reads the board's identity, temperature and supply voltage, where it reports them."""

import math
import re
import secrets
import socket
from contextlib import suppress
from pathlib import Path

from arud.domain.time import DAY_S
from arud.fileio import replace_atomically

_SYSFS_ROOT = Path("/sys")
_SERIAL_PATHS = (Path("/proc/device-tree/serial-number"), Path("/etc/machine-id"))
_CONTAINER_FLAGS = (Path("/.dockerenv"), Path("/run/.containerenv"))
_ALARM_SEARCH_INTERVAL_S = 60


def read_serial() -> bytes:
    """Return the board's serial number, or else the machine id, or else the host name.

    The serial number is preferred because cloned SD cards share the other two.
    """
    for path in _SERIAL_PATHS:
        if path.exists() and (serial := path.read_bytes().strip(b"\0\n")):
            return serial
    return socket.gethostname().encode()


def read_identity(state_dir: Path) -> bytes:
    """Return bytes that are unique to this unit and stable across restarts."""
    if any(path.exists() for path in _CONTAINER_FLAGS):
        with suppress(OSError):
            return _read_container_identity(state_dir)
    return read_serial()


def _read_container_identity(state_dir: Path) -> bytes:
    """Return a random token that is stored in `state_dir`, followed by the CPU's serial number.

    A container hides the board's serial number, takes its machine id from its image, and gets a
    new host name at each start. Only its volume is its own. On a Raspberry Pi, the CPU's serial
    number still distinguishes two copies of that volume.
    """
    token_path = state_dir / "identity"
    if not token_path.exists():
        state_dir.mkdir(parents=True, exist_ok=True)
        with replace_atomically(token_path, durable=True) as temporary_path:
            temporary_path.write_text(secrets.token_hex(8))
            temporary_path.chmod(0o644)
    cpu_serials = re.findall(rb"(?m)^Serial\s*: (\w+)", Path("/proc/cpuinfo").read_bytes())
    return b"".join([token_path.read_bytes(), *cpu_serials])


def read_temperature_c(sysfs_root: Path = _SYSFS_ROOT) -> float | None:
    """Return the CPU temperature, or None if the board does not report it."""
    try:
        millidegrees = int((sysfs_root / "class/thermal/thermal_zone0/temp").read_text())
    except OSError, ValueError:
        return None
    return round(millidegrees / 1000, 1)


class VoltageMonitor:
    """Latches a Raspberry Pi's under-voltage alarm for a day, since the alarm clears within 2 s."""

    def __init__(self, sysfs_root: Path = _SYSFS_ROOT) -> None:
        self._sysfs_root = sysfs_root
        self._alarm_path: Path | None = None
        self._next_search_s = -math.inf
        self._last_alarm_s = -math.inf

    def poll_under_voltage(self, now_s: float) -> bool | None:
        """Read the alarm. Call this every second.

        Returns:
            Whether the alarm was set within the last day, or None if the board has none.
        """
        with suppress(OSError):
            # The search is repeated because the driver may load after the unit starts.
            if not self._alarm_path and now_s >= self._next_search_s:
                self._next_search_s = now_s + _ALARM_SEARCH_INTERVAL_S
                self._alarm_path = self._find_alarm_path()
            if self._alarm_path and self._alarm_path.read_bytes().strip() == b"1":
                self._last_alarm_s = now_s
        if not self._alarm_path:
            return None
        return now_s - self._last_alarm_s < DAY_S

    def _find_alarm_path(self) -> Path | None:
        for device_directory in self._sysfs_root.glob("class/hwmon/*"):
            if (device_directory / "name").read_text().strip() == "rpi_volt":
                return device_directory / "in0_lcrit_alarm"
        return None
