"""Renders a clip as a spectrogram image, and normalizes its audio for playback."""

import io
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray
from PIL import Image

Zoom = Literal["low", "high", "whole"]


class Viewport(NamedTuple):
    """The extent and resolution of a spectrogram, which is centred on the call.

    Attributes:
        window_s: The length of the analysis window. High calls are short and rapidly modulated,
            while low calls need the finer frequency resolution.
    """

    duration_s: float
    min_hz: int
    max_hz: int
    window_s: float
    width_px: int


VIEWPORTS: dict[Zoom, Viewport] = {
    "low": Viewport(duration_s=0.8, min_hz=0, max_hz=6000, window_s=0.0133, width_px=240),
    "high": Viewport(duration_s=0.4, min_hz=3000, max_hz=11_000, window_s=0.0053, width_px=240),
    "whole": Viewport(duration_s=2, min_hz=0, max_hz=12_000, window_s=0.0107, width_px=800),
}
# A request costs more than rendering one spectrogram. review.css depends on this number too.
SPECTROGRAMS_PER_SPRITE = 6

_HEIGHT_PX = 160
_MIN_WINDOW_SAMPLES = 16
_MIN_DYNAMIC_RANGE_DB = 20
_SATURATION_DB = 3  # levels within this of the peak are black
_GAMMA = 1.3
_MAX_SHADE = 15
_GREY_PALETTE = [255 - 17 * shade for shade in range(_MAX_SHADE + 1) for _channel in "RGB"]

_HIGH_PASS_RAMP_HZ = (150, 400)  # without this filter, wind noise would determine the gain
_BASS_RAMP_HZ = (60, 120)  # for a call as low as a bittern's
_FADE_S = 0.01
_TARGET_PEAK = 0.7
_MIN_PEAK = 1e-4  # limits the gain for a silent clip


def render_spectrogram(flac: bytes, zoom: Zoom) -> bytes:
    """Return the spectrogram of a clip as a PNG image."""
    return _encode_png(_compute_shades(flac, VIEWPORTS[zoom]))


def render_sprite(flacs: Sequence[bytes], zooms: Sequence[Zoom]) -> bytes:
    """Return a PNG image with the spectrograms of `flacs` stacked from the top.

    The image is padded to the height of `SPECTROGRAMS_PER_SPRITE`. All of `zooms` must have the
    same width.
    """
    shades = np.vstack(
        [_compute_shades(flac, VIEWPORTS[zoom]) for flac, zoom in zip(flacs, zooms, strict=True)]
    )
    padding_px = SPECTROGRAMS_PER_SPRITE * _HEIGHT_PX - len(shades)
    return _encode_png(np.pad(shades, ((0, padding_px), (0, 0))))


def normalize_audio(flac: bytes, keeps_bass: bool = False) -> bytes:
    """Return a clip high-pass filtered and peak-normalized. Clips are stored very quiet."""
    samples, rate_hz = soundfile.read(io.BytesIO(flac), dtype="float32")
    sample_count = len(samples)
    if sample_count < 2:
        return flac
    times_s = np.arange(sample_count) / rate_hz
    fade = (np.minimum(times_s, times_s[::-1]) / _FADE_S).clip(max=1)
    spectrum = np.fft.rfft(fade * (samples - samples.mean()))
    frequencies_hz = np.fft.rfftfreq(sample_count, 1 / rate_hz)
    ramp_hz = _BASS_RAMP_HZ if keeps_bass else _HIGH_PASS_RAMP_HZ
    filter_gains = np.interp(frequencies_hz, ramp_hz, (0, 1))
    filtered = np.fft.irfft(spectrum * filter_gains, sample_count)
    peak = max(np.abs(filtered).max(), _MIN_PEAK)
    output = io.BytesIO()
    soundfile.write(output, filtered * _TARGET_PEAK / peak, rate_hz, format="FLAC")
    return output.getvalue()


def _compute_shades(flac: bytes, viewport: Viewport) -> NDArray[np.uint8]:
    """Return palette indices of shape (`_HEIGHT_PX`, `viewport.width_px`), where 0 is white."""
    samples, rate_hz = soundfile.read(io.BytesIO(flac), dtype="float32")
    magnitudes, fft_size = _compute_stft_magnitudes(samples, rate_hz, viewport)
    nyquist_bin = fft_size // 2
    row_bins = np.linspace(viewport.max_hz, viewport.min_hz, _HEIGHT_PX) * fft_size / rate_hz
    nearest_bins = row_bins.round().astype(int).clip(max=nyquist_bin)
    level_db = 20 * np.log10(magnitudes.T[nearest_bins] + 1e-9)

    # Subtract three quarters of each row's noise floor, and a quarter of the overall floor.
    row_floors_db = np.median(level_db[:, ::2], axis=1, keepdims=True)
    level_db -= (3 * row_floors_db + np.median(row_floors_db)) / 4

    dynamic_range_db = max(_MIN_DYNAMIC_RANGE_DB, level_db.max() - _SATURATION_DB)
    intensity = (level_db / dynamic_range_db).clip(0, 1) ** _GAMMA
    intensity[row_bins > nyquist_bin] = 0
    return (_MAX_SHADE * intensity).round().astype(np.uint8)


def _compute_stft_magnitudes(
    samples: NDArray[np.float32], rate_hz: int, viewport: Viewport
) -> tuple[NDArray[np.floating], int]:
    """Return magnitudes of shape (`viewport.width_px`, bins), and the FFT size."""
    window_size = max(_MIN_WINDOW_SAMPLES, round(rate_hz * viewport.window_s))
    visible_size = round(rate_hz * viewport.duration_s)
    padded = np.pad(samples, visible_size + window_size)
    first_start = (len(padded) - visible_size - window_size) // 2
    starts = first_start + np.arange(viewport.width_px) * visible_size // viewport.width_px
    frames = np.lib.stride_tricks.sliding_window_view(padded, window_size)[starts]
    fft_size = 1 << (2 * window_size - 1).bit_length()  # a power of two, at least twice the window
    window = np.hanning(window_size).astype(np.float32)
    return np.abs(np.fft.rfft(frames * window, fft_size)), fft_size


def _encode_png(shades: NDArray[np.uint8]) -> bytes:
    image = Image.fromarray(shades)
    image.putpalette(_GREY_PALETTE)
    output = io.BytesIO()
    image.save(output, "PNG", compress_level=1)
    return output.getvalue()
