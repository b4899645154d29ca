"""Evaluates the taxa that the detector assigns to calls."""

import numpy as np
from tqdm import tqdm

from arud.datasets.separation import embed_in_noise
from arud.datasets.sources import LabelledClip
from arud.detection.detector import Detector
from arud.domain.detections import CallRule
from arud.domain.taxonomy import get_taxon
from arud.evaluation.report import Report
from arud.evaluation.scoring import CLIP_TOLERANCE_S
from arud.models.bundle import Bundle
from arud.synthesis.signals import RATE_HZ

NOT_FOUND = "not found"


def predict_clip_taxa(
    bundle: Bundle, clips: list[LabelledClip], rule: CallRule | None = None
) -> list[tuple[str, str]]:
    """Run the detector on each call clip that is not model-labelled.

    Returns:
        Pairs of the true taxon and the predicted label, which is `NOT_FOUND` for a missed call.
    """
    rule = rule or bundle.build_rule()
    call_clips = [clip for clip in clips if clip.is_call and not clip.is_model_labelled]
    results = []
    for index, clip in enumerate(tqdm(call_clips, "scoring", mininterval=2, delay=2)):
        scene, event_s = embed_in_noise(np.random.default_rng(index), clip)
        calls = [
            call
            for call in Detector(bundle, RATE_HZ, rule.min_stored_confidence).run([scene])
            if rule.is_counted(call) and abs(call.time_s - event_s) <= CLIP_TOLERANCE_S
        ]
        predicted = NOT_FOUND
        if calls:
            predicted = max(calls, key=lambda call: call.logit).label
        results.append((clip.taxon, predicted))
    return results


def build_taxon_report(
    results: list[tuple[str, str]], codes_by_row: dict[str, tuple[str, ...]]
) -> Report:
    """Return counts, recall and precision for each row.

    A prediction that is more specific than the true taxon and lies within it, such as a species
    within its group, cannot be verified, and counts as the true taxon.

    Args:
        results: Pairs of a true taxon and a predicted label.
        codes_by_row: For each row's name, the taxa that it pools.
    """
    comparable_results = []
    for true_taxon, predicted in results:
        if true_taxon in _get_lineage(predicted)[1:]:
            predicted = true_taxon
        comparable_results.append((true_taxon, predicted))
    return {
        name: _build_row(comparable_results, set(codes)) for name, codes in codes_by_row.items()
    }


def _build_row(results: list[tuple[str, str]], codes: set[str]) -> Report:
    call_count = detected_count = recalled_count = 0  # of calls whose true taxon is in `codes`
    prediction_count = correct_count = 0  # of calls whose prediction is in `codes`
    for true_taxon, predicted in results:
        true_codes = set(true_taxon.split("/")) & codes
        if true_codes:
            call_count += 1
            detected_count += predicted != NOT_FOUND
            recalled_count += predicted in true_codes
        if predicted in codes:
            prediction_count += 1
            correct_count += predicted in _get_lineage(true_taxon)
    return {
        "calls": call_count,
        "found": detected_count,
        "names_given": prediction_count,
        "right": correct_count,
        "recall": _divide_or_none(recalled_count, call_count),
        "precision": _divide_or_none(correct_count, prediction_count),
    }


def _get_lineage(label: str) -> tuple[str, ...]:
    """Return the codes for a known taxon or a user's "GROUP/SPECIES", most specific first."""
    taxon = get_taxon(label)
    if taxon:
        return taxon.lineage
    return tuple(reversed(label.split("/")))


def _divide_or_none(numerator: int, denominator: int) -> float | None:
    return numerator / denominator if denominator else None
