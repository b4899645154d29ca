"""MAP@3 of YAMNet and of the baseline recipe, and the tags that a unit gives to known sound.

Usage: tagging.py WORK_DIR. The baseline is trained on four folds and scored on the fifth, ten
times over, in about 12 minutes.
"""

import csv
import os
import sys
from collections import Counter, defaultdict
from pathlib import Path

import common  # noqa: F401

from arud.audio.reader import open_audio
from arud.datasets.corpus import load_corpus
from arud.domain.effort import get_persistent_tags
from arud.tagging.files import compute_map_at_3, find_labelled_files, predict_labelled_files
from arud.tagging.models import TrainedTagger, load_tagger
from arud.tagging.tagger import TAG_WINDOW_S
from arud.tagging.vocabulary import CHALLENGE, build_vocabulary
from arud.training.recipe import TrainingJob, load_recipe
from arud.training.tagger import train_tagger

ESC_10 = {
    "baby-cry": ("Baby cry, infant cry",),
    "chainsaw": ("Chainsaw",),
    "clock-tick": ("Clock", "Tick", "Tick-tock"),
    "dog-bark": ("Dog", "Bark"),
    "fire-crackling": ("Fire", "Crackle"),
    "helicopter": ("Helicopter",),
    "person-sneeze": ("Sneeze",),
    "rain": ("Rain", "Raindrop", "Rain on surface"),
    "rooster": ("Chicken, rooster", "Crowing, cock-a-doodle-doo"),
    "sea-waves": ("Ocean", "Waves, surf"),
}
corpus = Path(os.environ["ARUD_DATA"])
yamnet, fsd = corpus / "models/yamnet.tflite", corpus / "tagging/fsdkaggle2018"


def report_cross_validation(title, files, get_fold, create_tagger):
    """Print MAP@3, with a tagger from `create_tagger(training_files)` for each fold."""
    scores, pooled = [], []
    for fold in sorted(set(map(get_fold, files))):
        tagger = create_tagger({path: files[path] for path in files if get_fold(path) != fold})
        predictions = predict_labelled_files(
            tagger, {path: files[path] for path in files if get_fold(path) == fold}
        )
        scores.append(f"{compute_map_at_3(predictions):.3f}")
        pooled += predictions
    print(f"{title}: {compute_map_at_3(pooled):.3f}; by fold {', '.join(scores)}", flush=True)


def train_baseline(files):
    return TrainedTagger(
        train_tagger(TrainingJob(load_recipe("tagger", {}), Path(sys.argv[1]), 1), files)
    )


def report_unit_tags():
    """Print the tags that a unit would report if each test recording were a minute."""
    tagger, by_kind = load_tagger(yamnet), defaultdict(list)
    for recording in load_corpus(corpus, "test").backgrounds:
        audio, window_tags = open_audio(recording.audio.path), []
        for block in audio.read_blocks(1):
            if len(block) >= TAG_WINDOW_S * audio.rate_hz:
                window_tags.append(tagger.predict_tags(block, audio.rate_hz))
        by_kind[recording.group].append(get_persistent_tags(window_tags))
    for kind, recording_tags in by_kind.items():
        counts = Counter(tag for tags in recording_tags for tag in tags).most_common()
        print(
            f"{kind}, {len(recording_tags)} recordings:",
            ", ".join(f"{tag} {n}" for tag, n in counts),
        )


report_unit_tags()
esc = find_labelled_files([corpus / "tagging/esc10"], None)
clips = find_labelled_files([fsd / "audio"], fsd / "training.csv")
rows = csv.DictReader((fsd / "training.csv").read_text().splitlines())
folds = {row["fname"][:-4]: row["fold"] for row in rows}
fsd_vocabulary = build_vocabulary({clip_label.label for clip_label in clips.values()})
esc_fold, fsd_fold = lambda path: path.name[0], lambda path: folds[path.stem]
report_cross_validation("ESC-10, YAMNet", esc, esc_fold, lambda _: load_tagger(yamnet, ESC_10))
report_cross_validation(
    "FSDKaggle2018, YAMNet", clips, fsd_fold, lambda _: load_tagger(yamnet, fsd_vocabulary)
)
report_cross_validation(
    "the same, among all 41", clips, fsd_fold, lambda _: load_tagger(yamnet, CHALLENGE)
)
report_cross_validation("ESC-10, baseline", esc, esc_fold, train_baseline)
report_cross_validation("FSDKaggle2018, baseline", clips, fsd_fold, train_baseline)
