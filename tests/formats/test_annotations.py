"""Reading the annotation tables of other programs."""

import numpy as np
import pytest

from arud.domain.detections import Annotation
from arud.errors import ArudError
from arud.formats.annotations import read_annotations

RAVEN_ROWS = [
    line.split("|")
    for line in (
        "Selection|View|Begin Time (s)|End Time (s)|Low Freq (Hz)|High Freq (Hz)|Label",
        "1|Waveform 1|1.25|1.75|2500|3500|SWTH",
        "1|Spectrogram 1|1.25|1.75|2500|3500|SWTH",
        "2|Spectrogram 1|4.0|4.5|6000|8000|noise",
        "3|Spectrogram 1|7.0|7.5|6000|8000|zeep?",
    )
]
EXPECTED_CALLS = [Annotation(1.5, 3000), Annotation(7.25, 7000, is_doubtful=True)]


def parse_annotations(directory, content):
    path = directory / "a.txt"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_annotations(path)


def build_table(*lines):
    return "".join(line.replace("|", "\t") + "\n" for line in lines)


def parse_labels(directory, content):
    """Return the time and the taxon of each call, with a question mark if it is doubtful."""
    calls = parse_annotations(directory, content)[""]
    return [(call.time_s, call.taxon + "?" * call.is_doubtful) for call in calls]


@pytest.mark.parametrize("seed", range(40))
def test_reads_raven_table_in_any_dialect(tmp_path, seed):
    rng = np.random.default_rng(seed)
    separator = "\t,;"[seed % 3]
    column_order = rng.permutation(len(RAVEN_ROWS[0]))
    convert_case = rng.choice([str.lower, str.upper, str])
    cell_template = rng.choice(["{}", '"{}"', " {} "])
    decimal_mark = "," if separator != "," and rng.random() < 0.5 else "."
    lines = []
    for row in RAVEN_ROWS:
        cells = [convert_case(row[index]).replace(".", decimal_mark) for index in column_order]
        lines.append(separator.join(map(cell_template.format, cells)))
    lines.insert(rng.integers(len(lines) + 1), separator * rng.integers(3))
    title = rng.choice(["", "\ufeff", "Marsh, night of 21 September\n\n"])
    content = title + rng.choice(["\n", "\r\n", "\r"]).join(lines)
    assert parse_annotations(tmp_path, content) == {"": EXPECTED_CALLS}


def test_reads_audacity_labels_with_optional_frequencies(tmp_path):
    content = "1.25\t1.75\tthrush\n\\\t2500\t3500\n7\t7\n9\t9.5\t\n\\\t-1\t-1\n"
    expected = [EXPECTED_CALLS[0], Annotation(7), Annotation(9.25)]
    assert parse_annotations(tmp_path, content) == {"": expected}


def test_reads_birdvox_time_and_frequency(tmp_path):
    content = "Time (s),Freq (Hz),Clarity\n1.5,3000,clear\n7.25,7000,faint\n"
    assert parse_annotations(tmp_path, content) == {"": EXPECTED_CALLS}


@pytest.mark.parametrize("content", ["Time (s),Freq (Hz)\n", ""])
def test_empty_table_has_no_calls(tmp_path, content):
    assert parse_annotations(tmp_path, content) == {"": []}


def test_multi_file_table_uses_file_offsets(tmp_path):
    content = build_table(
        "Selection|Begin Time (s)|End Time (s)|Begin Path|File Offset (s)",
        r"1|1|2|C:\nights\a.wav|1",
        r"2|603|604|C:\nights\b.wav|3",
    )
    assert parse_annotations(tmp_path, content) == {
        "C:/nights/a.wav": [Annotation(1.5)],
        "C:/nights/b.wav": [Annotation(3.5)],
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Time (s),Freq (Hz)\n1.5,3000\nsoon,3000", "line 3: expected seconds, not 'soon'"),
        ("Time (s),Freq (Hz)\n1,5,3000", "line 2: has more cells"),
        ("2\t1\tbackwards", "line 1: the end is before"),
        ("notes from the field", "expected a header"),
        ("Time (s)\n1.5".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_rejects_invalid_table(tmp_path, content, message):
    with pytest.raises(ArudError, match=message):
        parse_annotations(tmp_path, content)


def test_reads_real_tables(data):
    for name in ("annotated.selections.txt", "audacity-labels.txt"):
        [calls] = read_annotations(data / "formats" / name).values()
        assert calls
        assert all(call.time_s > 0 for call in calls)
    assert read_annotations(data / "formats/empty.selections.txt") == {"": []}


@pytest.mark.parametrize(
    ("label", "expected_taxon"),
    [
        *((name, "SWTH") for name in ("swth", "swathr (0.93)", "SWAINSONS THRUSH", "Call.SWTH")),
        ("Catharus ustulatus_Swainson's Thrush", "SWTH"),
        ("Catharus ustulatus, Swainson's Thrush", "SWTH"),
        ("SWTH (0.98) Swainson's Thrush, Catharus ustulatus", "SWTH"),
        ("parulidae", "Parulidae"),
        ("Redwing", "Turdus_iliacus"),
        ("Mystery", "MYSTERY"),
        *((generic, "") for generic in ("unknown", "low (0.80)", "y", "3")),
    ],
)
def test_maps_label_to_taxon_code(tmp_path, label, expected_taxon):
    assert parse_labels(tmp_path, f"1\t2\t{label}") == [(1.5, expected_taxon)]


@pytest.mark.parametrize(
    "label", ["n", "N ", "BG", "nocall", "No_call", "noise (0.9)", "Human vocal_Human vocal"]
)
def test_recognizes_noise_labels(tmp_path, label):
    assert parse_annotations(tmp_path, f"1\t2\t{label}") == {"": []}


def test_uses_every_label_column(tmp_path):
    content = build_table(
        "Begin Time (s)|Species|Annotation|Label",
        *("1||SWTH|", "2||noise|", "3|||noise", "4|VEER||faint", "5|VEER|noise|"),
    )
    assert parse_labels(tmp_path, content) == [(1, "SWTH"), (4, "VEER?")]


def test_review_overrides_nighthawk_prediction(tmp_path):
    content = build_table(
        "Begin Time (s)|predicted_category|category_update",
        *("1|swathr|c", "2|swathr|n", "3|swathr|veery", "4|swathr|", "5|swathr|unknown", "6|ZEEP"),
    )
    expected = [(1, "SWTH"), (3, "VEER"), (4, "SWTH?"), (5, ""), (6, "ZEEP?")]
    assert parse_labels(tmp_path, content) == expected
