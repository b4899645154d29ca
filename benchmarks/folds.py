"""Taxa models with one station held out. Each takes about 5 minutes to train."""

from arud.models.cards import TaxaCard
from arud.models.storage import load_typed_model
from arud.training.recipe import TrainingJob, load_recipe
from arud.training.taxa import train_taxa


def load_or_train_held_out_taxa(station, corpus_directory, work_directory):
    """Return a taxa model that was trained without `station`, cached in `work_directory`."""
    path = work_directory / f"without-{station}.tflite"
    if not path.exists():
        work_directory.mkdir(parents=True, exist_ok=True)
        train_taxa(
            TrainingJob(load_recipe("taxa", {}), work_directory, 1, corpus_directory),
            excluded_station=station,
        ).save(path)
    return load_typed_model(TaxaCard, path)
