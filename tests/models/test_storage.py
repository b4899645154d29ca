"""Tests of loading model files."""

import shutil

import pytest

from arud.errors import ArudError
from arud.models.storage import find_model, load_detector_model


def copy_model(directory, network_name, card_name=None):
    path = directory / "é.tflite"
    shutil.copyfile(find_model(network_name), path)
    if card_name:
        shutil.copyfile(find_model(card_name).with_suffix(".json"), path.with_suffix(".json"))
    return path


def test_rejects_model_without_card(tmp_path):
    with pytest.raises(ArudError, match="has no card"):
        load_detector_model(copy_model(tmp_path, "paper"))


def test_rejects_card_of_another_network_until_it_is_replaced(tmp_path):
    with pytest.raises(ArudError, match="not the network"):
        load_detector_model(copy_model(tmp_path, "paper", card_name="default"))
    path = copy_model(tmp_path, "default", card_name="default")
    assert load_detector_model(path).id == load_detector_model().id


def test_rejects_model_for_another_task():
    with pytest.raises(ArudError, match="is not a detector model"):
        load_detector_model("taxa")


def test_lists_packaged_models_for_unknown_name():
    with pytest.raises(ArudError, match="one of: default-held-out, default, paper, taxa"):
        find_model("unknown")
