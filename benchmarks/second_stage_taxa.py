"""Derives the logit that each of Nighthawk's taxa needs to name a call.

Usage: second_stage_taxa.py WHEEL > arud/models/nighthawk/taxa.csv

Taxa that its authors' calibration switches off are omitted. Those with a low average precision
have no limit, and are only suggested.
"""

import csv
import math
import os
import sys
import zipfile
from pathlib import Path

from arud.datasets.corpus import load_corpus
from arud.domain.taxonomy import LEVELS, find_taxon, get_taxon

# The defaults of Nighthawk's command line.
MIN_AVERAGE_PRECISION = 0.7
MIN_PROBABILITY = 0.8
# These were chosen on the calls that Old Bird labelled, at the training and validation stations.
MIN_LOGIT_BY_LEVEL = {"species": -1, "group": -0.5, "family": 0, "order": 0}


def read_rows(archive, name):
    return csv.DictReader(archive.read(f"nighthawk/test_config/{name}.csv").decode().splitlines())


def find_labelled_taxa():
    """Return the codes for which `MIN_LOGIT_BY_LEVEL` holds."""
    corpus, codes = Path(os.environ["ARUD_DATA"]), set()
    for clip in (load_corpus(corpus, "train") + load_corpus(corpus, "validation")).clips:
        if not clip.is_model_labelled and (taxon := get_taxon(clip.taxon)):
            codes.update(taxon.lineage)
    # The authors' limit for Swainson's Thrush, 2.5, leaves most of its calls in BirdVox unnamed.
    return codes | set(get_taxon("SWTH").lineage)


def compute_authors_limit(slope, offset):
    """Invert the calibration, 1 / (1 + exp(slope * sigmoid(logit) + offset))."""
    score = (math.log(1 / MIN_PROBABILITY - 1) - offset) / slope
    return math.log(score / (1 - score))


if __name__ == "__main__":
    archive, labelled_taxa = zipfile.ZipFile(sys.argv[1]), find_labelled_taxa()
    average_precisions = {
        row[""]: row["ap_masked"]
        for level in LEVELS
        for row in read_rows(archive, f"test_set_performance/taxon_summary_{level}")
    }
    print("taxon,min_logit")
    for row in read_rows(archive, "probability_calibrations"):
        taxon, slope, offset = find_taxon(row["Taxon"]), float(row["A"]), float(row["B"])
        if not slope:
            continue
        if float(average_precisions[row["Taxon"]]) < MIN_AVERAGE_PRECISION:
            print(f"{taxon.code},")
            continue
        min_logit = MIN_LOGIT_BY_LEVEL[taxon.level]
        if taxon.code not in labelled_taxa:
            min_logit = max(min_logit, compute_authors_limit(slope, offset))
        print(f"{taxon.code},{min_logit:.2f}")
