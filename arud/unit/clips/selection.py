"""Chooses which calls get a clip, and which clips are uploaded and kept longest.

`ClipSampler` limits the rate at which clips are written. `ClipSelector` follows the journal and
selects the clips of rare taxa, each night's best of every taxon, and a random sample. It runs even
if clips may not be uploaded, because the selected clips are also the last to be evicted.
"""

import heapq
import random
from collections import Counter, defaultdict, deque
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from arud.domain.bands import BANDS
from arud.domain.clips import (
    BEST_CLIPS_PER_NIGHT,
    ClipReason,
    compute_ranking_score,
    draw_stratified_sample,
    is_rare,
)
from arud.domain.detections import Call
from arud.domain.time import DAY_S, HOUR_S, get_night, get_season_start
from arud.protocol.messages import Provenance
from arud.unit.clips.storage import ClipStorage, RetentionPriority
from arud.unit.journal.clip_repository import ClipCandidate, list_clip_candidates
from arud.unit.journal.database import JournalDatabase
from arud.unit.journal.repository import count_calls_by_label
from arud.unit.journal.rows import ClockTrust
from arud.unit.journal.schema import MAX_KEY
from arud.unit.journal.store import JournalStore

MAX_UNSAMPLED_CALLS_PER_HOUR = 750  # up to this rate, every call gets a clip

_SAMPLING_INTERVAL_S = 15
_RATE_WINDOW_CALLS = 30
_SAMPLING_EXPONENT = 1.5  # over 1, because detection itself costs more at a high call rate
_MAX_SCARCE_CALLS = 10
_MAX_SCARCE_FRACTION = 0.01
_STATE_KEY = "clip_choice"


class ClipSampler:
    """Samples one night's calls when their rate is high, to limit battery and SD card use.

    Whole intervals are kept or skipped, because neighbouring clips share their speech screening.
    A call is always kept if it is a rarity, if its taxon is scarce tonight, or if it is among its
    taxon's best so far, as the first few are.
    """

    def __init__(self, night: int) -> None:
        self.night = night
        self._recent_times_s: deque[float] = deque(maxlen=_RATE_WINDOW_CALLS)
        self._call_counts: Counter[str] = Counter()
        self._top_scores: defaultdict[str, list[float]] = defaultdict(
            lambda: [0.0] * BEST_CLIPS_PER_NIGHT
        )
        self._interval_index = -1
        self._interval_weight = 1.0
        self._phase = random.random()  # of the systematic sample of intervals

    def sample_call(self, call: Call, time_s: float) -> float:
        """Return the number of calls that this call's clip represents, or 0 to write no clip."""
        interval_index = int(time_s // _SAMPLING_INTERVAL_S)
        if interval_index != self._interval_index:
            self._interval_index = interval_index
            self._interval_weight = self._draw_interval_weight(time_s)
        self._recent_times_s.append(time_s)
        self._call_counts[call.label] += 1

        score = compute_ranking_score(call)
        is_among_best = heapq.heappushpop(self._top_scores[call.label], score) < score
        max_scarce_calls = min(_MAX_SCARCE_CALLS, _MAX_SCARCE_FRACTION * self._call_counts.total())
        if call.rarity or is_among_best or self._call_counts[call.label] <= max_scarce_calls:
            return 1
        return self._interval_weight

    def _draw_interval_weight(self, time_s: float) -> float:
        """Return the inverse of the new interval's inclusion probability, or 0 to skip it."""
        probability = 1.0
        if len(self._recent_times_s) == _RATE_WINDOW_CALLS:
            window_hours = max(_SAMPLING_INTERVAL_S, time_s - self._recent_times_s[0]) / HOUR_S
            rate_ratio = MAX_UNSAMPLED_CALLS_PER_HOUR * window_hours / _RATE_WINDOW_CALLS
            probability = min(1, rate_ratio) ** _SAMPLING_EXPONENT
        self._phase += probability
        if self._phase < 1:
            return 0
        self._phase -= 1
        return 1 / probability


class SelectedClip(NamedTuple):
    """A clip to upload. The upload queue stores it as a JSON array, so the order is fixed."""

    call_id: str
    clip_path: str
    reason: ClipReason
    rank: int = 0  # the number of tonight's selected clips of its taxon that precede it
    weight: float = 0  # the number of calls that it represents, if it is in the random sample


# The types below are stored in the journal's metadata: models as JSON objects, keyed by their
# aliases where they have them, and named tuples as arrays.


class _StoredModel(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)


class _RankedClip(NamedTuple):
    score: float
    call_id: str
    clip_path: str
    is_selected: bool


class _TaxonState(_StoredModel):
    calls_before_tonight: int = Field(
        default=0, validation_alias="calls_before", serialization_alias="calls_before"
    )
    calls: int = 0  # in the season, including tonight
    rare_clip_count: int = Field(
        default=0, validation_alias="picked_as_rare", serialization_alias="picked_as_rare"
    )
    best_clips: list[_RankedClip] = Field(
        default=[], validation_alias="leaders", serialization_alias="leaders"
    )


class _SeasonState(_StoredModel):
    """A site's call counts in this season, and the best clips of tonight."""

    site: str = ""
    start_s: float | None = None  # None until a call with a trusted time has been seen
    night: int = 0
    taxa: dict[str, _TaxonState] = Field(default={})
    calls: int = 0

    def add_calls(self, label: str, call_count: int = 1, is_tonight: bool = True) -> None:
        """Count calls of the taxon or band `label`."""
        if label not in self.taxa:
            self.taxa[label] = _TaxonState()
        taxon = self.taxa[label]
        taxon.calls += call_count
        if not is_tonight:
            taxon.calls_before_tonight += call_count
        self.calls += call_count

    def is_rare_label(self, label: str) -> bool:
        """Return whether `label` is a taxon that is rare so far, counting tonight."""
        call_count = self.taxa[label].calls if label in self.taxa else 0
        return label not in BANDS and is_rare(call_count, self.calls)

    def rank_clip(self, candidate: ClipCandidate) -> SelectedClip | None:
        """Rank the clip of a counted call, and select it at once if its taxon was rare."""
        label = candidate.call.label
        taxon = self.taxa[label]
        selected_clip = None
        was_rare = label not in BANDS and is_rare(taxon.calls_before_tonight, self.calls)
        if was_rare and taxon.rare_clip_count < BEST_CLIPS_PER_NIGHT:
            selected_clip = SelectedClip(
                call_id=candidate.call_id,
                clip_path=candidate.clip_path,
                reason="rare" if taxon.calls_before_tonight else "new",
                rank=taxon.rare_clip_count,
            )
            taxon.rare_clip_count += 1

        ranked_clip = _RankedClip(
            score=compute_ranking_score(candidate.call),
            call_id=candidate.call_id,
            clip_path=candidate.clip_path,
            is_selected=selected_clip is not None,
        )
        ranking = sorted([*taxon.best_clips, ranked_clip], key=lambda clip: -clip.score)
        taxon.best_clips = ranking[:BEST_CLIPS_PER_NIGHT]
        return selected_clip

    def get_best_clip_paths(self) -> frozenset[str]:
        """Return the paths of tonight's best clips so far."""
        taxa = self.taxa.values()
        return frozenset(clip.clip_path for taxon in taxa for clip in taxon.best_clips)

    def select_best_clips(self) -> list[SelectedClip]:
        """Select those of tonight's best clips that have not been selected before."""
        selected_clips = []
        for taxon in self.taxa.values():
            for rank, clip in enumerate(taxon.best_clips):
                if clip.is_selected:
                    continue
                selected_clips.append(
                    SelectedClip(
                        call_id=clip.call_id, clip_path=clip.clip_path, reason="best", rank=rank
                    )
                )
                taxon.best_clips[rank] = clip._replace(is_selected=True)
        return selected_clips

    def start_night(self, night: int) -> None:
        """Keep the season's counts, and clear the previous night's ranking."""
        self.night = night
        self.taxa = {
            label: _TaxonState(calls_before_tonight=taxon.calls, calls=taxon.calls)
            for label, taxon in self.taxa.items()
        }


class _Cursor(NamedTuple):
    """The last `peaks` row that has been processed."""

    database_id: str
    key: int

    def get_next_key(self, database_id: str) -> int:
        """Return the first key in the database `database_id` that has not been processed."""
        if database_id != self.database_id:
            return 0
        return self.key + 1


_START_CURSOR = _Cursor(database_id="", key=0)


class _SelectorState(_StoredModel):
    source: str = ""  # the calls of a replay say nothing about the live site
    ranking_cursor: _Cursor | None = Field(
        default=None, validation_alias="followed", serialization_alias="followed"
    )
    sample_cursor: _Cursor = Field(
        default=_START_CURSOR, validation_alias="drawn", serialization_alias="drawn"
    )
    season: _SeasonState = Field(default_factory=_SeasonState)


class ClipSelector:
    """Selects clips from the calls in the journal, and raises their retention priority."""

    def __init__(
        self, store: JournalStore, storage: ClipStorage, provenance: Provenance, utc_s: float
    ) -> None:
        self._store = store
        self._storage = storage
        self._provenance = provenance
        self._state = store.get_metadata(_STATE_KEY, _SelectorState) or _SelectorState()
        source = store.current_database.source
        if self._state.source != source:
            state = store.read(lambda database: self._build_initial_state(database, utc_s))
            self._state = state or _SelectorState(source=source)
        storage.is_rare_label = lambda label: self._state.season.is_rare_label(label)
        self._pin_best_clips()

    def process_new_calls(self) -> list[SelectedClip]:
        """Count and rank the new calls, up to the first whose clip has yet to be written.

        Returns:
            The clips of rare taxa, and the previous night's best if a new night has begun.
        """
        selected_clips = []
        database_id, candidates = self._store.read(self._load_new_candidates) or ("", [])
        for candidate in candidates:
            if candidate.clip_path in self._storage.pending_paths:
                break
            selected_clips += self._advance_night(candidate)
            season = self._state.season
            season.add_calls(candidate.call.label)
            if self._storage.has_clip(candidate.clip_path):
                selected_clip = season.rank_clip(candidate)
                if selected_clip:
                    selected_clips.append(selected_clip)
                elif season.is_rare_label(candidate.call.label):
                    self._storage.raise_priority(candidate.clip_path, RetentionPriority.PROTECTED)
            self._state.ranking_cursor = _Cursor(database_id=database_id, key=candidate.row.key)
        self._raise_priorities(selected_clips)
        self._pin_best_clips()
        return selected_clips

    def select_best_clips(
        self, trusted_utc_s: float | None, is_night_over: bool
    ) -> list[SelectedClip]:
        """Select the night's best clips, if it is over or `trusted_utc_s` is in another night."""
        season = self._state.season
        if trusted_utc_s and get_night(trusted_utc_s, self._provenance.longitude) != season.night:
            is_night_over = True
        if not is_night_over:
            return []
        selected_clips = season.select_best_clips()
        self._raise_priorities(selected_clips)
        return selected_clips

    def select_random_sample(self, expected_count: float) -> list[SelectedClip]:
        """Sample about `expected_count` of the calls processed since the previous sample."""
        start = self._state.sample_cursor
        end = self._state.ranking_cursor or start
        self._state.sample_cursor = end
        if not expected_count or start == end:
            return []

        key_range = (start.get_next_key(end.database_id), end.key)
        candidates = self._store.read(
            lambda database: list_clip_candidates(database, key_range), end.database_id
        )
        candidates = [candidate for candidate in candidates or [] if candidate.clip_path]
        calls = [candidate.call for candidate in candidates]
        clip_weights = [candidate.row.clip.weight for candidate in candidates]
        weights_by_index = draw_stratified_sample(
            calls, expected_count, random.random, clip_weights
        )
        selected_clips = [
            SelectedClip(
                call_id=candidates[index].call_id,
                clip_path=candidates[index].clip_path,
                reason="sample",
                weight=weight,
            )
            for index, weight in weights_by_index.items()
        ]
        # Shuffled, so that the upload quota does not always delay the same taxa.
        return random.sample(selected_clips, len(selected_clips))

    def save_state(self) -> None:
        """Save the counts, ranking and cursors in the journal's metadata."""
        self._store.set_metadata(_STATE_KEY, self._state)

    def _build_initial_state(self, database: JournalDatabase, utc_s: float) -> _SelectorState:
        """Count the season's stored calls, so that known taxa are not new after an upgrade."""
        season = _SeasonState(site=self._provenance.site)
        start_s = _get_season_start_s(utc_s)
        for label, call_count in count_calls_by_label(database, season.site, start_s).items():
            season.add_calls(label, call_count, is_tonight=False)
            season.start_s = start_s
        cursor = _Cursor(database_id=database.id, key=database.get_max_key("peaks"))
        return _SelectorState(
            source=database.source, ranking_cursor=cursor, sample_cursor=cursor, season=season
        )

    def _load_new_candidates(self, database: JournalDatabase) -> tuple[str, list[ClipCandidate]]:
        cursor = self._state.ranking_cursor or _START_CURSOR
        key_range = (cursor.get_next_key(database.id), MAX_KEY)
        return database.id, list_clip_candidates(database, key_range)

    def _advance_night(self, candidate: ClipCandidate) -> list[SelectedClip]:
        """Start the candidate's night or season if it is new, and return the last night's best."""
        season = self._state.season
        time_s = candidate.call.time_s
        is_trusted = candidate.row.stamp.trust == ClockTrust.TRUSTED
        night = get_night(time_s, self._provenance.longitude)
        if is_trusted and season.start_s is None:
            season.start_s = _get_season_start_s(time_s)
        if candidate.site == season.site and night == season.night:
            return []

        selected_clips = season.select_best_clips()
        is_new_season = is_trusted and _get_season_start_s(time_s) != season.start_s
        if candidate.site != season.site or is_new_season:
            self._state.season = _SeasonState(site=candidate.site)
        self._state.season.start_night(night)
        return selected_clips

    def _raise_priorities(self, selected_clips: list[SelectedClip]) -> None:
        for clip in selected_clips:
            if clip.reason == "best":
                self._storage.raise_priority(clip.clip_path, RetentionPriority.BEST)
            else:
                self._storage.raise_priority(clip.clip_path, RetentionPriority.PROTECTED)

    def _pin_best_clips(self) -> None:
        self._storage.pin_clips(self._state.season.get_best_clip_paths(), RetentionPriority.BEST)


def _get_season_start_s(utc_s: float) -> float:
    return get_season_start(int(utc_s // DAY_S)) * DAY_S
