"""Trains the taxon classifier."""

import hashlib
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from arud.datasets import corpus
from arud.datasets.separation import separate_clip
from arud.datasets.sources import LabelledClip, Sources, collect_taxon_clips
from arud.domain.bands import Band, get_band
from arud.domain.taxonomy import MAX_LABELS, OTHER_LABEL
from arud.errors import ArudError
from arud.features.mel import CallSpectrogram
from arud.features.settings import MelSettings
from arud.models.cards import TaxaCard
from arud.models.storage import LoadedModel
from arud.synthesis.signals import RATE_HZ
from arud.training.examples import TaxaExampleGenerator, find_song_note_clips
from arud.training.recipe import USER_DATA_CREDIT, USER_DATA_LICENCE, TaxaRecipe, TrainingJob

_FRAME_COUNT = 128
_MIN_CALLS_PER_TAXON = 3  # a rarer taxon counts as "other"
_HIGH_MEL = MelSettings(
    rate_hz=RATE_HZ,
    window_samples=120,
    hop_samples=42,
    fft_samples=256,
    bands=64,
    low_hz=4500,
    high_hz=10_600,
)
_WIDE_MEL = _HIGH_MEL.model_copy(
    update={"window_samples": 192, "hop_samples": 66, "fft_samples": 512, "low_hz": 1800}
)


def load_corpus_clips(corpus_directory: Path) -> list[LabelledClip]:
    """Return the stations' labelled clips. Taxa that are too rare to learn become "other"."""
    clips = (
        clip
        for split in corpus.SPLITS
        for clip in corpus.load_corpus(corpus_directory, split).clips
    )
    return [
        clip if clip.taxon in corpus.SPECIES + corpus.GROUPS else replace(clip, taxon=OTHER_LABEL)
        for clip in collect_taxon_clips(
            Sources([clip for clip in clips if clip.group != "BirdVox"])
        )
    ]


def train_taxa(
    job: TrainingJob[TaxaRecipe], excluded_station: str | None = None
) -> LoadedModel[TaxaCard]:
    """Train a taxon classifier, on all stations but `excluded_station`."""
    recipe, has_user_data = job.recipe, job.has_user_data
    corpus_directory = job.corpus_directory if recipe.with_corpus or not has_user_data else None
    clips = collect_taxon_clips(job.user_sources) + (
        load_corpus_clips(corpus_directory) if corpus_directory else []
    )
    clips = [clip for clip in clips if clip.group != excluded_station and not clip.is_doubted]
    counts = Counter(clip.taxon for clip in clips if clip.is_call and clip.taxon != OTHER_LABEL)
    taxa = {taxon for taxon, count in counts.items() if count >= _MIN_CALLS_PER_TAXON}
    if not 0 < len(taxa) < MAX_LABELS:
        raise ArudError(
            f"expected 1 to {MAX_LABELS - 1} taxa with {_MIN_CALLS_PER_TAXON} calls or more: "
            "put clips in directories such as calls/AMRE, label the annotations, or give the "
            "corpus with --data"
        )
    clips = [clip if clip.taxon in taxa else replace(clip, taxon=OTHER_LABEL) for clip in clips]
    labels = [*sorted({taxon.rpartition("/")[2] for taxon in taxa}), OTHER_LABEL]
    bands = sorted(
        {_estimate_band([clip for clip in clips if clip.taxon == taxon]) for taxon in taxa}
    )
    mel = _WIDE_MEL if "low" in bands else _HIGH_MEL
    song_notes = find_song_note_clips(corpus_directory, "train") if corpus_directory else []
    spectrogram = CallSpectrogram(mel, _FRAME_COUNT)
    examples = TaxaExampleGenerator(
        clips, song_notes, labels, spectrogram, recipe.model_label_weight
    )

    from arud.training.classifiers import create_taxa_layers, fit_classifier

    checkpoint = job.get_checkpoint_path(clips, song_notes)
    network = fit_classifier(
        create_taxa_layers, len(labels), examples.draw_example, recipe, checkpoint, job.worker_count
    )
    credits = []
    if corpus_directory:
        credits += [corpus.CREDITS[0], *corpus.DAYTIME_CREDITS, corpus.TEACHER_CREDIT]
    if has_user_data:
        credits.append(USER_DATA_CREDIT)
    card = TaxaCard(
        name=recipe.name,
        sha256=hashlib.sha256(network).hexdigest(),
        licence=corpus.LICENCE if corpus_directory else USER_DATA_LICENCE,
        training_data=(*credits, "Synthetic calls and confusers"),
        stations=tuple(sorted({clip.group for clip in clips})),
        recipe=recipe.model_dump(),
        mel=mel,
        frames=_FRAME_COUNT,
        labels=tuple(labels),
        threshold=recipe.threshold,
        groups={taxon.split("/")[1]: taxon.split("/")[0] for taxon in taxa if "/" in taxon},
        bands=tuple(bands),
        region=recipe.region or (None if has_user_data else corpus.REGION),
    )
    return LoadedModel(card, network)


def _estimate_band(clips: list[LabelledClip]) -> Band:
    return get_band(float(np.median([separate_clip(clip).event.freq_hz for clip in clips[:25]])))
