"""Matching a user's annotation tables to their recordings."""

import numpy as np
import pytest
import soundfile

from arud.datasets.user_data import load_user_data
from arud.errors import ArudError

RATE_HZ = 24_000
SAME_NAMED_FILES = ("marsh/a.wav", "ridge/a.wav")
MULTI_FILE_HEADER = "Begin Time (s)|Begin Path|File Offset (s)"


def build_table(*lines):
    return "".join(line.replace("|", "\t") + "\n" for line in lines)


def build_multi_file_table(*rows):
    return build_table(MULTI_FILE_HEADER, *rows)


def load_call_times(directory, audio_names, tables):
    """Write the files, load them, and return each recording's channel and call times.

    Every recording is 6 s of stereo noise with a whistle at 5.5 s.
    """
    times_s = np.arange(6 * RATE_HZ) / RATE_HZ
    samples = np.random.default_rng(0).normal(0, 0.01, (2, len(times_s)))
    samples += np.sin(2 * np.pi * 3000 * times_s) * (abs(times_s - 5.5) < 0.08) / 10
    for name in (*audio_names, *tables):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
    for name in audio_names:
        soundfile.write(directory / name, samples.T, RATE_HZ)
    for name, text in tables.items():
        (directory / name).write_text(text)
    return [
        (recording.audio.channel, [round(call.time_s, 1) for call in recording.calls])
        for recording in load_user_data([directory]).recordings
    ]


@pytest.mark.parametrize(
    "tables",
    [
        {"all.txt": build_multi_file_table(r"1|D:\2023\Marsh\a.WAV|1", r"8|D:\2023\ridge\a.wav|2")},
        {
            "a.txt": build_multi_file_table(
                "1|/x/marsh/a.flac|1", "8|/x/ridge/a.flac|2", "9|/x/fen/a.wav|3"
            )
        },
        {
            "marsh/t.txt": build_multi_file_table("1|a.wav|1"),
            "ridge/t.txt": build_multi_file_table("2|a.wav|2"),
        },
        {"labels/marsh/a.txt": "1\t1", "labels/ridge/a.txt": "2\t2"},
        {"marsh/a.txt": "1\t1", "ridge/a_audacity.txt": "2\t2", "ridge/a_detections.csv": "4,4"},
    ],
    ids=["windows paths", "other format", "relative paths", "parallel tree", "adjacent"],
)
def test_same_named_files_get_their_own_calls(tmp_path, tables):
    assert load_call_times(tmp_path, SAME_NAMED_FILES, tables) == [(1, [1]), (1, [2])]


@pytest.mark.parametrize(
    ("audio_names", "tables", "message"),
    [
        (SAME_NAMED_FILES, {"a.txt": "1\t1"}, "could be for"),
        (SAME_NAMED_FILES, {"all.txt": build_multi_file_table("1|a.wav|1")}, "could be for"),
        (SAME_NAMED_FILES, {"marsh/a.txt": "1\t1"}, r"ridge.a\.wav: has no annotations"),
        (
            ["a.wav"],
            {"all.txt": build_multi_file_table("1|/x/a.wav|1", "7|/y/a.wav|1")},
            "could be either",
        ),
        (["a.wav"], {"a.txt": "1\t1", "a_labels.txt": "2\t2"}, "keep one"),
        (["a.wav"], {"a.txt": build_table("Time (s)|Channel", "1|3")}, "no channel 3"),
    ],
    ids=range(6),
)
def test_rejects_ambiguous_or_missing_match(tmp_path, audio_names, tables, message):
    with pytest.raises(ArudError, match=message):
        load_call_times(tmp_path, audio_names, tables)


def test_listed_file_overrides_table_name(tmp_path):
    tables = {"a.Table.1.selections.txt": build_multi_file_table("8|b.wav|2")}
    assert load_call_times(tmp_path, ["a.wav", "b.wav"], tables) == [(1, []), (1, [2])]


def test_recording_with_flac_copy_is_loaded_once(tmp_path):
    assert load_call_times(tmp_path, ["a.wav", "a.flac"], {"a.txt": "1\t1"}) == [(1, [1])]


def test_matches_table_renamed_with_its_recording(tmp_path):
    tables = {"b.txt": build_multi_file_table("2|/x/old.wav|2")}
    assert load_call_times(tmp_path, ["b.wav"], tables) == [(1, [2])]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (["1|2|1"], [(2, [1])]),
        (["1|1|1", "1|2|1"], [(1, [1])]),
        (["1|1|1", "2|2|3"], [(1, [1]), (2, [3])]),
    ],
)
def test_selection_is_loaded_from_its_channel(tmp_path, rows, expected):
    tables = {"a.txt": build_table("Selection|Channel|Begin Time (s)", *rows)}
    assert load_call_times(tmp_path, ["a.wav"], tables) == expected


def test_locates_call_within_birdnet_window(tmp_path):
    table = build_table(
        "Begin Time (s)|End Time (s)|Common Name|Species Code|Begin Path|File Offset (s)",
        "0|3|nocall|nocall|a.wav|0",
        "9|12|Veery|veery|b.wav|3",
    )
    tables = {"BirdNET_SelectionTable.txt": table, "copy.txt": table}
    expected = [(1, []), (1, [pytest.approx(5.5, abs=0.15)])]
    assert load_call_times(tmp_path, ["a.wav", "b.wav"], tables) == expected
