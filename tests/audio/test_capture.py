"""Device selection, the sample clock, overflow handling and the ring buffer."""

import numpy as np
import pytest

from arud.audio.capture import DeviceRead, SampleClock, drop_overflowed_reads
from arud.audio.devices import InputDevice, select_input_device
from arud.audio.ring_buffer import RingBuffer
from arud.errors import ArudError


def build_devices(*names):
    return [
        InputDevice(
            index=index,
            name=name,
            channel_count=1,
            default_rate_hz=48_000,
            is_default=name == "default",
        )
        for index, name in enumerate(names)
    ]


@pytest.mark.parametrize("name", ["usb audio", "Dodo: USB Audio (hw:1,0)"])
def test_selects_device_by_name_regardless_of_card_number(name):
    devices = build_devices("default", "Webcam (hw:1,0)", "Dodo: USB Audio (hw:2,0)")
    assert select_input_device(devices, name).index == 2


def test_selects_only_sound_card_without_name():
    devices = build_devices("default", "Dodo: USB Audio (hw:2,0)")
    assert select_input_device(devices, None).index == 1


@pytest.mark.parametrize(
    ("name", "pinned_name", "message"),
    [
        ("Dodo", None, 'no input called "Dodo"'),
        ("USB", None, "several inputs fit"),
        (None, None, "several inputs fit"),
        ("USB", "Dodo: USB Audio", 'no input called "Dodo: USB Audio"'),
    ],
)
def test_never_substitutes_another_device(name, pinned_name, message):
    devices = build_devices("default", "A: USB (hw:1,0)", "B: USB (hw:2,0)")
    with pytest.raises(ArudError, match=message):
        select_input_device(devices, name, pinned_name)


@pytest.mark.parametrize("seed", range(10))
def test_ring_buffer_returns_latest_samples_by_index(seed):
    rng, buffer = np.random.default_rng(seed), RingBuffer(50)
    for size in rng.integers(0, 120, 40):
        buffer.write(np.arange(buffer.end, buffer.end + size, dtype=np.float32))
        start, end = np.sort(buffer.end + rng.integers(-70, 10, 2))
        expected = range(max(start, buffer.end - 50, 0), min(end, buffer.end))
        assert buffer.read(start, end).tolist() == list(expected)


@pytest.mark.slow
@pytest.mark.parametrize("drift_ppm", [-250, 0, 120])
def test_clock_follows_drift_for_a_night(drift_ppm):
    rng, clock = np.random.default_rng(0), SampleClock(48_000)
    for block_number in range(1, 12 * 3600):
        true_end_s = 500 + block_number / (1 + drift_ppm / 1e6)
        delay_s = rng.exponential(0.004) + (rng.random() < 0.01) * rng.uniform(0, 0.9)
        end_s, is_lossless = clock.timestamp_block(block_number * 48_000, true_end_s + delay_s)
        assert is_lossless
        assert block_number < 3 or abs(end_s - true_end_s) < 0.05
    assert clock.drift_ppm == pytest.approx(drift_ppm, abs=2)


@pytest.mark.parametrize("lost_s", [0.1, 5])
def test_clock_detects_unreported_loss_and_corrects_later_times(lost_s):
    clock = SampleClock(100)
    results = [
        clock.timestamp_block(100 * number, arrival_s=number + lost_s * (number > 50))
        for number in range(1, 61)
    ]
    assert [is_lossless for _, is_lossless in results].count(False) == 1
    assert results[53][0] == pytest.approx(54 + lost_s)


@pytest.mark.parametrize(
    ("arrivals_s", "overflow_number", "expected_numbers"),
    [
        pytest.param([1, 2, 5, 6, 7], 4, [1, 2, 5], id="reported one read late"),
        pytest.param([1, 2, 5, 6, 7], 3, [1, 2, 4, 5], id="reported immediately"),
        pytest.param([3, 4, 5], 2, [3], id="within the first block"),
        pytest.param([1, 2, 3.5, 4, 5], None, [1, 2, 3, 4, 5], id="late without an overflow"),
    ],
)
def test_drops_reads_affected_by_overflow(arrivals_s, overflow_number, expected_numbers):
    reads = [
        DeviceRead(arrival_s, has_overflowed=number == overflow_number, samples=np.zeros(1))
        for number, arrival_s in enumerate(arrivals_s, 1)
    ]
    assert [block.number for block in drop_overflowed_reads(reads)] == expected_numbers
