"""Mel spectrograms: the incremental transform, and the taxon classifier's input."""

from functools import cache
from typing import NamedTuple

import numpy as np

from arud.arrays import Array, Frames, Samples
from arud.features.settings import MelSettings

MEL_BREAK_HZ = 700  # the HTK mel scale is logarithmic in frequency plus this
_BANDS_PER_BLOCK = 16
_FFT_BUFFER_SAMPLES = 100_000  # a larger buffer would not fit in the CPU cache
_MIN_RELATIVE_FLOOR = 1e-6  # of a call spectrogram's maximum energy


@cache
def compute_band_edges_hz(settings: MelSettings) -> Array:
    """Return `bands + 2` edges. Band `b` rises from edge `b`, peaks at `b + 1`, ends at `b + 2`."""
    low, high = settings.low_hz + MEL_BREAK_HZ, settings.high_hz + MEL_BREAK_HZ
    return np.geomspace(low, high, settings.bands + 2) - MEL_BREAK_HZ


class _WeightBlock(NamedTuple):
    bins: slice
    bands: slice
    weights: Array


class FilterBank:
    """A weight matrix of shape (bins, bands), stored as dense blocks because it is mostly zeros."""

    def __init__(self, weights: Array) -> None:
        self._blocks: list[_WeightBlock] = []
        for first_band in range(0, weights.shape[1], _BANDS_PER_BLOCK):
            bands = slice(first_band, first_band + _BANDS_PER_BLOCK)
            nonzero_bins = np.flatnonzero(weights[:, bands].any(axis=1))
            bins = slice(0)
            if len(nonzero_bins):
                bins = slice(nonzero_bins[0], nonzero_bins[-1] + 1)
            block_weights = weights[bins, bands].astype(np.float32, order="C")
            self._blocks.append(_WeightBlock(bins=bins, bands=bands, weights=block_weights))

    def filter_spectrum(self, spectrum: Array, out: Frames) -> Frames:
        """Write the bands of `spectrum` (frames, bins) to `out` (frames, bands), and return it."""
        for bins, bands, weights in self._blocks:
            np.matmul(spectrum[:, bins], weights, out=out[:, bands])
        return out


@cache
def _build_filter_bank(settings: MelSettings) -> FilterBank:
    edges_hz = compute_band_edges_hz(settings)
    bins_hz = np.fft.rfftfreq(settings.fft_samples, 1 / settings.rate_hz)
    triangles = []
    for band in range(settings.bands):
        height = 2 / (edges_hz[band + 2] - edges_hz[band])  # gives the triangle unit area
        triangles.append(np.interp(bins_hz, edges_hz[band : band + 3], [0, height, 0]))
    return FilterBank(np.stack(triangles, axis=1))


class MelSpectrogram:
    """An incremental mel spectrogram. Frame `i` is centred on sample `i * hop_samples`.

    An instance owns an FFT buffer, so threads must not share one.
    """

    def __init__(self, settings: MelSettings) -> None:
        self._settings = settings
        self._filter_bank = _build_filter_bank(settings)
        hann = np.hanning(settings.window_samples + 1)[:-1]
        self._window = (hann * settings.full_scale * settings.fft_samples).astype(np.float32)
        buffer_frames = _FFT_BUFFER_SAMPLES // settings.fft_samples
        self._fft_buffer = np.zeros((buffer_frames, settings.fft_samples), np.float32)
        self._pending_samples = np.zeros(settings.window_samples // 2, np.float32)

    def count_missing_samples(self, frame_count: int) -> int:
        """Return how many more samples `push` needs to complete exactly `frame_count` frames."""
        return self._settings.count_samples(frame_count) - len(self._pending_samples)

    def push(self, samples: Samples) -> Frames:
        """Return the energy (frames, bands) of every frame that `samples` completes."""
        signal = np.concatenate([self._pending_samples, samples])
        energy = self.compute_energy(signal)
        self._pending_samples = signal[len(energy) * self._settings.hop_samples :]
        return energy

    def compute_energy(self, signal: Samples) -> Frames:
        """Return the energy (frames, bands) of each complete window of a C-contiguous `signal`.

        The stream state that `push` uses is neither read nor changed.
        """
        hop_samples, window_samples = self._settings.hop_samples, self._settings.window_samples
        frame_count = max(0, (len(signal) - window_samples) // hop_samples + 1)
        strides = (hop_samples * signal.itemsize, signal.itemsize)
        frames: Array = np.ndarray((frame_count, window_samples), signal.dtype, signal, 0, strides)
        energy = np.empty((frame_count, self._settings.bands), np.float32)
        for first_frame in range(0, frame_count, len(self._fft_buffer)):
            chunk = slice(first_frame, first_frame + len(self._fft_buffer))
            self._transform_frames(frames[chunk], out=energy[chunk])
        return energy

    def _transform_frames(self, frames: Array, out: Frames) -> None:
        # Given full-length rows and a `norm` (which the window's scale cancels), NumPy computes
        # in float32 and is as fast as scipy.fft, whose import takes a quarter of a unit's memory.
        padded = self._fft_buffer[: len(frames)]
        np.multiply(frames, self._window, out=padded[:, : len(self._window)])
        power = np.abs(np.fft.rfft(padded, norm="forward"))
        power *= power
        self._filter_bank.filter_spectrum(power, out)


class CallSpectrogram:
    """The taxon classifier's input: a call's spectrogram, relative to its own noise floor.

    Dividing by the floor removes the microphone's gain and frequency response.
    """

    def __init__(self, mel: MelSettings, frame_count: int) -> None:
        self._mel = MelSpectrogram(mel)
        self.sample_count = mel.count_samples(frame_count)

    def compute_features(self, samples: Samples) -> Frames:
        """Return the features (frames, bands) of exactly `sample_count` samples."""
        energy = self._mel.compute_energy(samples)
        sorted_energy = np.sort(energy[::2].T)
        noise_floor = sorted_energy[:, sorted_energy.shape[1] * 2 // 5]  # the 40th percentile
        # A lossy codec, or the edge of a stream, can leave a band with no noise at all.
        energy /= np.maximum(noise_floor, _MIN_RELATIVE_FLOOR * energy.max() + 1e-30)
        return np.asarray(np.log(energy + 2) / 2, np.float32)
