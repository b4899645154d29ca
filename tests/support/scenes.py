"""Audio and locations that the tests of features, detection and taxa share."""

from functools import cache

import numpy as np

from arud.datasets.corpus import load_corpus
from arud.datasets.separation import embed_in_noise
from arud.domain.locations import Coordinates

ITHACA = Coordinates(42.48, -76.45)  # in the regions of both Nighthawk and the taxa model
OREGON = Coordinates(44.5, -123.3)  # in Nighthawk's region only
LUND = Coordinates(55.7, 13.2)  # in neither region
UTRECHT = Coordinates(52.1, 5.2)  # likewise

WARBLER_TAXA = ("AMRE", "CSWA", "OVEN", "ZEEP")


def split_randomly(rng, samples, cut_count):
    """Split `samples` into blocks at `cut_count` random indices."""
    return np.split(samples, np.sort(rng.integers(0, len(samples), cut_count)))


@cache
def build_warbler_scene(corpus_directory):
    """Return three real calls of each of `WARBLER_TAXA`, 2 s apart.

    The models were trained on these calls, so the scene tests the code path and not accuracy.
    """
    clips = load_corpus(corpus_directory, "validation").clips
    rng = np.random.default_rng(0)
    scenes = []
    for taxon in WARBLER_TAXA:
        taxon_clips = [clip for clip in clips if clip.taxon == taxon and not clip.is_model_labelled]
        for clip in taxon_clips[:3]:
            scene, _ = embed_in_noise(rng, clip)
            scenes.append(scene / np.abs(scene[:10_000]).mean())
    return np.concatenate(scenes) / 1000
