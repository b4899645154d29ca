"""The structure of a report, and the names and links that reports and notifications may contain."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import urlencode

from arud.hub.db.sites import Site

_COORDINATES_PATTERN = re.compile(r"\d[.,]\d{2}.*\d[.,]\d{2}")


class ReportItem(NamedTuple):
    """One line of a section. `url` is the page with the details, relative to the hub's root."""

    text: str
    url: str | None = None


class ReportSection(NamedTuple):
    """A heading and its list."""

    heading: str
    items: list[ReportItem]


@dataclass(frozen=True)
class Report:
    """The report of one night."""

    night: int
    title: str
    summary: str  # the opening paragraph
    sections: list[ReportSection]

    @property
    def body(self) -> str:
        """The report as plain text, without its title."""
        paragraphs = [self.summary]
        for section in self.sections:
            lines = [section.heading, *(f"- {item.text}" for item in section.items)]
            paragraphs.append("\n".join(lines))
        return "\n\n".join(paragraphs)

    @property
    def text(self) -> str:
        """The whole report as plain text."""
        return f"{self.title}\n\n{self.body}"


def build_page_url(page: str, **parameters: object) -> str:
    """Return a URL relative to the hub's root. Empty parameters are omitted."""
    query = urlencode({name: value for name, value in parameters.items() if value})
    return f"{page}?{query}"


def get_public_site_name(site: Site, recorders: Iterable[str] = ()) -> str:
    """Return a name for `site` that is safe to publish.

    An unnamed site's name is its coordinates, so it is described by one of its `recorders` instead.
    """
    if not _COORDINATES_PATTERN.search(site.name):
        return site.name
    safe_names = [name for name in recorders if not _COORDINATES_PATTERN.search(name)]
    if safe_names:
        return f"the site of {min(safe_names)}"
    return "an unnamed site"
