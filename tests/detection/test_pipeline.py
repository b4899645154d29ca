"""The signal monitor, which a unit and files share."""

import numpy as np
import pytest

from arud.detection.pipeline import SignalMonitor
from arud.domain.effort import DEAD_SIGNAL, TEST

RATE_HZ = 24_000


class StubTagger:
    def predict_tags(self, samples, rate_hz):
        return ("rain",)


@pytest.fixture
def monitor():
    return SignalMonitor(RATE_HZ, StubTagger(), min_block_s=0.05)


@pytest.fixture
def noise():
    return np.random.default_rng(0).normal(0, 0.01, RATE_HZ).astype(np.float32)


def test_passes_and_tags_a_healthy_block(monitor, noise):
    block = monitor.process_block(noise, is_tag_due=True)
    span = block.to_span(start_s=5, duration_s=1)
    assert block.samples is noise
    assert (span.gap, span.faults, span.window_tags) == (None, (), (("rain",),))
    assert span.power == pytest.approx(1e-4, rel=0.05)


def test_mutes_a_copy_of_a_dead_block(monitor):
    stuck = np.full(RATE_HZ, 0.25, np.float32)
    block = monitor.process_block(stuck, is_tag_due=True, is_test=True)
    assert (block.gap, block.tags) == (DEAD_SIGNAL, None)
    assert stuck.all() and not block.samples.any()


def test_marks_a_test_block_as_a_gap_without_muting_it(monitor, noise):
    block = monitor.process_block(noise, is_tag_due=True, is_test=True)
    assert (block.gap, block.tags) == (TEST, None)
    assert block.samples is noise


def test_tags_only_a_long_enough_block_when_due(monitor, noise):
    assert monitor.process_block(noise, is_tag_due=False).tags is None
    assert monitor.process_block(noise[: RATE_HZ // 2], is_tag_due=True).tags is None


def test_very_short_block_inherits_the_previous_condition(monitor, noise):
    expected = monitor.process_block(noise, is_tag_due=False).condition
    assert monitor.process_block(np.zeros(10, np.float32), is_tag_due=False).condition == expected
