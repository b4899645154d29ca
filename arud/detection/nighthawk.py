"""Nighthawk as a second stage: masks the neighbours of a call, and fuses both stages' logits."""

import math
from typing import NamedTuple

import numpy as np
import soxr

from arud.arrays import Array, Frames
from arud.detection.candidates import Candidate
from arud.detection.salience import MAX_NON_SONGBIRD_HZ
from arud.detection.second_stage import CallExtent, Identification, SecondStage, Window
from arud.detection.taxa import TaxonAssignment
from arud.domain.bands import BANDS, Band
from arud.domain.detections import confidence_to_logit, logit_to_confidence
from arud.domain.taxonomy import LEVELS, Taxon, load_taxa
from arud.features import nighthawk
from arud.models.cards import NIGHTHAWK_INPUT, Fusion, SecondStageCard
from arud.models.nighthawk.calibration import load_min_logits
from arud.models.runtime import get_runner
from arud.models.storage import LoadedModel

SONGBIRDS = "Passeriformes"

# All lower confidences mean the same: that the first stage does not recognise the sound.
_MIN_FIRST_CONFIDENCE = 0.02
_MASK_LEVEL = 1.2  # relative to each band's median

# If a species' own group leads by more, the call is typical of the group and of no one species.
_MAX_OWN_GROUP_LEAD = 4
_MIN_ALTERNATIVE_LOGIT = -3
_CLASSIFIER_WEIGHT = 2  # the most that the taxon classifier adds to a logit
# Platt scaling, from a logit to the probability that the taxon is correct.
_CONFIDENCE_SLOPE = 0.6
_CONFIDENCE_OFFSET = 1.5

Prediction = dict[Taxon, float]  # the second stage's logit for each taxon


class FusionInputs(NamedTuple):
    """The logits that `Fusion` combines."""

    first_stage_logit: float
    songbird_order_logit: float
    songbird_family_logit: float  # of the most probable family
    other_order_logit: float  # of the most probable other order, or -inf
    other_order: str  # its code, or ""


class NighthawkStage(SecondStage[Prediction]):
    """Runs Nighthawk on the second around each candidate."""

    def __init__(self, model: LoadedModel[SecondStageCard]) -> None:
        assert isinstance(model.card.fusion, Fusion)
        self._fusion = model.card.fusion
        self._network = model.network
        self._output_indices: dict[Band, dict[Taxon, int]] = {band: {} for band in BANDS}
        for index, output in enumerate(model.card.outputs):
            taxon = load_taxa().get(output.taxon or "")
            for band in BANDS:
                if taxon and taxon.band in (band, None):
                    self._output_indices[band][taxon] = index

    def predict_batch(self, windows: list[Window]) -> list[Prediction]:
        """Return a prediction for each window, limited to the taxa that call at its frequency.

        A batch takes about 10 % less time than single windows, and gives identical results.
        """
        runner = get_runner(self._network)
        runner.set_batch_size(len(windows))
        input_tensor = runner.tensors["frames"]
        statistics = list(zip(nighthawk.CHANNEL_MEANS, nighthawk.CHANNEL_DEVIATIONS, strict=True))
        for index, window in enumerate(windows):
            image = _build_masked_image(window)
            channels = [
                input_tensor.quantize_values((image - mean) / deviation)
                for mean, deviation in statistics
            ]
            input_tensor.write_quantized(np.stack(channels, axis=-1), index)
        runner.invoke()

        predictions = []
        for index, window in enumerate(windows):
            logits = runner.tensors["logits"].read_values(index).ravel().tolist()
            predictions.append(self._build_prediction(window.candidate, logits))
        return predictions

    def fuse_logits(self, candidate: Candidate, prediction: Prediction) -> float:
        """Return the calibrated logit that `candidate` is a call."""
        return self._select_order(candidate.confidence, prediction)[0]

    def identify_call(
        self, candidate: Candidate, prediction: Prediction, taxon_probabilities: dict[str, float]
    ) -> Identification:
        """Return the finest taxon within the most probable order, and the alternatives."""
        _, order = self._select_order(candidate.confidence, prediction)
        assignment = select_finest_taxon(filter_by_order(prediction, order), taxon_probabilities)
        return Identification(assignment=assignment, ranked_taxa=rank_probable_taxa(prediction))

    def _select_order(self, first_confidence: float, prediction: Prediction) -> tuple[float, str]:
        """Return the calibrated logit that the sound is a call, and its most probable order."""
        fusion = self._fusion
        inputs = get_fusion_inputs(first_confidence, prediction)
        songbird_logit = (
            fusion.first_weight * inputs.first_stage_logit
            + fusion.order_weight * inputs.songbird_order_logit
        )
        songbird_logit += fusion.family_weight * inputs.songbird_family_logit + fusion.offset
        other_logit = fusion.others_weight * inputs.other_order_logit + fusion.others_offset
        return max((songbird_logit, SONGBIRDS), (other_logit, inputs.other_order))

    def _build_prediction(self, candidate: Candidate, logits: list[float]) -> Prediction:
        output_indices = self._output_indices[candidate.band]
        prediction = {taxon: logits[index] for taxon, index in output_indices.items()}
        if candidate.freq_hz >= MAX_NON_SONGBIRD_HZ:
            return filter_by_order(prediction, SONGBIRDS)
        return prediction


def get_fusion_inputs(first_confidence: float, prediction: Prediction) -> FusionInputs:
    """Select the logits of both stages that `Fusion` combines."""
    order_logits = {
        taxon.code: logit for taxon, logit in prediction.items() if taxon.level == "order"
    }
    songbird_order_logit = order_logits.pop(SONGBIRDS)
    other_orders = [(logit, code) for code, logit in order_logits.items()]
    other_order_logit, other_order = max(other_orders, default=(-math.inf, ""))
    songbirds = filter_by_order(prediction, SONGBIRDS)
    family_logits = [logit for taxon, logit in songbirds.items() if taxon.level == "family"]
    return FusionInputs(
        first_stage_logit=confidence_to_logit(max(first_confidence, _MIN_FIRST_CONFIDENCE)),
        songbird_order_logit=songbird_order_logit,
        songbird_family_logit=max(family_logits),
        other_order_logit=other_order_logit,
        other_order=other_order,
    )


def filter_by_order(prediction: Prediction, order: str) -> Prediction:
    """Return the logits of `order` and of the taxa within it."""
    return {
        taxon: logit for taxon, logit in prediction.items() if order in (taxon.order, taxon.code)
    }


def rank_probable_taxa(prediction: Prediction) -> list[str]:
    """Return the second stage's species and groups to suggest to a reviewer, best first."""
    return [
        taxon.code
        for taxon in sorted(prediction, key=prediction.__getitem__, reverse=True)
        if taxon.level in ("species", "group")
        and prediction[taxon] >= _MIN_ALTERNATIVE_LOGIT
        and taxon.code in load_min_logits()
    ]


def select_finest_taxon(
    prediction: Prediction, classifier_probabilities: dict[str, float]
) -> TaxonAssignment | None:
    """Return the most specific taxon (species, group, family or order) that passes its limit.

    Args:
        prediction: The second stage's logits.
        classifier_probabilities: The taxon classifier's output by code, which raises the logits.
    """
    logits = {
        taxon: logit + _CLASSIFIER_WEIGHT * classifier_probabilities.get(taxon.code, 0)
        for taxon, logit in prediction.items()
    }
    best_by_level = {taxon.level: taxon for taxon in sorted(logits, key=logits.__getitem__)}
    for level in LEVELS:
        taxon = best_by_level.get(level)
        if taxon is None or logits[taxon] < load_min_logits().get(taxon.code, math.inf):
            continue
        if level == "species" and _is_group_preferred(taxon, best_by_level.get("group"), logits):
            continue
        confidence = logit_to_confidence(_CONFIDENCE_SLOPE * logits[taxon] + _CONFIDENCE_OFFSET)
        return TaxonAssignment(code=taxon.code, confidence=confidence)
    return None


def _is_group_preferred(species: Taxon, group: Taxon | None, logits: Prediction) -> bool:
    """Return whether `group` outscores `species`, by a margin if it contains the species."""
    if group is None:
        return False
    group_lead = logits[group] - logits[species]
    if group.code == species.group:
        return group_lead > _MAX_OWN_GROUP_LEAD
    return group_lead > 0


def _build_masked_image(window: Window) -> Array:
    samples = soxr.resample(window.samples, window.rate_hz, nighthawk.RATE_HZ)
    magnitudes = nighthawk.compute_mel_magnitudes(samples)
    return nighthawk.build_image(_mask_outside_extent(magnitudes, window.extent))


def _mask_outside_extent(magnitudes: Frames, extent: CallExtent) -> Frames:
    """Clip cells outside `extent` to the noise floor, so a louder neighbour is not classified."""
    offsets_s = nighthawk.FRAME_TIMES_S[:, None] - NIGHTHAWK_INPUT.lead_s
    centres_hz = nighthawk.BAND_CENTRES_HZ
    is_outside = (offsets_s < -extent.before_s) | (offsets_s > extent.after_s)
    is_outside = is_outside | (centres_hz < extent.low_hz) | (centres_hz > extent.high_hz)
    medians = np.sort(magnitudes[::2].T)[:, len(magnitudes) // 4]  # of every second frame
    noise_floor = medians * np.float32(_MASK_LEVEL)
    return np.where(is_outside, np.minimum(magnitudes, noise_floor), magnitudes)
