"""The pipeline from audio blocks to spans and peaks, for both a live unit and files.

    block -> SignalMonitor -> MonitoredBlock -> to_span() -> span
                      |
                      +-> samples -> PeakDetector -> peaks, and level measurements for the spans

The monitor and the detector are separate objects, so that they can run in separate processes.
Neither uses a clock, a journal or the network: the caller dates what they return.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from arud.arrays import Samples
from arud.audio.health import SignalCondition, SignalHealthMonitor
from arud.detection.budgets import TimeBudget
from arud.detection.candidates import ScoreCallback
from arud.detection.detector import Detector
from arud.detection.probes import Prober, TimedMeasurement
from arud.domain.detections import CallRule, Peak
from arud.domain.effort import DEAD_SIGNAL, TEST, Span, Tags
from arud.features.context import ContextTracker
from arud.features.stream import MelStep
from arud.models.bundle import Bundle
from arud.tagging.tagger import TAG_WINDOW_S, Tagger


class MonitoredBlock(NamedTuple):
    """A block of audio with its signal health and tags."""

    samples: Samples  # the detector's input: the original array, or a copy with lost audio muted
    condition: SignalCondition
    gap: str | None  # why the block does not count as listening time
    tags: Tags | None  # None if the tagger did not run

    def to_span(self, start_s: float, duration_s: float) -> Span:
        """Return a span that attributes this block's measurements to the given interval."""
        return Span(
            start_s=start_s,
            duration_s=duration_s,
            gap=self.gap,
            faults=self.condition.faults,
            power=self.condition.power,
            window_tags=() if self.tags is None else (self.tags,),
            floor_dbfs=self.condition.floor_dbfs,
            dropout_s=0 if self.gap else self.condition.dropout_fraction * duration_s,
        )


class SignalMonitor:
    """Assesses the health of one continuous stream, tags it and mutes it.

    Args:
        rate_hz: Sample rate of the stream.
        tagger: Soundscape tagger, or None for no tags.
        min_block_s: A shorter block is not assessed, and inherits the previous block's condition.
    """

    def __init__(self, rate_hz: int, tagger: Tagger | None, min_block_s: float = 0) -> None:
        self._rate_hz = rate_hz
        self._tagger = tagger
        self._min_sample_count = min_block_s * rate_hz
        self._health = SignalHealthMonitor(rate_hz)
        self._condition = SignalCondition(0, (), None)

    def process_block(
        self, samples: Samples, is_tag_due: bool, is_test: bool = False
    ) -> MonitoredBlock:
        """Assess the next block of the stream.

        Args:
            samples: About one second of audio. The array is not modified.
            is_tag_due: Run the tagger, if the block is listening time and is long enough.
            is_test: The block belongs to a microphone test, which is not listening time.
        """
        if len(samples) >= self._min_sample_count:
            self._condition = self._health.assess_block(samples)
            if self._condition.muted_samples is not None:
                samples = self._condition.muted_samples
        condition = self._condition

        if condition.is_dead:
            # Mute a dead signal, so that its clicks are not detected as calls.
            silence = np.zeros_like(samples)
            return MonitoredBlock(samples=silence, condition=condition, gap=DEAD_SIGNAL, tags=None)
        if is_test:
            return MonitoredBlock(samples=samples, condition=condition, gap=TEST, tags=None)

        tags = None
        if self._tagger and is_tag_due and len(samples) / self._rate_hz >= TAG_WINDOW_S:
            tags = self._tagger.predict_tags(samples, self._rate_hz)
        return MonitoredBlock(samples=samples, condition=condition, gap=None, tags=tags)


class PeakDetector:
    """Detects calls in one continuous stream, and applies a call rule to them.

    Peaks are timed from the start of the stream. Weak peaks are included, so that a season can be
    recounted at another threshold. Probes measure its detection levels, unless `is_probed` is
    false. The other arguments are those of `Detector`.
    """

    def __init__(
        self,
        bundle: Bundle,
        rate_hz: int,
        tracker: ContextTracker,
        *,
        on_scores: ScoreCallback | None = None,
        time_budget: TimeBudget | None = None,
        core_count: int = 1,
        start_s: float | None = None,
        is_probed: bool = True,
    ) -> None:
        self._detector = Detector(
            bundle, rate_hz, None, tracker, on_scores, time_budget, core_count, start_s
        )
        self._prober = Prober(bundle, self._detector.level_meter)
        if is_probed:
            self._detector.on_step = self._prober.push

    def pop_measurements(self) -> list[TimedMeasurement]:
        """Return the level measurements that were completed since the last call."""
        return self._prober.pop_measurements()

    def process_block(self, block: MonitoredBlock, rule: CallRule) -> list[Peak]:
        """Return the peaks that the next block completes. `rule` may change between blocks."""
        self._prober.rule = rule
        self._detector.set_threshold(rule.min_stored_confidence)
        return [rule.classify_call(call) for call in self._detector.push(block.samples)]

    def finish_stream(self, rule: CallRule) -> list[Peak]:
        """Return the remaining peaks, up to the last sample given to `process_block`."""
        calls = self._detector.finish()
        self._prober.finish()
        return [rule.classify_call(call) for call in calls]

    def process_mel_steps(
        self, steps: Iterable[MelStep], rule: CallRule, include_weak: bool = True
    ) -> Iterator[Peak]:
        """Yield the peaks of a whole stream whose monitored blocks are already mel steps.

        Args:
            steps: Every step of the stream.
            rule: The call rule.
            include_weak: If false, skip peaks below both of the rule's thresholds, which is faster.
        """
        self._prober.rule = rule
        if include_weak:
            self._detector.set_threshold(rule.min_stored_confidence)
        else:
            self._detector.set_threshold(min(rule.thresholds.values()))
        for call in self._detector.run_steps(steps):
            yield rule.classify_call(call)
        self._prober.finish()
