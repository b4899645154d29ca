"""Parses the query parameters of pages, and paginates long lists."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, get_origin

from flask import request
from pydantic import BeforeValidator, Field

from arud.config import ConfigSection, validate_config
from arud.hub.counts.periods import parse_night
from arud.protocol.messages import Source

RECENT_ROW_COUNT = 50  # the length of a list of recent items

TextParameter = Annotated[str, Field(pattern=r"^[^\x00]*$", max_length=500)]
NightParameter = Annotated[int, BeforeValidator(parse_night)]
SourceParameter = Source | Literal["field"]


class PageParameters(ConfigSection):
    """The query parameters that pages share."""

    night: NightParameter | None = None
    source: SourceParameter | None = None
    site: TextParameter = ""
    taxon: TextParameter = ""
    unit: TextParameter = ""
    against: int | None = None  # the year to compare with
    page: int = Field(default=1, ge=1, le=10**6)


def get_query_values() -> dict[str, list[str]]:
    """Return the request's query parameters, without the blank values of empty form fields."""
    query_values = {}
    for name, values in request.args.lists():
        non_blank_values = [value for value in values if value.strip()]
        if non_blank_values:
            query_values[name] = non_blank_values
    return query_values


def parse_parameters[Model: ConfigSection](model: type[Model]) -> Model:
    """Validate the query parameters as `model`. Of a repeated scalar, the last value is used.

    Unknown parameters are ignored, since links between pages carry them along.
    """
    values: dict[str, str | list[str]] = {}
    for name, query_values in get_query_values().items():
        model_field = model.model_fields.get(name)
        if model_field is None:
            continue
        is_list = get_origin(model_field.annotation) is list
        values[name] = query_values if is_list else query_values[-1]
    return validate_config(model, values, "address")


def parse_page_parameters() -> PageParameters:
    """Validate the query parameters that pages share."""
    return parse_parameters(PageParameters)


@dataclass(frozen=True)
class Pagination[Item]:
    """One page of a long list."""

    all_rows: Sequence[Item]
    requested_page: int  # from 1
    page_size: int

    @property
    def page_count(self) -> int:
        """The number of pages; an empty list has one."""
        return max(1, math.ceil(len(self.all_rows) / self.page_size))

    @property
    def page(self) -> int:
        """The number of the page, which is the last one if `requested_page` is beyond it."""
        return min(self.requested_page, self.page_count)

    @property
    def offset(self) -> int:
        """The number of rows before the page."""
        return (self.page - 1) * self.page_size

    @property
    def rows(self) -> Sequence[Item]:
        """The rows of the page."""
        return self.all_rows[self.offset : self.offset + self.page_size]
