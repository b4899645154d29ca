"""Separates a clip's event from its background noise, so that each can be reused."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy.ndimage
import scipy.signal
from numpy.random import Generator

from arud.arrays import Array, Samples
from arud.audio.reader import open_audio, read_audio
from arud.datasets.sources import LabelledClip
from arud.synthesis.calls import Sound
from arud.synthesis.signals import RATE_HZ, count_samples, crossfade_into, generate_noise

TEST_SCENE_S = 2.0

_STFT_OPTIONS = {"fs": RATE_HZ, "nperseg": 256, "noverlap": 192}
_WHITE_NOISE_POWER = 1.5 / 256  # of unit white noise, in each cell of that STFT
_MIN_SAMPLES = 512
_EVENT_RADIUS_S = 0.35
_EVENT_TIME_SPREAD_S = 0.1  # of the Gaussian weight around an event's expected time
_EDGE_PENALTY = 0.6  # times the distance from a clip's centre, as a fraction of its length
_USABLE_BANDWIDTH = 0.49  # as a fraction of the file's sample rate
# Smoothed power, relative to the noise floor.
_MIN_EVENT_POWER = 2.8
_MIN_OUT_OF_BAND_POWER = 4
_MIN_COMPONENT_STRENGTH = 0.15  # relative to the strongest connected component


@dataclass(frozen=True)
class SeparatedClip:
    """A clip's event, with and without its background."""

    whitened: Sound  # the whole clip, with its noise floor equalised to unit white noise
    event: Sound  # the event alone, on the same scale


@lru_cache(maxsize=8000)
def separate_clip(clip: LabelledClip) -> SeparatedClip:
    """Whiten the audio around the event of `clip`, and isolate the event with a spectral mask."""
    samples, event_s = _read_event(clip, _EVENT_RADIUS_S)
    freqs_hz, times_s, spectrum = scipy.signal.stft(samples, **_STFT_OPTIONS)
    noise_floor = scipy.ndimage.median_filter(_estimate_noise_floor(spectrum), (5, 1))
    max_hz = open_audio(clip.path).rate_hz * _USABLE_BANDWIDTH
    spectrum = spectrum / np.sqrt(noise_floor) * (freqs_hz < max_hz)[:, None]
    power = scipy.ndimage.convolve(np.abs(spectrum) ** 2, np.full((3, 5), 1 / 15))
    excess = np.sqrt(np.maximum(power - 1, 0))

    # The event is the strongest connected component near the expected time, and any other
    # components of comparable strength.
    in_band = ((freqs_hz >= clip.search_hz[0]) & (freqs_hz <= clip.search_hz[1]))[:, None]
    time_weights = np.exp(-(((times_s - event_s) / _EVENT_TIME_SPREAD_S) ** 2))
    components, _ = scipy.ndimage.label((power > _MIN_EVENT_POWER) & in_band)
    strengths = np.bincount(components.ravel(), (excess * time_weights).ravel())
    strengths[0] = 0  # component 0 is the background
    in_event = (strengths >= _MIN_COMPONENT_STRENGTH * strengths.max())[components]

    weights = excess * in_event * in_band + 1e-12 * time_weights * in_band
    centre_s = float(np.average(times_s, weights=weights.sum(axis=0)))
    freq_hz = float(np.average(freqs_hz, weights=(weights**2).sum(axis=1)))
    if not clip.is_call:  # what distinguishes a false trigger is often outside the search band
        in_event |= (power > _MIN_OUT_OF_BAND_POWER) & in_event.any(axis=0)
    mask = scipy.ndimage.binary_dilation(in_event, iterations=2) * excess / np.sqrt(power + 1e-9)

    def to_sound(cells: Array) -> Sound:
        _, waveform = scipy.signal.istft(cells * np.sqrt(_WHITE_NOISE_POWER), **_STFT_OPTIONS)
        return Sound(waveform[: len(samples)].astype(np.float32), centre_s, freq_hz)

    return SeparatedClip(whitened=to_sound(spectrum), event=to_sound(spectrum * mask))


def embed_in_noise(rng: Generator, clip: LabelledClip) -> tuple[Samples, float]:
    """Extend `clip` to `TEST_SCENE_S` with Gaussian noise that matches its own noise floor.

    Returns:
        The samples at `RATE_HZ`, and the time of the event in them.
    """
    scene_event_s = TEST_SCENE_S / 2
    scene_length = count_samples(TEST_SCENE_S)
    samples, clip_event_s = _read_event(clip, radius_s=scene_event_s)
    _, _, clip_spectrum = scipy.signal.stft(samples, **_STFT_OPTIONS)
    _, _, white_spectrum = scipy.signal.stft(generate_noise(rng, scene_length), **_STFT_OPTIONS)
    gains = np.sqrt(_estimate_noise_floor(clip_spectrum) / _WHITE_NOISE_POWER)
    _, scene = scipy.signal.istft(white_spectrum * gains, **_STFT_OPTIONS)
    scene = scene[:scene_length].astype(np.float32)
    crossfade_into(scene, samples, round((scene_event_s - clip_event_s) * RATE_HZ))
    return scene, scene_event_s


def find_salient_times_s(
    samples: Samples, search_hz: tuple[float, float], max_count: int
) -> list[float]:
    """Return the times of the most salient events within `search_hz`, most salient first."""
    times_s, salience = _compute_salience(samples, search_hz)
    peaks, _ = scipy.signal.find_peaks(salience, distance=_EVENT_RADIUS_S / times_s[1])
    ranked_peaks = peaks[np.argsort(-salience[peaks])]
    return list(times_s[ranked_peaks[:max_count]].tolist())


def _read_event(clip: LabelledClip, radius_s: float) -> tuple[Samples, float]:
    """Return the audio within `radius_s` of the event, and the event's time in that audio."""
    event_s = clip.event_s
    if event_s is None:
        event_s = _find_event_time_s(clip)
    start_s = max(0.0, event_s - radius_s)
    samples = read_audio(clip.path, RATE_HZ, start_s, event_s + radius_s - start_s, clip.channel)
    return _pad_to_min_length(samples), event_s - start_s


def _find_event_time_s(clip: LabelledClip) -> float:
    """Return the most salient time, weighted towards the centre, where events usually are."""
    times_s, salience = _compute_salience(read_audio(clip.path, RATE_HZ), clip.search_hz)
    weights = 1 - _EDGE_PENALTY * np.abs(times_s / times_s[-1] - 0.5)
    return float(times_s[np.argmax(salience * weights)])


def _compute_salience(samples: Samples, search_hz: tuple[float, float]) -> tuple[Array, Array]:
    """Return each frame's time, and its maximum smoothed log SNR within `search_hz`."""
    freqs_hz, times_s, spectrum = scipy.signal.stft(_pad_to_min_length(samples), **_STFT_OPTIONS)
    in_band = (freqs_hz >= search_hz[0]) & (freqs_hz <= search_hz[1])
    snr = (np.abs(spectrum) ** 2 / _estimate_noise_floor(spectrum))[in_band]
    salience = scipy.ndimage.uniform_filter(np.log1p(snr), (4, 20), mode="constant").max(axis=0)
    return times_s, salience


def _estimate_noise_floor(spectrum: Array) -> Array:
    """Return the mean noise power (bins, 1) from the 30 % quantile, which is robust to events."""
    if spectrum.shape[1] > 8:
        spectrum = spectrum[:, 2:-2]  # the frames at each end include padding
    # Noise power is exponentially distributed, so that quantile is -ln(0.7) times the mean.
    return np.quantile(np.abs(spectrum) ** 2, 0.3, axis=1)[:, None] / -np.log(0.7) + 1e-20


def _pad_to_min_length(samples: Samples) -> Samples:
    return np.pad(samples, (0, max(0, _MIN_SAMPLES - len(samples))))
