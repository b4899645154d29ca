"""The `counts` export: a row for each site, night and taxon."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import Connection

from arud.domain.bands import BANDS
from arud.domain.taxonomy import get_taxon, get_taxon_names
from arud.domain.time import night_to_date
from arud.hub.counts.effort import (
    BAND_SCOPES,
    BandScope,
    Effort,
    get_default_scope,
    sum_scope_effort,
)
from arud.hub.counts.marks import read_bad_night_reasons
from arud.hub.counts.queries import load_night_summaries
from arud.hub.counts.rates import UNNAMEABLE_REASON, estimate_rate, explain_missing_effort
from arud.hub.counts.rules import CountRules
from arud.hub.counts.selection import SelectedNights, Selection
from arud.hub.counts.summaries import (
    CountSummary,
    TaxonCount,
    build_zero_count,
)
from arud.hub.db.sites import Site
from arud.hub.exports.columns import (
    EFFORT_COLUMNS,
    EXCLUDED_TIME_COLUMNS,
    NAME_COLUMNS,
    NIGHT_COLUMN,
    POSITION_COLUMNS,
    PROBABILITY_SOURCE_COLUMN,
    build_excluded_time_cells,
    build_position_cells,
)
from arud.hub.exports.writers import CellGroup, Export, ExportRow

_MIN_USABLE_S = 0.01  # the resolution of the seconds in a summary
_UNKNOWN_COUNT_REASON = "the calls cannot be counted again at this threshold"
_COLUMNS = {
    "site": "the site's name",
    **NIGHT_COLUMN,
    "taxon": "a species' code, a group, a family or an order; low or high for the calls that "
    "these models did not name",
    **NAME_COLUMNS,
    "level": "species, group, family, order, band, or own for a code of your own model's",
    "calls": "not rejected, under reviewers' names; each in one row; empty if nothing was heard, "
    "or the models could not name it",
    "usable_calls": "those in the usable minutes in which this taxon could be found and named",
    "calls_per_hour": "usable_calls for each hour of effective_s; empty if there was none",
    "calls_per_hour_low": "the lower end of its 95 % interval, which allows for bursts and for "
    "the error of detection_probability",
    "calls_per_hour_high": "the upper end",
    "rejected": "calls that a reviewer rejected",
    "confirmed": "of calls, those to which a reviewer gave this name",
    "unsure": "of calls, those that reviewers are unsure of or disagree on; the rest are unchecked",
    "detected": "calls to which the machine gave this name, before any verdict",
    "band": "in which the time must be usable: low, high or both",
    "listened_s": "seconds listened by all of the site's recorders, on each of the night's rows",
    "usable_s": "of those, the usable seconds in that band; the next five columns are the rest",
    **EXCLUDED_TIME_COLUMNS,
    "source": "live, file or both; replay and test have rows of their own",
    "note": "why the night is marked as bad",
    **EFFORT_COLUMNS,
    **POSITION_COLUMNS,
    **PROBABILITY_SOURCE_COLUMN,
    "model": "the names and checksums of the models that analysed the night",
    "no_rate": "why calls_per_hour is empty",
}


class _RateCells(NamedTuple):
    """The cells of a row that depend on its taxon's effort. Unknown values are None."""

    counts: ExportRow  # from `calls` through `calls_per_hour_high`
    effort: ExportRow = (None, 0)  # `EFFORT_COLUMNS`
    no_rate: str = ""


def _generate_rows(db: Connection, selection: Selection) -> Iterator[ExportRow]:
    for selected in selection.iterate_nights(db):
        yield from _generate_site_rows(db, selection, selected)


def _generate_site_rows(
    db: Connection, selection: Selection, selected: SelectedNights
) -> Iterator[ExportRow]:
    """Yield the same taxa for every night, so that a night without calls has true zeros."""
    site, rules, nights = selected
    # Stored summaries have every taxon, so the taxon filter is applied afterwards.
    all_taxa_rules = replace(rules, taxa=frozenset())
    summaries = load_night_summaries(db, site, nights, all_taxa_rules, selection.period)
    labels = _select_labels(summaries.values(), rules, selection.taxa)
    taxon_cells = {
        label: CellGroup(label, *get_taxon_names(label), _get_level(label)) for label in labels
    }
    zero_counts = {
        label: build_zero_count(rules.band or get_default_scope(label)) for label in labels
    }
    notes = read_bad_night_reasons(db, site, rules.source_group)

    for night, summary in summaries.items():
        if summary.is_empty:
            continue
        night_cells = CellGroup(site.name, night_to_date(night))
        note = notes.get(night, "")
        time_cells = {scope: _build_time_cells(summary, scope, note) for scope in BAND_SCOPES}
        last_cells: dict[str, CellGroup] = {}  # by the cell `no_rate`
        for label in labels:
            count = summary.taxa.get(label) or zero_counts[label]
            count_cells, effort_cells, no_rate = _build_rate_cells(summary, label, count)
            if no_rate not in last_cells:
                last_cells[no_rate] = _build_last_cells(site, summary, no_rate)
            yield (
                night_cells,
                taxon_cells[label],
                *count_cells,
                count.rejected,
                count.confirmed,
                count.unsure + count.disputed,
                count.detected,
                time_cells[count.scope],
                *effort_cells,
                last_cells[no_rate],
            )


def _select_labels(
    summaries: Iterable[CountSummary], rules: CountRules, requested_taxa: Sequence[str]
) -> list[str]:
    """Return the selected labels that have calls, and those that get rows even without any."""
    labels = {label for summary in summaries for label in summary.taxa}
    if rules.taxa:
        return sorted((labels & rules.taxa) | set(requested_taxa))
    return sorted(labels | {band for band in BANDS if rules.band in (None, band)})


def _get_level(label: str) -> str:
    taxon = get_taxon(label)
    if taxon:
        return taxon.level
    return "band" if label in BANDS else "own"


def _build_time_cells(summary: CountSummary, scope: BandScope, note: str) -> CellGroup:
    """Return the cells from `band` through `note`."""
    return CellGroup(
        scope,
        summary.listened_s,
        summary.get_seconds(scope),
        *build_excluded_time_cells(summary, scope),
        " ".join(sorted(summary.sources)),
        note,
    )


def _build_last_cells(site: Site, summary: CountSummary, no_rate: str) -> CellGroup:
    """Return the cells from `latitude` through `no_rate`."""
    return CellGroup(
        *build_position_cells(site),
        " ".join(sorted(summary.probability_sources)),
        " ".join(sorted(summary.models)),
        no_rate,
    )


def _build_rate_cells(summary: CountSummary, label: str, count: TaxonCount) -> _RateCells:
    effort = _get_effort(summary, label, count.scope)
    no_rate = ""
    if not effort.effective_s:
        no_rate = explain_missing_effort(summary.models.values(), label, count.scope, _MIN_USABLE_S)
    if not count.calls and (no_rate == UNNAMEABLE_REASON or not summary.listened_s):
        return _RateCells(counts=(None, None, None, None, None), no_rate=no_rate)

    if summary.unknown_bands and (unknown_bands := summary.get_unknown_bands(count.scope)):
        is_total_known = all(summary.unknown_bands[band] for band in unknown_bands)
        calls = count.calls if is_total_known else None
        return _RateCells(counts=(calls, None, None, None, None), no_rate=_UNKNOWN_COUNT_REASON)
    if no_rate:
        return _RateCells(
            counts=(count.calls, count.usable_calls, None, None, None), no_rate=no_rate
        )
    value, low, high = estimate_rate(
        count.usable_calls, count.interval_low, count.interval_high, effort
    )
    counts = (count.calls, count.usable_calls, round(value, 3), round(low, 3), round(high, 3))
    probability = effort.effective_s / summary.get_seconds(count.scope)
    return _RateCells(counts, (round(probability, 3), round(effort.effective_s, 2)))


def _get_effort(summary: CountSummary, label: str, scope: BandScope) -> Effort:
    if label in summary.taxa or scope == get_default_scope(label):
        return summary.get_taxon_effort(label)
    # The band filter has replaced the scope of a taxon without calls.
    naming_models = [model for model in summary.models.values() if label in model.labels]
    return sum_scope_effort(naming_models, scope)


COUNTS_EXPORT = Export(
    row_description="site, night and taxon",
    columns=_COLUMNS,
    generate_rows=_generate_rows,
    needs_stored_calls=True,
)
