"""Detection probabilities of simulated recorders, whose birds, noise and gain are known."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from arud.domain.time import DAY_S
from arud.hub.sensitivity.levels import build_minute_levels
from arud.hub.sensitivity.probabilities import MIN_USABLE_PROBABILITY, compute_probabilities
from arud.hub.sensitivity.reference import build_reference
from arud.hub.sensitivity.segments import build_segments
from tests.support.simulated_nights import CRICKETS, PEEPERS, RAIN, Conditions, simulate_hour

QUIET = Conditions()
# A few calls of similar levels, as in a short recording.
SHORT = Conditions(minute_count=1, call_rate=20, level_range_db=(2, 14), ambient_db=0)
MISSING = 100  # a rise that makes a pitch inaudible


def simulate_nights(*conditions, **options):
    """Return an hour on each of consecutive nights."""
    return [simulate_hour(night, item, **options) for night, item in enumerate(conditions)]


def build_all_segments(hours):
    hours_by_night = {}
    for hour in hours:
        hours_by_night.setdefault(int(hour.start_s // DAY_S), []).append(hour)
    return [segment for item in hours_by_night.items() for segment in build_segments(*item)]


class Estimate:
    """The results for `hours`. Arrays have the shape (band, hour)."""

    def __init__(self, hours):
        self.reference = build_reference(build_all_segments(hours))
        levels = build_minute_levels([h.digest for h in hours], [h.start_s for h in hours])
        self.result = compute_probabilities(levels, self.reference)
        listened_s = levels.listened_s
        is_usable = self.result.by_band >= MIN_USABLE_PROBABILITY
        counts = np.array([[h.digest.minutes.low, h.digest.minutes.high] for h in hours])
        effective_s = (listened_s * self.result.by_band * is_usable).sum(axis=2)

        def average(values):
            return (listened_s * values).sum(axis=2) / listened_s.sum(axis=1)

        self.probabilities = average(self.result.by_band)
        self.usable_shares = average(is_usable)
        self.is_faulty = (average(self.result.is_faulty) > 0.5).all(axis=0).tolist()
        self.usable_calls = (counts.swapaxes(0, 1) * is_usable).sum(axis=2)
        self.effective_minutes = effective_s / 60

    def get_rate(self, hours=slice(None)):
        """Return the corrected calls a minute over both bands."""
        rates = self.usable_calls[:, hours].sum(axis=1) / self.effective_minutes[:, hours].sum(
            axis=1
        )
        return rates.sum()


@pytest.mark.parametrize("conditions", [SHORT, replace(SHORT, call_rate=0), QUIET])
def test_only_recording_is_its_own_reference(conditions):
    estimate = Estimate(simulate_nights(conditions))
    assert estimate.probabilities.min() > 0.97
    assert estimate.result.errors.max() < 0.04


@pytest.mark.parametrize("shape", [PEEPERS, CRICKETS, RAIN, 1], ids=str)
@pytest.mark.slow
def test_rate_is_flat_while_noise_grows(shape):
    season = [Conditions(10, rises_db=shape * night / 2, call_rate=60) for night in range(16)]
    estimate = Estimate(simulate_nights(*season))
    assert estimate.probabilities[:, -1].min() < 0.75
    assert estimate.get_rate(slice(12, 16)) == pytest.approx(estimate.get_rate(slice(4)), rel=0.1)


@pytest.mark.parametrize("is_quiet_first", [True, False])
def test_lasting_chorus_never_becomes_reference(is_quiet_first):
    chorus = [replace(SHORT, rises_db=25 * CRICKETS)] * 40
    season = [SHORT, *chorus] if is_quiet_first else [*chorus, SHORT]
    estimate = Estimate(simulate_nights(*season))
    assert estimate.usable_shares[1].tolist() == [float(item is SHORT) for item in season]
    assert not any(estimate.is_faulty)


@pytest.mark.parametrize("shape", [CRICKETS, CRICKETS[::-1]], ids=["high", "low"])
def test_end_of_chorus_is_not_failure(shape):
    quiet = replace(SHORT, minute_count=10)
    estimate = Estimate(simulate_nights(replace(quiet, rises_db=20 * shape), quiet))
    assert estimate.probabilities[:, 1].min() > 0.9
    assert estimate.probabilities[:, 0].min() < 0.3


def test_chorus_lowers_probability_of_only_taxa_at_its_pitch():
    result = Estimate(
        simulate_nights(Conditions(call_rate=20), Conditions(rises_db=12 * PEEPERS))
    ).result
    assert result.by_taxon["SWTH"][0, 1].mean() == pytest.approx(np.exp(-12 / 8), abs=0.06)
    assert result.by_taxon["GCTH"][0, 1].mean() > 0.95
    assert np.array_equal(result.by_taxon["SWTH"][:, 0], result.by_band[:, 0])
    assert "OVEN" not in result.by_taxon


def test_faint_calls_are_lost_sooner_than_loud_ones():
    def compute_probability(level_range_db):
        quiet = Conditions(call_rate=12, level_range_db=level_range_db)
        return Estimate(simulate_nights(quiet, replace(quiet, rises_db=6 * RAIN))).probabilities[
            0, 1
        ]

    assert compute_probability((0, 8)) == pytest.approx(0.2, abs=0.07)
    assert compute_probability((15, 25)) > 0.95


@pytest.mark.parametrize("gain_db", [-15, -12, -6, 6, 12, 15])
@pytest.mark.parametrize("before", [SHORT, Conditions(15)], ids=["short", "long"])
def test_gain_step_hides_nothing(before, gain_db):
    after = replace(before, gain_db=gain_db)
    for season in ([before, after], [before, after, before], [before] * 4 + [after] * 4):
        assert Estimate(simulate_nights(*season)).probabilities.min() > 0.9


@pytest.mark.parametrize("gain_db", [-12, 12])
def test_uniform_step_without_any_calls_is_gain(gain_db):
    before = replace(SHORT, call_rate=0)
    estimate = Estimate(simulate_nights(before, replace(before, gain_db=gain_db)))
    assert estimate.probabilities.min() > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("gain_db", [0, -12, 12])
def test_weather_is_not_gain_and_does_not_hide_gain_step(gain_db):
    generator = np.random.default_rng(0)
    season = [
        Conditions(
            minute_count=5,
            rises_db=generator.exponential(1.5) + RAIN * generator.choice([0, 1, 2, 10]),
            gain_db=gain_db * (night >= 20),
            call_rate=generator.lognormal(0, 1),
        )
        for night in range(40)
    ]
    epochs = Estimate(simulate_nights(*season)).reference.epochs
    expected_db = [0, gain_db] if gain_db else [0]
    assert [epoch.gain_db for epoch in epochs] == pytest.approx(expected_db, abs=1.5)
    assert not any(epoch.is_faulty for epoch in epochs)


@pytest.mark.parametrize("gain_db", [-12, 12])
def test_gain_step_within_minute_hides_nothing(gain_db):
    parts = [Conditions(29), Conditions(1, gain_db=gain_db / 2), Conditions(30, gain_db=gain_db)]
    estimate = Estimate([simulate_hour(0, *[replace(part, ambient_db=0.1) for part in parts])])
    assert estimate.usable_shares.min() == 1
    assert estimate.probabilities.min() > 0.95


@pytest.mark.parametrize(("gain_db", "expected_count"), [(0, 1), (-12, 2), (12, 2)])
def test_gusts_and_aircraft_begin_no_segment(gain_db, expected_count):
    gusty = Conditions(13, ambient_db=1, call_rate=0)
    parts = [gusty, replace(gusty, minute_count=2, rises_db=15), replace(gusty, minute_count=15)]
    hour = simulate_hour(0, *parts, *[replace(part, gain_db=gain_db) for part in parts])
    assert len(build_segments(0, [hour])) == expected_count


@pytest.mark.parametrize("gain_db", [-12, 12])
@pytest.mark.parametrize("first_noisy_night", [3, 9], ids=["noise first", "gain first"])
def test_noise_is_corrected_at_either_gain(first_noisy_night, gain_db):
    season = [
        Conditions(
            minute_count=10,
            call_rate=24,
            rises_db=6 * CRICKETS * (night >= first_noisy_night),
            gain_db=gain_db * (night >= 6),
        )
        for night in range(12)
    ]
    probabilities = Estimate(simulate_nights(*season)).probabilities[1]
    assert probabilities[:first_noisy_night].min() > 0.9
    assert probabilities[first_noisy_night:] == pytest.approx(0.53, abs=0.08)


def test_gain_setting_needs_no_evidence():
    hours = [
        simulate_hour(0, QUIET, gain_percent=80),
        simulate_hour(1, Conditions(gain_db=-25, call_rate=0), gain_percent=20),
    ]
    assert Estimate(hours).probabilities.min() > 0.9


@pytest.mark.parametrize("rise_db", [6, 12, 18])
def test_calls_tell_white_noise_from_gain(rise_db):
    noisy = replace(SHORT, rises_db=rise_db)
    for season in ([SHORT, noisy], [noisy, SHORT]):
        probabilities = Estimate(simulate_nights(*season)).probabilities
        assert probabilities[:, season.index(SHORT)].min() > 0.9
        assert probabilities[:, season.index(noisy)].max() < 0.75


def test_levels_of_doubtful_calls_tell_lasting_white_noise_from_gain():
    quiet = replace(SHORT, level_range_db=(15, 20))
    hours = [
        hour._replace(calls=[replace(call, first_confidence=0.6) for call in hour.calls])
        for hour in simulate_nights(*[quiet] * 5, *[replace(quiet, rises_db=6)] * 5)
    ]
    assert [epoch.gain_db for epoch in Estimate(hours).reference.epochs] == [0]


def test_tagged_rain_is_noise_even_if_uniform():
    dry = Conditions(call_rate=0)
    estimate = Estimate(simulate_nights(replace(dry, rises_db=20, has_rain=True), dry))
    assert estimate.usable_shares.tolist() == [[0, 1], [0, 1]]
    assert not any(estimate.is_faulty)


@pytest.mark.parametrize(
    ("failed_index", "fall_db", "loss_db"),
    [(0, 25, 20), (2, 25, 20), (4, 25, 20), (0, 16, 14), (4, 16, 14), (2, 7, 11), (4, 7, 11)],
)
def test_one_file_of_failed_microphone_is_faulty(failed_index, fall_db, loss_db):
    season = [SHORT] * 5
    season[failed_index] = replace(SHORT, gain_db=-fall_db, loss_db=loss_db)
    estimate = Estimate(simulate_nights(*season))
    assert estimate.is_faulty == [index == failed_index for index in range(5)]
    assert np.delete(estimate.probabilities, failed_index, axis=1).min() > 0.9


@pytest.mark.parametrize("fall_db", [10, 20])
def test_lasting_failure_stays_faulty(fall_db):
    failed = replace(SHORT, gain_db=-fall_db, loss_db=16)
    estimate = Estimate(simulate_nights(*[SHORT] * 2, *[failed] * 30, SHORT))
    assert estimate.is_faulty == [False] * 2 + [True] * 30 + [False]
    assert estimate.probabilities[:, [0, 1, -1]].min() > 0.9


def test_slightly_quieter_night_without_calls_is_usable_but_not_reference():
    calm = Conditions(10, rises_db=-5 * RAIN, loss_db=MISSING)
    estimate = Estimate(simulate_nights(Conditions(10), calm))
    assert estimate.probabilities.min() > 0.7
    assert not any(estimate.is_faulty)


def test_large_fall_is_gain_once_calls_are_found_again():
    season = [Conditions(10)] * 3 + [Conditions(10, gain_db=-20, call_rate=0)]
    assert Estimate(simulate_nights(*season)).is_faulty == [False, False, False, True]
    season += [Conditions(10, gain_db=-20)] * 3
    assert Estimate(simulate_nights(*season)).probabilities.min() > 0.9


@pytest.mark.slow
def test_slow_loss_of_gain_hides_nothing():
    season = [Conditions(12, gain_db=-0.4 * night) for night in range(30)]
    assert Estimate(simulate_nights(*season)).probabilities.min() > 0.9


@pytest.mark.parametrize("gain_db", [-12, 12])
def test_gain_step_among_noisy_files_hides_nothing(gain_db):
    noisy = [replace(SHORT, rises_db=shape) for shape in (5 * RAIN, 15 * RAIN, 10 * CRICKETS)]
    season = [SHORT, *noisy, *noisy, replace(SHORT, gain_db=gain_db), SHORT]
    assert Estimate(simulate_nights(*season)).probabilities[:, [0, -2, -1]].min() > 0.9


def test_steady_hiss_is_faulty_unless_calls_are_found_in_it():
    hiss = Conditions(call_rate=0, ambient_db=0.05)
    assert Estimate(simulate_nights(hiss, hiss)).is_faulty == [True, True]
    assert Estimate(simulate_nights(QUIET, replace(hiss, gain_db=-5))).is_faulty == [False, True]
    estimate = Estimate(simulate_nights(hiss, replace(hiss, call_rate=1)))
    assert estimate.probabilities.min() > 0.9


def test_missing_pitches_reduce_probability_even_if_never_recorded():
    half_band = Conditions(rises_db=np.array([0] * 6 + [MISSING] * 2))
    no_band = Conditions(rises_db=np.array([0] * 4 + [MISSING] * 4))
    for season in ([half_band, no_band], [half_band, no_band, QUIET]):
        low, high = Estimate(simulate_nights(*season)).probabilities
        assert low.min() > 0.9
        assert high[:2] == pytest.approx([0.5, 0], abs=0.1)


def test_records_without_probes_use_rise_of_floor():
    filtered = Conditions(rises_db=np.array([0] * 4 + [-40] * 4), call_rate=0)
    season = [QUIET, Conditions(rises_db=8 * CRICKETS), Conditions(gain_db=12), QUIET, filtered]
    estimate = Estimate(simulate_nights(*season, is_probed=False))
    assert estimate.probabilities[1] == pytest.approx([1, np.exp(-6.8 / 8), 1, 1, 0], abs=0.05)
    assert estimate.result.is_faulty[:, -1].all(axis=1).tolist() == [False, True]


@pytest.mark.slow
def test_few_new_nights_change_reference():
    segments = build_all_segments(simulate_nights(*[Conditions(5, call_rate=24)] * 40))
    references = [build_reference(segments[:count]) for count in range(16, 41)]
    changes = [
        count
        for count, (old, new) in enumerate(pairwise(references), 17)
        if new.find_changed_nights(old, segments[:count])
    ]
    assert changes == [32]
