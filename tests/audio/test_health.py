"""Signal faults and the noise floor, on synthetic and real audio."""

import numpy as np
import pytest
import soxr

import arud
from arud.audio.health import SignalHealthMonitor
from arud.audio.reader import open_audio, read_audio

RATE_HZ = 48_000
TIMES_S = np.arange(20 * RATE_HZ) / RATE_HZ
RNG = np.random.default_rng(0)
NOISE = RNG.standard_normal(len(TIMES_S))
RAINDROP_INDICES = RNG.integers(len(NOISE), size=80)
HUM = np.sin(2 * np.pi * 50.1 * TIMES_S) / 20 + np.sin(2 * np.pi * 150.3 * TIMES_S) / 60
BUZZ = np.sign(np.sin(2 * np.pi * 60 * TIMES_S + 0.01)) / 20
WHISTLE = np.sin(2 * np.pi * 1003 * TIMES_S) / 20
WIND = soxr.resample(NOISE[: 20 * 300], 300, RATE_HZ)
RINGING_CLICK = 0.5 * (-0.9) ** np.arange(99)


def add_clicks(indices, signal=NOISE / 1000, click_waveform=(0.3,)):
    impulses = np.zeros(len(signal))
    impulses[indices] = 1
    return signal + np.convolve(impulses, click_waveform)[: len(signal)]


def generate_calls(interval_s, duration_s, freq_hz):
    return (TIMES_S % interval_s < duration_s) * np.sin(2 * np.pi * freq_hz * TIMES_S) / 10


def quantize_to_16_bits(signal):
    return np.rint(signal * 2**15) / 2**15


def assess_each_second(signal, rate_hz=RATE_HZ):
    monitor, samples = SignalHealthMonitor(rate_hz), signal.astype(np.float32)
    starts = range(0, len(samples), rate_hz)
    return [monitor.assess_block(samples[start : start + rate_hz]) for start in starts]


def measure_floor_dbfs(signal, rate_hz=RATE_HZ):
    conditions = assess_each_second(signal, rate_hz)
    return np.mean([condition.floor_dbfs for condition in conditions], axis=0)


# Each value is a signal and its expected faults.
DEAD_SIGNALS = {
    "zeros": (NOISE * 0, ("dead",)),
    "a flickering bit": ((NOISE > 0) / 2**15, ("dead",)),
    "hiss under one bit": (np.rint(NOISE * 0.8) / 2**15, ("dead",)),
    "hiss at 24 bits": (NOISE * 1e-5, ("dead",)),
    "hiss at 24 bits, after a gain": (np.rint(NOISE * 100) / 2**23 * 0.77, ("dead",)),
    "zeros with clicks": (add_clicks(slice(777, None, 6001), NOISE * 0), ("dead",)),
    "hiss with ringing clicks": (
        quantize_to_16_bits(add_clicks(RAINDROP_INDICES, NOISE / 2**16, RINGING_CLICK)),
        ("dead",),
    ),
    "NaN": (NOISE * np.nan, ("dead",)),
    "a constant": (NOISE * 0 + 0.4, ("stuck",)),
    "hiss on an offset": (quantize_to_16_bits(NOISE / 2**16 + 0.01), ("stuck",)),
    "pure hum": (HUM, ("dead", "hum")),
    "faint hum": (quantize_to_16_bits(HUM / 100 + NOISE / 2**16), ("dead", "hum")),
    "hum over hiss": (HUM + NOISE / 10**4, ("dead", "hum")),
    "a pure buzz": (BUZZ, ("dead", "hum")),
    "hum with ticks": (add_clicks(slice(777, None, 6001), HUM), ("dead", "hum")),
    "hum over hiss, with crackle": (
        add_clicks(RAINDROP_INDICES, HUM + NOISE / 10**4),
        ("dead", "hum"),
    ),
    "faint hum with ringing clicks": (
        quantize_to_16_bits(add_clicks(RAINDROP_INDICES, HUM / 100 + NOISE / 2**16, RINGING_CLICK)),
        ("dead", "hum"),
    ),
    "a buzz with ticks": (add_clicks(slice(777, None, 6001), BUZZ), ("dead", "hum")),
    "a whistle with crackle": (
        quantize_to_16_bits(add_clicks(RAINDROP_INDICES, WHISTLE)),
        ("dead",),
    ),
    "a whistle": (quantize_to_16_bits(WHISTLE), ("dead",)),
}
LIVE_SIGNALS = {
    "overload": (NOISE.clip(-1, 1), ("clipped",)),
    "saturation below full scale": ((WIND + NOISE / 1000).clip(-0.8, 0.8), ("clipped",)),
    "slight saturation": ((WIND + NOISE / 100).clip(-2.3, 2.3) / 50, ("clipped",)),
    "saturation of one side": (np.maximum(WIND / 10 + NOISE / 1000, -0.1), ("clipped",)),
    "saturation, then hiss": (WIND.clip(-0.5, 0.5) + NOISE / 1000, ("clipped",)),
    "soft saturation": (np.tanh(2 * WIND + NOISE / 1000) / 2, ("clipped",)),
    "wind above full scale": (WIND + NOISE / 1000, ()),
    "floats scaled as integers": (NOISE * 1000, ()),
    "a loud steady tone": (WHISTLE * 10 + NOISE / 1000, ()),
    "coarse quantization": (np.rint(NOISE * 1.3) / 2**7, ()),
    "huge numbers": (NOISE * 1e30, ("clipped",)),
    "50 Hz": (HUM + NOISE / 1000, ("hum",)),
    "raindrops over hum": (add_clicks(RAINDROP_INDICES, HUM + NOISE / 1000, (0.1,)), ("hum",)),
    "a 60 Hz buzz": (BUZZ + NOISE / 1000, ("hum",)),
    "a little hum": (HUM / 30 + NOISE / 1000, ()),
    "a click a second": (add_clicks(slice(777, None, RATE_HZ)), ("clicking",)),
    "eight clicks a second": (add_clicks(slice(777, None, 6001)), ("clicking",)),
    "raindrops": (add_clicks(RAINDROP_INDICES), ()),
    "a quiet site at 16 bits": (np.rint(NOISE * 1.3) / 2**15, ()),
    "brief calls through a noise gate": (generate_calls(1, 0.04, 7000), ()),
}


@pytest.mark.parametrize("name", DEAD_SIGNALS)
def test_signal_without_ambient_sound_is_dead_from_first_second(name):
    signal, expected_faults = DEAD_SIGNALS[name]
    conditions = assess_each_second(signal)
    assert all(condition.is_dead for condition in conditions)
    assert {condition.faults for condition in conditions} == {expected_faults}


@pytest.mark.parametrize("name", LIVE_SIGNALS)
def test_reports_faults_of_live_signal(name):
    signal, expected_faults = LIVE_SIGNALS[name]
    conditions = assess_each_second(signal)
    assert conditions[-1].faults == expected_faults
    assert not any(condition.is_dead for condition in conditions)


def test_signal_is_live_as_soon_as_sound_returns():
    conditions = assess_each_second(HUM + (TIMES_S >= 3) * (TIMES_S < 5) * NOISE / 1000)
    assert [condition.is_dead for condition in conditions[:6]] == [True] * 3 + [False] * 2 + [True]


@pytest.mark.parametrize("name", ["birdvox/unit03-30s.wav", "backgrounds/ambience/storm.flac"])
def test_real_recording_has_no_faults(data, name):
    audio = open_audio(data / name)
    monitor = SignalHealthMonitor(audio.rate_hz)
    assert {monitor.assess_block(block).faults for block in audio.read_blocks(1)} == {()}


@pytest.mark.parametrize("rate_hz", [8000, 48_000])
def test_faint_real_recording_is_not_dead_even_with_hum(data, rate_hz):
    recording = read_audio(data / "birdvox/one-thrush.wav", rate_hz)
    faint = recording / recording.std() * 10 ** (-72 / 20)
    hum = np.sin(2 * np.pi * 60 * np.arange(len(faint)) / rate_hz) / 10
    for signal in (
        quantize_to_16_bits(faint),
        faint / 20,
        faint + hum,
        add_clicks(slice(7, None, 999), faint + hum),
    ):
        assert not any(condition.is_dead for condition in assess_each_second(signal, rate_hz))


@pytest.mark.parametrize("gain_db", [-40, -60])
def test_float_recording_at_low_gain_keeps_its_calls(data, gain_db):
    recording = read_audio(data / "birdvox/unit03-30s.wav", 24_000, duration_s=12)
    faint = recording * 10 ** (gain_db / 20)
    assert {condition.faults for condition in assess_each_second(faint, 24_000)} == {()}
    expected_count = len(arud.detect_array(recording, 24_000, second_stage=None))
    assert len(arud.detect_array(faint, 24_000, second_stage=None)) >= expected_count - 1


@pytest.mark.parametrize("rate_hz", [16_000, 22_050, 48_000, 192_000])
def test_floor_is_noise_power_per_band_at_any_rate(rate_hz):
    signal = soxr.resample(NOISE / 100 + HUM + 0.2, RATE_HZ, rate_hz)
    band_widths_hz = np.array([3000, 5000])
    expected_dbfs = 10 * np.log10(band_widths_hz / (RATE_HZ / 2)) - 40
    assert measure_floor_dbfs(signal, rate_hz) == pytest.approx(expected_dbfs, abs=0.5)


def test_frequent_calls_do_not_raise_floor():
    calls = (generate_calls(0.9, 0.2, 2800) + generate_calls(0.43, 0.06, 7000)) / 10
    expected_dbfs = measure_floor_dbfs(NOISE / 1000)
    assert measure_floor_dbfs(NOISE / 1000 + calls) == pytest.approx(expected_dbfs, abs=1)


def test_chorus_raises_floor_of_its_band_only():
    chorus = sum(generate_calls(1, 1, freq_hz) for freq_hz in (3500, 4000, 4300)) / 10
    rises_db = measure_floor_dbfs(NOISE / 1000 + chorus) - measure_floor_dbfs(NOISE / 1000)
    low_rise_db, high_rise_db = rises_db
    assert low_rise_db > 10
    assert high_rise_db < 1
