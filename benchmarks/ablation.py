"""Changes one thing at a time in a short form of the default recipe, over several seeds.

Scores on the validation split's night sound. Each model is trained once, and kept.
"""

import argparse
import os
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

from arud.config import parse_assignments
from arud.datasets.corpus import DAYTIME, load_corpus
from arud.evaluation.scoring import BASELINES, create_model_scorer, score_sources
from arud.models.storage import load_detector_model
from arud.training.detector import train_detector
from arud.training.recipe import TrainingJob, load_recipe

SHORT_RECIPE = ["steps=600", "all_station_steps=0", "scenes.hours=4", "low_band_shift=0"]
SHORT_RECIPE += ["scenes.doubted_calls=true"]
VARIANTS = {
    "default: PCEN, adaptive threshold": [],
    "log-mel": ["front_end=log-mel"],
    "no context": ["context=none"],
    "adaptive weights": ["context=weights"],
    "mixture of experts": ["context=experts"],
    "no pitch and stretch": ["scenes.pitch_and_stretch=false"],
    "no noise from other sensors": ["scenes.other_noise=false"],
}
RECALLS = (0.9, 0.95, 0.98)


def compute_metrics(scores):
    """Return the AUC, and the false alarms per hour at the threshold for each of `RECALLS`."""
    calls = scores.clip_matches.call_scores
    thresholds = [np.quantile(calls, 1 - recall, method="lower") for recall in RECALLS]
    rates = [
        scores.recording_matches.count_false_alarms(item) / scores.hours for item in thresholds
    ]
    return [scores.clip_matches.compute_auc(), *rates]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path("runs"))
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    corpus = Path(os.environ["ARUD_DATA"])
    validation = load_corpus(corpus, "validation").exclude_group(DAYTIME)
    (directory := args.work / "ablation").mkdir(parents=True, exist_ok=True)
    rows = {name: [] for name in VARIANTS}
    for seed in range(args.seeds):
        for name, overrides in VARIANTS.items():
            recipe = load_recipe(
                "default", parse_assignments([*SHORT_RECIPE, *overrides, f"seed={seed}"])
            )
            if not (model_path := directory / f"{name}, {seed}, model.tflite").exists():
                train_detector(TrainingJob(recipe, args.work, 1, corpus), model_path)
            rows[name].append(
                compute_metrics(
                    score_sources(create_model_scorer(load_detector_model(model_path)), validation)
                )
            )
    rows |= {
        item.name: [compute_metrics(score_sources(item, validation))] for item in BASELINES.values()
    }

    print("| detector | AUC |", *(f"false alarms/h at recall {recall} |" for recall in RECALLS))
    print("|---" * (2 + len(RECALLS)) + "|")
    for name, runs in rows.items():
        cells = []
        for column, values in enumerate(np.array(runs).T):
            format_value = "{:,.0f}".format if column else "{:.3f}".format
            spread = (
                f" ({format_value(values.min())}-{format_value(values.max())})"
                if len(values) > 1
                else ""
            )
            cells.append(format_value(values.mean()) + spread)
        print("|", " | ".join([name, *cells]), "|")


if __name__ == "__main__":
    main()
