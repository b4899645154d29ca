"""Daily and monthly byte counts, with correct, wrong and unset clocks."""

import pytest

from arud.domain.time import DAY_S
from arud.unit.journal.store import JournalStore
from arud.unit.uplink.quota import UsageCounter
from tests.support.fake_unit import TRUE_START_S


@pytest.fixture
def store(tmp_path):
    store = JournalStore(tmp_path, "marsh-01", "live", "boot", lambda: False)
    yield store
    store.close()


@pytest.mark.parametrize(("period", "day_count"), [("day", 1), ("month", 31)])
def test_brief_clock_jump_neither_resets_nor_freezes_count(store, period, day_count):
    counter = UsageCounter(store, "usage", period)
    counter.update_period(TRUE_START_S, 0)
    counter.add_bytes(500)
    counter.update_period(TRUE_START_S + 3650 * DAY_S, 10)
    counter.save()

    counter = UsageCounter(store, "usage", period)
    counter.update_period(TRUE_START_S + 20, 10)
    assert counter.used_bytes == 500
    counter.update_period(TRUE_START_S + day_count * DAY_S, 10)
    assert counter.used_bytes == 0


def test_untrusted_clock_resets_count_after_full_period(store):
    store.set_metadata("usage", ["2026-09", 500])
    counter = UsageCounter(store, "usage", "month")
    counter.update_period(None, 30 * DAY_S)
    assert counter.used_bytes == 500
    counter.update_period(None, DAY_S)
    assert counter.used_bytes == 0


def test_stored_form_is_stable(store):
    counter = UsageCounter(store, "usage", "day")
    for day, byte_count in enumerate([100, 200.4]):
        counter.update_period(TRUE_START_S + day * DAY_S, 0)
        counter.add_bytes(byte_count)
    counter.save()
    assert store.get_metadata("usage", list) == ["2026-09-22", 200, 0, [["2026-09-21", 100]]]
