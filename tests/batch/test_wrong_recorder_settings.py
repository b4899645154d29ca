"""`arud detect` on files with the microphone on channel 2, or with a wrong sample rate."""

from datetime import datetime, timedelta

import numpy as np
import pytest
import soundfile

from arud.batch.discovery import find_recordings
from tests.support.recordings import RATE_HZ, read_csv_rows, run_detect, synthesize_samples

START = datetime(2026, 9, 21, 3)


@pytest.mark.parametrize("earlier_channel", [1, 2])
@pytest.mark.slow
def test_live_channel_replaces_earlier_results(tmp_path, capsys, earlier_channel):
    samples = synthesize_samples(1)
    hiss = np.random.default_rng(0).normal(0, 4, len(samples)).astype(samples.dtype)
    path = tmp_path / "20260921_030000Z.wav"
    soundfile.write(path, np.column_stack([hiss, samples]), RATE_HZ)
    options = (path, "-o", tmp_path / "out", "--hours")
    assert run_detect(*options, "--channel", str(earlier_channel)) == 0
    assert "no microphone" not in capsys.readouterr().err

    assert run_detect(*options) == 0

    assert "channel 1 has no microphone, so channel 2 is analysed" in capsys.readouterr().err
    [row] = read_csv_rows(tmp_path / "out/hours.csv")
    assert float(row["listened_s"]) == len(samples) / RATE_HZ
    assert int(row["calls"]) == 2


def find_series(directory, header_rate_hz, duration_s, starts_s):
    """Return the number of files that are accepted, and the errors."""
    for start_s in starts_s:
        path = directory / f"{START + timedelta(seconds=start_s):%Y%m%d_%H%M%S}.wav"
        soundfile.write(path, np.zeros(round(duration_s * header_rate_hz), "<i2"), header_rate_hz)
    errors = []
    return len(find_recordings([directory], 1, None, errors.append)), errors


@pytest.mark.parametrize(
    ("header_rate_hz", "duration_s", "starts_s", "expected_rate"),
    [
        (24_000, 8, (0, 4, 8), "48,000"),
        (8000, 30, (0, 5), "48,000"),
        (32_000, 6, (0, 4, 8), "48,000"),
        (44_100, 10 * 48_000 / 44_100, (0, 10, 20, 30), "48,000"),
        (8000, 34, (0, 20, 40, 60), "13,600"),  # the recorder pauses for 3 s of each 20
    ],
)
def test_rejects_series_with_understated_rate(
    tmp_path, header_rate_hz, duration_s, starts_s, expected_rate
):
    accepted_count, [error] = find_series(tmp_path, header_rate_hz, duration_s, starts_s)
    assert accepted_count == 0
    assert f"{header_rate_hz:,} Hz, is probably wrong, and should be {expected_rate} Hz" in error


@pytest.mark.parametrize(
    "starts_s",
    [(0, 15, 30), (0, 14, 29, 43, 58), (0, 14, 28, 42, 56), (0, 15, 30, 35, 50, 65)],
    ids=["contiguous", "rounded names", "pre-roll", "clock set back"],
)
def test_accepts_series_with_incidental_overlap(tmp_path, starts_s):
    assert find_series(tmp_path, 8000, 15, starts_s) == (len(starts_s), [])
