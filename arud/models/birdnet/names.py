"""Registers the species of an installed BirdNET, in English or in another language."""

import re
from pathlib import Path

from arud.domain.birdnet_labels import find_label_candidates, is_bird_label, split_label
from arud.domain.species_names import register_names
from arud.domain.taxonomy import register_translations, resolve_label, sanitize_label
from arud.errors import ArudError
from arud.models.birdnet.labels import find_label_paths

ENGLISH = "en_us"


def register_birdnet_names(language: str | None = None) -> None:
    """Register the installed species, if any, and their names in `language`, such as "nl".

    Raises:
        ArudError: If there are no labels in `language`.
    """
    paths = {_normalize_language(name): path for name, path in find_label_paths().items()}
    labels = list(filter(is_bird_label, _read_labels(paths[ENGLISH]))) if ENGLISH in paths else []
    new_labels = [label for label in labels if not find_label_candidates(label)]
    register_names(
        {sanitize_label(name): english for name, english in map(split_label, new_labels)}
    )

    key = _normalize_language(language or ENGLISH)
    if key in (ENGLISH, "en"):
        return
    if not paths:
        raise ArudError(
            f"names in {language} come from BirdNET: run `arud detect --install birdnet`"
        )
    if key not in paths:
        raise ArudError(f"BirdNET has no names in {language}; it has {', '.join(paths)}")
    local_names = dict(map(split_label, _read_labels(paths[key])))
    translations = {}
    for label in labels:
        scientific, english = split_label(label)
        if local_names.get(scientific, english) != english:
            translations[_find_code(label)] = local_names[scientific]
    register_translations(translations)


def _find_code(label: str) -> str:
    """Return the code for `label`. Of a split, prefer the species that kept its scientific name."""
    scientific, _ = split_label(label)
    candidates = find_label_candidates(label)
    if not candidates:
        return resolve_label(sanitize_label(scientific))
    return max(candidates, key=lambda taxon: taxon.scientific == scientific).code


def _normalize_language(language: str) -> str:
    return re.sub("[- ]", "_", language.strip().lower())


def _read_labels(path: Path) -> list[str]:
    return [line for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
