"""Compares an output with a recorded one. It may have gained columns at the end, and JSON keys."""

import csv
import json
import re
from contextlib import suppress

import pytest

DECIMAL_NUMBER = re.compile(r"(?<![\d:])-?\d+\.\d+")


def list_differences(actual_text, expected_text, ignored_fields, is_exact):
    """Return the path and both values of each difference.

    Unless `is_exact`, decimal numbers may differ by the rounding of another processor.
    """
    actual, expected = parse_output(actual_text), parse_output(expected_text)
    return list(find_differences(actual, expected, (), ignored_fields, is_exact))


def parse_output(text):
    """Return a JSON document, lines of JSON, a CSV table's rows by column, or else lines."""
    lines = text.splitlines()
    with suppress(ValueError):
        return json.loads(text)
    with suppress(ValueError):
        return [json.loads(line) for line in lines]
    if not re.fullmatch(r"[\w ()]+(,[\w ()]+)+", lines[0]):
        return lines
    reader = csv.DictReader(lines)
    return {"columns": dict(enumerate(reader.fieldnames)), "rows": list(reader)}


def find_differences(actual, expected, path, ignored_fields, is_exact):
    if isinstance(expected, dict) and isinstance(actual, dict):
        keys = [key for key in expected if key not in ignored_fields]
        children = [(key, actual.get(key, "(missing)"), expected[key]) for key in keys]
    elif isinstance(expected, list) and isinstance(actual, list) and len(actual) == len(expected):
        children = zip(range(len(expected)), actual, expected, strict=True)
    elif path[-1:] == ("enum",):  # a schema may allow further values
        children = [("start", actual[: len(expected)], expected)]
    else:
        if actual != expected and (is_exact or not is_close(str(actual), str(expected))):
            yield path, actual, expected
        return
    for key, actual_child, expected_child in children:
        child_path = (*path, key)
        yield from find_differences(
            actual_child, expected_child, child_path, ignored_fields, is_exact
        )


def is_close(actual, expected):
    if DECIMAL_NUMBER.sub("#", actual) != DECIMAL_NUMBER.sub("#", expected):
        return False
    numbers = [float(text) for text in DECIMAL_NUMBER.findall(actual)]
    expected_numbers = [float(text) for text in DECIMAL_NUMBER.findall(expected)]
    return numbers == pytest.approx(expected_numbers, rel=0.03, abs=0.002)
