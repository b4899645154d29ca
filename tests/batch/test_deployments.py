"""Parsing of the deployments sheet, however a spreadsheet saves it, and matching of its rows."""

import tracemalloc
from datetime import date, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from arud.batch.deployments import read_deployments, split_directory
from arud.batch.recordings import Deployment
from arud.domain.time import format_utc
from arud.errors import ArudError
from arud.formats.parsing import parse_dates, parse_position
from arud.formats.results.reader import read_analyzed_recordings
from tests.support.recordings import run_detect, synthesize_samples, write_audiomoth_wav, write_wav

HEADER = "folder,serial,site,latitude,longitude,zone,start,end,clock error\n"
MARSH = "Marsh,42.48,-76.45"
DATE_FORMATS = (
    "%Y-%m-%d",
    "%Y%m%d",
    "%d.%m.%Y",
    "%d %B %Y",
    "%a, %b %d, %Y",
    "%d-%b-%y",
    "%m/%d/%Y",
    "%d/%m/%y",
)
PROPERTY_SETTINGS = settings(max_examples=150, derandomize=True, deadline=None)


def write_sheet(directory, text):
    path = directory / "sheet.csv"
    path.write_text(text, encoding="utf-8", newline="")
    return path


@pytest.mark.parametrize(
    "text",
    [
        HEADER + f"marsh,,{MARSH},UTC-4,2026-09-14,2026-10-02,90\n",
        "\ufeffAutumn;;\r\n\r\nFolder;Site Name;Lat;Long;Time Zone;From;To;Clock error (min)\r\n"
        "MARSH\\; Marsh ;42,48;\u221276,45;UTC-4;14.9.2026;2.10.2026;1,5\r\n;;;;;;;\r\n",
        "Folder or serial\tSite\tPosition\tTZ\tDeployed\tRetrieved\tClock error\n"
        "marsh\tMarsh\t42°28'48\"N 76°27'W\tUTC-4\t9/14/26\t10/2/26\t0:01:30\n",
        "site,card,location,zone,start date,end date,clock error,notes\n"
        'Marsh,marsh,"42.48, -76.45",UTC-4,14-Sep-26,"Oct 2, 2026",90 s fast,"wet,\nwindy"\n',
        "folder,site,gps,zone,dates,clock error\n"
        "marsh,Marsh,42.48 -76.45,UTC-4,2026-09-14 to 2026-10-02,90",
        HEADER + f"marsh,NA,{MARSH},UTC-4,46279,2026/10/02 00:00:00,+90\n",
    ],
)
def test_parses_each_sheet_dialect_alike(tmp_path, text):
    [row] = read_deployments(write_sheet(tmp_path, text))
    assert row.directory_parts == ("marsh",)
    assert row.deployment.coordinates == pytest.approx((42.48, -76.45))
    assert row.deployment == Deployment("Marsh", row.deployment.coordinates, "UTC-4", 90)
    assert row.first_date.value == datetime(2026, 9, 14)
    assert row.last_date.value == datetime(2026, 10, 2)


@pytest.mark.parametrize(
    ("rows", "expected_message"),
    [
        (
            f"a,,{MARSH},,09/10/2026,10/11/2026,",
            "line 2, first date: 09/10/2026 could have its day",
        ),
        (f"a,,{MARSH},,14/09/2026,10/20/2026,", "has the day first, but"),
        (f"a,,{MARSH},,2026-09-31,,", "2026-09-31 is not a date"),
        (f"a,,{MARSH},,2026-09-20,2026-09-01,", "line 2: ends before it starts"),
        (f"a,,{MARSH},,2026-09-01,2026-09-20,\na,,Ridge,42,-76,,2026-09-19,,", "line 3 overlap"),
        (f"a,,{MARSH},,,,\nb,,marsh,42.48,76.45,,,,", "line 3: puts marsh .* minus sign"),
        (f",2.43E+15,{MARSH},,,,", "turned a serial into"),
        (f",,{MARSH},,,,", "no folder and no serial"),
        ("a,,,42,-76,,,,", "a site needs a name"),
        ("a,,Marsh,42,,,,,", "is not a longitude"),
        (f"a,,{MARSH},Eastern,,,", "expected a zone"),
        (f"a,,{MARSH},,,,1:30", "is not a clock error"),
        (f"a,,{MARSH},,,,1.200", "could separate thousands"),
        (f"c\ufffdte,,{MARSH},,,,", "save the sheet as CSV UTF-8"),
        ("", "expected a row for each deployment"),
    ],
)
def test_rejects_invalid_or_ambiguous_sheet(tmp_path, rows, expected_message):
    with pytest.raises(ArudError, match=expected_message):
        read_deployments(write_sheet(tmp_path, HEADER + rows))


def test_directory_matches_in_any_unicode_form_and_spacing(tmp_path):
    [row] = read_deployments(write_sheet(tmp_path, f"{HEADER}Co\u0302te\xa04 / A,,{MARSH},,,,"))
    assert row.directory_parts == split_directory("c\xf4te 4/a") == ("c\xf4te 4", "a")


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_rejects_million_rows_without_reading_them(tmp_path, suffix):
    path = tmp_path / f"sheet{suffix}"
    path.write_text(HEADER + 1_000_000 * f"a,,{MARSH},,,,\n")
    tracemalloc.start()
    try:
        with pytest.raises(ArudError, match="at most 100,000 rows and 50 MB"):
            read_deployments(path)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 1_000_000


def test_empty_rows_do_not_count_towards_the_limit(tmp_path):
    text = f"{HEADER}a,,{MARSH},,,,\n" + 200_000 * ",,,,,,,,\n"
    assert len(read_deployments(write_sheet(tmp_path, text))) == 1


@PROPERTY_SETTINGS
@given(st.dates(date(2000, 1, 1), date(2060, 1, 1)), st.sampled_from(DATE_FORMATS))
def test_parses_date_or_rejects_it_as_ambiguous(day, date_format):
    cells = {"cell": day.strftime(date_format)}
    is_ambiguous = "/" in date_format and day.day != day.month and day.day <= 12
    if is_ambiguous:
        with pytest.raises(ArudError, match="day or its month"):
            parse_dates(cells)
    else:
        assert parse_dates(cells)["cell"].value.date() == day


@PROPERTY_SETTINGS
@given(st.floats(-89, 89), st.floats(1, 179), st.sampled_from([1, -1]))
def test_parses_position_in_each_notation(latitude, longitude_magnitude, sign):
    longitude = longitude_magnitude * sign
    signed = f"{latitude:.5f},{longitude:.5f}"
    lettered = (
        f"{abs(latitude):.5f} {'NS'[latitude < 0]} {abs(longitude):.5f} {'EW'[longitude < 0]}"
    )
    with_decimal_commas = (lettered.replace(".", ","), signed.replace(",", "; ").replace(".", ","))
    for text in (signed, lettered, *with_decimal_commas):
        assert parse_position(text) == pytest.approx((latitude, longitude), abs=1e-5)


def test_matches_rows_by_directory_serial_and_night(tmp_path, capsys):
    audio = tmp_path / "audio"
    starts = ("20260914_230000", "20260915_030000", "20260915_220000", "20260920_220000")
    for seed, start in enumerate(starts):
        write_wav(audio / f"SM4/Data/S4A01_{start}.wav", synthesize_samples(seed, 3))
    utc = datetime(2026, 9, 15, 3)
    write_audiomoth_wav(audio / "moth", utc, synthesize_samples(5, 3))
    write_audiomoth_wav(audio / "unlisted", utc, synthesize_samples(6, 3), "0000000000000001")
    rows = (
        f"sm4,,{MARSH},America/New_York,2026-09-14,2026-09-15,\n"
        "sm4,,Ridge,42.3,-76.2,-4,2026-09-15,2026-09-18,2 min slow\n"
        ",24f319055fdf2f5b,marsh,,,America/New_York,,,30\n"
    )
    sheet = write_sheet(tmp_path, HEADER + rows)

    assert run_detect(audio, "-o", tmp_path / "out", "--deployments", sheet) == 1
    stderr = capsys.readouterr().err
    assert "20260920_220000.wav: left out, since the dates of" in stderr
    assert "no row of the sheet has the folder or the serial 0000000000000001" in stderr
    results = read_analyzed_recordings(tmp_path / "out", pytest.fail)
    assert sorted((result.site, format_utc(result.start_s)[:19]) for result in results) == [
        ("Marsh", "2026-09-15T02:59:30"),
        ("Marsh", "2026-09-15T03:00:00"),
        ("Marsh", "2026-09-15T07:00:00"),
        ("Ridge", "2026-09-16T02:02:00"),
    ]


def test_excludes_file_that_matches_two_rows(tmp_path, capsys):
    write_audiomoth_wav(tmp_path / "audio", datetime(2026, 9, 15, 3), synthesize_samples(1, 3))
    rows = f"audio,,{MARSH},,,,\n,24F319055FDF2F5B,Ridge,42.3,-76.2,,,,\n"
    sheet = write_sheet(tmp_path, HEADER + rows)
    assert run_detect(tmp_path / "audio", "--deployments", sheet) == 1
    assert "line 2 and line 3 overlap there" in capsys.readouterr().err
