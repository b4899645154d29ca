"""Phrases that explain a corrected rate, for pages and reports: its terms, and its caveats."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from arud.domain.bands import BANDS, Band
from arud.domain.formatting import format_count, format_duration
from arud.hub.counts.effort import Effort
from arud.hub.counts.totals import CountTotals
from arud.hub.formatting import format_list, format_long_date, format_percent

_MAX_LISTED_MODELS = 4
_NOTES_BY_PROBABILITY_SOURCE = {
    "floor": "Some records are from before arud tested its own hearing. For those, what could be "
    "heard is estimated from the noise floor, which is less exact.",
    "none": "Some records have no measure of noise, so their rates are not corrected.",
}


def describe_rate_terms(usable_calls: Mapping[Band, int], efforts: Mapping[Band, Effort]) -> str:
    """Return the calls, usable time and detection probability of a rate of all calls.

    The bands are given apart unless their time and probability read the same.
    """
    effort_texts = {band: _describe_effort(efforts[band]) for band in BANDS}
    if effort_texts["low"] == effort_texts["high"]:
        return f"{format_count(sum(usable_calls.values()), 'call')} {effort_texts['low']}"
    return ", plus ".join(
        f"{format_count(usable_calls[band], f'{band} call')} {effort_texts[band]}" for band in BANDS
    )


def describe_total_terms(totals: CountTotals) -> str:
    """Return the terms of `totals.rate`, which must not be None."""
    efforts = {band: totals.get_effort(band) for band in BANDS}
    return describe_rate_terms(totals.usable_calls, efforts)


def describe_taxon_terms(totals: CountTotals, label: str) -> str:
    """Return the terms of the rate of `label`, which must have one."""
    calls = format_count(totals.get_taxon(label).rated_calls, "call")
    return f"{calls} {_describe_effort(totals.get_taxon_effort(label))}"


def list_correction_notes(parts: Iterable[CountTotals]) -> list[str]:
    """Return a sentence for each source of detection probability in `parts` other than probes."""
    sources = {source for totals in parts for source in totals.probability_sources}
    return [note for source, note in _NOTES_BY_PROBABILITY_SOURCE.items() if source in sources]


def has_other_models(totals: CountTotals, reference: CountTotals) -> bool:
    """Return whether both were analysed, and by different sets of models."""
    if not (totals.models and reference.models):
        return False
    return totals.models.keys() != reference.models.keys()


def describe_model_changes(totals_by_night: Mapping[int, CountTotals]) -> str | None:
    """Return the nights of each model, or None if all nights were analysed by the same ones."""
    model_sets = {frozenset(totals.models) for totals in totals_by_night.values() if totals.models}
    if len(model_sets) <= 1:
        return None
    nights_by_model = defaultdict(list)
    for night in sorted(totals_by_night):
        for model_id in totals_by_night[night].models:
            nights_by_model[model_id].append(night)
    periods = [
        f"{model_id} ({_format_night_range(nights[0], nights[-1])})"
        for model_id, nights in nights_by_model.items()
    ]
    return format_list(periods, _MAX_LISTED_MODELS)


def _describe_effort(effort: Effort) -> str:
    duration = format_duration(effort.usable_s)
    return f"in {duration} of usable time, when {format_percent(effort.probability)} could be heard"


def _format_night_range(first_night: int, last_night: int) -> str:
    if first_night == last_night:
        return format_long_date(first_night)
    return f"{format_long_date(first_night)} to {format_long_date(last_night)}"
