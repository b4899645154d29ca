"""Process supervision: logging, systemd's readiness and watchdog, and the memory limit."""

import logging
import os
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path

from arud.errors import ArudError, format_install_command

logger = logging.getLogger(__name__)

MEMORY_LIMIT_MB = 350  # three times the normal use, and within the smallest supported board
MEMORY_GRACE_PERIOD_S = 600  # so that a unit that needs more still records between its restarts
_MEMORY_CHECK_INTERVAL_S = 10
_WATCHDOG_INTERVAL_S = 5


class Service:
    """Configures logging, and notifies systemd if the process runs under it."""

    def __init__(self) -> None:
        self._last_watchdog_s = 0.0
        self._notify_systemd: Callable[[str], object] | None = None
        handler: logging.Handler = logging.StreamHandler(sys.stderr)
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
        if "NOTIFY_SOCKET" in os.environ:
            try:
                from systemd import daemon, journal
            except ImportError:
                command = format_install_command("systemd")
                raise ArudError(f"under systemd, arud needs systemd-python: {command}") from None
            self._notify_systemd = daemon.notify
            if "JOURNAL_STREAM" in os.environ:
                handler = journal.JournalHandler(SYSLOG_IDENTIFIER="arud")
            # A log line for each call would wear the SD card, and arud's journal has them all.
            logging.getLogger("arud.calls").disabled = True
        logging.getLogger("arud").addHandler(handler)
        logging.getLogger("arud").setLevel(logging.INFO)

    def notify_ready(self) -> None:
        """Tell systemd that start-up has finished."""
        if self._notify_systemd:
            self._notify_systemd("READY=1")

    def notify_watchdog(self) -> None:
        """Reset systemd's watchdog timer.

        Call this only after audio or a gap has been recorded, so that a hang triggers a restart.
        """
        now_s = time.monotonic()
        if self._notify_systemd and now_s - self._last_watchdog_s > _WATCHDOG_INTERVAL_S:
            self._last_watchdog_s = now_s
            self._notify_systemd("WATCHDOG=1")


class MemoryMonitor:
    """Enforces the memory limit in-process, since a Raspberry Pi's kernel ignores systemd's."""

    def __init__(self) -> None:
        self._next_check_s = time.monotonic() + MEMORY_GRACE_PERIOD_S
        self.is_over_limit = False

    def poll_limit(self) -> bool:
        """Return True the first time that the process is found to exceed the limit."""
        if self.is_over_limit or time.monotonic() < self._next_check_s:
            return False
        self._next_check_s = time.monotonic() + _MEMORY_CHECK_INTERVAL_S
        used_mb = _read_memory_use_mb()
        if used_mb > MEMORY_LIMIT_MB:
            logger.warning(
                "memory use of %.0f MB exceeds the limit of %d MB; restarting with no loss of data",
                used_mb,
                MEMORY_LIMIT_MB,
            )
            self.is_over_limit = True
        return self.is_over_limit


def _read_memory_use_mb() -> float:
    """Return resident plus swapped memory. Leaked memory is soon swapped out."""
    sizes_kb = re.findall(rb"Vm(?:RSS|Swap):\s*(\d+) kB", Path("/proc/self/status").read_bytes())
    return sum(map(int, sizes_kb)) * 1024 / 1e6
