"""A season's nightly totals, and the dates on which each taxon passed."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from sqlalchemy import Connection

from arud.domain.bands import BANDS
from arud.domain.time import get_season_start, night_to_date
from arud.hub.counts.aggregation import load_nightly_totals
from arud.hub.counts.queries import SiteFilter, list_recorded_nights
from arud.hub.counts.totals import CountTotals, TaxonTotals, get_listing_rank, sum_totals

_MIN_CALLS_FOR_PASSAGE_DATES = 10
_PASSAGE_QUANTILES = (0.1, 0.5, 0.9)
_MAX_INTERPOLATED_NIGHTS = 5
_MAX_SEASON_NIGHTS = 184
_FIRST_VALID_NIGHT = 366  # a night in 1970 comes from an unset clock


def get_season_range(night: int) -> range:
    """Return the nights of the half-year that contains `night`."""
    first_night = get_season_start(night)
    return range(first_night, get_season_start(first_night + _MAX_SEASON_NIGHTS))


def list_recorded_seasons(db: Connection, site_filter: SiteFilter, last_night: int) -> list[range]:
    """Return the seasons that have listening time up to `last_night`, the latest first."""
    seasons: list[range] = []
    search_range = range(_FIRST_VALID_NIGHT, last_night + 1)
    while latest_nights := list_recorded_nights(db, site_filter, search_range, 1):
        seasons.append(get_season_range(latest_nights[0]))
        search_range = range(_FIRST_VALID_NIGHT, seasons[-1].start)
    return seasons


def compute_passage_nights(rates: Mapping[int, float]) -> list[int]:
    """Return the nights by which 10, 50 and 90 % of a passage had occurred.

    Args:
        rates: Calls per hour by night, in order. Rates, unlike counts, do not depend on effort.
            Gaps of up to `_MAX_INTERPOLATED_NIGHTS` are interpolated, and longer ones skipped.
    """
    night_set = set(rates)
    for night, next_night in pairwise(rates):
        if next_night - night - 1 <= _MAX_INTERPOLATED_NIGHTS:
            night_set.update(range(night, next_night))
    nights = sorted(night_set)
    cumulative_rates = np.interp(nights, list(rates), list(rates.values())).cumsum()
    fractions = np.round(cumulative_rates / cumulative_rates[-1], 9)
    return [nights[int(np.searchsorted(fractions, quantile))] for quantile in _PASSAGE_QUANTILES]


@dataclass(frozen=True)
class TaxonPassage:
    """The passage of one taxon in one season."""

    totals: TaxonTotals
    rate: float | None  # over the whole season
    nightly_rates: dict[int, float]  # for each night that has a rate
    first_night: int | None
    last_night: int | None

    @property
    def peak_night(self) -> int | None:
        """The night with the highest rate, or None if no rate is positive."""
        if not any(self.nightly_rates.values()):
            return None
        return max(self.nightly_rates, key=lambda night: self.nightly_rates[night])

    @cached_property
    def quantile_nights(self) -> list[int]:
        """The nights by which 10, 50 and 90 % had passed; empty with too few calls."""
        if self.totals.rated_calls < _MIN_CALLS_FOR_PASSAGE_DATES or self.peak_night is None:
            return []
        return compute_passage_nights(self.nightly_rates)

    @property
    def median_night(self) -> int:
        """The night by which half had passed, or with too few calls the first night."""
        if self.quantile_nights:
            return self.quantile_nights[1]
        return self.first_night or 0


@dataclass(frozen=True)
class SeasonTotals:
    """The totals of one season."""

    night_range: range
    by_night: dict[int, CountTotals]  # in order; only nights with records
    is_stale: bool  # some of its summaries are out of date

    @property
    def year(self) -> int:
        """The calendar year."""
        return night_to_date(self.night_range.start).year

    @cached_property
    def total(self) -> CountTotals:
        """The sum of all nights."""
        return sum_totals(self.by_night.values())

    @cached_property
    def rates(self) -> dict[int, float]:
        """Migrants' calls per hour, for each night that has a rate."""
        rates = {night: totals.rate for night, totals in self.by_night.items()}
        return {night: rate for night, rate in rates.items() if rate is not None}

    @property
    def usable_s(self) -> dict[int, float]:
        """The seconds that are usable in both bands, for each night that has a rate."""
        return {night: self.by_night[night].usable_s["both"] for night in self.rates}

    @property
    def peak_nights(self) -> list[int]:
        """The nights with a positive rate, the highest first."""
        nights = [night for night, rate in self.rates.items() if rate]
        return sorted(nights, key=lambda night: -self.rates[night])

    def compute_passage(self, label: str) -> TaxonPassage:
        """Return the passage of the taxon or band `label`."""
        nightly_rates = {}
        nights_with_calls = []
        for night, totals in self.by_night.items():
            rate = totals.get_taxon_rate(label)
            if rate:
                nightly_rates[night] = rate.value
            if totals.get_taxon(label).calls:
                nights_with_calls.append(night)
        season_rate = self.total.get_taxon_rate(label)
        return TaxonPassage(
            totals=self.total.get_taxon(label),
            rate=season_rate.value if season_rate else None,
            nightly_rates=nightly_rates,
            first_night=min(nights_with_calls, default=None),
            last_night=max(nights_with_calls, default=None),
        )

    def compute_passages(self) -> dict[str, TaxonPassage]:
        """Return the passage of each label that has calls: earliest first within each kind."""
        passages = {label: self.compute_passage(label) for label, _ in self.total.ranked_taxa}
        labels = sorted(
            passages, key=lambda label: (get_listing_rank(label), passages[label].median_night)
        )
        return {label: passages[label] for label in labels}

    def find_first_nights(self) -> dict[str, int]:
        """Return the first night with calls of each taxon, in order of arrival."""
        first_nights: dict[str, int] = {}
        for night, totals in self.by_night.items():
            for label, taxon in totals.taxa.items():
                if taxon.calls and label not in BANDS:
                    first_nights.setdefault(label, night)
        return first_nights

    def could_name_before(self, label: str, night: int) -> bool:
        """Return whether the models of any night before `night` could name `label`."""
        return any(
            totals.can_name(label) for other, totals in self.by_night.items() if other < night
        )


def load_season(
    db: Connection, site_filter: SiteFilter, night_range: range, last_night: int
) -> SeasonTotals:
    """Return the totals of the season `night_range`, up to and including `last_night`."""
    elapsed_range = range(night_range.start, min(night_range.stop, last_night + 1))
    totals = load_nightly_totals(db, site_filter, elapsed_range)
    return SeasonTotals(night_range=night_range, by_night=totals.by_night, is_stale=totals.is_stale)
