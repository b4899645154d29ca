"""BirdNET as a second stage: finds which birds of a shared window each candidate belongs to.

Two tests keep the calls of one window from taking each other's names. The network's logits for
six segments show when each bird called. If the window holds a bird and sounds of different
frequencies, a further inference hears only those that resemble the candidate.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import soxr

from arud.arrays import Array, Samples
from arud.detection.candidates import Candidate
from arud.detection.salience import SalientSound
from arud.detection.second_stage import CALL_RADIUS_S, Identification, SecondStage, Window
from arud.detection.taxa import TaxonAssignment
from arud.domain.bands import get_band
from arud.domain.birdnet_labels import parse_birdnet_label
from arud.domain.detections import MIN_STORED_CONFIDENCE, confidence_to_logit, logit_to_confidence
from arud.domain.taxonomy import BIRD_CODE, Taxon
from arud.features import birdnet
from arud.models.birdnet.ranges import SpeciesRanges
from arud.models.cards import SecondStageCard, SpeciesFusion
from arud.models.runtime import get_interpreter
from arud.models.storage import LoadedModel

_SONGBIRDS = "Passeriformes"
_REELING_GENUS = "Locustella"  # its song resembles an insect's, so crickets and frogs pass for it
_RETAINED_LABEL_COUNT = 12
_SEGMENT_CENTRES_S = np.linspace(0.4, 2.6, 6)
_SEGMENT_MARGIN = 2  # how far a bird's logit at a call may be under its logit for the window
_MIN_BIRD_LOGIT = confidence_to_logit(MIN_STORED_CONFIDENCE)
_NO_BIRD_LOGIT = -8.0
_MIN_FIRST_CONFIDENCE = 0.001
_MAX_SIMILAR_RATIO = 1.18  # between the frequencies of sounds that may be of one bird
_PASSBAND_RATIO = 1.4  # on each side of a call's frequency, where it overlaps a masked sound
_MASKED_MARGIN = 3  # how much of a bird's logit may be lost by masking other sounds
_MASK_RADIUS_S = 0.4
_FADE_S = 0.1


class BirdScore(NamedTuple):
    """BirdNET's result for one bird."""

    taxon: Taxon
    logit: float
    segment_logits: Array  # at `_SEGMENT_CENTRES_S`; their mean is the logit for the window
    is_in_range: bool
    penalty: float  # for being scarce at this place and week

    @property
    def call_logit(self) -> float:
        """The logit that the sound is a call of this bird, given the place and the week."""
        return self.logit - self.penalty


@dataclass(frozen=True)
class Prediction:
    """The most probable birds of a window, best first.

    `masked_predictions` caches further inferences, by the sounds that they mask.
    """

    window: Window
    scores: list[BirdScore]
    masked_predictions: dict[tuple[SalientSound, ...], Prediction] = field(default_factory=dict)


class BirdnetStage(SecondStage[Prediction]):
    """Runs BirdNET on one stream.

    Args:
        model: The installed network and its card.
        ranges: The species at the stream's location. None allows every species.
        start_s: The Unix time at which the stream starts. None allows those of any week.
    """

    def __init__(
        self,
        model: LoadedModel[SecondStageCard],
        ranges: SpeciesRanges | None,
        start_s: float | None,
    ) -> None:
        assert isinstance(model.card.fusion, SpeciesFusion)
        self._fusion = model.card.fusion
        self._network = model.network
        self._labels = model.card.labels
        self._ranges = ranges
        self._start_s = start_s

    def predict_batch(self, windows: list[Window]) -> list[Prediction]:
        """Return the birds of each window. Frogs, insects, mammals and noises are omitted."""
        return [Prediction(window, self._score_birds(window)) for window in windows]

    def isolate_call(
        self,
        candidate: Candidate,
        prediction: Prediction,
        predict_window: Callable[[Window], Prediction | None],
    ) -> Prediction | None:
        """Return the birds' logits at the time and frequency of `candidate`."""
        window = prediction.window
        scores = prediction.scores
        other_sounds = tuple(sound for sound in window.sounds if not _is_similar(sound, candidate))
        if other_sounds and any(score.call_logit >= _MIN_BIRD_LOGIT for score in scores):
            masked = prediction.masked_predictions.get(other_sounds) or predict_window(
                window._replace(samples=_mask_sounds(window, other_sounds, candidate))
            )
            if masked is None:
                return None
            prediction.masked_predictions[other_sounds] = masked
            scores = _restore_logits(masked.scores, scores)
        return Prediction(window, self._localize_scores(scores, candidate.time_s - window.start_s))

    def fuse_logits(self, candidate: Candidate, prediction: Prediction) -> float:
        """Return the logit of the best species, or of an unnamed call if that is higher."""
        fusion = self._fusion
        first_logit = confidence_to_logit(
            min(max(candidate.confidence, _MIN_FIRST_CONFIDENCE), 1 - _MIN_FIRST_CONFIDENCE)
        )
        bird_logit = max([_NO_BIRD_LOGIT, *(score.logit for score in prediction.scores)])
        unnamed_logit = (
            fusion.first_weight * first_logit + fusion.bird_weight * bird_logit + fusion.offset
        )
        best = self._select_bird(prediction)
        return unnamed_logit if best is None else max(unnamed_logit, best.call_logit)

    def identify_call(
        self, candidate: Candidate, prediction: Prediction, taxon_probabilities: dict[str, float]
    ) -> Identification:
        """Return the best species, or a broader taxon if that species is out of range."""
        probable_scores = [score for score in prediction.scores if score.logit >= _MIN_BIRD_LOGIT]
        ranked_taxa = list(dict.fromkeys(score.taxon.code for score in probable_scores))
        best = self._select_bird(prediction)
        if best and not best.is_in_range:
            assignment = TaxonAssignment(best.taxon.broader_code, logit_to_confidence(best.logit))
            ranked_taxa.sort(key=lambda code: code != best.taxon.code)
            return Identification(assignment, ranked_taxa, rarity=best.taxon.code)
        min_logit = min(self._fusion.min_name_logit, self.fuse_logits(candidate, prediction))
        if best is None or best.call_logit < min_logit:
            return Identification(assignment=None, ranked_taxa=ranked_taxa)
        assignment = TaxonAssignment(best.taxon.code, logit_to_confidence(best.call_logit))
        return Identification(assignment, ranked_taxa)

    def _select_bird(self, prediction: Prediction) -> BirdScore | None:
        """Return the best bird that is in range, or is confident enough to be a rarity."""
        for score in prediction.scores:
            if score.is_in_range or score.logit >= self._fusion.min_rarity_logit:
                return score
        return None

    def _score_birds(self, window: Window) -> list[BirdScore]:
        segment_logits = compute_segment_logits(self._network, window.samples, window.rate_hz)
        logits = segment_logits.mean(axis=0)
        ranges = self._ranges
        utc_s = None if self._start_s is None else self._start_s + window.start_s
        scores = []
        for index in np.argsort(-logits)[:_RETAINED_LABEL_COUNT].tolist():
            taxon = parse_birdnet_label(self._labels[index], ranges.coordinates if ranges else None)
            if taxon is None:
                continue
            range_score = ranges.get_score(index, utc_s) if ranges else 1.0
            score = BirdScore(
                taxon=taxon,
                logit=float(logits[index]),
                segment_logits=segment_logits[:, index].copy(),
                is_in_range=range_score >= self._fusion.min_range_score,
                penalty=self._compute_penalty(taxon, range_score),
            )
            scores.append(score)
        return scores

    def _compute_penalty(self, taxon: Taxon, range_score: float) -> float:
        fusion = self._fusion
        if (taxon.scientific or "").startswith(_REELING_GENUS):
            return fusion.songbird_penalty
        if range_score >= fusion.min_range_score:
            limits = np.log([fusion.min_range_score, fusion.common_range_score])
            return float(np.interp(math.log(range_score), limits, [fusion.range_penalty, 0]))
        if taxon.is_resident or taxon.order == _SONGBIRDS or taxon.broader_code == BIRD_CODE:
            return fusion.songbird_penalty
        return fusion.range_penalty

    def _localize_scores(self, scores: list[BirdScore], offset_s: float) -> list[BirdScore]:
        """Limit each logit by its value at `offset_s`, and rank the probable birds by that."""
        ranked_scores = []
        for score in scores:
            local_logit = float(np.interp(offset_s, _SEGMENT_CENTRES_S, score.segment_logits))
            local_score = score._replace(logit=min(score.logit, local_logit + _SEGMENT_MARGIN))
            rank = (
                min(local_score.call_logit, self._fusion.min_name_logit),
                local_logit - score.penalty,
            )
            ranked_scores.append((rank, local_score))
        ranked_scores.sort(key=lambda item: item[0], reverse=True)
        return [score for _, score in ranked_scores]


def compute_segment_logits(network: bytes, samples: Samples, rate_hz: int) -> Array:
    """Return the logits (segments, labels) of an installed network for one window of samples."""
    if rate_hz != birdnet.RATE_HZ:
        samples = soxr.resample(samples, rate_hz, birdnet.RATE_HZ)
    interpreter = get_interpreter(network)
    input_index = interpreter.get_input_details()[0]["index"]
    interpreter.set_tensor(input_index, birdnet.build_image(samples)[None])
    interpreter.invoke()
    logits: Array = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])[0, 0]
    return logits


def _is_similar(sound: SalientSound, candidate: Candidate) -> bool:
    """Return whether `sound` is the candidate itself, or could be another call of its bird."""
    is_simultaneous = abs(sound.time_s - candidate.time_s) <= CALL_RADIUS_S
    if is_simultaneous and get_band(sound.freq_hz) == candidate.band:
        return True
    return abs(math.log(sound.freq_hz / candidate.freq_hz)) <= math.log(_MAX_SIMILAR_RATIO)


def _mask_sounds(window: Window, sounds: tuple[SalientSound, ...], candidate: Candidate) -> Samples:
    """Return the samples of `window` without `sounds`.

    Where one overlaps the candidate or a similar sound, the candidate's frequencies are kept.
    """
    samples = window.samples
    times_s = window.start_s + np.arange(len(samples)) / window.rate_hz

    def compute_weights(centres_s: list[float], radius_s: float) -> Array:
        distances_s = np.abs(times_s - np.array(centres_s)[:, None]).min(axis=0)
        return np.clip((radius_s - distances_s) / _FADE_S, 0, 1).astype(np.float32)

    kept_times_s = [sound.time_s for sound in window.sounds if sound not in sounds]
    kept_weights = compute_weights([candidate.time_s, *kept_times_s], CALL_RADIUS_S)
    mask_weights = compute_weights([sound.time_s for sound in sounds], _MASK_RADIUS_S)
    spectrum = np.fft.rfft(samples)
    ratios = np.fft.rfftfreq(len(samples), 1 / window.rate_hz) / candidate.freq_hz
    spectrum[(ratios > _PASSBAND_RATIO) | (ratios < 1 / _PASSBAND_RATIO)] = 0
    filtered = np.fft.irfft(spectrum, len(samples))
    masked: Samples = samples + mask_weights * (kept_weights * filtered - samples)
    return masked


def _restore_logits(masked: list[BirdScore], whole: list[BirdScore]) -> list[BirdScore]:
    """Give the birds that masking barely affects their logit for the whole window.

    The masked sounds are often other calls of the same bird, at another harmonic.
    """
    whole_logits = {score.taxon: score.logit for score in reversed(whole)}
    scores = []
    for score in masked:
        whole_logit = whole_logits.get(score.taxon, -math.inf)
        if 0 < whole_logit - score.logit <= _MASKED_MARGIN:
            score = score._replace(logit=whole_logit)
        scores.append(score)
    return scores
