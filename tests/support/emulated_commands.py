"""Runs several arud commands in one process, because Python starts slowly under emulation.

The only argument is a JSON object of argument lists by name. The script prints a JSON object with
each command's result under its name. It adds the raw outputs of the taxa model and YAMNet, because
neither need assign a label to synthetic audio.
"""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout

import numpy as np

from arud.cli.main import main
from arud.models.cards import TaxaCard
from arud.models.runtime import get_runner, predict_class_probabilities
from arud.models.storage import ModelNotInstalledError, load_typed_model
from arud.tagging.models import load_tagger


def run_command(arguments):
    """Return the exit status and output of one command."""
    stdout, stderr = io.TextIOWrapper(io.BytesIO()), io.StringIO()
    with redirect_stdout(stdout), redirect_stderr(stderr):
        exit_status = main(arguments)
    stdout.seek(0)
    return {"exit_status": exit_status, "stdout": stdout.read(), "stderr": stderr.getvalue()}


def compute_taxa_probabilities(rng):
    """Return the taxa model's output for random features."""
    network = load_typed_model(TaxaCard, "taxa").network
    features = rng.random(get_runner(network).tensors["frames"].shape)
    return predict_class_probabilities(network, features).tolist()


def compute_yamnet_scores(rng):
    """Return YAMNet's output for white noise, or an empty list if it is not installed."""
    try:
        yamnet = load_tagger("yamnet")
    except ModelNotInstalledError:
        return []
    samples = rng.normal(0, 0.1, yamnet.window_samples).astype(np.float32)
    return yamnet.score_window(samples).tolist()


if __name__ == "__main__":
    results = {name: run_command(arguments) for name, arguments in json.loads(sys.argv[1]).items()}
    generator = np.random.default_rng(0)
    results["taxa"] = compute_taxa_probabilities(generator)
    results["yamnet"] = compute_yamnet_scores(generator)
    print(json.dumps(results))
