"""Checks that each configured model loads, and measures the speed of the detector's stages."""

import time
import timeit
from functools import partial

import numpy as np

from arud.audio.ring_buffer import RingBuffer
from arud.detection.candidates import Candidate
from arud.detection.classification import create_second_stage
from arud.detection.detector import Detector
from arud.detection.second_stage import CallExtent, extract_window
from arud.errors import ArudError
from arud.models.bundle import INSTALL_ADVICE, Bundle, select_second_stage
from arud.models.storage import (
    ModelNotInstalledError,
    get_install_path,
    is_model_disabled,
    load_detector_model,
)
from arud.synthesis.night import synthesize_night
from arud.synthesis.signals import RATE_HZ
from arud.tagging.speech_screen import can_screen_speech
from arud.unit.clips.recorder import NO_SPEECH_SCREEN_MESSAGE
from arud.unit.config.settings import Config, DetectorSettings, SecondStageSettings, TaxaSettings
from arud.unit.diagnostics import CheckWarningError
from arud.unit.models import load_unit_bundle, load_unit_tagger

_TEST_AUDIO_S = 20


def check_detector(config: Config) -> str:
    """Run the first stage on synthetic calls, and report its CPU use."""
    try:
        model = load_detector_model(config.detector.model)
    except ArudError as error:
        raise ArudError(f"{error}. Correct detector.model, or install again") from None
    samples, true_calls = synthesize_night(np.random.default_rng(0), _TEST_AUDIO_S)
    start_s = time.process_time()
    detections = list(Detector(Bundle(model), RATE_HZ).run([samples]))
    cpu_fraction = (time.process_time() - start_s) / _TEST_AUDIO_S
    if not detections:
        raise ArudError(
            f"{model.id} hears none of {len(true_calls)} synthetic calls; install again"
        )
    return (
        f"{model.id} hears {len(detections)} in {len(true_calls)} synthetic calls, "
        f"on {cpu_fraction:.1%} of a core"
    )


def check_second_stage(config: Config) -> str:
    """Report the second stage's CPU time for one candidate, or why it is not used."""
    bundle = _load_bundle_with_only(config, "second_stage")
    model = bundle.second_stage
    if is_model_disabled(config.second_stage.model):
        return "none is set, so the first stage counts alone"
    if not model:
        location = config.location
        if not location:
            raise CheckWarningError("it is used only at a known place; set location")
        name = select_second_stage(location.coordinates)
        if not get_install_path(name).exists():
            raise CheckWarningError(INSTALL_ADVICE[name])
        return "none holds for this location, so the first stage counts alone"
    samples, _ = synthesize_night(np.random.default_rng(0), 2)
    audio_buffer = RingBuffer(2 * RATE_HZ)
    audio_buffer.write(samples)
    candidate = Candidate(time_s=1, confidence=0.5, logit=0, band="high", freq_hz=7000)
    window = extract_window(candidate, audio_buffer, RATE_HZ, model.card.input, CallExtent())
    classify_window = partial(create_second_stage(bundle).predict_batch, [window])
    cpu_s = min(timeit.repeat(classify_window, timer=time.process_time, repeat=3, number=1))
    return f"{model.id} ({model.card.licence}) takes {cpu_s * 1000:.0f} ms for each candidate"


def check_taxa(config: Config) -> str:
    """Report the taxa that the taxon classifier can name, or why it is not used."""
    bundle = _load_bundle_with_only(config, "taxa")
    if bundle.taxa:
        return f"{bundle.taxa.id} names {', '.join(bundle.taxa.card.taxa)}"
    if bundle.assigns_taxa and not (config.location or config.second_stage.anywhere):
        raise CheckWarningError("calls get only their band; to name them, set location")
    return "it names no calls: taxa.model is none, or is for another region"


def check_tagger(config: Config) -> str:
    """Check that the tagger loads and, if clips need it, that it can detect speech."""
    needs_speech_screen = config.needs_clips and config.clips.screen_speech
    try:
        tagger = load_unit_tagger(config)
    except ModelNotInstalledError as error:
        if needs_speech_screen:
            raise ArudError(f"{error}. Until then, clips are refused") from None
        raise CheckWarningError(
            f"{error}. Until then, minutes get no tags, and no clips are kept"
        ) from None
    if needs_speech_screen and not can_screen_speech(tagger):
        raise ArudError(NO_SPEECH_SCREEN_MESSAGE)
    if not tagger:
        return "none is set, so minutes get no tags"
    return f"{tagger.id} listens every {config.tagger.every_s:g} s"


def _load_bundle_with_only(config: Config, section: str) -> Bundle:
    """Load only one section's configured model, so that no other check's error is repeated."""
    neutral_sections = {
        "detector": DetectorSettings(),
        "taxa": TaxaSettings(model="none"),
        "second_stage": SecondStageSettings(model="none"),
    }
    del neutral_sections[section]
    return load_unit_bundle(config.model_copy(update=neutral_sections))
