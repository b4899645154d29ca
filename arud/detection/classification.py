"""Turns candidates into calls, with their final confidence and taxon.

Classification has two phases. `create_requests` runs while a candidate's audio is still in the
history, and copies what the models need into a `ClassificationRequest`. `classify_requests` can
run much later, which lets the second stage process a recording in batches on other threads.
"""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from arud.arrays import Samples
from arud.audio.ring_buffer import RingBuffer
from arud.detection.birdnet import BirdnetStage
from arud.detection.budgets import SalientSoundBudget, TimeBudget
from arud.detection.candidates import PEAK_RADIUS_S, Candidate, CandidateFinder
from arud.detection.inference_queue import Inference, InferenceQueue
from arud.detection.nighthawk import NighthawkStage
from arud.detection.salience import SALIENCE_RADIUS_S, SalienceDetector, SalientSound
from arud.detection.second_stage import (
    CALL_RADIUS_S,
    CallExtent,
    Identification,
    SecondStage,
    Window,
    extract_window,
)
from arud.detection.taxa import TaxonClassifier, rank_probable_labels
from arud.domain.bands import BAND_EDGE_HZ, Band, get_band
from arud.domain.detections import (
    MIN_STORED_CONFIDENCE,
    Call,
    confidence_to_logit,
    logit_to_confidence,
)
from arud.models.bundle import Bundle

_MAX_ALTERNATIVE_TAXA = 3
_NEIGHBOUR_RADIUS_S = 0.4  # a call this close overlaps another's extent
_REDUCED_CALL_RADIUS_S = 0.07  # on the side of a stronger neighbour
_RECENT_SOUND_COUNT = 40  # more than the longest window can hold
_CALL_RADIUS_HZ = 1200  # how far from its centre a call may extend into the other band


def create_second_stage(bundle: Bundle, start_s: float | None = None) -> SecondStage[Any]:
    """Return the implementation that the card of the bundle's second stage selects.

    Args:
        bundle: The models, which must include a second stage.
        start_s: The Unix time at which the stream starts, or None if it is unknown.
    """
    model = bundle.second_stage
    assert model
    if model.card.input.front_end == "birdnet":
        return BirdnetStage(model, bundle.species_ranges, start_s)
    return NighthawkStage(model)


@dataclass(slots=True)
class ClassificationRequest:
    """A candidate, with copies of the audio that is needed to classify it.

    Attributes:
        candidate: The first stage's result.
        taxon_samples: The taxon classifier's input, if it applies to the candidate's band.
        inference: The second stage's input and output, if the second stage may run.
        salient_sound: The sound that the candidate was made from, if it has no first-stage peak.
        stream_s: The length of the stream when the request for `salient_sound` was created.
    """

    candidate: Candidate
    taxon_samples: Samples | None
    inference: Inference | None = None
    salient_sound: SalientSound | None = None
    stream_s: float = 0.0


class SingleStageClassifier:
    """Keeps each candidate's confidence, and assigns a taxon if the bundle has a taxa model."""

    def __init__(self, bundle: Bundle, finder: CandidateFinder) -> None:
        self._rate_hz = bundle.detector.card.front_end.mel.rate_hz
        self._taxon_classifier: TaxonClassifier | None = None
        lead_s = 0.0
        window_s = 0.0
        if bundle.second_stage:
            lead_s = bundle.second_stage.card.input.lead_s
            window_s = bundle.second_stage.card.input.window_s
        if bundle.taxa:
            self._taxon_classifier = TaxonClassifier(bundle.taxa, self._rate_hz)
            lead_s = max(lead_s, self._taxon_classifier.duration_s)
        history_s = max(finder.max_latency_s + lead_s + SALIENCE_RADIUS_S, window_s)
        self._history = RingBuffer(round(history_s * self._rate_hz))

    def get_min_candidate_confidence(self, threshold: float) -> float:
        """Return the first-stage confidence that a candidate needs for a final `threshold`."""
        return threshold

    def push_samples(self, samples: Samples) -> None:
        """Add one step's samples, at the detector's rate, to the history."""
        if self._taxon_classifier:
            self._history.write(samples)

    def create_requests(
        self, candidates: list[Candidate], watermark_s: float
    ) -> list[ClassificationRequest]:
        """Return the requests for all new `candidates` before the stream time `watermark_s`."""
        return [self._create_request(candidate) for candidate in candidates]

    def classify_requests(self, requests: Iterable[ClassificationRequest]) -> list[Call]:
        """Return the calls for `requests`, which must be passed in the order of their creation."""
        return [
            self._build_first_stage_call(request, request.candidate.logit) for request in requests
        ]

    def _create_request(self, candidate: Candidate) -> ClassificationRequest:
        classifier = self._taxon_classifier
        taxon_samples = None
        if classifier and candidate.band in classifier.card.bands:
            taxon_samples = classifier.extract_samples(self._history, candidate.time_s)
        return ClassificationRequest(candidate=candidate, taxon_samples=taxon_samples)

    def _build_first_stage_call(self, request: ClassificationRequest, logit: float) -> Call:
        candidate = request.candidate
        identification = None
        # Weaker peaks are very numerous and seldom calls, so they get no taxon.
        if self._taxon_classifier and candidate.confidence >= MIN_STORED_CONFIDENCE:
            probabilities = self._predict_taxon_probabilities(request)
            identification = Identification(
                assignment=self._taxon_classifier.select_taxon(probabilities),
                ranked_taxa=rank_probable_labels(probabilities),
            )
        return _build_call(
            candidate, candidate.confidence, logit, stages=1, identification=identification
        )

    def _predict_taxon_probabilities(self, request: ClassificationRequest) -> dict[str, float]:
        if self._taxon_classifier is None or request.taxon_samples is None:
            return {}
        return self._taxon_classifier.predict_probabilities(request.taxon_samples)


class TwoStageClassifier(SingleStageClassifier):
    """Runs the second stage on candidates, and on salient sounds that have no candidate."""

    def __init__(
        self,
        bundle: Bundle,
        finder: CandidateFinder,
        time_budget: TimeBudget | None,
        core_count: int,
        start_s: float | None,
    ) -> None:
        super().__init__(bundle, finder)
        assert bundle.second_stage
        self._bundle = bundle
        self._finder = finder
        self._time_budget = time_budget
        self._second_stage = create_second_stage(bundle, start_s)
        self._queue = InferenceQueue(self._second_stage, core_count)
        self._input = bundle.second_stage.card.input
        self._min_confidence = bundle.second_stage.card.fusion.min_candidate_confidence
        self._salience_detector = SalienceDetector(self._rate_hz, self._input, bundle.is_sweep)
        self._sound_budget = SalientSoundBudget(self._input.sounds_per_hour)
        self._salient_sounds: deque[SalientSound] = deque()
        self._recent_sounds: deque[SalientSound] = deque(maxlen=_RECENT_SOUND_COUNT)
        self._recent_calls: deque[Call] = deque(maxlen=_RECENT_SOUND_COUNT)
        self._last_inference: Inference | None = None

    def get_min_candidate_confidence(self, threshold: float) -> float:
        """Return at most the fusion's limit, since the second stage can raise a confidence."""
        return min(threshold, self._min_confidence)

    def push_samples(self, samples: Samples) -> None:
        """Add one step's samples to the history, and search them for salient sounds."""
        self._history.write(samples)
        if self._time_budget:
            self._time_budget.add_audio_time(len(samples) / self._rate_hz)
        sounds = self._salience_detector.push(samples)
        self._salient_sounds += sounds
        self._recent_sounds += sounds

    def create_requests(
        self, candidates: list[Candidate], watermark_s: float
    ) -> list[ClassificationRequest]:
        """Return the requests for `candidates` and for the salient sounds before `watermark_s`."""
        requests = []
        # The most confident candidates use the time budget first.
        for candidate in sorted(candidates, key=lambda candidate: -candidate.confidence):
            request = self._create_request(candidate)
            if candidate.confidence >= self._min_confidence:
                request.inference = self._select_inference(candidate)
                self._schedule_prediction(request.inference, candidate)
            requests.append(request)

        while self._salient_sounds and self._salient_sounds[0].time_s < watermark_s:
            sound_request = self._create_sound_request(self._salient_sounds.popleft())
            if sound_request:
                requests.append(sound_request)
        return requests

    def classify_requests(self, requests: Iterable[ClassificationRequest]) -> list[Call]:
        """Return the calls for `requests`. A salient sound with no prediction gives no call."""
        calls = []
        for request in requests:
            call = None
            if request.salient_sound and not self._bundle.is_sweep:
                call = self._classify_sound_within_budget(request, request.salient_sound)
            elif request.inference:
                call = self._build_fused_call(request, request.inference)
            if call is None and request.salient_sound is None:
                # The calibrated logit is on the same scale as the fused logits of other calls.
                logit = confidence_to_logit(request.candidate.confidence)
                call = self._build_first_stage_call(request, logit)
            if call:
                calls.append(call)
        if self._input.is_shared:
            return self._remove_duplicates(calls)
        return calls

    def _remove_duplicates(self, calls: list[Call]) -> list[Call]:
        """Keep the more confident of each pair that a broadband call gives in the two bands.

        Salient sounds are last in `calls`, and win ties, since they have the loudest pitch.
        """
        unique_calls = []
        for call in sorted(reversed(calls), key=lambda call: -call.confidence):
            if not any(_is_same_call(call, other) for other in self._recent_calls):
                unique_calls.append(call)
                self._recent_calls.append(call)
        return unique_calls

    def _create_sound_request(self, sound: SalientSound) -> ClassificationRequest | None:
        """Return None if `sound` is before the stream, or a candidate already covers it."""
        band = get_band(sound.freq_hz)
        confidence = self._finder.get_max_confidence(
            band, sound.time_s - CALL_RADIUS_S, sound.time_s + CALL_RADIUS_S
        )
        if sound.time_s < 0 or confidence >= self._min_confidence:
            return None
        candidate = Candidate(
            time_s=sound.time_s, confidence=confidence, logit=0, band=band, freq_hz=sound.freq_hz
        )
        request = self._create_request(candidate)
        request.inference = self._select_inference(candidate)
        request.salient_sound = sound
        request.stream_s = self._history.end / self._rate_hz
        if self._bundle.is_sweep:
            self._schedule_prediction(request.inference, candidate)
        return request

    def _classify_sound_within_budget(
        self, request: ClassificationRequest, sound: SalientSound
    ) -> Call | None:
        """Run the second stage unbatched, since the budget depends on each earlier result."""
        inference = request.inference
        assert inference
        if inference.is_used:
            return self._build_fused_call(request, inference)
        self._sound_budget.refill_tokens(request.stream_s)
        if not self._sound_budget.is_allowed(sound):
            return None
        if inference.prediction is None and not inference.is_queued:
            inference.prediction = self._predict_immediately(inference.window, is_likely_call=False)
        call = self._build_fused_call(request, inference)
        is_call = call is not None and call.confidence >= self._bundle.threshold
        self._sound_budget.record_result(is_call)
        return call

    def _schedule_prediction(self, inference: Inference, candidate: Candidate) -> None:
        if inference.prediction is not None or inference.is_queued:
            return
        if self._time_budget:
            # The duration of this inference decides whether the next may run, so it cannot wait.
            is_likely_call = candidate.confidence >= MIN_STORED_CONFIDENCE
            inference.prediction = self._predict_immediately(inference.window, is_likely_call)
        else:
            self._queue.add_inference(inference)

    def _predict_immediately(self, window: Window, is_likely_call: bool) -> object:
        """Return None if the time budget is exhausted."""
        if self._time_budget is None:
            return self._second_stage.predict_batch([window])[0]
        if not self._time_budget.has_time(is_likely_call):
            return None
        with self._time_budget.charge_elapsed_time():
            return self._second_stage.predict_batch([window])[0]

    def _build_fused_call(
        self, request: ClassificationRequest, inference: Inference
    ) -> Call | None:
        """Return None if the time budget did not allow the second stage to run."""
        self._queue.wait_for_prediction(inference)
        if inference.prediction is None:
            return None
        inference.is_used = True
        candidate = request.candidate
        prediction = self._second_stage.isolate_call(
            candidate, inference.prediction, partial(self._predict_immediately, is_likely_call=True)
        )
        if prediction is None:
            return None
        logit = self._second_stage.fuse_logits(candidate, prediction)
        confidence = logit_to_confidence(logit)
        if not self._bundle.assigns_taxa or confidence < MIN_STORED_CONFIDENCE:
            return _build_call(candidate, confidence, logit, stages=2)

        # The default taxa model only adjusts the second stage's logits. A user's model is trained
        # on the taxa that they need, so it takes precedence.
        probabilities = self._predict_taxon_probabilities(request)
        identification = self._second_stage.identify_call(candidate, prediction, probabilities)
        if self._taxon_classifier and self._bundle.has_custom_taxa:
            assignment = self._taxon_classifier.select_taxon(probabilities)
            if assignment:
                identification = Identification(assignment, identification.ranked_taxa)
        return _build_call(candidate, confidence, logit, stages=2, identification=identification)

    def _select_inference(self, candidate: Candidate) -> Inference:
        """Return the last inference if `candidate` can share its window, or else a new one."""
        last = self._last_inference
        if last and self._input.is_shared and last.window.contains_call(candidate.time_s):
            return last
        extent = self._estimate_extent(candidate)
        window = extract_window(candidate, self._history, self._rate_hz, self._input, extent)
        sounds = tuple(sound for sound in self._recent_sounds if sound.time_s >= window.start_s)
        self._last_inference = Inference(window._replace(sounds=sounds))
        return self._last_inference

    def _estimate_extent(self, candidate: Candidate) -> CallExtent:
        """Exclude any stronger call in the candidate's band, and any call in the other band."""

        def get_max_confidence(band: Band, start_offset_s: float, end_offset_s: float) -> float:
            return self._finder.get_max_confidence(
                band, candidate.time_s + start_offset_s, candidate.time_s + end_offset_s
            )

        extent = CallExtent()
        own_confidence = max(candidate.confidence, MIN_STORED_CONFIDENCE)
        if (
            get_max_confidence(candidate.band, -_NEIGHBOUR_RADIUS_S, -PEAK_RADIUS_S)
            > own_confidence
        ):
            extent = extent._replace(before_s=_REDUCED_CALL_RADIUS_S)
        if get_max_confidence(candidate.band, PEAK_RADIUS_S, _NEIGHBOUR_RADIUS_S) > own_confidence:
            extent = extent._replace(after_s=_REDUCED_CALL_RADIUS_S)

        other_band: Band = "high" if candidate.band == "low" else "low"
        if (
            get_max_confidence(other_band, -_NEIGHBOUR_RADIUS_S, _NEIGHBOUR_RADIUS_S)
            < MIN_STORED_CONFIDENCE
        ):
            return extent
        if candidate.band == "low":
            return extent._replace(high_hz=max(BAND_EDGE_HZ, candidate.freq_hz + _CALL_RADIUS_HZ))
        return extent._replace(low_hz=min(BAND_EDGE_HZ, candidate.freq_hz - _CALL_RADIUS_HZ))


def _is_same_call(call: Call, other: Call) -> bool:
    return (
        call.taxon is not None
        and call.taxon == other.taxon
        and call.band != other.band
        and abs(call.time_s - other.time_s) <= CALL_RADIUS_S
    )


def _build_call(
    candidate: Candidate,
    confidence: float,
    logit: float,
    *,
    stages: int,
    identification: Identification | None = None,
) -> Call:
    identification = identification or Identification(assignment=None)
    taxon, taxon_confidence = identification.assignment or (None, None)
    alternative_taxa = [code for code in identification.ranked_taxa if code != taxon]
    return Call(
        time_s=candidate.time_s,
        confidence=confidence,
        logit=logit,
        band=candidate.band,
        freq_hz=candidate.freq_hz,
        taxon=taxon,
        taxon_confidence=taxon_confidence,
        first_confidence=candidate.confidence,
        stages=stages,
        rarity=identification.rarity,
        level_dbfs=candidate.level_dbfs,
        guesses=tuple(alternative_taxa[:_MAX_ALTERNATIVE_TAXA]),
    )
