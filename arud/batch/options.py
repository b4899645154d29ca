"""The options of a run, and the models and call rule that they select for each recording."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from arud.batch.recordings import Recording
from arud.domain.detections import CallRule
from arud.domain.locations import Coordinates
from arud.formats.detection_tables import TABLE_FORMATS
from arud.models.birdnet.names import register_birdnet_names
from arud.models.bundle import Bundle, BundleOptions, load_bundle
from arud.models.storage import ModelNotInstalledError, is_model_disabled
from arud.tagging.speech_screen import can_screen_speech
from arud.tagging.tagger import Tagger


@dataclass(frozen=True, kw_only=True)
class BatchOptions:
    """The command-line options of `arud detect` that affect the analysis."""

    model_choices: BundleOptions
    threshold: float | None = None
    low_threshold: float | None = None
    high_threshold: float | None = None
    ignore_hz: tuple[tuple[float, float], ...] = ()
    tagger_name: str | None = None  # None: YAMNet, if installed, for recordings that have a site
    table_format: str = "csv"
    output_directory: Path | None = None
    clip_duration_s: float | None = None  # None: no clips
    write_confidence: bool = False
    write_faults: bool = False
    write_hours: bool = False
    language: str | None = None  # of species' names; None for English

    @property
    def is_birdvox(self) -> bool:
        """Whether the outputs follow BirdVoxDetect's formats."""
        return self.table_format == "birdvox"

    @cached_property
    def output_suffixes(self) -> dict[str, str]:
        """The suffix of each output that is enabled. The keys and their order are stored."""
        suffixes = {"table": TABLE_FORMATS[self.table_format].suffix}
        if self.clip_duration_s:
            suffixes["clips"] = "_clips"
        if self.write_confidence:
            suffixes["confidence"] = "_confidence.hdf5" if self.is_birdvox else "_confidence.csv"
        if self.write_faults:
            suffixes["faults"] = "_faults.csv"
        return suffixes


@dataclass(frozen=True, kw_only=True)
class DetectionSettings:
    """The models and the call rule for one location."""

    bundle: Bundle
    rule: CallRule
    threshold: float  # for a band that has none of its own


class SettingsResolver:
    """Loads and caches the models for each recording, which depend on its location."""

    def __init__(self, options: BatchOptions) -> None:
        self.options = options
        if options.language:
            register_birdnet_names(options.language)
        self._settings_by_coordinates: dict[Coordinates | None, DetectionSettings] = {}
        self._settings_by_bundle: dict[tuple[object, ...], DetectionSettings] = {}

    def __reduce__(self) -> tuple[type, tuple[BatchOptions]]:
        """Pickle only the options. The receiving process loads its own models."""
        return SettingsResolver, (self.options,)

    def get_settings(self, recording: Recording) -> DetectionSettings:
        """Return the models and the call rule for the recording's location."""
        coordinates = recording.coordinates
        if coordinates not in self._settings_by_coordinates:
            settings = self._load_settings(coordinates)
            bundle = settings.bundle
            key = (bundle.id, bundle.warning, bundle.species_ranges)
            shared = self._settings_by_bundle.setdefault(key, settings)
            self._settings_by_coordinates[coordinates] = shared
        return self._settings_by_coordinates[coordinates]

    def get_tagger(self, recording: Recording) -> Tagger | None:
        """Return the tagger, if needed. Tags cost as much as detection; only the hub uses them."""
        if not self._is_for_hub(recording):
            return None
        return self._tagger

    def get_model_warnings(self, recording: Recording) -> Iterator[str]:
        """Yield a message for each missing model that would improve the recording's results."""
        if bundle_warning := self.get_settings(recording).bundle.warning:
            yield bundle_warning
        tagger = self.get_tagger(recording)
        if tagger is None:
            if self._is_for_hub(recording) and not self.options.tagger_name:
                yield (
                    "the hub gets no tags, and no clips to review, "
                    "until you run: arud tag --install"
                )
        elif not can_screen_speech(tagger):
            yield f"the hub gets no clips since {tagger.id} cannot screen them for speech"

    def serialize_settings(self, recording: Recording) -> str:
        """Return a string of everything that the recording's outputs depend on.

        The string is stored in the recording's record, and any difference makes the next run
        analyse the file again. It is the Python literal of a tuple of built-in values, so their
        order and types (2 is not 2.0) are part of the results format. The first eight values are
        those of format 1; the later ones are omitted if unset, so format 1 records still match.
        """
        options = self.options
        settings = self.get_settings(recording)
        bundle = settings.bundle
        values: list[object] = [
            bundle.detector.id,
            bundle.taxa.id if bundle.taxa else None,
            settings.threshold,
            recording.audio.channel,
            recording.timebase,
            recording.start_s,
            options.output_suffixes,
            options.clip_duration_s,
        ]
        if bundle.second_stage:
            values.append((bundle.id, bundle.assigns_taxa))
        if bundle.species_ranges:
            values.append(tuple(bundle.species_ranges.coordinates))
        if options.low_threshold is not None or options.high_threshold is not None:
            values.append((options.low_threshold, options.high_threshold))
        if options.ignore_hz:
            values.append(tuple((low_hz, high_hz) for low_hz, high_hz in options.ignore_hz))
        if tagger := self.get_tagger(recording):
            values.append(tagger.id)
        if options.language:
            values.append(("language", options.language))
        return repr(tuple(values))

    def _load_settings(self, coordinates: Coordinates | None) -> DetectionSettings:
        options = self.options
        bundle = load_bundle(options.model_choices, coordinates)
        threshold = options.threshold
        if threshold is None:
            threshold = bundle.threshold
        rule = bundle.build_rule(
            threshold, options.low_threshold, options.high_threshold, options.ignore_hz
        )
        return DetectionSettings(bundle=bundle, rule=rule, threshold=threshold)

    def _is_for_hub(self, recording: Recording) -> bool:
        options = self.options
        return bool(options.output_directory and (recording.deployment.site or options.tagger_name))

    @cached_property
    def _tagger(self) -> Tagger | None:
        from arud.tagging.models import load_tagger

        name = self.options.tagger_name
        if name and is_model_disabled(name):
            return None
        try:
            return load_tagger(name or "yamnet")
        except ModelNotInstalledError:
            if name:
                raise
            return None
