"""Passes the English names of species outside `taxa.csv` from one program to another.

Messages, results records and the hub's database hold them by code, so that a program with no
model installed can show them.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from arud.domain.bands import BANDS
from arud.domain.taxonomy import (
    SCIENTIFIC_CODE,
    Taxon,
    build_species,
    find_table_taxa,
    find_taxon,
    get_registered_taxon,
    load_taxa,
    register_taxa,
)


def collect_names(labels: Iterable[str | None]) -> dict[str, str]:
    """Return the English name of each of `labels` that is registered and not in the table."""
    names = {}
    for label in filter(None, labels):
        taxon = get_registered_taxon(label)
        if taxon and label not in load_taxa():
            names[label] = taxon.english
    return names


def register_names(names_by_code: Mapping[str, str]) -> None:
    """Register a result of `collect_names`, so that each code means the bird with that name.

    eBird's file may know the bird under a newer scientific name, and may give the older one to a
    species that was split from it. The English name decides. The table always takes priority.
    """
    taxa: dict[str, Taxon] = {}  # by English name, so that no bird gets two codes
    removed_codes = []
    for code, english in names_by_code.items():
        code_holder = get_registered_taxon(code)
        if code_holder and (code_holder.english == english or code_holder.ebird in (None, code)):
            continue
        if code in BANDS or find_table_taxa(code):
            continue
        name_holder = find_taxon(english)
        if name_holder and code in (name_holder.code, *name_holder.aliases):
            continue

        if code_holder and code_holder.ebird:
            taxa.setdefault(code_holder.english, replace(code_holder, code=code_holder.ebird))
        if name_holder is None:
            taxa[english] = _build_taxon(code, english)
        elif name_holder.code in load_taxa():
            taxa[english] = replace(name_holder, aliases=(*name_holder.aliases, code))
        else:
            aliases = (*name_holder.aliases, name_holder.code)
            taxa[english] = replace(name_holder, code=code, aliases=aliases)
            removed_codes.append(name_holder.code)
    if taxa:
        register_taxa(taxa.values(), removed_codes)


def _build_taxon(code: str, english: str) -> Taxon:
    if SCIENTIFIC_CODE.fullmatch(code):
        return build_species(code.replace("_", " "), english)
    return Taxon(code=code, level="group", english=english, ebird_name=english)
