"""Totals of summaries over sites, hours or nights."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from arud.domain.bands import BANDS, Band
from arud.domain.taxonomy import is_resident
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
from arud.hub.counts.rates import (
    MIN_RATED_S,
    ZERO_COUNT_INTERVAL,
    Rate,
    compute_combined_rate,
    estimate_rate,
    explain_missing_effort,
)
from arud.hub.counts.rules import MINUTE_REASONS, ExclusionReason
from arud.hub.counts.summaries import CountSummary, create_band_counts

DEAF_REASON = "no working microphone"  # a key of `CountTotals.excluded_s`


@dataclass(slots=True)
class TaxonTotals:
    """The calls of one taxon in several summaries."""

    calls: int = 0
    confirmed: int = 0
    rated_calls: int = 0  # the usable calls of the summaries that have a rate
    extra_effort: Effort = NO_EFFORT  # the sum of its `CountSummary.extra_efforts`
    # Squared distances from the usable calls to their interval's bounds. They add like variances.
    low_error_squared: float = 0
    high_error_squared: float = 0
    top_site_calls: int = 0  # the maximum of `calls` in one summary
    top_site_key: int = 0  # the site of that summary; the lowest key if several are equal

    @classmethod
    def from_summary(cls, summary: CountSummary, label: str, site_key: int = 0) -> TaxonTotals:
        """Return the contribution of one summary to the totals of `label`."""
        count = summary.taxa.get(label)
        default_scope = get_default_scope(label)
        effort = summary.get_taxon_effort(label)
        totals = cls(extra_effort=summary.extra_efforts.get(label, NO_EFFORT))
        if summary.unknown_bands:
            if summary.get_unknown_bands(count.scope if count else default_scope):
                effort = NO_EFFORT
            default_effort = sum_taxon_effort(_get_rated_models(summary).values(), label)
            totals.extra_effort = effort.add_effort(default_effort, sign=-1)
        if count is None:
            return totals

        totals.calls = count.calls
        totals.confirmed = count.confirmed
        if count.calls:
            totals.top_site_calls = count.calls
            totals.top_site_key = site_key
        if count.usable_calls and effort.effective_s:
            totals.rated_calls = count.usable_calls
            totals.low_error_squared = (count.usable_calls - count.interval_low) ** 2
            totals.high_error_squared = (count.interval_high - count.usable_calls) ** 2
        return totals

    def add_totals(self, other: TaxonTotals) -> None:
        """Add `other` in place."""
        self.calls += other.calls
        self.confirmed += other.confirmed
        self.rated_calls += other.rated_calls
        self.extra_effort = self.extra_effort.add_effort(other.extra_effort)
        self.low_error_squared += other.low_error_squared
        self.high_error_squared += other.high_error_squared
        if (other.top_site_calls, -other.top_site_key) > (self.top_site_calls, -self.top_site_key):
            self.top_site_calls = other.top_site_calls
            self.top_site_key = other.top_site_key


@dataclass
class CountTotals:
    """The effort and the calls of several summaries. For one, they agree with `counts.csv`."""

    listened_s: float = 0
    probability_sources: set[str] = field(default_factory=set)  # of `PROBABILITY_SOURCES`
    models: dict[str, ModelEffort] = field(default_factory=dict)  # by `Origin.model`
    usable_calls: dict[Band, int] = field(default_factory=create_band_counts)  # without residents
    # By `ExclusionReason.description` or `DEAF_REASON`, for the reasons that occur.
    excluded_s: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    taxa: dict[str, TaxonTotals] = field(default_factory=lambda: defaultdict(TaxonTotals))

    def add_summary(self, summary: CountSummary, site_key: int = 0) -> CountTotals:
        """Add the summary of the site `site_key` in place, and return these totals."""
        self.listened_s += summary.listened_s
        self.probability_sources |= summary.probability_sources
        self._add_models(_get_rated_models(summary))
        for band in BANDS:
            if summary.get_seconds(band) and band not in summary.unknown_bands:
                self.usable_calls[band] += summary.usable_calls[band]
        for reason in MINUTE_REASONS:
            seconds = summary.get_seconds("both", reason)
            if seconds and reason != ExclusionReason.NONE:
                self.excluded_s[reason.description] += seconds
        if summary.deaf_s:
            self.excluded_s[DEAF_REASON] += summary.deaf_s
        for label in summary.taxa | summary.extra_efforts:
            self.taxa[label].add_totals(TaxonTotals.from_summary(summary, label, site_key))
        return self

    def add_totals(self, other: CountTotals) -> None:
        """Add `other` in place."""
        self.listened_s += other.listened_s
        self.probability_sources |= other.probability_sources
        self._add_models(other.models)
        for band in BANDS:
            self.usable_calls[band] += other.usable_calls[band]
        for reason, seconds in other.excluded_s.items():
            self.excluded_s[reason] += seconds
        for label, taxon_totals in other.taxa.items():
            self.taxa[label].add_totals(taxon_totals)

    def _add_models(self, models: dict[str, ModelEffort]) -> None:
        for model_id, model in models.items():
            if model_id in self.models:
                model = model.add_model_effort(self.models[model_id])
            self.models[model_id] = model

    def get_effort(self, scope: BandScope) -> Effort:
        """Return the effort for all calls in `scope`."""
        return sum_scope_effort(self.models.values(), scope)

    @property
    def usable_s(self) -> dict[BandScope, float]:
        """The usable seconds of each scope."""
        return {scope: self.get_effort(scope).usable_s for scope in BAND_SCOPES}

    @property
    def effective_s(self) -> dict[BandScope, float]:
        """The usable seconds of each scope, times their detection probability."""
        return {scope: self.get_effort(scope).effective_s for scope in BAND_SCOPES}

    @property
    def has_records(self) -> bool:
        """Whether there is any effort or call to report."""
        return bool(self.listened_s or self.excluded_s or self.taxa)

    @property
    def calls(self) -> int:
        """The number of migrants' calls that were not rejected."""
        return sum(taxon.calls for label, taxon in self.taxa.items() if not is_resident(label))

    @property
    def resident_calls(self) -> int:
        """The number of residents' calls that were not rejected."""
        return sum(taxon.calls for label, taxon in self.taxa.items() if is_resident(label))

    @property
    def confirmed(self) -> int:
        """The number of `calls` whose label a reviewer confirmed or gave."""
        return sum(taxon.confirmed for label, taxon in self.taxa.items() if not is_resident(label))

    @property
    def ranked_taxa(self) -> list[tuple[str, TaxonTotals]]:
        """The labels that have calls, with their totals: most calls first within each kind."""
        labels = [label for label, taxon in self.taxa.items() if taxon.calls]
        labels.sort(key=lambda label: (get_listing_rank(label), -self.taxa[label].calls, label))
        return [(label, self.taxa[label]) for label in labels]

    @property
    def rate(self) -> float | None:
        """Migrants' calls per effective hour, or None with too little usable time."""
        efforts = {band: self.get_effort(band) for band in BANDS}
        return compute_combined_rate(self.usable_calls, efforts)

    def get_taxon(self, label: str) -> TaxonTotals:
        """Return the totals of `label`, which are zero if it has no calls."""
        return self.taxa.get(label) or TaxonTotals()

    def can_name(self, label: str) -> bool:
        """Return False if there are records, and none of their models is known to name `label`."""
        return not self.models or any(label in model.labels for model in self.models.values())

    def get_taxon_effort(self, label: str) -> Effort:
        """Return the effort for `label`. Time whose models cannot name it is not part of that."""
        return sum_taxon_effort(self.models.values(), label, self.get_taxon(label).extra_effort)

    def get_taxon_usable_s(self, label: str) -> float:
        """Return the seconds in which `label` could have been counted."""
        return self.get_taxon_effort(label).usable_s

    def get_taxon_rate(self, label: str) -> Rate | None:
        """Return the rate of `label`, or None if it has less than `MIN_RATED_S` of usable time."""
        effort = self.get_taxon_effort(label)
        if round(effort.usable_s, 2) < MIN_RATED_S:
            return None
        taxon = self.get_taxon(label)
        low_calls, high_calls = ZERO_COUNT_INTERVAL
        if taxon.rated_calls:
            low_calls = taxon.rated_calls - math.sqrt(taxon.low_error_squared)
            high_calls = taxon.rated_calls + math.sqrt(taxon.high_error_squared)
        return estimate_rate(taxon.rated_calls, low_calls, high_calls, effort)

    def explain_missing_rate(self, label: str) -> str | None:
        """Return why `get_taxon_rate` gives None, or None if it gives a rate."""
        if self.get_taxon_rate(label):
            return None
        scope = get_default_scope(label)
        return explain_missing_effort(self.models.values(), label, scope, MIN_RATED_S)


def get_listing_rank(label: str) -> int:
    """Return a key that sorts named migrants first, then bands, and residents last."""
    if is_resident(label):
        return 2
    return int(label in BANDS)


def sum_totals(parts: Iterable[CountTotals]) -> CountTotals:
    """Return the sum of `parts`."""
    totals = CountTotals()
    for part in parts:
        totals.add_totals(part)
    return totals


def _get_rated_models(summary: CountSummary) -> dict[str, ModelEffort]:
    """Return `summary.models`, with no effort in a scope whose count is partly unknown."""
    if not summary.unknown_bands:
        return summary.models
    no_efforts = {scope: NO_EFFORT for scope in BAND_SCOPES if summary.get_unknown_bands(scope)}
    return {
        model_id: ModelEffort(model.labels, model.by_scope | no_efforts)
        for model_id, model in summary.models.items()
    }
