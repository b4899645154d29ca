"""The hub's `taxonomy` settings, which add names to the table of taxa."""

import difflib
import zlib
from collections.abc import Iterable
from pathlib import Path

from arud.config import ConfigSection
from arud.domain.taxonomy import (
    TABLE_PATH,
    list_taxa,
    load_taxa,
    normalize_taxon_name,
    register_taxa,
)
from arud.formats.ebird_taxonomy import read_ebird_taxa
from arud.models.birdnet.labels import find_label_paths
from arud.models.birdnet.names import register_birdnet_names

_MAX_SUGGESTIONS = 3
_MIN_SIMILARITY = 0.75  # at the default of 0.6, most suggestions are unrelated birds

_checksums = {"table": zlib.crc32(TABLE_PATH.read_bytes())}  # of each loaded source of names


class TaxonomySettings(ConfigSection):
    """The `taxonomy` section: eBird's taxonomy file, and the language of species' names."""

    ebird_file: Path | None = None
    language: str | None = None


def load_taxonomy(settings: TaxonomySettings) -> None:
    """Register the names in eBird's file, and then those of an installed BirdNET.

    Raises:
        ArudError: If the file is invalid, or the language is not installed.
    """
    if settings.ebird_file:
        register_taxa(read_ebird_taxa(settings.ebird_file))
        _checksums["ebird"] = zlib.crc32(settings.ebird_file.read_bytes())
    register_birdnet_names(settings.language)
    _checksums["birdnet"] = int(bool(find_label_paths()))


def get_taxonomy_version() -> str:
    """Return a text that changes whenever a stored label may mean another taxon, band or flag."""
    return " ".join(f"{source}:{checksum}" for source, checksum in _checksums.items() if checksum)


def suggest_names(name: str, other_labels: Iterable[str] = ()) -> str:
    """Return the advice for an error about the unknown taxon `name`."""
    known_names = [*other_labels, *(taxon.english for taxon in list_taxa()), *load_taxa()]
    names_by_key = {normalize_taxon_name(known_name): known_name for known_name in known_names}
    search_key = normalize_taxon_name(name)
    similar_keys = [key for key in names_by_key if search_key in key][:_MAX_SUGGESTIONS]
    if not similar_keys:
        similar_keys = difflib.get_close_matches(
            search_key, names_by_key, _MAX_SUGGESTIONS, _MIN_SIMILARITY
        )
    if similar_keys:
        return f"did you mean {' or '.join(names_by_key[key] for key in similar_keys)}?"
    return "the hub knows every bird once `taxonomy.ebird_file` in its settings names eBird's list"
