"""Which taxa each bundle of models can name: those of its vocabulary, and any that it has named."""

from collections.abc import Collection, Iterable

from sqlalchemy import Connection, select, tuple_

from arud.domain.bands import BANDS
from arud.domain.taxonomy import resolve_label
from arud.hub.counts.invalidation import invalidate_nights
from arud.hub.db.statements import insert_new_rows
from arud.hub.db.summary_tables import taxon_summaries
from arud.hub.db.tables import model_taxa, nights
from arud.models.vocabulary import get_nameable_taxa


def read_model_labels(db: Connection, model_ids: Collection[str]) -> dict[str, frozenset[str]]:
    """Return the labels that each of `model_ids` can give. Any model can give a band."""
    named_taxa: dict[str, list[str]] = {model_id: [] for model_id in model_ids}
    for row in db.execute(select(model_taxa).where(model_taxa.c.model.in_(model_ids))):
        named_taxa[row.model].append(resolve_label(row.taxon))
    return {
        model_id: get_nameable_taxa(model_id).union(taxa, BANDS)
        for model_id, taxa in named_taxa.items()
    }


def register_named_taxa(db: Connection, namings: Iterable[tuple[str, str]]) -> None:
    """Store the pairs of a model id and a taxon that it assigned, unless its vocabulary has them.

    A new pair invalidates the summaries that have a row for that taxon. The taxon's effort on other
    nights is derived when they are read.
    """
    rows = [
        {"model": model_id, "taxon": taxon}
        for model_id, taxon in sorted(set(namings))
        if taxon not in get_nameable_taxa(model_id)
    ]
    new_rows = insert_new_rows(db, model_taxa, rows, model_taxa.c.taxon)
    new_taxa = [resolve_label(row.taxon) for row in new_rows]
    if new_taxa:
        key_names = ("site", "pool", "night")
        keys = select(*taxon_summaries.c[key_names]).where(taxon_summaries.c.taxon.in_(new_taxa))
        invalidate_nights(db, tuple_(*nights.c[key_names]).in_(keys))
