"""Checks the disk, the journal, the clock, the listening hours and the power supply."""

import os
import shutil
import tempfile
import time
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from arud.domain.locations import find_zone_name, load_zone_locations
from arud.domain.time import format_utc
from arud.errors import ArudError
from arud.unit.config.schedule import find_listening_window
from arud.unit.config.settings import Config
from arud.unit.diagnostics import CheckWarningError
from arud.unit.journal.messages import describe_loss
from arud.unit.journal.reader import find_database_paths, iter_journal_readers
from arud.unit.journal.state_directory import list_database_paths, list_unrecovered_paths
from arud.unit.system import board, control
from arud.unit.system.clock import SystemClock

_MIN_FREE_MB = 500  # enough for a season's records
_MAX_ZONE_RADIUS_M = 2_500_000  # few time zones extend this far from the city that names them


def check_disk(config: Config) -> str:
    """Check that `state_dir`, or its nearest existing parent, is writable and has free space."""
    candidates = (config.state_dir, *config.state_dir.parents)
    directory = next(path for path in candidates if path.exists())
    try:
        with tempfile.TemporaryFile(dir=directory, buffering=0) as file:
            file.write(bytes(4096))
    except OSError as error:
        raise ArudError(
            f"cannot write in {directory}: {error.strerror}. Run as the service's user, free some "
            "space, or replace a card that has gone read-only"
        ) from None
    free_mb = shutil.disk_usage(directory).free // 1_000_000
    if free_mb < _MIN_FREE_MB:
        raise CheckWarningError(
            f"only {free_mb} MB free in {directory}; free some, or old records will be deleted"
        )
    return f"{free_mb:,} MB free in {directory}"


def check_journal(config: Config) -> str:
    """Check that every journal file can be read and migrated.

    No file is modified, so an installer can test a new release while the old one is running.
    """
    state_dir = config.state_dir
    if not list_database_paths(state_dir) and not list_unrecovered_paths(state_dir):
        return f"there is none in {state_dir} yet"
    problems: list[str] = []
    unreadable_paths = set(find_database_paths(state_dir))
    unsent_count = 0
    for reader in iter_journal_readers(state_dir, problems.append):
        unreadable_paths.remove(reader.path)
        unsent_count += reader.simulate_upgrade()
        if reader.loss or reader.is_corrupt:
            loss = describe_loss(reader.loss)
            problems.append(f"{reader.path.name} has been damaged, and {loss}")
    if unreadable_paths:
        raise ArudError("; ".join(problems))
    if problems:
        raise CheckWarningError(
            f"{problems[-1]}. The unit sends the rest; replace the card when you can"
        )
    return f"every record can be read; {unsent_count:,} messages wait to be sent"


def check_clock(config: Config) -> str:
    """Check that the clock is trusted."""
    now = format_utc(time.time())
    if not SystemClock(config.clock.trust).read().is_trusted:
        raise CheckWarningError(
            f"{now} is not synced, so records will be marked untrusted. Probably no "
            "network yet (see timedatectl); with a battery-backed clock, set clock.trust: always"
        )
    if config.clock.trust == "always":
        return f"{now}, always trusted"
    return f"{now}, synced"


def check_power(config: Config) -> str:
    """Check that the board has not reported under-voltage."""
    is_low = board.VoltageMonitor().poll_under_voltage(0)
    if is_low is None:
        return "this board does not report its voltage"
    if not is_low and control.is_running(config.state_dir):
        # The running unit remembers any alarm from the last day.
        is_low = control.request_status(config.state_dir)["under_voltage"]
    if is_low:
        raise ArudError("under-voltage: the supply is too weak or its cable too thin; replace it")
    return "the voltage is good"


def check_hours(config: Config) -> str:
    """Show tonight's listening hours in local time, which makes a wrong location obvious."""
    system_zone = _get_system_zone()
    if not config.location:
        return _describe_hours(config, system_zone)
    coordinates = config.location.coordinates
    local_zone = find_zone_name(coordinates)
    system_location = load_zone_locations().get(system_zone)  # UTC has no location
    if (
        system_location
        and local_zone != system_zone
        and coordinates.compute_distance_m(system_location.city) > _MAX_ZONE_RADIUS_M
    ):
        raise CheckWarningError(
            f"{_describe_hours(config, system_zone)}. But {coordinates.name} is in the zone "
            f"{local_zone}, far from this system's. Has location lost a minus sign? West and south "
            f"are negative. If it is right, all is well, and `sudo timedatectl set-timezone "
            f"{local_zone}` ends this warning"
        )
    return _describe_hours(config, local_zone)


def _describe_hours(config: Config, default_zone: str) -> str:
    if config.schedule.listen == "always":
        return "it listens day and night"
    window = find_listening_window(config.schedule, config.location, time.time())
    if not window:
        raise CheckWarningError(
            "the sun does not sink far enough here in the next two days, so it will not listen. "
            "Check location, or raise schedule.sun_angle_deg"
        )
    zone = config.schedule.zone or default_zone
    start = _format_local_time(window.start_s, zone) or "now"
    end = _format_local_time(window.end_s, zone) or "the sun returns"
    return f"it listens from {start} until {end}, {zone} time"


def _format_local_time(utc_s: float | None, zone: str) -> str | None:
    if not utc_s:
        return None
    return f"{datetime.fromtimestamp(utc_s, ZoneInfo(zone)):%a %H:%M}"


def _get_system_zone() -> str:
    """Return the name of the system's time zone, or "UTC" if it cannot be determined."""
    zone_name = os.environ.get("TZ", "").lstrip(":")
    if not zone_name:
        _, _, zone_name = str(Path("/etc/localtime").resolve()).partition("zoneinfo/")
    try:
        return ZoneInfo(zone_name).key
    except KeyError, ValueError, OSError:
        return "UTC"
