"""Spectrograms and normalized audio."""

import io

import numpy as np
import pytest
import soundfile
from PIL import Image

from arud.hub.review.media import VIEWPORTS, normalize_audio, render_spectrogram
from tests.support.review_data import CHIRP_FREQUENCIES_HZ, synthesize_clip


def decode_flac(flac):
    samples, _ = soundfile.read(io.BytesIO(flac))
    return samples


@pytest.mark.parametrize(("zoom", "band"), [("low", "low"), ("high", "high"), ("whole", "high")])
def test_spectrogram_matches_its_axes(zoom, band):
    png = render_spectrogram(synthesize_clip(band), zoom)
    pixels = np.asarray(Image.open(io.BytesIO(png)).convert("L"))
    rows, columns = np.nonzero(pixels == pixels.min())
    viewport = VIEWPORTS[zoom]
    peak_hz = viewport.max_hz - np.median(rows) / len(pixels) * (viewport.max_hz - viewport.min_hz)
    assert peak_hz == pytest.approx(CHIRP_FREQUENCIES_HZ[band], abs=100)
    assert np.median(columns) / viewport.width_px == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(("sample_count", "rate_hz"), [(1, 24_000), (500, 8000), (96_000, 48_000)])
def test_accepts_silent_clip_of_any_length_and_rate(sample_count, rate_hz):
    file = io.BytesIO()
    soundfile.write(file, np.zeros(sample_count), rate_hz, format="FLAC")
    for zoom in VIEWPORTS:
        assert render_spectrogram(file.getvalue(), zoom).startswith(b"\x89PNG")
    assert not decode_flac(normalize_audio(file.getvalue())).any()


def test_normalizes_quiet_clip():
    samples = decode_flac(normalize_audio(synthesize_clip("low")))
    assert np.abs(samples).max() == pytest.approx(0.7, abs=0.01)


def test_playback_can_keep_a_bitterns_pitch():
    times_s = np.arange(24_000) / 24_000
    tones = np.sin(2 * np.pi * 160 * times_s) + np.sin(2 * np.pi * 2000 * times_s)
    file = io.BytesIO()
    soundfile.write(file, tones / 4, 24_000, format="FLAC")
    spectrum = np.abs(np.fft.rfft(decode_flac(normalize_audio(file.getvalue(), keeps_bass=True))))
    assert spectrum[160] == pytest.approx(spectrum[2000], rel=0.05)
