"""Names callers at each station by a model that was trained on the other two. About 15 minutes.

Usage: taxa.py WORK_DIR. Calls are found by `default-held-out`, and judged on Old Bird's own labels.
Then it counts the names that the shipped `taxa` gives to birds by day and to synthetic calls.
"""

import os
import sys
from pathlib import Path

import common
from folds import load_or_train_held_out_taxa

from arud.datasets.corpus import DAYTIME, GROUPS, SPECIES, load_corpus
from arud.detection.detector import Detector
from arud.domain.taxonomy import OTHER_LABEL
from arud.evaluation.report import format_report
from arud.evaluation.taxa import build_taxon_report, predict_clip_taxa
from arud.models.bundle import Bundle
from arud.models.cards import TaxaCard
from arud.models.storage import load_detector_model, load_typed_model
from arud.training import taxa

corpus = Path(os.environ["ARUD_DATA"])
detector, clips = load_detector_model("default-held-out"), taxa.load_corpus_clips(corpus)
pooled, figures = [], {}
for station in ("CLC", "Alfred", "DHBO"):
    taxa_model = load_or_train_held_out_taxa(station, corpus, Path(sys.argv[1]))
    names = predict_clip_taxa(
        Bundle(detector, taxa_model), [clip for clip in clips if clip.group == station]
    )
    figures |= build_taxon_report(names, {f"eight species, {station}": SPECIES})
    pooled += names
rows = {"eight species, pooled": SPECIES} | {taxon: (taxon,) for taxon in SPECIES + GROUPS}
print(format_report({"taxa": figures | build_taxon_report(pooled, rows)}))
is_other_named = [
    predicted_label in SPECIES + GROUPS
    for true_label, predicted_label in pooled
    if true_label == OTHER_LABEL
]
print(f"calls of other species that got a name: {sum(is_other_named)} of {len(is_other_named)}")

shipped = Bundle(detector, load_typed_model(TaxaCard, "taxa"))
songs = [each.audio for each in load_corpus(corpus, "test").backgrounds if each.group == DAYTIME]


def report_named_fraction(title, peaks):
    named = [peak.taxon is not None for peak in peaks if peak.band == "high"]
    print(f"{title} that got a name: {sum(named)} of {len(named)}")


peaks = [
    peak for song in songs for peak in Detector(shipped, song.rate_hz, 0.1).run(song.read_blocks())
]
report_named_fraction("high peaks by day, from confidence 0.1,", peaks)
report_named_fraction(
    "synthetic high calls",
    Detector(shipped, 48_000).run([common.synthesize_night_audio(600, 1200)]),
)
