"""Formatting of numbers and lists."""

import pytest

from arud.hub.formatting import format_list, format_number, format_ordinal


@pytest.mark.parametrize(
    ("value", "expected"),
    [(None, "\N{EN DASH}"), (0, "0"), (0.042, "0.04"), (2.54, "2.5"), (3, "3"), (1234.6, "1,235")],
)
def test_formats_number_with_meaningful_decimals(value, expected):
    assert format_number(value) == expected


def test_formats_ordinals():
    ordinals = [format_ordinal(number) for number in (1, 2, 3, 4, 11, 13, 21, 112)]
    assert ordinals == ["1st", "2nd", "3rd", "4th", "11th", "13th", "21st", "112th"]


@pytest.mark.parametrize(
    ("names", "expected"),
    [("", ""), ("A", "A"), ("AB", "A and B"), ("ABC", "A, B and C"), ("ABCD", "A, B and 2 more")],
)
def test_formats_list_up_to_max_count(names, expected):
    assert format_list(list(names), max_count=2) == expected
