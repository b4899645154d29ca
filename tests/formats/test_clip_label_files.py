"""Tests of reading tables of clip labels."""

import pytest

from arud.formats.dcase import ClipLabel, read_clip_labels


@pytest.mark.parametrize(
    "text",
    [
        "fname,label,manually_verified,usage\na.wav,Hi-hat,1,Public\nb.wav,None,0,Ignored\n"
        "c.wav,Bass_drum,0,Private\n",
        "My labels\r\n\r\nLabel;FNAME;Verified\r\n"
        "Hi-hat;A.WAV;TRUE\r\n;;\r\nBass drum;x\\c.ogg;no\r\n",
    ],
    ids=["challenge", "spreadsheet"],
)
def test_skips_padding_rows(tmp_path, text):
    (tmp_path / "labels.csv").write_text(text)
    expected = {"a": ClipLabel("Hi-hat"), "c": ClipLabel("Bass_drum", False)}
    assert read_clip_labels(tmp_path / "labels.csv") == expected
