"""When the system clock is trusted."""

import time

from arud.unit.system import clock


def test_trusts_clock_from_synchronization_until_next_step(monkeypatch, tmp_path):
    monkeypatch.setattr(clock, "_TIMESYNCD_FLAG", tmp_path / "absent")
    system_clock = clock.SystemClock("synced")

    def read_clock(is_synchronized, offset_s):
        monkeypatch.setattr(clock, "is_synced", lambda: is_synchronized)
        monkeypatch.setattr(time, "time", lambda: time.monotonic() + offset_s)
        reading = system_clock.read()
        return reading.is_trusted, round(reading.offset_s)

    assert read_clock(is_synchronized=False, offset_s=0) == (False, 0)
    assert read_clock(is_synchronized=True, offset_s=99) == (True, 99)
    assert read_clock(is_synchronized=False, offset_s=99) == (True, 99)
    assert read_clock(is_synchronized=False, offset_s=-5) == (False, -5)
