"""Formats numbers, dates and names for pages, reports and notifications."""

from collections.abc import Sequence

from arud.domain.taxonomy import get_taxon_names
from arud.domain.time import night_to_date
from arud.hub.db.sites import Site

_ORDINAL_SUFFIXES = {1: "st", 2: "nd", 3: "rd"}


def format_number(value: float | None) -> str:
    """Return a count or a rate with only its meaningful decimals, or a dash for None."""
    if value is None:
        return "\N{EN DASH}"
    if value >= 10 or value == round(value):
        return f"{value:,.0f}"
    if value >= 0.1:
        return f"{value:,.1f}"
    return f"{value:,.2f}"


def format_percent(fraction: float | None) -> str:
    """Return a fraction as a whole percentage, such as "80 %", or a dash for None."""
    if fraction is None:
        return "\N{EN DASH}"
    return f"{100 * fraction:.0f} %"


def format_ordinal(number: int) -> str:
    """Return an English ordinal, such as "2nd" or "12th"."""
    if 11 <= number % 100 <= 13:
        return f"{number}th"
    return f"{number}{_ORDINAL_SUFFIXES.get(number % 10, 'th')}"


def format_short_date(night: int) -> str:
    """Return the date on which `night` begins, such as "20 Sep"."""
    date = night_to_date(night)
    return f"{date.day} {date:%b}"


def format_long_date(night: int) -> str:
    """Return the date on which `night` begins, such as "20 September 2026"."""
    date = night_to_date(night)
    return f"{date.day} {date:%B %Y}"


def format_full_date(night: int) -> str:
    """Return the date on which `night` begins, such as "Sunday 20 September 2026"."""
    return f"{night_to_date(night):%A} {format_long_date(night)}"


def format_season(nights: range, site: Site | None) -> str:
    """Return the name of the season of `nights` in the site's hemisphere, as "Autumn 2026"."""
    first_date = night_to_date(nights.start)
    is_first_half = first_date.month == 1
    is_southern = site is not None and (site.latitude or 0) < 0
    if is_first_half != is_southern:
        return f"Spring {first_date.year}"
    return f"Autumn {first_date.year}"


def format_short_time(utc_s: float, site: Site) -> str:
    """Return the site's local time without its zone, such as "20 Sep 21:05"."""
    local_time = site.to_local_time(utc_s)
    return f"{local_time.day} {local_time:%b %H:%M}"


def format_local_time(site: Site, utc_s: float) -> str:
    """Return the site's local time with its zone, such as "Sun 20 Sep, 21:05 EDT"."""
    local_time = site.to_local_time(utc_s)
    return f"{local_time:%a} {local_time.day} {local_time:%b, %H:%M %Z}"


def capitalize_first(text: str) -> str:
    """Return `text` with its first character in upper case and the rest unchanged."""
    return text[:1].upper() + text[1:]


def format_taxon(label: str) -> str:
    """Return the capitalized English name of a taxon code or a band."""
    return capitalize_first(get_taxon_names(label)[0])


def format_list(names: Sequence[str], max_count: int) -> str:
    """Return `names` as an English list, such as "A, B and 3 more".

    The names after the first `max_count` are replaced by their count, unless there is only one.
    """
    items = list(names)
    if len(items) > max_count + 1:
        items[max_count:] = [f"{len(names) - max_count:,} more"]
    if len(items) <= 1:
        return "".join(items)
    return f"{', '.join(items[:-1])} and {items[-1]}"
