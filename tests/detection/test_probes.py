"""Probes measure the detection level, and leave the stream's own results alone."""

import numpy as np
import pytest
import scipy.signal

from arud.detection.detector import Detector
from arud.detection.pipeline import PeakDetector, SignalMonitor
from arud.domain.probe_pooling import pool_probes
from arud.domain.sensitivity import INAUDIBLE_DBFS, PITCHES_HZ
from arud.features.stream import MelStream, create_context_tracker
from arud.models.bundle import Bundle
from arud.synthesis.distractors import synthesize_peepers
from arud.synthesis.signals import RATE_HZ, count_samples, generate_noise, mix_into


def generate_background(duration_s=18, seed=0):
    return generate_noise(np.random.default_rng(seed), count_samples(duration_s)) * 1e-3


def create_detector(model, tracker=None):
    tracker = tracker or create_context_tracker(model.card.front_end)
    return PeakDetector(Bundle(model), RATE_HZ, tracker)


def run_pipeline(model, blocks, tracker=None, **rule_options):
    """Return the peaks and the measurements of one stream."""
    detector = create_detector(model, tracker)
    steps = MelStream(model.card.front_end, RATE_HZ).run(blocks)
    peaks = list(detector.process_mel_steps(steps, Bundle(model).build_rule(**rule_options)))
    return peaks, [timed.measurement for timed in detector.pop_measurements()]


def measure_levels_dbfs(model, samples, **rule_options):
    _, measurements = run_pipeline(model, [samples.astype(np.float32)], **rule_options)
    sensitivity = pool_probes([measurements] + [[]] * 59, [1] + [0] * 59)
    return np.array([levels[0] for levels in sensitivity.levels_dbfs.values()])


@pytest.fixture(scope="module")
def quiet_dbfs(model):
    return measure_levels_dbfs(model, generate_background())


def test_probes_do_not_change_calls_or_context(model, night):
    probed_tracker, plain_tracker = (create_context_tracker(model.card.front_end) for _ in range(2))
    peaks, measurements = run_pipeline(model, [night], probed_tracker)
    calls = list(Detector(Bundle(model), RATE_HZ, 0.1, plain_tracker).run([night]))
    assert sum(len(measurement.outcomes) for measurement in measurements) > 20
    assert [peak.call for peak in peaks] == calls
    assert np.array_equal(probed_tracker.context, plain_tracker.context)


@pytest.mark.parametrize("seed", range(2))
def test_live_blocks_of_any_size_measure_like_a_file(model, night, seed):
    samples = night[: 19 * RATE_HZ]
    cuts = np.sort(np.random.default_rng(seed).integers(len(samples), size=25))
    detector, rule = create_detector(model), Bundle(model).build_rule()
    monitored = SignalMonitor(RATE_HZ, None).process_block(samples[:RATE_HZ], False)
    for block in np.split(samples, cuts):
        detector.process_block(monitored._replace(samples=block), rule)
    detector.finish_stream(rule)
    measurements = [timed.measurement for timed in detector.pop_measurements()]
    assert measurements == run_pipeline(model, [samples])[1]
    assert sum(item.duration_s for item in measurements) == pytest.approx(19, abs=0.5)


def test_levels_follow_gain(model, quiet_dbfs):
    levels_dbfs = measure_levels_dbfs(model, generate_background() * 4)
    assert levels_dbfs - quiet_dbfs == pytest.approx([12] * len(PITCHES_HZ), abs=0.3)


def test_peepers_raise_only_their_own_pitches(model, quiet_dbfs):
    background = generate_background()
    peepers = synthesize_peepers(np.random.default_rng(1), len(background))
    rises_db = measure_levels_dbfs(model, background + peepers * 1e-3 / peepers.std()) - quiet_dbfs
    assert rises_db[:3].max() > 10
    assert np.abs(rises_db[5:]).max() < 2


def test_higher_threshold_raises_its_band(model, quiet_dbfs):
    rises_db = measure_levels_dbfs(model, generate_background(), low_threshold=0.98) - quiet_dbfs
    assert rises_db[:4].mean() > 1.5
    assert np.abs(rises_db[4:]).max() < 1


@pytest.mark.parametrize(
    ("cutoff_hz", "kind", "order", "expected_hz"),
    [
        (4800, "lowpass", 60, (5900, 6800, 7800, 8900)),
        (8200, "lowpass", 60, (8900,)),
        (3000, "lowpass", 2, ()),  # calls and noise fall together
        (5500, "highpass", 30, (2500, 2950, 3500, 4200)),
    ],
)
def test_filtered_pitches_are_inaudible(model, cutoff_hz, kind, order, expected_hz):
    sections = scipy.signal.butter(order, cutoff_hz, kind, fs=RATE_HZ, output="sos")
    samples = scipy.signal.sosfilt(sections, generate_background(6).astype(float))
    levels_dbfs = measure_levels_dbfs(model, np.round(samples * 2**15) / 2**15)
    assert tuple(np.array(PITCHES_HZ)[levels_dbfs == INAUDIBLE_DBFS]) == expected_hz


def test_ignored_pitch_is_inaudible(model):
    levels_dbfs = measure_levels_dbfs(model, generate_background(6), ignore_hz=[(2750, 3200)])
    assert (levels_dbfs == INAUDIBLE_DBFS).tolist() == [hz == 2950 for hz in PITCHES_HZ]


def test_silence_is_not_measured(model):
    assert run_pipeline(model, [np.zeros(10 * RATE_HZ, np.float32)]) == ([], [])


@pytest.mark.parametrize("level_dbfs", [-65, -50, -20])
def test_call_level_is_its_power(model, level_dbfs):
    samples = generate_background(8)
    times_s = np.arange(count_samples(0.22)) / RATE_HZ
    call = scipy.signal.chirp(times_s, 2750, 0.22, 3050) * scipy.signal.windows.tukey(len(times_s))
    mix_into(samples, call * np.sqrt(2) * 10 ** (level_dbfs / 20), 4 * RATE_HZ)
    [detected] = Detector(Bundle(model), RATE_HZ).run([samples])
    assert detected.level_dbfs == pytest.approx(level_dbfs - 1.5, abs=1.5)
