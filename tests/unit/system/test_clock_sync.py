"""How the kernel's time state is interpreted."""

import ctypes
from types import SimpleNamespace

import pytest

from arud.unit.system.clock import is_synced


@pytest.mark.parametrize(
    ("return_code", "max_error_us", "expected"),
    [(0, 500, True), (5, 500, True), (5, 16_000_000, False), (-1, 0, False)],
    ids=["timesyncd", "chrony without rtcsync", "never set", "permission denied"],
)
def test_sync_follows_kernel_error_estimate(monkeypatch, return_code, max_error_us, expected):
    def fill_timex(timex):
        timex[3] = max_error_us
        return return_code

    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(adjtimex=fill_timex))
    assert is_synced() == expected
