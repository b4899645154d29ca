"""Converts BirdNET's labels, `Scientific name_English name`, to taxa.

They follow the eBird taxonomy of 2021, so a label may cover several of today's species.
"""

from arud.domain.locations import Coordinates
from arud.domain.taxonomy import (
    Taxon,
    build_species,
    find_table_taxa,
    get_registered_taxon,
    load_taxa,
    occurs_at,
    register_taxa,
)

# The first word of each label that is not a bird.
_NON_BIRD_WORDS = {
    *("Dog", "Engine", "Environmental", "Fireworks", "Gun", "Human", "Noise", "Power", "Siren"),
    # Mammals.
    *("Alouatta", "Canis", "Odocoileus", "Sciurus", "Tamias", "Tamiasciurus"),
    # Frogs and toads.
    *("Acris", "Anaxyrus", "Dryophytes", "Eleutherodactylus", "Gastrophryne", "Hyliola"),
    *("Incilius", "Lithobates", "Pseudacris", "Scaphiopus", "Spea"),
    # Insects.
    *("Allonemobius", "Amblycorypha", "Anaxipha", "Apis", "Atlanticus", "Conocephalus"),
    *("Cyrtoxipha", "Eunemobius", "Gryllus", "Microcentrum", "Miogryllus", "Neoconocephalus"),
    *("Neonemobius", "Oecanthus", "Orchelimum", "Orocharis", "Phyllopalpus", "Pterophylla"),
    "Scudderia",
}


def parse_birdnet_label(label: str, coordinates: Coordinates | None) -> Taxon | None:
    """Return the taxon of an English label, or None if it is not a bird.

    A species that is not in the table is registered, so that its code has names in this process.

    Args:
        coordinates: Where the bird was heard, which decides between the species that a label has
            been split into. If it does not decide, the result is their family.
    """
    if not is_bird_label(label):
        return None
    candidates = find_label_candidates(label)
    if not candidates:
        species = build_species(*split_label(label))
        if get_registered_taxon(species.code) is None:
            register_taxa([species])
        return get_registered_taxon(species.code)
    if len(candidates) == 1:
        return candidates[0]
    positions = [coordinates] if coordinates else []
    local_taxa = [taxon for taxon in candidates if occurs_at(taxon, positions)]
    if len(local_taxa) == 1:
        return local_taxa[0]
    return load_taxa()[candidates[0].broader_code]


def split_label(label: str) -> tuple[str, str]:
    """Return the scientific name and the common name of a label in any language."""
    scientific, _, common = label.strip().partition("_")
    return scientific, common


def is_bird_label(label: str) -> bool:
    """Return whether `label` names a bird."""
    scientific, _ = split_label(label)
    return scientific.partition(" ")[0] not in _NON_BIRD_WORDS


def find_label_candidates(label: str) -> list[Taxon]:
    """Return the table's taxa that an English label can mean."""
    scientific, english = split_label(label)
    return find_table_taxa(english) or find_table_taxa(scientific)
