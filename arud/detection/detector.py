"""The detector that every program uses: blocks of samples in, calls out."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from arud.arrays import Samples, to_mono_array
from arud.detection.budgets import TimeBudget
from arud.detection.candidates import EDGE_TOLERANCE_S, Candidate, CandidateFinder, ScoreCallback
from arud.detection.classification import (
    ClassificationRequest,
    SingleStageClassifier,
    TwoStageClassifier,
)
from arud.detection.levels import LevelMeter
from arud.detection.network import ScoredStep, StreamingNetwork
from arud.detection.pulse_trains import PulseTrainDetector
from arud.domain.detections import Call
from arud.errors import ArudError
from arud.features.context import CONTEXT_SHAPE, ContextTracker
from arud.features.stream import (
    FeatureStep,
    FeatureStream,
    MelStep,
    MelStream,
    batch_steps,
    count_lead_frames,
)
from arud.models.bundle import Bundle

# In a recording, the requests of this many steps for each core stay unclassified, so that the
# second stage has full batches and its threads stay busy.
_BACKLOG_STEPS_PER_CORE = 24
_LEVEL_HISTORY_S = 7  # holds a window of the probes, and any call that is not yet classified
_END_EPSILON_S = 1e-9  # includes a sound at exactly the end of the stream


class Detector:
    """Detects calls in one continuous stream. The result does not depend on block boundaries.

    Args:
        bundle: The models.
        rate_hz: The sample rate of the input.
        threshold: The minimum confidence of a call. None selects the bundle's; 0 gives every peak.
        tracker: Pass the same one to successive detectors to keep the context across streams.
        on_scores: Receives the first stage's logits as they are computed.
        time_budget: Limits the second stage's time, which makes the result machine-dependent.
        core_count: The number of CPU cores that the second stage may use.
        start_s: The Unix time of the first sample. If None, species' ranges cover the whole year.

    Attributes:
        level_meter: The recent power of the stream.
        on_step: If set, receives each step of audio once `level_meter` contains it.
    """

    def __init__(
        self,
        bundle: Bundle,
        rate_hz: int,
        threshold: float | None = None,
        tracker: ContextTracker | None = None,
        on_scores: ScoreCallback | None = None,
        time_budget: TimeBudget | None = None,
        core_count: int = 1,
        start_s: float | None = None,
    ) -> None:
        self._front_end = bundle.detector.card.front_end
        self._mel_stream = MelStream(self._front_end, rate_hz)
        self._feature_stream = FeatureStream(self._front_end, tracker)
        self._network = StreamingNetwork(bundle.detector)
        self.level_meter = LevelMeter(
            self._front_end.mel,
            bundle.detector.card.geometry.stride_frames,
            first_frame=-count_lead_frames(self._front_end),
            history_s=_LEVEL_HISTORY_S,
        )
        self._pulse_trains = PulseTrainDetector(
            self._front_end.mel, first_frame=-count_lead_frames(self._front_end)
        )
        self.on_step: Callable[[ScoredStep], None] | None = None
        self._finder = CandidateFinder(bundle.detector, on_scores)
        self._classifier: SingleStageClassifier
        if bundle.second_stage:
            self._classifier = TwoStageClassifier(
                bundle, self._finder, time_budget, core_count, start_s
            )
        else:
            self._classifier = SingleStageClassifier(bundle, self._finder)
        self.set_threshold(bundle.threshold if threshold is None else threshold)

        self._duration_s = 0.0
        self._is_finished = False
        self._last_context = np.zeros(CONTEXT_SHAPE, np.float32)
        self._pending_candidates: list[Candidate] = []
        self._backlog: deque[list[ClassificationRequest]] = deque()  # for each step that has any
        self._target_backlog_steps = _BACKLOG_STEPS_PER_CORE * core_count

    def set_threshold(self, threshold: float) -> None:
        """Set the minimum confidence of the calls that are returned from now on."""
        self._threshold = threshold
        self._finder.set_min_confidence(self._classifier.get_min_candidate_confidence(threshold))

    def push(self, samples: Samples) -> list[Call]:
        """Process one block of floats or integers, and return the newly final calls in time order.

        Raises:
            ArudError: If the stream is finished, or `samples` is not a single channel.
        """
        if self._is_finished:
            raise ArudError("this stream is finished; make a new detector for the next")
        samples = to_mono_array(samples)
        if self._mel_stream.try_buffer_block(samples):
            return []
        calls = list(self._process_mel_steps(self._mel_stream.push(samples)))
        calls.extend(self._classify_backlog())
        return calls

    def finish(self) -> list[Call]:
        """End the stream, and return the remaining calls up to its last sample."""
        if self._is_finished:
            return []
        return list(self.run_steps(self._mel_stream.finish()))

    def run(self, blocks: Iterable[Samples]) -> Iterator[Call]:
        """Process a complete recording, with higher throughput and latency than `push`."""
        return self.run_steps(self._mel_stream.run(map(to_mono_array, blocks)))

    def run_steps(self, steps: Iterable[MelStep]) -> Iterator[Call]:
        """Process a complete recording that another `MelStream` has converted to `steps`."""
        self._is_finished = True
        yield from self._process_mel_steps(steps)

        # Flush the network and the peak picker with silence.
        silence = np.zeros((self._front_end.step_frames, self._front_end.mel.bands), np.float32)
        silent_step = FeatureStep(
            features=silence,
            context=self._last_context,
            samples=np.zeros(0, np.float32),
            energy=silence,
        )
        while self._finder.watermark_s <= self._duration_s + EDGE_TOLERANCE_S:
            self._process_feature_steps([silent_step])
        yield from self._classify_backlog()

    def _process_mel_steps(self, steps: Iterable[MelStep]) -> Iterator[Call]:
        for batch in batch_steps(steps):
            self._duration_s = batch[-1].stream_s
            self._process_feature_steps([self._feature_stream.push(step) for step in batch])
            if len(self._backlog) > 2 * self._target_backlog_steps:
                yield from self._classify_backlog(remaining_steps=self._target_backlog_steps)

    def _process_feature_steps(self, steps: list[FeatureStep]) -> None:
        self._last_context = steps[-1].context
        for scored in self._network.push(steps):
            step = scored.step
            self.level_meter.push(step.energy)
            self._pulse_trains.push(step.energy)
            if self.on_step:
                self.on_step(scored)
            self._classifier.push_samples(step.samples)
            self._pending_candidates += self._finder.push(step, scored.logits, self._duration_s)
            watermark_s = self._finder.watermark_s
            requests = self._classifier.create_requests(
                self._pop_candidates_before(watermark_s),
                min(watermark_s, self._duration_s + _END_EPSILON_S),
            )
            requests = [request for request in requests if not self._is_bat(request.candidate)]
            for request in requests:
                request.candidate = self._measure_level(request.candidate)
            if requests:
                self._backlog.append(requests)

    def _is_bat(self, candidate: Candidate) -> bool:
        return self._pulse_trains.is_in_train(candidate.time_s, candidate.freq_hz)

    def _measure_level(self, candidate: Candidate) -> Candidate:
        level_dbfs = self.level_meter.measure_call_dbfs(candidate.time_s, candidate.freq_hz)
        return candidate._replace(level_dbfs=level_dbfs)

    def _pop_candidates_before(self, watermark_s: float) -> list[Candidate]:
        """Retain later candidates, since a peak not yet found can have an earlier centre."""
        candidates = self._pending_candidates
        self._pending_candidates = [
            candidate for candidate in candidates if candidate.time_s >= watermark_s
        ]
        return [candidate for candidate in candidates if candidate.time_s < watermark_s]

    def _classify_backlog(self, remaining_steps: int = 0) -> Iterator[Call]:
        while len(self._backlog) > remaining_steps:
            calls = self._classifier.classify_requests(self._backlog.popleft())
            calls.sort(key=lambda call: call.time_s)
            yield from (call for call in calls if call.confidence >= self._threshold)
