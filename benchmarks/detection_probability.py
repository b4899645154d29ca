"""How far rates in noise are from the rate in quiet, raw and corrected.

Usage: detection_probability.py SPLIT [--stages 2] [--minutes N] [--recordings N] [--cases]

Each case is a night of its own, with the quiet night's calls and an added noise. It goes through
the pipeline, a digest and the hub's estimate, with only the quiet night as other history. The
probes were calibrated on the training and validation splits.
"""

import argparse
from dataclasses import replace
from typing import NamedTuple

import common  # noqa: F401
import numpy as np
from noise_cases import KINDS, generate_noisy_cases, generate_quiet_scene

from arud.detection.pipeline import PeakDetector, SignalMonitor
from arud.domain.bands import BANDS
from arud.domain.digests import build_digest
from arud.domain.locations import Coordinates
from arud.features.stream import create_context_tracker
from arud.hub.sensitivity.levels import build_minute_levels
from arud.hub.sensitivity.probabilities import MIN_USABLE_PROBABILITY, compute_probabilities
from arud.hub.sensitivity.reference import build_reference
from arud.hub.sensitivity.segments import RecordedHour, build_segments
from arud.models.bundle import BundleOptions, load_bundle
from arud.synthesis.signals import RATE_HZ, db_to_amplitude

DAY_S = 86_400
ITHACA = Coordinates(42.48, -76.45)
GAIN_STEPS_DB = (-12, 12)


class Result(NamedTuple):
    """One case, relative to the quiet night."""

    kind: str
    name: str
    found_share: float
    probability: float
    usable_share: float
    rate_error: float  # NaN if there is no rate


def analyze_night(bundle, samples, night):
    """Return the digest and the calls of `samples`, as a unit would report them."""
    start_s, rule = night * DAY_S, bundle.build_rule()
    monitor = SignalMonitor(RATE_HZ, None)
    detector = PeakDetector(bundle, RATE_HZ, create_context_tracker(bundle.detector.card.front_end))
    spans, peaks = [], []
    for second, block in enumerate(samples.astype(np.float32).reshape(-1, RATE_HZ)):
        monitored = monitor.process_block(block, is_tag_due=False)
        spans.append(monitored.to_span(start_s + second, 1))
        peaks += detector.process_block(monitored, rule)
    peaks += detector.finish_stream(rule)
    for time_s, measurement in detector.pop_measurements():
        index = min(int(time_s), len(spans) - 1)
        spans[index] = replace(spans[index], measurements=(measurement,))
    peaks = [replace(p, call=replace(p.call, time_s=start_s + p.call.time_s)) for p in peaks]
    calls = [peak.call for peak in peaks if peak.status == "counted"]
    return RecordedHour(start_s, build_digest(start_s, spans, peaks), calls)


def compare_nights(quiet, other, band, kind, name):
    nights = (quiet, other)
    reference = build_reference([*build_segments(0, [quiet]), *build_segments(1, [other])])
    levels = build_minute_levels([n.digest for n in nights], [n.start_s for n in nights])
    probabilities = compute_probabilities(levels, reference).by_band[BANDS.index(band)]
    is_usable = probabilities >= MIN_USABLE_PROBABILITY
    counts = np.array([getattr(night.digest.minutes, band) for night in nights])
    effective_s = (levels.listened_s * probabilities * is_usable).sum(axis=1)
    with np.errstate(invalid="ignore"):
        rates = (counts * is_usable).sum(axis=1) / effective_s
    return Result(
        kind=kind,
        name=name,
        found_share=counts[1].sum() / counts[0].sum(),
        probability=np.average(probabilities[1], weights=levels.listened_s[1]),
        usable_share=np.average(is_usable[1], weights=levels.listened_s[1]),
        rate_error=rates[1] / rates[0] - 1,
    )


def print_summary(band, results):
    rated = [result for result in results if result.usable_share]
    raw_errors = [abs(result.found_share - 1) for result in rated]
    errors = [abs(result.rate_error) for result in rated]
    has_rate = [result.usable_share > 0 for result in results if result.found_share >= 0.5]
    print(
        f"{band}: {len(results)} cases, {len(rated)} with a rate; median error "
        f"{np.median(raw_errors):.0%} raw, {np.median(errors):.0%} corrected; "
        f"worst {max(errors):.0%}; {sum(error > 0.25 for error in errors)} over 25 %; "
        f"a rate in {sum(has_rate)} of {len(has_rate)} where half of the calls are found"
    )
    for kind in KINDS:
        for rise in sorted({result.name[-5:] for result in results}):
            group = [r for r in results if r.kind == kind and r.name.endswith(rise)]
            if group:
                found_share = np.mean([result.found_share for result in group])
                probability = np.mean([result.probability for result in group])
                print(f"  {kind} {rise}: found {found_share:.2f}, estimated {probability:.2f}")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("split", choices=("train", "validation", "test"))
    parser.add_argument("--stages", type=int, choices=(1, 2), default=1)
    parser.add_argument("--minutes", type=int, default=3)
    parser.add_argument("--recordings", type=int, default=3, help="of each kind of noise")
    parser.add_argument("--cases", action="store_true", help="print each case")
    arguments = parser.parse_args()
    second_stage = "nighthawk" if arguments.stages == 2 else "none"
    bundle = load_bundle(BundleOptions.from_arguments(None, None, second_stage, False), ITHACA)

    for band in BANDS:
        rng = np.random.default_rng(1)
        scene = generate_quiet_scene(rng, arguments.split, band, 60 * arguments.minutes)
        quiet = analyze_night(bundle, scene, 0)
        cases = generate_noisy_cases(rng, arguments.split, band, scene, arguments.recordings)
        results = []
        for kind, name, samples in cases:
            results.append(
                compare_nights(quiet, analyze_night(bundle, samples, 1), band, kind, name)
            )
            if arguments.cases:
                print("   ", kind, name, *(f"{value:.2f}" for value in results[-1][2:]), flush=True)
        print_summary(band, results)
        for gain_db in GAIN_STEPS_DB:
            night = analyze_night(bundle, scene * db_to_amplitude(gain_db), 1)
            result = compare_nights(quiet, night, band, "gain", "")
            print(
                f"  gain {gain_db:+} dB: error {result.rate_error:+.0%}, "
                f"{result.usable_share:.0%} usable",
                flush=True,
            )


if __name__ == "__main__":
    main()
