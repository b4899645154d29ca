"""Lists the names that a reviewer can give a call."""

from typing import NamedTuple

from sqlalchemy import Connection

from arud.domain.taxonomy import get_taxon, list_taxa, occurs_at
from arud.hub.counts.lookup import read_site_positions
from arud.hub.db.labels import list_taxon_labels
from arud.hub.formatting import format_taxon


class TaxonOption(NamedTuple):
    """A taxon's display name, and the other names by which it is found."""

    code: str
    name: str
    scientific: str = ""
    aliases: tuple[str, ...] = ()


def list_taxon_options(db: Connection) -> list[TaxonOption]:
    """Return every taxon, and then the users' own labels.

    Of two species that share a former name, the one that occurs at the hub's sites comes first.
    """
    positions = read_site_positions(db)
    options = []
    for taxon in sorted(list_taxa(), key=lambda taxon: not occurs_at(taxon, positions)):
        name = format_taxon(taxon.code)
        other_names = (taxon.english, taxon.ebird, *taxon.aliases)
        aliases = tuple(other for other in other_names if other and other != name)
        options.append(TaxonOption(taxon.code, name, taxon.scientific or "", aliases))
    own_labels = [label for label in list_taxon_labels(db) if get_taxon(label) is None]
    return options + [TaxonOption(code=label, name=label) for label in own_labels]
