"""Tests of finding taxa by their codes and names."""

import pytest

from arud.domain.birdnet_labels import parse_birdnet_label
from arud.domain.locations import Coordinates
from arud.domain.taxonomy import (
    find_candidates,
    find_taxon,
    get_taxon,
    get_taxon_names,
    is_resident,
    load_taxa,
    reset_taxa,
    resolve_label,
)

NEW_YORK = Coordinates(42.48, -76.45)
AMSTERDAM = Coordinates(52.37, 4.9)


@pytest.mark.parametrize("name", ["GCTH", "gycthr", "grey-cheeked thrush", "Catharus minimus"])
def test_finds_taxon_by_any_name(name):
    assert find_taxon(name).lineage == ("GCTH", "GCBI", "Turdidae", "Passeriformes")


def test_lineages_contain_only_known_taxa():
    assert all(set(taxon.lineage) <= set(load_taxa()) for taxon in load_taxa().values())


def test_finds_every_taxon_by_its_code():
    assert all(get_taxon(code) is taxon for code, taxon in load_taxa().items())
    assert all(taxon in find_candidates(code) for code, taxon in load_taxa().items())


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("REDWING", "Turdus_iliacus"),
        ("redw", "Turdus_iliacus"),
        ("turdus philomelos", "Turdus_philomelos"),
        ("Sora", "SORA"),
        ("cretzschmars bunting", "Emberiza_caesia"),
        ("Swainson\u2019s  thrush", "SWTH"),
        ("Grey Plover", "BBPL"),
        ("Yellow Warbler", "YEWA"),
        ("yelwar", "YEWA"),
        ("Willet", "WILL"),
        ("Black-crowned Night-Heron", "BCNH"),
        ("Ixobrychus exilis", "LEBI"),
        ("Emberiza schoeniclus", "Schoeniclus_schoeniclus"),
    ],
)
def test_finds_taxon_by_current_or_former_name(name, code):
    assert find_taxon(name).code == code


def test_no_two_taxa_share_an_english_name():
    assert all(find_taxon(taxon.english) is taxon for taxon in load_taxa().values())


@pytest.mark.parametrize(
    ("name", "positions", "codes"),
    [
        ("Whimbrel", [NEW_YORK], ["WHIM"]),
        ("Whimbrel", [AMSTERDAM], ["Numenius_phaeopus"]),
        ("Whimbrel", [NEW_YORK, AMSTERDAM], ["WHIM", "Numenius_phaeopus"]),
        ("Whimbrel", [], ["WHIM", "Numenius_phaeopus"]),
        ("Numenius phaeopus", [AMSTERDAM], ["Numenius_phaeopus"]),
        ("Numenius phaeopus", [NEW_YORK], ["WHIM", "Numenius_phaeopus"]),
        ("Setophaga petechia", [NEW_YORK], ["YEWA", "Setophaga_petechia"]),
        ("Common Moorhen", [NEW_YORK], ["COGA"]),
    ],
)
def test_position_decides_only_former_names_of_split_species(name, positions, codes):
    assert [taxon.code for taxon in find_candidates(name, positions)] == codes


@pytest.mark.parametrize(
    ("label", "code"),
    [
        ("SONG_THRUSH", "Turdus_philomelos"),
        ("SWTH", "SWTH"),
        ("Vanellus_miles", "Vanellus_miles"),
        ("HERRING_GULL", "HERRING_GULL"),  # two species
        ("MYSTERY", "MYSTERY"),
        ("low", "low"),
    ],
)
def test_stored_label_resolves_to_its_taxon(label, code):
    assert resolve_label(label) == code


@pytest.mark.parametrize(
    ("label", "coordinates", "code", "broader_code", "is_local"),
    [
        ("Catharus ustulatus_Swainson's Thrush", None, "SWTH", "Turdidae", False),
        ("Setophaga petechia_Yellow Warbler", NEW_YORK, "YEWA", "Parulidae", False),
        ("Numenius phaeopus_Whimbrel", NEW_YORK, "WHIM", "Scolopacidae", False),
        ("Numenius phaeopus_Whimbrel", AMSTERDAM, "Numenius_phaeopus", "Scolopacidae", False),
        ("Numenius phaeopus_Whimbrel", None, "Scolopacidae", "Charadriiformes", False),
        ("Tyto alba_Barn Owl", NEW_YORK, "ABOW", "Tytonidae", True),
        ("Vanellus miles_Masked Lapwing", None, "Vanellus_miles", "Charadriidae", False),
        ("Ninox boobook_Southern Boobook", None, "Ninox_boobook", "Strigidae", True),
        ("Parus major_Great Tit", AMSTERDAM, "Parus_major", "Aves", True),
    ],
)
@pytest.mark.usefixtures("isolated_taxa")
def test_birdnet_label_gives_todays_taxon(label, coordinates, code, broader_code, is_local):
    taxon = parse_birdnet_label(label, coordinates)
    assert (taxon.code, taxon.broader_code, taxon.is_resident) == (code, broader_code, is_local)
    assert get_taxon_names(code).english == taxon.english
    reset_taxa()
    assert is_resident(code) == is_local  # the code alone decides


@pytest.mark.parametrize(
    "label",
    ["Pseudacris crucifer_Spring Peeper", "Human vocal_Human vocal", "Canis latrans_Coyote"],
)
def test_birdnet_label_of_other_sound_gives_no_taxon(label):
    assert parse_birdnet_label(label, None) is None
