"""Prints the second stages to install for the settings file that is its only argument."""

import sys
from pathlib import Path

from arud.errors import ArudError
from arud.models.birdnet.labels import BIRDNET
from arud.models.bundle import NIGHTHAWK, select_second_stage
from arud.unit.config.settings import Config, load_config


def list_required_second_stages(config: Config) -> list[str]:
    """Return the second stage that the unit would use, or both if its location is not set yet."""
    if config.second_stage.model.lower() == BIRDNET:
        return [BIRDNET]
    if config.second_stage.anywhere:
        return [NIGHTHAWK]
    if config.location is None:
        return [NIGHTHAWK, BIRDNET]
    return [select_second_stage(config.location.coordinates)]


if __name__ == "__main__":
    try:
        print(*list_required_second_stages(load_config(Path(sys.argv[1]))))
    except ArudError as error:
        sys.exit(str(error))
