"""Resolves the names of sites, recorders, taxa and tags that users type."""

import difflib
from collections.abc import Collection, Iterable

from sqlalchemy import Connection, select

from arud.domain.bands import BANDS
from arud.domain.locations import Coordinates
from arud.domain.taxonomy import find_candidates, get_taxon_names, list_taxa, normalize_taxon_name
from arud.errors import ArudError
from arud.hub.db.labels import list_taxon_labels
from arud.hub.db.sites import Site, read_active_sites, read_all_sites
from arud.hub.db.tables import enrolments, labels, locations, origins, units
from arud.hub.taxonomy import suggest_names
from arud.tagging.vocabulary import OUTDOOR

_MAX_SUGGESTIONS = 3
_MAX_LISTED_NAMES = 12


def normalize_name(name: str) -> str:
    """Return `name` in a form that ignores case and extra whitespace."""
    return " ".join(name.casefold().split())


def build_unknown_name_error(kind: str, name: str, known_names: Collection[str]) -> ArudError:
    """Return an error that suggests similar names, or else lists `known_names`."""
    names_by_key = {normalize_name(known_name): known_name for known_name in sorted(known_names)}
    search_key = normalize_name(name)
    similar_keys = [key for key in names_by_key if search_key in key][:_MAX_SUGGESTIONS]
    if not similar_keys:
        similar_keys = difflib.get_close_matches(search_key, names_by_key, n=_MAX_SUGGESTIONS)

    if similar_keys:
        hint = f"did you mean {' or '.join(names_by_key[key] for key in similar_keys)}?"
    elif known_names:
        hint = f"there are {', '.join(list(names_by_key.values())[:_MAX_LISTED_NAMES])}"
        if len(known_names) > _MAX_LISTED_NAMES:
            hint += ", and others"
    else:
        hint = "there are none yet"
    return ArudError(f"there is no {kind} called {name}; {hint}")


def split_names(values: Iterable[str], known_names: Collection[str] = ()) -> list[str]:
    """Split `values` at commas, except those that are one of the normalized `known_names`."""
    names = []
    for value in values:
        if normalize_name(value) in known_names:
            names.append(value)
        else:
            names += value.split(",")
    return [name.strip() for name in names if name.strip()]


def read_sites_by_name(db: Connection) -> dict[str, Site]:
    """Return all sites, even merged and removed ones, by normalized name and location label."""
    sites_by_key = {site.key: site for site in read_all_sites(db)}
    sites_by_name = {
        normalize_name(label): sites_by_key[site_key]
        for label, site_key in db.execute(select(locations.c.label, locations.c.site))
    }
    return sites_by_name | {normalize_name(site.name): site for site in sites_by_key.values()}


def find_any_site(db: Connection, name: str) -> Site:
    """Return the site called `name`, even if it is merged or removed."""
    return _get_site(read_sites_by_name(db), name)


def _get_site(sites_by_name: dict[str, Site], name: str) -> Site:
    site = sites_by_name.get(normalize_name(name))
    if site is None:
        known_names = {site.name for site in sites_by_name.values()}
        raise build_unknown_name_error("site", name, known_names)
    return site


def find_sites(db: Connection, values: Iterable[str], follow_merges: bool = True) -> list[Site]:
    """Return the named sites, sorted by name. With `follow_merges`, a merged one is its target.

    Raises:
        ArudError: If a site is unknown or removed.
    """
    sites_by_name = read_sites_by_name(db)
    sites_by_key = {site.key: site for site in sites_by_name.values()}
    matches = {}
    for name in split_names(values, sites_by_name):
        site = _get_site(sites_by_name, name)
        target = sites_by_key[site.merged_into or site.key]
        if target.is_removed:
            raise ArudError(f"{target.name} was removed; `arud hub site restore` brings it back")
        if follow_merges:
            site = target
        matches[site.key] = site
    return sorted(matches.values(), key=lambda site: site.name.casefold())


def find_single_site(db: Connection, name: str) -> Site:
    """Return the one active site that `name` resolves to."""
    sites = find_sites(db, [name])
    if len(sites) != 1:
        raise ArudError("expected the name of one site")
    return sites[0]


def find_recorders(db: Connection, values: Iterable[str]) -> list[str]:
    """Return the stored names of the named units and recorders."""
    query = select(origins.c.recorder).union(select(units.c.unit), select(enrolments.c.unit))
    known_names = set(db.scalars(query))
    names_by_key = {normalize_name(name): name for name in known_names}
    recorders = []
    for name in split_names(values, names_by_key):
        if name in known_names:  # two recorders can differ only in case
            recorders.append(name)
        elif normalize_name(name) in names_by_key:
            recorders.append(names_by_key[normalize_name(name)])
        else:
            raise build_unknown_name_error("unit or recorder", name, known_names)
    return recorders


def find_taxa(db: Connection, values: Iterable[str]) -> list[str]:
    """Return the labels of the named taxa and bands. A name gives each taxon that it can mean."""
    matches = []
    for value in values:
        names = [value] if find_candidates(value) else split_names([value])
        for name in names:
            matches += _find_labels(db, name)
    return matches


def find_single_taxon(db: Connection, name: str) -> str:
    """Return the label of the one taxon or band that `name` means at the hub's sites."""
    matches = find_taxa(db, [name])
    if len(matches) == 1:
        return matches[0]
    if not find_candidates(name):
        raise ArudError(f"taxon: expected one name, not {name!r}")
    meanings = " or ".join(get_taxon_names(label).english for label in matches)
    raise ArudError(f"{name} can mean {meanings}; give one of those names")


def _find_labels(db: Connection, name: str) -> list[str]:
    taxa = find_candidates(name)
    if len(taxa) == 1:
        return [taxa[0].code]
    other_labels = [*BANDS, *list_taxon_labels(db)]
    if name in other_labels:
        return [name]
    if taxa:
        return [taxon.code for taxon in find_candidates(name, read_site_positions(db))]

    for label in other_labels:
        label_names = (label, get_taxon_names(label).english)
        if normalize_taxon_name(name) in map(normalize_taxon_name, label_names):
            return [label]
    raise ArudError(f"there is no taxon called {name}; {suggest_names(name, other_labels)}")


def read_site_positions(db: Connection) -> list[Coordinates]:
    """Return the coordinates of the active sites that have them."""
    return [site.coordinates for site in read_active_sites(db) if site.coordinates]


def expand_taxa(codes: Collection[str]) -> frozenset[str]:
    """Return `codes` and the members of each group, family or order among them."""
    code_set = frozenset(codes)
    if not code_set:
        return code_set
    members = {taxon.code for taxon in list_taxa() if not code_set.isdisjoint(taxon.lineage)}
    return code_set | members


def list_stored_tags(db: Connection) -> list[str]:
    """Return the tags that occur in the hub's records, sorted."""
    return sorted(db.scalars(select(labels.c.label).filter_by(kind="tag")))


def find_tags(db: Connection, values: Iterable[str]) -> frozenset[str]:
    """Return the named tags, which commas or spaces may separate."""
    tags_by_key = {normalize_name(tag): tag for tag in (*OUTDOOR, *list_stored_tags(db))}
    tags = set()
    for name in " ".join(split_names(values)).split():
        if normalize_name(name) not in tags_by_key:
            raise build_unknown_name_error("tag", name, list(tags_by_key.values()))
        tags.add(tags_by_key[normalize_name(name)])
    return frozenset(tags)
