"""Reads eBird's taxonomy file, which has every bird and every broad name that eBird takes."""

import re
from dataclasses import replace
from pathlib import Path

from arud.domain.taxonomy import (
    Taxon,
    build_species,
    find_table_taxa,
    load_taxa,
    normalize_taxon_name,
    sanitize_label,
)
from arud.errors import ArudError
from arud.formats.parsing import normalize_typography
from arud.formats.tables import TableRow, parse_table, read_table_lines

# The headings of the file to download, of the eBird API, and of the Clements checklist.
_COLUMN_ALIASES = {
    "english": ("primary com name", "common name", "comname", "english name", "name"),
    "scientific": ("sci name", "scientific name", "sciname"),
    "ebird": ("species code", "speciescode", "code"),
    "banding": ("four letter code", "banding codes"),
}
_REQUIRED_COLUMNS = {"english", "scientific", "ebird"}
_BINOMIAL = re.compile(r"[A-Z][a-z]+ [a-z]+")
# In an older file, the code of one of today's species may belong to a subspecies.
_SPECIES_OR_SLASH = re.compile(r"[A-Z][a-z]+ [a-z/]+")
_DECODING_ERROR = "\N{REPLACEMENT CHARACTER}"


def read_ebird_taxa(path: Path) -> list[Taxon]:
    """Return the taxa that the file adds to the table, and the table's taxa that it renames.

    Raises:
        ArudError: If it cannot be read, or is not such a file.
    """
    rows = _read_rows(path)
    english_keys = {normalize_taxon_name(row.get_text("english")) for row in rows}
    table_taxa = {taxon.ebird: taxon for taxon in load_taxa().values()}
    taxa = []
    for row in rows:
        english = row.get_text("english")
        ebird_code = row.get_text("ebird").lower()
        if set(find_table_taxa(ebird_code)).intersection(find_table_taxa(english)):
            continue  # the same name, or one that the table knows to be outdated
        known_taxon = table_taxa.get(ebird_code)
        if known_taxon and normalize_taxon_name(known_taxon.ebird_name or "") not in english_keys:
            is_species_or_slash = _SPECIES_OR_SLASH.fullmatch(row.get_text("scientific"))
            if is_species_or_slash or known_taxon.level != "species":
                taxa.append(_rename_taxon(known_taxon, row))
        elif not any(taxon.has_current_name(english) for taxon in find_table_taxa(english)):
            taxa.append(_build_taxon(row))
    return taxa


def _read_rows(path: Path) -> list[TableRow]:
    """Return the rows that have a code and an English name; the Clements checklist has others."""
    try:
        lines = read_table_lines(path)
    except OSError as error:
        raise ArudError(f"cannot read {path}: {error.strerror}") from None
    rows = []
    for raw_row in parse_table(path, lines, _COLUMN_ALIASES, _REQUIRED_COLUMNS) or []:
        cells = {column: normalize_typography(text) for column, text in raw_row.cells.items()}
        row = replace(raw_row, cells=cells)
        english = row.get_text("english")
        if _DECODING_ERROR in english:
            raise ArudError(f"{row.location}: is not UTF-8; save the file as CSV UTF-8")
        if english and row.get_text("ebird"):
            if not row.get_text("scientific"):
                raise ArudError(f"{row.location}: {english} has no scientific name")
            rows.append(row)
    if not rows:
        raise ArudError(
            f"{path}: expected eBird's taxonomy as CSV, with rows under the headings "
            "SPECIES_CODE, PRIMARY_COM_NAME and SCI_NAME"
        )
    return rows


def _rename_taxon(taxon: Taxon, row: TableRow) -> Taxon:
    english = row.get_text("english")
    if taxon.level != "species":
        return replace(taxon, ebird_name=english, aliases=(*taxon.aliases, english))
    return replace(
        taxon,
        english=english,
        scientific=row.get_text("scientific"),
        ebird_name=english,
        aliases=(*taxon.aliases, *taxon.current_names),
    )


def _build_taxon(row: TableRow) -> Taxon:
    scientific = row.get_text("scientific")
    ebird_code = sanitize_label(row.get_text("ebird").lower())
    banding_codes = [code for code in row.get_text("banding").split() if not find_table_taxa(code)]
    species = build_species(scientific, row.get_text("english"))
    taxon = replace(species, ebird=ebird_code, aliases=tuple(banding_codes))
    if not _BINOMIAL.fullmatch(scientific):  # a broad name, a subspecies or a hybrid
        is_resident = taxon.is_resident and taxon.family is not None
        return replace(taxon, code=ebird_code, level="group", is_resident=is_resident)
    if taxon.code in load_taxa():  # split from the table's species
        return replace(taxon, code=ebird_code)
    return taxon
