"""Parsing the dates of nights, and batching nights."""

import pytest

from arud.domain.time import night_to_date
from arud.errors import ArudError
from arud.hub.counts.periods import batch_nights, parse_nights
from tests.support.count_data import ingest_hour
from tests.support.hub_harness import DARK_S, SimulatedUnit, build_call


@pytest.mark.parametrize(
    ("text", "expected_ranges"),
    [
        (
            "Sep 1, 2026 to Sep 3, 2026, Sunday, 20 September 2026; 1969-12-31",
            ["2026-09-01 2026-09-03", "2026-09-20 2026-09-20", "1969-12-31 1969-12-31"],
        ),
        ("9/1/2026..9/30/2026,2026-10-02", ["2026-09-01 2026-09-30", "2026-10-02 2026-10-02"]),
    ],
)
def test_parses_lists_and_ranges_with_commas_in_dates(text, expected_ranges):
    ranges = [
        f"{night_to_date(nights[0])} {night_to_date(nights[-1])}" for nights in parse_nights(text)
    ]
    assert ranges == expected_ranges


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("9/10/2026", "its day or its month first"),
        ("2026-09-20 21:00", "date alone"),
        ("2026-09-20..2026-09-01", "2026-09-20 is after 2026-09-01"),
        ("2026-09-01..2026-09-02..2026-09-03", "is not a date"),
        ("2026-09-20..", "is not a date"),
        (",", "is not a date"),
        ("9999-01-01", "is not from 1903 to 2997"),
    ],
)
def test_rejects_invalid_night(text, expected_message):
    with pytest.raises(ArudError, match=expected_message):
        parse_nights(text)


@pytest.mark.slow
def test_pages_exports_and_commands_accept_same_formats(sqlite_harness, capsys):
    harness = sqlite_harness
    ingest_hour(harness, SimulatedUnit(), DARK_S, [build_call(DARK_S, "OVEN")])
    for night in ("20 Sep 2026", "Sep 20, 2026", "20.9.2026", "9/20/2026", "20260920"):
        for path in ("night", "season", "review", "report", "api/counts.csv"):
            assert "Ovenbird" in harness.web.get(path, query_string={"night": night}).text
        assert harness.run_command("report", "--night", night) == 0
        assert "Ovenbird" in capsys.readouterr().out
        assert harness.run_command("night", "bad", "*", night, "--reason", "a generator") == 0


def test_batches_are_consecutive_and_bounded():
    assert list(batch_nights([30, *range(25)])) == [range(20), range(20, 25), range(30, 31)]
