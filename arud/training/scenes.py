"""Training scenes: calls and false triggers set in backgrounds, with exact labels.

A scene's backgrounds and its density of calls are drawn independently, so the context cannot
reveal the label. Birdsong is the exception: few migrants call while residents sing.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from arud.arrays import Array, Samples
from arud.datasets.separation import separate_clip
from arud.datasets.sources import LabelledClip, Sources
from arud.domain.bands import BAND_EDGE_HZ
from arud.domain.detections import Annotation
from arud.synthesis.calls import (
    Sound,
    synthesize_buzz_call,
    synthesize_thrush_call,
    synthesize_warbler_call,
)
from arud.synthesis.distractors import synthesize_codec_artifact
from arud.synthesis.signals import (
    RATE_HZ,
    add_reverberation,
    count_samples,
    db_to_amplitude,
    draw_log_uniform,
    generate_noise,
)
from arud.training import backgrounds, recorder
from arud.training.mixing import Mixer, compute_prominence_db, transpose_sound
from arud.training.recipe import SceneRecipe

# The minimum prominence of a call that must be detected.
_MIN_LOW_BAND_DB, _MIN_HIGH_BAND_DB = 13.0, 14.0
# Amid clutter, a fainter high call has no recognisable shape, so those go only in steady noise.
_MIN_IN_CLUTTER_DB = 16.5
_SONG_SCENE_PROBABILITY = 0.25
_MAX_BOOST_DB = 6  # a faint clip made much louder is mostly its own noise


@dataclass(frozen=True)
class Scene:
    """Audio at `RATE_HZ`, and its calls."""

    samples: Samples
    calls: list[Annotation]


class SceneGenerator:
    """Generates random scenes from labelled clips, backgrounds and the user's recordings."""

    def __init__(self, sources: Sources, recipe: SceneRecipe) -> None:
        self._recipe = recipe
        self._backgrounds = backgrounds.BackgroundSampler(sources.backgrounds, recipe)
        self._user_segments = backgrounds.split_into_segments(sources.recordings)
        self._triggers = _ClipPool([clip for clip in sources.clips if not clip.is_call])
        calls = [clip for clip in sources.clips if clip.is_call]
        calls = [clip for clip in calls if recipe.doubted_calls or not clip.is_doubted]
        self._low_calls = _ClipPool([clip for clip in calls if clip.search_hz[1] < BAND_EDGE_HZ])
        self._high_calls = _ClipPool([clip for clip in calls if clip.search_hz[1] >= BAND_EDGE_HZ])
        self._white_noise = generate_noise(np.random.default_rng(recipe.seed), count_samples(601))

    def generate_scene(self, rng: Generator) -> Scene:
        """Return one scene, which depends only on the state of `rng`."""
        if self._user_segments and rng.random() < self._recipe.own_share:
            scene = self._generate_user_scene(rng)
        elif self._backgrounds.songs and rng.random() < _SONG_SCENE_PROBABILITY:
            scene = self._generate_song_scene(rng)
        else:
            scene = self._generate_synthetic_scene(rng)
        return replace(scene, samples=recorder.simulate_recorder(rng, scene.samples))

    def _generate_synthetic_scene(self, rng: Generator) -> Scene:
        if rng.random() < 0.005:
            sample_count = count_samples(draw_log_uniform(rng, 40, 400))
        else:
            sample_count = count_samples(draw_log_uniform(rng, 3, 22))
        base_noise = self._draw_white_noise(rng, sample_count)
        if rng.random() < 0.1:  # a recording alone, with its codec's spectral gaps and its silences
            return Scene(
                self._backgrounds.draw_layer(rng, sample_count)
                * db_to_amplitude(rng.uniform(0, 30)),
                [],
            )
        layers = np.zeros(sample_count, np.float32)
        for _ in range(rng.choice(4, p=[0.2, 0.48, 0.25, 0.07])):
            layer = self._backgrounds.draw_layer(rng, sample_count) * db_to_amplitude(
                rng.triangular(-18, 0, 42)
            )
            if rng.random() < 0.25:
                layer = backgrounds.apply_random_gate(rng, layer)
            layers += layer
        if rng.random() < 0.05:
            samples = base_noise + layers
            recorder.add_faults(rng, samples)
            return Scene(samples, [])
        mixer = Mixer(base_noise, layers)
        if self._triggers.clips and rng.random() < 0.55:
            for time_s in _draw_times(rng, mixer, draw_log_uniform(rng, 0.1, 0.7)).tolist():
                self._add_trigger(rng, mixer, time_s)
        if rng.random() < 0.15:
            for time_s in _draw_times(rng, mixer, draw_log_uniform(rng, 0.1, 1)).tolist():
                mixer.add_sound(
                    synthesize_codec_artifact(rng), time_s, _draw_level_db(rng, is_low=False)
                )
        calls = self._add_calls(rng, mixer) if rng.random() < 0.8 else []
        return Scene(mixer.get_mixture(), calls)

    def _generate_song_scene(self, rng: Generator) -> Scene:
        song = self._backgrounds.draw_song(rng, count_samples(draw_log_uniform(rng, 5, 22)))
        if rng.random() < 0.3:
            return Scene(song, [])
        layers = song * db_to_amplitude(rng.triangular(-10, 15, 45))
        if rng.random() < 0.25:
            layers += self._backgrounds.draw_layer(rng, len(song)) * db_to_amplitude(
                rng.uniform(-10, 10)
            )
        mixer = Mixer(self._draw_white_noise(rng, len(song)), layers)
        times_s = _draw_times(rng, mixer, 0.06).tolist()
        calls = [self._add_call(rng, mixer, time_s, rng.random() < 0.3) for time_s in times_s]
        return Scene(mixer.get_mixture(), calls)

    def _draw_white_noise(self, rng: Generator, sample_count: int) -> Samples:
        start = rng.integers(len(self._white_noise) - sample_count)
        return self._white_noise[start : start + sample_count].copy()

    def _generate_user_scene(self, rng: Generator) -> Scene:
        """Return a segment of the user's audio, nearly unchanged, sometimes with added calls."""
        segment = self._user_segments[rng.integers(len(self._user_segments))]
        speed = rng.uniform(0.96, 1.04) if self._recipe.pitch_and_stretch else 1
        samples = backgrounds.normalize_level(backgrounds.change_speed(segment.read(), speed))
        calls = [
            replace(call, time_s=(call.time_s - segment.start_s) / speed)
            for call in segment.recording.calls
            if -0.2 < call.time_s - segment.start_s < segment.duration_s + 0.2
        ]
        if calls or len(samples) < RATE_HZ or rng.random() < 0.5:
            return Scene(samples, calls)
        # Without added calls, the model would learn that this site's noise means "no call".
        mixer = Mixer(np.zeros_like(samples), samples)
        calls = self._add_calls(rng, mixer)
        return Scene(mixer.get_mixture(), calls)

    def _add_calls(self, rng: Generator, mixer: Mixer) -> list[Annotation]:
        if rng.random() < 0.15:
            times_s = _draw_times(rng, mixer, draw_log_uniform(rng, 0.7, 2.5))
            return [self._add_thrush_flight_call(rng, mixer, time_s) for time_s in times_s.tolist()]
        low_probability = rng.choice([0, 0.3, 0.9], p=[0.45, 0.45, 0.1])
        times_s = _draw_times(rng, mixer, draw_log_uniform(rng, 0.12, 1.6))
        is_regular = (
            rng.random() < 0.12
        )  # a steady stream of calls must not be rejected as an insect
        if is_regular:
            times_s = np.arange(rng.random(), mixer.duration_s, rng.uniform(0.7, 1.5))
        if is_regular and rng.random() < 0.4:
            bird_seed = rng.integers(2**32)
            return [
                self._add_call(np.random.default_rng(bird_seed), mixer, time_s, is_low=False)
                for time_s in times_s.tolist()
            ]
        return [
            self._add_call(rng, mixer, time_s, bool(rng.random() < low_probability))
            for time_s in times_s.tolist()
        ]

    def _add_thrush_flight_call(self, rng: Generator, mixer: Mixer, time_s: float) -> Annotation:
        """Add a call of a dense flight of Swainson's Thrushes, which resembles a peeper chorus."""
        if rng.random() < 0.15:
            return self._add_call(rng, mixer, time_s, is_low=rng.random() < 0.6)
        level_db = _MIN_LOW_BAND_DB - 3 + rng.gamma(3, 2.7)
        if self._low_calls.clips and rng.random() < 0.3:
            call, level_db = self._add_clip(
                rng, mixer, time_s, self._low_calls.draw_clip(rng), level_db
            )
        else:
            call = synthesize_thrush_call(rng, rising_probability=1)
            mixer.add_sound(call, time_s, level_db)
        return _label_call(mixer, call, time_s, level_db)

    def _add_call(self, rng: Generator, mixer: Mixer, time_s: float, is_low: bool) -> Annotation:
        level_db = _draw_level_db(rng, is_low)
        pool, choice = (self._low_calls if is_low else self._high_calls), rng.random()
        if pool.clips and choice < (0.2 if is_low else 0.86):
            call, level_db = self._add_clip(rng, mixer, time_s, pool.draw_clip(rng), level_db)
        else:
            if is_low:
                call = synthesize_thrush_call(rng)
            elif choice > 0.96:
                call = synthesize_buzz_call(rng)
            else:
                call = synthesize_warbler_call(rng)
            if (
                is_low
                and choice > 0.97
                and self._high_calls.clips
                and self._recipe.pitch_and_stretch
            ):
                event = separate_clip(self._high_calls.draw_clip(rng)).event
                call = transpose_sound(event, rng.uniform(2700, 4000) / event.freq_hz)
                level_db += 4
            mixer.add_sound(call, time_s, level_db)
        if self._triggers.clips and rng.random() < 0.06:  # insects do not pause for birds
            trigger = separate_clip(self._triggers.draw_clip(rng)).event
            mixer.add_sound(
                trigger, max(0, time_s + rng.normal(0, 0.05)), level_db - rng.uniform(3, 10)
            )
        return _label_call(mixer, call, time_s, level_db)

    def _add_trigger(self, rng: Generator, mixer: Mixer, time_s: float) -> None:
        clip, level_db = self._triggers.draw_clip(rng), _draw_level_db(rng, is_low=False)
        if self._recipe.pitch_and_stretch and rng.random() < 0.1:
            mixer.add_sound(
                transpose_sound(separate_clip(clip).event, rng.uniform(0.35, 0.55)),
                time_s,
                level_db,
            )
        else:
            self._add_clip(rng, mixer, time_s, clip, level_db)

    def _add_clip(
        self, rng: Generator, mixer: Mixer, time_s: float, clip: LabelledClip, level_db: float
    ) -> tuple[Sound, float]:
        """Add a real clip, and return its sound and prominence.

        Calls and false triggers are added in the same way, so that edit artifacts reveal nothing.
        """
        parts = separate_clip(clip)
        event = parts.event
        clip_db = compute_prominence_db(event.samples)
        mixed_db = compute_prominence_db(event.samples, mixer.estimate_floor(time_s))
        if mixer.has_base_noise and clip_db - mixed_db < 3 and clip_db < 60 and rng.random() < 0.55:
            attenuation_db = rng.uniform(0, min(14, max(2.5, mixed_db - _MIN_HIGH_BAND_DB + 1)))
            weight = 1 if rng.random() < 0.5 else db_to_amplitude(-attenuation_db)
            mixer.splice_clip(parts.whitened, time_s, weight)  # whole, with its own background
            return event, mixed_db + 20 * float(np.log10(weight))
        if self._recipe.pitch_and_stretch:
            speed = draw_log_uniform(rng, 0.8, 1.25)
            pitch_ratio = _draw_pitch_ratio(rng, clip, event)
            event = transpose_sound(event, speed, event.freq_hz * (pitch_ratio - speed))
        if rng.random() < 0.2:
            reverberant = add_reverberation(
                rng, event.samples, rng.uniform(0.03, 0.2), rng.uniform(-20, -6)
            )
            event = replace(event, samples=reverberant)
        level_db = min(level_db, clip_db + _MAX_BOOST_DB)
        mixer.add_sound(event, time_s, level_db)
        return event, level_db


def _label_call(mixer: Mixer, call: Sound, time_s: float, level_db: float) -> Annotation:
    min_level_db = _MIN_LOW_BAND_DB if call.freq_hz < BAND_EDGE_HZ else _MIN_HIGH_BAND_DB
    is_doubtful = level_db < min_level_db - 1 or mixer.is_masked(call, time_s)
    return Annotation(time_s, call.freq_hz, is_doubtful)


def _draw_pitch_ratio(rng: Generator, clip: LabelledClip, event: Sound) -> float:
    """Return a pitch ratio that makes calls and triggers overlap, so only shape separates them."""
    if not clip.is_call:
        return rng.uniform(0.8, 1.12)
    max_ratio = 1.25 if event.freq_hz > BAND_EDGE_HZ else 1.2
    return min(rng.triangular(0.88, 1, max_ratio), max(1, 9400 / event.freq_hz))


class _ClipPool:
    """Draws clips so that a small station or a rare species is well represented."""

    def __init__(self, clips: list[LabelledClip]) -> None:
        self.clips = clips
        _, group, sizes = np.unique(
            [f"{clip.group}/{clip.label}" for clip in clips],
            return_inverse=True,
            return_counts=True,
        )
        self._cumulative_weights = np.cumsum(sizes[group] ** -0.4)

    def draw_clip(self, rng: Generator) -> LabelledClip:
        point = rng.random() * self._cumulative_weights[-1]
        return self.clips[int(np.searchsorted(self._cumulative_weights, point))]


def _draw_level_db(rng: Generator, is_low: bool) -> float:
    return (_MIN_LOW_BAND_DB if is_low else _MIN_IN_CLUTTER_DB) + min(rng.gamma(2.2, 4.2), 40)


def _draw_times(rng: Generator, mixer: Mixer, rate_per_s: float) -> Array:
    """Return the times of a Poisson process, without those within 0.15 s of the previous one."""
    event_count = rng.poisson(rate_per_s * mixer.duration_s)
    times_s = np.sort(rng.uniform(0.03, mixer.duration_s - 0.03, event_count))
    return times_s[np.diff(times_s, prepend=-1) > 0.15]
