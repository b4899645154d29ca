"""Tests of eBird's taxonomy file, and of how its names combine with a model's."""

import pytest

from arud.domain.species_names import collect_names, register_names
from arud.domain.taxonomy import (
    find_candidates,
    find_taxon,
    get_taxon,
    get_taxon_names,
    register_taxa,
    resolve_label,
)
from arud.errors import ArudError
from arud.formats.ebird_taxonomy import read_ebird_taxa

pytestmark = pytest.mark.usefixtures("isolated_taxa")

HEADER = "SPECIES_CODE,PRIMARY_COM_NAME,SCI_NAME,FOUR_LETTER_CODE\n"


def load_rows(tmp_path, rows, header=HEADER, encoding="utf-8"):
    path = tmp_path / "taxonomy.csv"
    path.write_text(header + rows, encoding)
    register_taxa(read_ebird_taxa(path))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        (HEADER, "limpki,Limpkin,Aramus guarauna,LIMP"),
        (
            "SCIENTIFIC_NAME;COMMON_NAME;SPECIES_CODE;BANDING_CODES\r\n",
            "Aramus\N{NO-BREAK SPACE}guarauna;Limpkin;limpki;LIMP",
        ),
    ],
)
def test_file_adds_species_by_all_its_names(tmp_path, header, row):
    load_rows(tmp_path, row, header, "utf-8-sig")
    for name in ("limpkin", "Aramus guarauna", "limp", "limpki"):
        assert find_taxon(name).code == "Aramus_guarauna"


def test_file_adds_broad_names(tmp_path):
    load_rows(tmp_path, "strix1,Strix sp.,Strix sp.,\ncormor1,cormorant sp.,Phalacrocoracidae sp.,")
    owl, cormorant = find_taxon("strix sp"), find_taxon("cormorant sp.")
    assert (owl.code, owl.level, owl.is_resident) == ("strix1", "group", True)
    assert (cormorant.ebird_name, cormorant.is_resident) == ("cormorant sp.", False)


def test_newer_file_renames_a_species_that_it_splits(tmp_path):
    load_rows(
        tmp_path,
        "redwin1,Eurasian Redwing,Turdus iliacus,\nredwin2,Icelandic Redwing,Turdus coburni,\n"
        "redwin,Eurasian/Icelandic Redwing,Turdus iliacus/coburni,",
    )
    assert get_taxon("Turdus_iliacus").ebird_name == "Eurasian/Icelandic Redwing"
    assert find_taxon("Redwing").code == "Turdus_iliacus"
    assert find_taxon("Eurasian Redwing").code == "redwin1"
    assert len(find_candidates("Turdus iliacus")) == 2


def test_older_file_does_not_restore_superseded_names(tmp_path):
    load_rows(
        tmp_path,
        "bcnher,Black-crowned Night-Heron,Nycticorax nycticorax,\n"
        "whimbr3,Whimbrel (Hudsonian),Numenius phaeopus hudsonicus,\n"
        "willet1,Willet,Tringa semipalmata,\nyelwar,Yellow Warbler,Setophaga petechia,YEWA",
    )
    assert get_taxon("BCNH").ebird_name == "Black-crowned Night Heron"
    assert get_taxon("WHIM").ebird_name == "Hudsonian Whimbrel"
    assert find_taxon("Willet").ebird_name == "Saltmarsh/Prairie Willet"
    assert find_taxon("Yellow Warbler").ebird_name == "Northern Yellow Warbler"


def test_models_species_in_another_genus_is_the_files_species(tmp_path):
    load_rows(tmp_path, "winwre3,Winter Wren,Nannus hiemalis,")
    register_names({"Troglodytes_hiemalis": "Winter Wren"})
    assert resolve_label("Nannus_hiemalis") == find_taxon("Winter Wren").code
    assert get_taxon_names("Troglodytes_hiemalis") == ("Winter Wren", "Nannus hiemalis")


def test_models_species_does_not_take_the_name_of_its_split(tmp_path):
    load_rows(tmp_path, "rerswa12,Eastern Red-rumped Swallow,Cecropis daurica,")
    register_names({"Cecropis_daurica": "Red-rumped Swallow"})
    assert get_taxon_names("Cecropis_daurica").english == "Red-rumped Swallow"
    assert find_taxon("Eastern Red-rumped Swallow").code == "rerswa12"


def test_models_species_follows_its_english_name_through_a_split(tmp_path):
    load_rows(
        tmp_path,
        "corshe1,Cory's Shearwater,Calonectris borealis,\n"
        "scoshe1,Scopoli's Shearwater,Calonectris diomedea,",
    )
    register_names({"Calonectris_diomedea": "Cory's Shearwater"})
    assert find_taxon("Cory's Shearwater").code == "Calonectris_diomedea"
    assert find_taxon("Scopoli's Shearwater").code == "scoshe1"


def test_received_names_do_not_replace_known_ones():
    register_names({"Vanellus_miles": "Masked Lapwing", "SWTH": "Wrong", "low": "Wrong"})
    register_names({"Vanellus_miles": "Wrong"})
    assert find_taxon("Wrong") is None
    assert collect_names(["Vanellus_miles", "SWTH", None]) == {"Vanellus_miles": "Masked Lapwing"}


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        ("site,latitude\n", "Marsh,42", "expected eBird's taxonomy"),
        (HEADER, "", "expected eBird's taxonomy"),
        (HEADER, "ruegri1,Rüppell's Griffon,Gyps rueppelli,", "line 2: is not UTF-8"),
        (HEADER, "limpki,Limpkin", "line 2: Limpkin has no scientific name"),
    ],
)
def test_invalid_file_is_refused_with_the_cause(tmp_path, header, rows, message):
    with pytest.raises(ArudError, match=message):
        load_rows(tmp_path, rows, header, "cp1252")
