"""The taxa that a bundle's id stands for."""

import pytest

from arud.domain.locations import Coordinates
from arud.models.bundle import BundleOptions, load_bundle
from arud.models.vocabulary import get_nameable_taxa

ITHACA = Coordinates(42.48, -76.45)


def test_matches_shipped_taxa_model():
    bundle = load_bundle(BundleOptions(), ITHACA)
    assert get_nameable_taxa(bundle.id) == set(bundle.taxa.card.taxa)
    assert not get_nameable_taxa(load_bundle(BundleOptions(), None).id)


def test_matches_nighthawk_unless_taxa_are_disabled(nighthawk):
    bundle = load_bundle(BundleOptions(sweep=True), ITHACA)
    assert get_nameable_taxa(bundle.id) == bundle.second_stage.card.reliable_taxa

    options = BundleOptions.from_arguments(None, "none", None, sweep=False)
    unnamed_id = load_bundle(options, ITHACA).id
    assert unnamed_id.endswith("+unnamed")
    assert not get_nameable_taxa(unnamed_id)


@pytest.mark.parametrize(
    ("bundle_id", "has_thrush"),
    [
        ("default-7f4a5dbf+nighthawk-a64ff5da+taxa-498a782d", True),
        ("default-7f4a5dbf+nighthawk-a64ff5da+own-12345678+sweep", True),
        ("default-7f4a5dbf+nighthawk-a64ff5da", False),  # its taxa may have been disabled
        ("default-7f4a5dbf+nighthawk-a64ff5da+sweep", False),
        ("default-47189e56", False),
    ],
)
def test_knows_ids_of_earlier_releases(bundle_id, has_thrush):
    assert ("SWTH" in get_nameable_taxa(bundle_id)) == has_thrush
