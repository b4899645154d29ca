"""The report's sentences about calls: totals, taxa, sites, timing and the rank in the season."""

from collections import Counter
from collections.abc import Iterable, Mapping
from statistics import median

from sqlalchemy import Connection

from arud.domain.bands import BANDS
from arud.domain.formatting import format_count, format_duration
from arud.domain.taxonomy import is_resident
from arud.domain.time import HOUR_S
from arud.hub.counts.classification import classify_period
from arud.hub.counts.periods import get_night_period
from arud.hub.counts.rules import CountRules, ExclusionReason
from arud.hub.counts.summaries import CountSummary
from arud.hub.counts.totals import CountTotals, TaxonTotals
from arud.hub.counts.unlisted import ClassifiedCall
from arud.hub.db.sites import Site
from arud.hub.formatting import capitalize_first, format_number, format_ordinal, format_taxon
from arud.hub.report.document import get_public_site_name

_MIN_RANKED_NIGHTS = 3


def describe_totals(totals: CountTotals, site_count: int) -> str:
    """Return the report's opening sentences: the calls and the effort at all sites."""
    if not totals.listened_s and not totals.calls:
        return "Nothing is known to have listened, so this says nothing of what flew."
    scope = f"at {format_count(site_count, 'site')}"
    if totals.listened_s:
        scope += f" in {format_duration(totals.listened_s)} of listening"
    if totals.calls:
        reviews = f"{totals.confirmed:,} confirmed" if totals.confirmed else "none confirmed yet"
        text = f"{format_count(totals.calls, 'call')} {scope}; {reviews}."
    else:
        subject = "migrants' calls" if totals.resident_calls else "calls"
        text = f"No {subject} were heard {scope}."
    if totals.listened_s and not any(totals.usable_s.values()):
        text += " None of that time was usable, so it says little of what flew."
    return text


def describe_rank(rates: Mapping[int, float], night: int) -> str | None:
    """Return a phrase that ranks `night` in its season, or None if it has no rate.

    Args:
        rates: Calls per effective hour, for each night of the season up to `night`.
        night: The night to rank.
    """
    if night not in rates:
        return None
    rate_text = f"{format_number(rates[night])} calls an hour"
    if len(rates) < _MIN_RANKED_NIGHTS:
        return f"{rate_text}; it is too early in the season to rank the night"
    other_rates = [rate for other_night, rate in rates.items() if other_night != night]
    rank = _format_rank(rates[night], other_rates)
    usual = format_number(median(other_rates))
    return (
        f"{rate_text}, the {rank} of {len(rates)} nights so far this season (the usual is {usual})"
    )


def describe_taxon(label: str, totals: TaxonTotals, top_site_name: str | None) -> str:
    """Return a sentence about one taxon or band. For a taxon, it names `top_site_name`."""
    reviews = f"{totals.confirmed:,} confirmed" if totals.confirmed else "unchecked"
    text = f"{format_taxon(label)}: {format_count(totals.calls, 'call')} ({reviews})"
    if not top_site_name or label in BANDS:
        return f"{text}."
    if totals.top_site_calls == totals.calls:
        return f"{text}, all at {top_site_name}."
    return f"{text}, most ({totals.top_site_calls:,}) at {top_site_name}."


def describe_site(site: Site, summary: CountSummary, details: Iterable[str | None]) -> str:
    """Return a sentence with a site's calls and effort, followed by the `details` that are set."""
    name = capitalize_first(get_public_site_name(site, summary.recorders))
    text = f"{name}: {format_count(summary.call_count, 'call')}"
    if summary.listened_s:
        text += f" in {format_duration(summary.listened_s)}"
    return "; ".join([text, *filter(None, details)]) + "."


def describe_timing(db: Connection, site: Site, night: int, rules: CountRules) -> str | None:
    """Return a phrase with the local times of the first and last calls, and the busiest hour.

    The result is None if no call has a trusted time.
    """
    start_s, end_s = get_night_period(site, night, night)
    all_calls = classify_period(db, site, start_s, end_s, rules).calls
    calls = [call for call in all_calls if _is_counted_with_trusted_time(call)]
    if not calls:
        return None
    counts_by_hour = _count_by_local_hour(calls, site, night)
    peak_hour_s = max(sorted(counts_by_hour), key=lambda hour_s: counts_by_hour[hour_s])
    peak_hour = site.to_local_time(peak_hour_s)
    first = f"{site.to_local_time(min(call.utc_s for call in calls)):%H:%M}"
    last = f"{site.to_local_time(max(call.utc_s for call in calls)):%H:%M}"
    interval = f"from {first} to {last} {peak_hour:%Z}"
    if len(counts_by_hour) > 1:
        peak_count = counts_by_hour[peak_hour_s]
        return f"{interval}, most ({peak_count:,}) in the hour from {peak_hour:%H:%M}"
    if first == last:
        return f"at {first} {peak_hour:%Z}"
    return interval


def _format_rank(rate: float, other_rates: list[float]) -> str:
    """Return text such as "busiest", "joint 2nd busiest" or "quietest"."""
    busier_count = sum(other_rate > rate for other_rate in other_rates)
    if rate <= min(other_rates):
        rank = "quietest"
    elif busier_count:
        rank = f"{format_ordinal(busier_count + 1)} busiest"
    else:
        rank = "busiest"
    if rate in other_rates:
        return f"joint {rank}"
    return rank


def _is_counted_with_trusted_time(call: ClassifiedCall) -> bool:
    if not call.call_count or call.is_rejected or is_resident(call.label):
        return False
    return call.low_reason != ExclusionReason.UNTRUSTED


def _count_by_local_hour(calls: list[ClassifiedCall], site: Site, night: int) -> Counter[float]:
    """Count calls by the UTC time at which their local hour starts."""
    # In some time zones, local hours do not start on a UTC hour.
    utc_hour_s = site.get_night_start_s(night) // HOUR_S * HOUR_S
    offset_s = 60 * site.to_local_time(utc_hour_s).minute
    counts: Counter[float] = Counter()
    for call in calls:
        hour_s = (call.utc_s + offset_s) // HOUR_S * HOUR_S - offset_s
        counts[hour_s] += call.call_count
    return counts
