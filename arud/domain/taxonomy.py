"""Taxa and their names: the table `taxa.csv`, and the taxa that a process registers besides.

Names are those of the eBird taxonomy of 2026. North American species have the four-letter codes of
the Institute for Bird Populations. Any other species' code is its scientific name, such as
`Turdus_iliacus`. Groups contain species with similar calls, after Evans and O'Brien, as Nighthawk
defines them. A user's own model may output codes that name no taxon.
"""

import csv
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Literal, NamedTuple, cast

from arud.domain.bands import BANDS, Band
from arud.domain.locations import Coordinates

Level = Literal["species", "group", "family", "order", "class"]
LEVELS: tuple[Level, ...] = ("species", "group", "family", "order")  # below `BIRD_CODE`, fine first

BIRD_CODE = "Aves"  # a bird of unknown order
OTHER_LABEL = "other"  # a taxon classifier's class for every sound that has no label
MAX_LABELS = 1000
MAX_LABEL_LENGTH = 40
TABLE_PATH = Path(__file__).with_name("taxa.csv")
SCIENTIFIC_CODE = re.compile(r"[A-Z][a-z]+_[a-z]+")
_BAND_NAMES = {"low": "unnamed low call", "high": "unnamed high call"}
_NON_ALPHANUMERIC = re.compile(r"[\W_\u02bb\u02bc]+")  # the last two are apostrophes
_ALL_LONGITUDES = (-180.0, 180.0)


@dataclass(frozen=True, eq=False, slots=True)  # identity is fast to hash
class Taxon:
    """A species or a broader taxon. `group`, `family` and `order` are its ancestors' codes.

    Attributes:
        ebird: Its code in eBird.
        band: The band of its calls; None if they occur in both, or if it is not known.
        is_resident: Whether its calls at night come from local birds, and not from migrants.
        ebird_name: The name under which eBird takes it; None if an ancestor's name must serve.
        aliases: Its former names, regional names and other codes.
        longitudes: The western and eastern limits within which it is meant by a name that it
            shares with another taxon.
        genera: For a family, its genera that have no species in the table.
    """

    code: str
    level: Level
    english: str
    scientific: str | None = None
    ebird: str | None = None
    group: str | None = None
    family: str | None = None
    order: str | None = None
    band: Band | None = None
    is_resident: bool = False
    ebird_name: str | None = None
    aliases: tuple[str, ...] = ()
    longitudes: tuple[float, float] = _ALL_LONGITUDES
    genera: tuple[str, ...] = ()

    @property
    def lineage(self) -> tuple[str, ...]:
        """Its own code and the codes of its ancestors, from fine to coarse."""
        return tuple(filter(None, (self.code, self.group, self.family, self.order)))

    @property
    def broader_code(self) -> str:
        """The code of its family, or of the finest known taxon above that."""
        return self.family or self.order or BIRD_CODE

    @property
    def current_names(self) -> tuple[str, ...]:
        """Its names and codes, except `aliases`."""
        return tuple(filter(None, (self.code, self.english, self.scientific, self.ebird)))

    def has_current_name(self, name: str) -> bool:
        """Return whether `name` is one of `current_names`, in any case and punctuation."""
        return normalize_taxon_name(name) in map(normalize_taxon_name, self.current_names)


class TaxonNames(NamedTuple):
    """The display names of a label. `scientific` is empty if there is none."""

    english: str
    scientific: str


# By code. A registered taxon replaces the table's taxon with the same code.
_registered_taxa: dict[str, Taxon] = {}
_translated_names: dict[str, str] = {}


@cache
def load_taxa() -> dict[str, Taxon]:
    """Return the rows of `taxa.csv`, by code."""
    with TABLE_PATH.open(encoding="utf-8", newline="") as file:
        return {row["code"]: _parse_taxon(row) for row in csv.DictReader(file)}


def list_taxa() -> list[Taxon]:
    """Return the table's taxa, and then the registered ones."""
    return list((load_taxa() | _registered_taxa).values())


def register_taxa(taxa: Iterable[Taxon], removed_codes: Iterable[str] = ()) -> None:
    """Make `taxa` known to the lookups of this process, in place of those with `removed_codes`."""
    for code in removed_codes:
        _registered_taxa.pop(code, None)
    _registered_taxa.update({taxon.code: taxon for taxon in taxa})
    _clear_caches()


def register_translations(names_by_code: Mapping[str, str]) -> None:
    """Make `get_taxon_names` give these names in place of the English ones."""
    _translated_names.update(names_by_code)
    _clear_caches()


def reset_taxa() -> None:
    """Remove every registered taxon and translation."""
    _registered_taxa.clear()
    _translated_names.clear()
    _clear_caches()


def get_registered_taxon(code: str) -> Taxon | None:
    """Return the taxon with this code that `register_taxa` was given, if any."""
    return _registered_taxa.get(code)


def build_species(scientific: str, english: str) -> Taxon:
    """Return a species that is not in the table. Its genus gives its family.

    The table has the genera of night migrants, so a species of any other genus is a resident.
    """
    family = _index_families_by_genus().get(scientific.partition(" ")[0])
    return Taxon(
        code=sanitize_label(scientific),
        level="species",
        english=english,
        scientific=scientific,
        family=family.code if family else None,
        order=family.order if family else None,
        is_resident=family.is_resident if family else True,
        ebird_name=english,
    )


@lru_cache(maxsize=MAX_LABELS)
def get_taxon(label: str) -> Taxon | None:
    """Return the taxon of a stored label, or None for a band or an unknown label.

    A label that spells one taxon's name, such as `SONG_THRUSH`, gives that taxon.
    """
    if label in BANDS:
        return None
    if taxon := find_taxon(label):
        return taxon
    if SCIENTIFIC_CODE.fullmatch(label):
        scientific = label.replace("_", " ")
        return build_species(scientific, english=scientific)
    return None


@lru_cache(maxsize=MAX_LABELS)
def resolve_label(label: str) -> str:
    """Return the code of the taxon of `label`, or `label` itself if it has none."""
    taxon = get_taxon(label)
    return taxon.code if taxon else label


def is_resident(label: str) -> bool:
    """Return whether the calls of `label` are left out of migration's totals and alerts."""
    taxon = get_taxon(label)
    return taxon is not None and taxon.is_resident


def get_taxon_names(code: str) -> TaxonNames:
    """Return the names for a taxon's code or a band. An unknown code is its own English name."""
    taxon = get_taxon(code)
    if taxon is None:
        return TaxonNames(_BAND_NAMES.get(code, code), "")
    return TaxonNames(_translated_names.get(taxon.code, taxon.english), taxon.scientific or "")


def find_taxon(name: str) -> Taxon | None:
    """Return the result of `find_candidates` if it is one taxon, and otherwise None."""
    candidates = find_candidates(name)
    return candidates[0] if len(candidates) == 1 else None


def find_candidates(name: str, positions: Collection[Coordinates] = ()) -> list[Taxon]:
    """Return every taxon that has `name` as a name, code or alias, in any case and punctuation.

    An exact code gives only its own taxon.

    Args:
        positions: Where the bird may be. Of several taxa, one that has `name` only as an alias is
            omitted if it does not occur there, so "Whimbrel" gives one species on each continent.
    """
    if taxon := _registered_taxa.get(name) or load_taxa().get(name):
        return [taxon]
    candidates = _index_all_taxa().get(normalize_taxon_name(name), [])
    if len(candidates) < 2:
        return candidates
    possible_taxa = [
        taxon for taxon in candidates if taxon.has_current_name(name) or occurs_at(taxon, positions)
    ]
    return possible_taxa or candidates


def find_table_taxa(name: str) -> list[Taxon]:
    """Return the rows of `taxa.csv` that have `name` as a name, code or alias."""
    return _index_table().get(normalize_taxon_name(name), [])


def occurs_at(taxon: Taxon, positions: Collection[Coordinates]) -> bool:
    """Return whether any of `positions` is within `taxon.longitudes`; True if there are none."""
    west, east = taxon.longitudes
    return not positions or any(west <= position.longitude <= east for position in positions)


def normalize_taxon_name(name: str) -> str:
    """Return `name` without case, accents, spaces and punctuation."""
    decomposed = unicodedata.normalize("NFKD", name).casefold()
    return _NON_ALPHANUMERIC.sub("", decomposed).replace("grey", "gray")


def sanitize_label(text: str) -> str:
    """Convert user input to a label that is safe in file names, lists and spreadsheets."""
    normalized = unicodedata.normalize("NFKC", text)
    return re.sub(r"[^\w-]+", "_", normalized).strip("_-")[:MAX_LABEL_LENGTH]


def _parse_taxon(row: dict[str, str]) -> Taxon:
    west, east = map(float, row["longitudes"].split() or _ALL_LONGITUDES)
    is_species = row["level"] == "species"
    return Taxon(
        code=row["code"],
        level=cast(Level, row["level"]),
        english=row["english"],
        scientific=row["scientific"] or None,
        ebird=row["ebird"] or None,
        group=row["group"] or None,
        family=row["family"] or None,
        order=row["order"] or None,
        band=cast(Band | None, row["band"] or None),
        is_resident=row["resident"] == "yes",
        ebird_name=row["english"] if is_species else row["ebird_name"] or None,
        aliases=tuple(filter(None, row["aliases"].split(";"))),
        longitudes=(west, east),
        genera=tuple(row["genera"].split()),
    )


def _clear_caches() -> None:
    for function in (get_taxon, resolve_label, _index_all_taxa):
        function.cache_clear()


@cache
def _index_families_by_genus() -> dict[str, Taxon]:
    taxa = load_taxa()
    families = {}
    for taxon in taxa.values():
        families.update(dict.fromkeys(taxon.genera, taxon))
        if taxon.level == "species" and taxon.scientific and taxon.family:
            families[taxon.scientific.partition(" ")[0]] = taxa[taxon.family]
    return families


@cache
def _index_table() -> dict[str, list[Taxon]]:
    return _index_by_name(load_taxa().values(), {})


@cache
def _index_all_taxa() -> dict[str, list[Taxon]]:
    return _index_by_name(list_taxa(), _translated_names)


def _index_by_name(
    taxa: Iterable[Taxon], translated_names: Mapping[str, str]
) -> dict[str, list[Taxon]]:
    index = defaultdict(list)
    for taxon in taxa:
        names = (*taxon.current_names, *taxon.aliases, translated_names.get(taxon.code, ""))
        for key in set(map(normalize_taxon_name, filter(None, names))):
            index[key].append(taxon)
    return dict(index)
