"""Tests of selecting models by location."""

import pytest

from arud import ArudError, detect_array
from arud.models.bundle import BundleOptions, RegionalModelOption, load_bundle
from arud.synthesis.signals import RATE_HZ
from tests.support.scenes import ITHACA, LUND, OREGON


@pytest.fixture
def corrupt_nighthawk(nighthawk, tmp_path, monkeypatch):
    (tmp_path / "corrupt.tflite").write_bytes(b"half")
    (tmp_path / "corrupt.json").write_bytes(nighthawk.with_suffix(".json").read_bytes())
    monkeypatch.setenv("ARUD_NIGHTHAWK", str(tmp_path / "corrupt.tflite"))


@pytest.mark.parametrize(
    ("coordinates", "taxa", "second_stage", "has_second_stage", "has_taxa", "warning"),
    [
        (ITHACA, None, None, True, True, None),
        (OREGON, None, None, True, False, None),
        (LUND, None, None, False, False, "arud detect --install birdnet"),
        (None, None, None, False, False, "--location"),
        (LUND, None, "nighthawk", True, False, None),
        (None, "taxa", None, False, True, None),
        (ITHACA, None, "none", False, True, None),
    ],
)
def test_uses_model_in_its_region_or_when_named(
    nighthawk, coordinates, taxa, second_stage, has_second_stage, has_taxa, warning
):
    options = BundleOptions.from_arguments(None, taxa, second_stage, sweep=False)
    bundle = load_bundle(options, coordinates)
    assert (bool(bundle.second_stage), bool(bundle.taxa)) == (has_second_stage, has_taxa)
    assert ("nighthawk-" in bundle.id) == has_second_stage
    if warning:
        assert warning in bundle.warning
    else:
        assert bundle.warning is None


@pytest.mark.parametrize(
    ("coordinates", "option", "expected_name"),
    [
        (ITHACA, RegionalModelOption("auto"), "nighthawk"),
        (LUND, RegionalModelOption("auto"), "birdnet"),
        (LUND, RegionalModelOption("nighthawk"), "birdnet"),  # a config file of an older release
        (LUND, RegionalModelOption("auto", ignores_region=True), "nighthawk"),
        (ITHACA, RegionalModelOption("birdnet"), "birdnet"),
        (LUND, RegionalModelOption("none"), None),
        (None, RegionalModelOption("auto"), None),
    ],
)
def test_selects_second_stage_by_location(nighthawk, birdnet, coordinates, option, expected_name):
    model = load_bundle(BundleOptions(second_stage=option), coordinates).second_stage
    assert (model and model.card.name) == expected_name


def test_birdnet_does_not_replace_missing_nighthawk(birdnet):
    assert load_bundle(BundleOptions(), ITHACA).second_stage is None


def test_warns_if_birdnet_has_no_location(birdnet):
    bundle = load_bundle(BundleOptions.from_arguments(None, None, "birdnet", sweep=False), None)
    assert bundle.species_ranges is None
    assert "any species in the world" in bundle.warning


def test_warns_if_second_stage_is_not_installed():
    assert "arud detect --install" in load_bundle(BundleOptions(), ITHACA).warning


@pytest.mark.parametrize("settings", [{"second_stage": "nighthawk"}, {"sweep": True}])
def test_raises_if_required_second_stage_is_not_installed(night, settings):
    with pytest.raises(ArudError, match="arud detect --install"):
        detect_array(night, RATE_HZ, location=ITHACA, **settings)


def test_raises_for_corrupt_second_stage(corrupt_nighthawk):
    with pytest.raises(ArudError, match="is damaged"):
        load_bundle(BundleOptions(), ITHACA)


def test_reports_corrupt_second_stage_to_callback(corrupt_nighthawk):
    errors = []
    bundle = load_bundle(BundleOptions(), ITHACA, on_error=errors.append)
    assert bundle.taxa
    assert bundle.second_stage is None
    assert len(errors) == 1
