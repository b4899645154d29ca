"""Adds up the classified minutes and calls of one site, by night or by hour."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from arud.domain.bands import BANDS, Band
from arud.domain.effort import DEAD_SIGNAL, NO_MICROPHONE
from arud.domain.taxonomy import is_resident
from arud.hub.counts.classification import ClassifiedPeriod, classify_period
from arud.hub.counts.effort import (
    BAND_SCOPES,
    NO_EFFORT,
    BandScope,
    Effort,
    ModelEffort,
    get_default_scope,
    sum_scope_effort,
    sum_taxon_effort,
)
from arud.hub.counts.periods import ALL_TIME, Period, batch_nights, compute_nights, get_night_period
from arud.hub.counts.rates import (
    BLOCK_S,
    ZERO_COUNT_INTERVAL,
    compute_combined_rate,
    compute_count_interval,
)
from arud.hub.counts.records import StoredHour
from arud.hub.counts.rules import MINUTE_REASONS, CountRules, ExclusionReason
from arud.hub.counts.unlisted import ClassifiedCall
from arud.hub.counts.usable_minutes import UsableMinutes
from arud.hub.db.origins import Origin
from arud.hub.db.sites import Site
from arud.hub.sensitivity.levels import has_levels

# What a detection probability is estimated from. With "none", it is taken to be 1.
PROBABILITY_SOURCES = ("probes", "floor", "none")
# Maps UTC times to their bins, such as nights or hours.
BinFunction = Callable[[NDArray[np.float64]], NDArray[np.int64]]

MIDDLE_MINUTE = 30  # an hour that spans two bins belongs to the bin of this minute


def create_band_counts() -> dict[Band, int]:
    """Return a count of zero for each band."""
    return dict.fromkeys(BANDS, 0)


class TaxonCount(NamedTuple):
    """The calls of one taxon in one `CountSummary`."""

    scope: BandScope
    calls: int  # not rejected
    usable_calls: int  # in the minutes that make up the taxon's effort
    rejected: int
    interval_low: float  # the 95 % confidence interval of `usable_calls`
    interval_high: float
    detected: int = 0  # calls to which the detector gave this label, before any verdict
    confirmed: int = 0  # of `calls`, those to which a reviewer gave this label
    unsure: int = 0  # of `calls`
    disputed: int = 0  # of `calls`, until an owner settles them


def build_zero_count(scope: BandScope) -> TaxonCount:
    """Return the count of a taxon that has no calls."""
    interval_low, interval_high = ZERO_COUNT_INTERVAL
    return TaxonCount(
        scope=scope,
        calls=0,
        usable_calls=0,
        rejected=0,
        interval_low=interval_low,
        interval_high=interval_high,
    )


@dataclass
class RecorderCount:
    """The share of one recorder in a `CountSummary`."""

    listened_s: float = 0
    usable_s: dict[Band, float] = field(default_factory=lambda: dict.fromkeys(BANDS, 0))
    effective_s: dict[Band, float] = field(default_factory=lambda: dict.fromkeys(BANDS, 0))
    usable_calls: dict[Band, int] = field(default_factory=create_band_counts)

    @property
    def rate(self) -> float | None:
        """Calls per effective hour, or None with too little usable time."""
        efforts = {band: Effort(self.usable_s[band], self.effective_s[band]) for band in BANDS}
        return compute_combined_rate(self.usable_calls, efforts)


@dataclass
class CountSummary:
    """The effort and the calls of one site in one night or hour.

    The counts of bands and of recorders measure migration, so they omit resident taxa.
    """

    listened_s: float = 0
    probability_sources: set[str] = field(default_factory=set)  # of `PROBABILITY_SOURCES`
    # For each scope, the seconds of each of `MINUTE_REASONS`. Empty if no digest covers a minute.
    seconds_by_scope: dict[BandScope, list[float]] = field(default_factory=dict)
    deaf_s: float = 0  # not listened, for lack of a working microphone
    has_deaf_gap: bool = False  # even one whose duration rounds to zero
    calls_by_band: dict[Band, int] = field(default_factory=create_band_counts)
    usable_calls: dict[Band, int] = field(default_factory=create_band_counts)
    taxa: dict[str, TaxonCount] = field(default_factory=dict)  # unnamed calls are under their band
    # By label, where it is not zero: a taxon's own effort, less that of its default scope.
    extra_efforts: dict[str, Effort] = field(default_factory=dict)
    # The bands whose usable calls cannot be recounted at the requested threshold, and for each,
    # whether its total can.
    unknown_bands: dict[Band, bool] = field(default_factory=dict)
    recorders: dict[str, RecorderCount] = field(default_factory=dict)
    sources: set[str] = field(default_factory=set)
    models: dict[str, ModelEffort] = field(default_factory=dict)  # by `Origin.model`
    settings: set[str] = field(default_factory=set)
    tags: set[str] = field(default_factory=set)  # in any hour that overlaps the night or hour
    updated_s: float = 0

    @property
    def call_count(self) -> int:
        """The number of migrants' calls that were not rejected."""
        return sum(self.calls_by_band.values())

    @property
    def is_empty(self) -> bool:
        """Whether there is neither effort nor a call to report."""
        tagged_s = self.get_seconds("both", ExclusionReason.TAGGED)
        return not (self.listened_s or self.deaf_s or self.taxa or tagged_s)

    def get_seconds(
        self, scope: BandScope, reason: ExclusionReason = ExclusionReason.NONE
    ) -> float:
        """Return the seconds that are excluded for `reason`; by default, the usable seconds."""
        if not self.seconds_by_scope:
            return 0
        return self.seconds_by_scope[scope][reason]

    def get_effort(self, scope: BandScope) -> Effort:
        """Return the effort for all calls in `scope`."""
        return sum_scope_effort(self.models.values(), scope)

    def get_taxon_effort(self, label: str) -> Effort:
        """Return the effort for the taxon or band `label`, whether or not it has calls."""
        extra_effort = self.extra_efforts.get(label, NO_EFFORT)
        return sum_taxon_effort(self.models.values(), label, extra_effort)

    def get_unknown_bands(self, scope: BandScope) -> list[Band]:
        """Return the bands of `scope` whose usable calls are unknown."""
        return [band for band in self.unknown_bands if scope in (band, "both")]

    def add_origin(self, origin: Origin) -> RecorderCount:
        """Record that `origin` contributed, and return the counts of its recorder."""
        self.sources.add(origin.source)
        self.settings.add(origin.settings)
        if origin.recorder not in self.recorders:
            self.recorders[origin.recorder] = RecorderCount()
        return self.recorders[origin.recorder]


def compute_night_summaries(
    db: Connection, site: Site, nights: Iterable[int], rules: CountRules, within: Period = ALL_TIME
) -> dict[int, CountSummary]:
    """Compute the summary of each of `nights` from its records, counting only `within`."""
    summaries = {}
    for batch in batch_nights(nights):
        start_s, end_s = get_night_period(site, batch[0], batch[-1], within)
        classified = classify_period(db, site, start_s, end_s, rules)
        batch_summaries = summarize_period(classified, partial(compute_nights, site))
        for night in batch:
            summaries[night] = batch_summaries.get(night) or CountSummary()
    return summaries


def summarize_period(period: ClassifiedPeriod, get_bins: BinFunction) -> dict[int, CountSummary]:
    """Return a summary for each bin that has an included minute or a call."""
    summaries: dict[int, CountSummary] = defaultdict(CountSummary)
    minute_bins = get_bins(period.minutes.midpoints_s)
    calls_by_bin = defaultdict(list)
    call_bins = get_bins(np.array([call.utc_s for call in period.calls])).tolist()
    for bin_number, call in zip(call_bins, period.calls, strict=True):
        calls_by_bin[bin_number].append(call)

    for bin_number in sorted({*np.unique(minute_bins[period.is_included]).tolist(), *call_bins}):
        summary = summaries[bin_number]
        is_in_bin = (minute_bins == bin_number) & period.is_included
        usable_minutes = UsableMinutes(period, is_in_bin)
        calls = calls_by_bin[bin_number]
        for model_id in {*usable_minutes.model_ids, *(call.origin.model for call in calls)}:
            summary.models[model_id] = usable_minutes.compute_model_effort(model_id)
        if is_in_bin.any():
            _add_time(summary, period, is_in_bin)
        _add_taxa(summary, calls, usable_minutes)

    for count in period.unknown_counts:
        unknown_bands = summaries[int(get_bins(np.array(count.utc_s)))].unknown_bands
        unknown_bands[count.band] = count.is_total_known and unknown_bands.get(count.band, True)
    return dict(summaries)


def _add_time(
    summary: CountSummary, period: ClassifiedPeriod, is_in_bin: NDArray[np.bool_]
) -> None:
    """Add the minutes that `is_in_bin` (hour, minute) selects."""
    minutes = period.minutes
    hour_indices = np.flatnonzero(is_in_bin.any(axis=1))
    listened_s = minutes.listened_s[hour_indices] * is_in_bin[hour_indices]
    reasons = minutes.reasons[:, hour_indices]

    # The bands' reasons differ only in masking and faults, which exceed `ExclusionReason.NONE`.
    for scope, scope_reasons in zip(BAND_SCOPES, (*reasons, reasons.max(axis=0)), strict=True):
        seconds = np.bincount(scope_reasons.ravel(), listened_s.ravel(), len(MINUTE_REASONS))
        summary.seconds_by_scope[scope] = seconds.round(2).tolist()
    summary.listened_s = round(float(listened_s[reasons[0] != ExclusionReason.TAGGED].sum()), 2)

    usable_s = listened_s * (reasons == ExclusionReason.NONE)
    hourly_listened_s = listened_s.sum(axis=1).tolist()
    hourly_usable_s = usable_s.sum(axis=2).tolist()
    hourly_effective_s = (usable_s * minutes.probabilities[:, hour_indices]).sum(axis=2).tolist()
    for position, hour_index in enumerate(hour_indices.tolist()):
        hour = minutes.hours[hour_index]
        recorder = summary.add_origin(hour.origin)
        recorder.listened_s = round(recorder.listened_s + hourly_listened_s[position], 2)
        for band_index, band in enumerate(BANDS):
            band_usable_s = recorder.usable_s[band] + hourly_usable_s[band_index][position]
            recorder.usable_s[band] = round(band_usable_s, 2)
            recorder.effective_s[band] += hourly_effective_s[band_index][position]
        if hourly_listened_s[position]:
            source = _get_probability_source(hour, is_probed=minutes.is_probed[hour_index])
            summary.probability_sources.add(source)
        summary.updated_s = max(summary.updated_s, hour.updated_s)
        summary.tags.update(*filter(None, hour.digest.minutes.tags))
        if is_in_bin[hour_index, MIDDLE_MINUTE]:
            _add_deaf_time(summary, hour)


def _get_probability_source(hour: StoredHour, is_probed: bool) -> str:
    if is_probed:
        return "probes"
    if has_levels(hour.digest):
        return "floor"
    return "none"


def _add_deaf_time(summary: CountSummary, hour: StoredHour) -> None:
    gap_s = hour.digest.gap_s
    durations_s = [gap_s[reason] for reason in (DEAD_SIGNAL, NO_MICROPHONE) if reason in gap_s]
    if durations_s:
        summary.deaf_s = round(summary.deaf_s + sum(durations_s), 2)
        summary.has_deaf_gap = True


def _add_taxa(summary: CountSummary, calls: list[ClassifiedCall], minutes: UsableMinutes) -> None:
    """Add the calls of one bin, and its taxa's own efforts. `summary.models` must be complete."""
    calls_by_label = defaultdict(list)
    detected_counts: Counter[str] = Counter()
    first_detections: dict[str, ClassifiedCall] = {}
    for call in calls:
        calls_by_label[call.label].append(call)
        detected_as = call.label
        if call.stored:
            detected_as = call.stored.detected_as
            summary.updated_s = max(summary.updated_s, call.stored.updated_s)
        detected_counts[detected_as] += call.call_count
        first_detections.setdefault(detected_as, call)

    # A label whose calls were all renamed is still listed, in the band of the first of them.
    for label in sorted(calls_by_label.keys() | detected_counts.keys()):
        label_calls = calls_by_label[label]
        scope = _find_scope(label_calls or [first_detections[label]])
        _add_band_counts(summary, label_calls, is_migrant=not is_resident(label))
        usable_calls = [call for call in label_calls if minutes.is_usable_call(call, scope)]
        if (
            scope != get_default_scope(label)
            or scope == "both"
            or label in minutes.own_pitch_labels
        ):
            effort = minutes.compute_taxon_effort(label, scope, usable_calls)
            _set_taxon_effort(summary, label, effort)
        count = _count_taxon(label_calls, usable_calls, scope, summary.get_taxon_effort(label))
        summary.taxa[label] = count._replace(detected=detected_counts[label])

    for label in minutes.own_pitch_labels - summary.taxa.keys():
        effort = minutes.compute_taxon_effort(label, get_default_scope(label), usable_calls=[])
        _set_taxon_effort(summary, label, effort)


def _set_taxon_effort(summary: CountSummary, label: str, effort: Effort) -> None:
    default_effort = sum_taxon_effort(summary.models.values(), label)
    if effort != default_effort:
        summary.extra_efforts[label] = effort.add_effort(default_effort, sign=-1)


def _find_scope(calls: list[ClassifiedCall]) -> BandScope:
    if len({call.band for call in calls}) > 1:
        return "both"
    return calls[0].band


def _add_band_counts(summary: CountSummary, calls: list[ClassifiedCall], is_migrant: bool) -> None:
    """Add the origins of one label's `calls`, and a migrant's calls to its band and recorder."""
    recorders = {origin: summary.add_origin(origin) for origin in {call.origin for call in calls}}
    if not is_migrant:
        return
    for call in calls:
        if call.is_rejected:
            continue
        summary.calls_by_band[call.band] += call.call_count
        if call.reason == ExclusionReason.NONE:
            summary.usable_calls[call.band] += call.call_count
            recorders[call.origin].usable_calls[call.band] += call.call_count


def _count_taxon(
    calls: list[ClassifiedCall],
    usable_calls: list[ClassifiedCall],
    scope: BandScope,
    effort: Effort,
) -> TaxonCount:
    status_counts = Counter(
        call.stored.review_status for call in calls if call.stored and call.stored.verdict
    )
    block_counts: Counter[int] = Counter()
    for call in usable_calls:
        block_counts[int(call.utc_s // BLOCK_S)] += call.call_count
    interval_low, interval_high = compute_count_interval(block_counts.values(), effort.usable_s)
    return TaxonCount(
        scope=scope,
        calls=sum(call.call_count for call in calls) - status_counts["rejected"],
        usable_calls=block_counts.total(),
        rejected=status_counts["rejected"],
        interval_low=interval_low,
        interval_high=interval_high,
        confirmed=status_counts["confirmed"] + status_counts["renamed"],
        unsure=status_counts["unsure"],
        disputed=status_counts["disputed"],
    )
