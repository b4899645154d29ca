"""The list of recordings that a deployments sheet has left out of a results directory.

Their records and outputs stay, so including them again needs no analysis. A recording that was
never analysed there is listed too, because a hub may have it from another directory.
"""

import json
from pathlib import Path

from arud.errors import ArudError
from arud.fileio import open_atomic_text
from arud.formats.results.identity import RecordingIdentity, parse_identity
from arud.formats.results.records import RECORDS_DIRECTORY

_FILE_NAME = ".excluded.jsonl"  # the dot keeps it from being read as a record


def read_exclusions(directory: Path) -> list[RecordingIdentity]:
    """Return the recordings that are left out of the results `directory`.

    Raises:
        ArudError: If the list is corrupt.
    """
    path = directory / RECORDS_DIRECTORY / _FILE_NAME
    if not path.exists():
        return []
    try:
        return [parse_identity(json.loads(line)) for line in path.read_bytes().splitlines()]
    except ValueError:
        raise ArudError(
            f"{path} is damaged: delete it, and run arud detect with --deployments again"
        ) from None


def write_exclusions(directory: Path, exclusions: list[RecordingIdentity]) -> None:
    """Replace the list of the results `directory` atomically."""
    with open_atomic_text(directory / RECORDS_DIRECTORY / _FILE_NAME) as file:
        file.writelines(f"{json.dumps(identity)}\n" for identity in exclusions)
