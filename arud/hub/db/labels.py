"""The tags and taxa that occur in the hub's records, with the names of taxa outside the table."""

from collections.abc import Collection, Iterable

from sqlalchemy import Connection, func, select

from arud.domain.species_names import collect_names, register_names
from arud.domain.taxonomy import load_taxa
from arud.hub.db.statements import upsert_rows
from arud.hub.db.tables import labels


def store_tags(db: Connection, tags: Iterable[str]) -> None:
    """Add `tags` to those that filters accept."""
    upsert_rows(db, labels, [{"kind": "tag", "label": tag} for tag in tags])


def store_taxon_labels(db: Connection, codes: Collection[str]) -> None:
    """Store those of `codes` that are not in the table, each with its registered English name."""
    names = collect_names(codes)
    new_codes = set(codes).difference(load_taxa())
    rows = [{"kind": "taxon", "label": code, "english": names.get(code)} for code in new_codes]
    upsert_rows(db, labels, rows, english=lambda new: func.coalesce(labels.c.english, new.english))


def list_taxon_labels(db: Connection) -> list[str]:
    """Return the labels that `store_taxon_labels` has stored."""
    return list(db.scalars(select(labels.c.label).filter_by(kind="taxon")))


def register_stored_names(db: Connection) -> None:
    """Register the stored English names, some of which another process may have added."""
    query = select(labels.c.label, labels.c.english).where(labels.c.english.is_not(None))
    register_names({row.label: row.english for row in db.execute(query)})
