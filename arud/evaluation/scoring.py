"""Runs a detector on a data set through the production streaming path, and matches its peaks."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from tqdm import tqdm

from arud.arrays import Array, Samples
from arud.audio.reader import AudioFile
from arud.datasets.separation import TEST_SCENE_S, embed_in_noise
from arud.datasets.sources import AnnotatedRecording, LabelledClip, Sources
from arud.detection.detector import Detector
from arud.domain.detections import CallRule
from arud.evaluation import baselines
from arud.evaluation.metrics import Matches, match_detections
from arud.models.bundle import Bundle
from arud.models.cards import Calibration
from arud.models.storage import DetectorModel
from arud.synthesis.signals import RATE_HZ

TOLERANCE_S = 0.5
CLIP_TOLERANCE_S = 0.3
# Replaces the infinite logit of a threshold of 0 or 1, so that the shift between bands is finite.
_MAX_LOGIT = 1000
_BASELINE_THRESHOLD_DB = 3.0


@dataclass(frozen=True)
class Scorer:
    """A detector under evaluation.

    Attributes:
        name: Its name in reports.
        find_peaks: Maps blocks of samples and their rate to the times and scores of all peaks.
        threshold: Its operating threshold, as a score.
        calibration: Converts scores to confidences. Without one, reports show the scores.
        stations: The stations that it was trained on.
    """

    name: str
    find_peaks: Callable[[Iterable[Samples], int], tuple[Array, Array]]
    threshold: float
    calibration: Calibration | None = None
    stations: tuple[str, ...] = ()

    def to_display_scale(self, score: float) -> float:
        """Return `score` on the scale of `--threshold`."""
        if self.calibration is None:
            return score
        return self.calibration.to_confidence(score)


BASELINES = {
    "flux": Scorer("spectral flux", baselines.detect_spectral_flux, _BASELINE_THRESHOLD_DB),
    "oldbird": Scorer("band energy", baselines.detect_band_energy, _BASELINE_THRESHOLD_DB),
}


def create_model_scorer(model: DetectorModel) -> Scorer:
    """Return a scorer for a first stage alone, at its default threshold."""
    return create_bundle_scorer(Bundle(model))


def create_bundle_scorer(bundle: Bundle, rule: CallRule | None = None) -> Scorer:
    """Return a scorer whose scores are logits.

    If `rule` has different thresholds for the bands, the low band's scores are shifted so that
    the high band's threshold applies to both.
    """
    rule = rule or bundle.build_rule()
    calibration = bundle.detector.card.calibration
    if bundle.second_stage:
        calibration = Calibration()  # fused logits are already calibrated

    def to_finite_logit(confidence: float) -> float:
        return float(np.clip(calibration.to_logit(confidence), -_MAX_LOGIT, _MAX_LOGIT))

    threshold = to_finite_logit(rule.thresholds["high"])
    shift_by_band = {"low": threshold - to_finite_logit(rule.thresholds["low"]), "high": 0.0}

    def find_peaks(blocks: Iterable[Samples], rate_hz: int) -> tuple[Array, Array]:
        detector = Detector(replace(bundle, taxa=None), rate_hz, threshold=0)
        peaks = (
            (call.time_s, call.logit + shift_by_band[call.band])
            for call in detector.run(blocks)
            if rule.classify_call(call).status != "ignored"
        )
        times_s, logits = np.fromiter(peaks, (float, 2)).T
        return times_s, logits

    return Scorer(
        name=bundle.id,
        find_peaks=find_peaks,
        threshold=threshold,
        calibration=calibration,
        stations=bundle.detector.card.stations,
    )


@dataclass(frozen=True)
class Scores:
    """The results of one scorer on one data set.

    Attributes:
        clips: Each clip and its highest score near the event, or -inf.
        recordings: Each recording or background, and its matches.
    """

    clips: list[tuple[LabelledClip, float]]
    recordings: list[tuple[AnnotatedRecording, Matches]]

    @property
    def groups(self) -> set[str]:
        """The groups of all clips and recordings."""
        clip_groups = {clip.group for clip, _ in self.clips}
        return clip_groups | {recording.group for recording, _ in self.recordings}

    @property
    def hours(self) -> float:
        """The total duration of the recordings."""
        return sum(recording.audio.duration_s for recording, _ in self.recordings) / 3600

    @property
    def clip_matches(self) -> Matches:
        """The scores of all clips."""
        return Matches(
            call_scores=np.array([score for clip, score in self.clips if clip.is_call]),
            false_scores=np.array([score for clip, score in self.clips if not clip.is_call]),
        )

    @property
    def recording_matches(self) -> Matches:
        """The pooled matches of all recordings."""
        return Matches.from_parts([matches for _, matches in self.recordings])

    @property
    def primary_matches(self) -> Matches:
        """The recordings' matches if they have calls, since only they have a real call rate."""
        matches = self.recording_matches
        return matches if matches.call_count else self.clip_matches

    def select_groups(self, groups: set[str]) -> Scores:
        """Return the results for the clips and recordings of `groups`."""
        return Scores(
            clips=[(clip, score) for clip, score in self.clips if clip.group in groups],
            recordings=[
                (recording, matches)
                for recording, matches in self.recordings
                if recording.group in groups
            ],
        )


def score_sources(scorer: Scorer, sources: Sources, tolerance_s: float = TOLERANCE_S) -> Scores:
    """Run `scorer` on all `sources`, with a progress bar. `tolerance_s` applies to recordings."""
    scores = Scores(clips=[], recordings=[])
    recordings = sources.backgrounds + sources.recordings
    recordings_s = sum(recording.audio.duration_s for recording in recordings)
    total_s = round(TEST_SCENE_S * len(sources.clips) + recordings_s)
    with tqdm(desc="scoring", total=total_s, unit="s", mininterval=2, delay=2) as progress:

        def read_blocks(audio: AudioFile) -> Iterator[Samples]:
            for block in audio.read_blocks():
                progress.update(round(len(block) / audio.rate_hz))
                yield block

        for index, clip in enumerate(sources.clips):
            scores.clips.append((clip, _score_clip(scorer, clip, seed=index)))
            progress.update(round(TEST_SCENE_S))
        for recording in recordings:
            audio = recording.audio
            times_s, peak_scores = scorer.find_peaks(read_blocks(audio), audio.rate_hz)
            matches = match_detections(times_s, peak_scores, recording.calls, tolerance_s)
            scores.recordings.append((recording, matches))
    return scores


def _score_clip(scorer: Scorer, clip: LabelledClip, seed: int) -> float:
    scene, event_s = embed_in_noise(np.random.default_rng(seed), clip)
    times_s, peak_scores = scorer.find_peaks([scene], RATE_HZ)
    is_at_event = np.abs(times_s - event_s) <= CLIP_TOLERANCE_S
    return float(peak_scores[is_at_event].max(initial=-np.inf))
