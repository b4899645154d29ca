"""A site's nights as periods of time, and as dates that users type."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arud.domain.time import DAY_S, date_to_night, night_to_date
from arud.errors import ArudError
from arud.formats.parsing import parse_dates
from arud.hub.db.sites import Site

_MAX_NIGHTS_PER_BATCH = 20
_RANGE_SEPARATOR = re.compile(r"\.\.|\sto\s", re.IGNORECASE)
# Does not match the commas in "Sunday, 20 September" or "Sep 20, 2026".
_LIST_SEPARATOR = re.compile(r";|(?<![A-Za-z]),(?!\s*\d{4}\s*(?:$|[,;]|\.\.|to\b))")
_VALID_YEARS = range(1903, 2998)  # the adjacent seasons must be valid dates too


class Period(NamedTuple):
    """A half-open interval of UTC time."""

    start_s: float
    end_s: float


ALL_TIME = Period(-math.inf, math.inf)


def get_night_period(
    site: Site, first_night: int, last_night: int, within: Period = ALL_TIME
) -> Period:
    """Return the period from `first_night` through `last_night`, clipped to `within`."""
    return Period(
        start_s=max(within.start_s, site.get_night_start_s(first_night)),
        end_s=min(within.end_s, site.get_night_start_s(last_night + 1)),
    )


def compute_nights(site: Site, times_s: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return the night of each UTC time at `site`, in the shape of `times_s`."""
    return ((times_s - site.get_night_start_s(0)) // DAY_S).astype(np.int64)


def batch_nights(nights: Iterable[int]) -> Iterator[range]:
    """Group `nights` into consecutive ranges whose records fit in memory at once."""
    batch: list[int] = []
    for night in sorted(nights):
        if batch and (night > batch[-1] + 1 or len(batch) == _MAX_NIGHTS_PER_BATCH):
            yield range(batch[0], batch[-1] + 1)
            batch = []
        batch.append(night)
    if batch:
        yield range(batch[0], batch[-1] + 1)


def parse_night(text: str) -> int:
    """Return the night whose evening has the date `text`, in any supported date format."""
    return _parse_evenings([text])[0]


def parse_nights(text: str) -> list[range]:
    """Parse a comma-separated list of dates and inclusive ranges (2026-09-01..2026-09-30)."""
    items = [item for item in _LIST_SEPARATOR.split(text) if item.strip()]
    date_texts = []
    for item in items or [""]:
        bounds = _RANGE_SEPARATOR.split(item, maxsplit=1)
        date_texts += [bounds[0], bounds[-1]]
    nights = _parse_evenings(date_texts)

    night_ranges = []
    for first_night, last_night in zip(nights[::2], nights[1::2], strict=True):
        if first_night > last_night:
            raise ArudError(
                f"night: {night_to_date(first_night)} is after {night_to_date(last_night)}"
            )
        night_ranges.append(range(first_night, last_night + 1))
    return night_ranges


def _parse_evenings(date_texts: list[str]) -> list[int]:
    """Parse the dates together, since one can show whether the others start with the day."""
    texts = [" ".join(text.split()) for text in date_texts]
    dates: dict[str, date] = {}
    for text in texts:
        # `parse_dates` rejects early years, which the nights of an unset clock can have.
        with suppress(ValueError):
            dates[text] = date.fromisoformat(text)

    texts_by_field = {}
    for number, text in enumerate(dict.fromkeys(text for text in texts if text not in dates), 1):
        field_name = f"night {number}" if number > 1 else "night"
        texts_by_field[field_name] = text
    for field_name, parsed in parse_dates(texts_by_field).items():
        text = texts_by_field[field_name]
        if parsed.has_time:
            raise ArudError(f"{field_name}: expected an evening's date alone, not {text}")
        dates[text] = parsed.value.date()

    for text in texts:
        if dates[text].year not in _VALID_YEARS:
            raise ArudError(f"night: {text} is not from {_VALID_YEARS[0]} to {_VALID_YEARS[-1]}")
    return [date_to_night(dates[text]) for text in texts]
