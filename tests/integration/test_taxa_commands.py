"""Tests of taxa in a unit's output, in `arud detect`, and in training a custom taxa model."""

import csv
import json
from collections import Counter

import numpy as np
import pytest
import soundfile

from arud import detect_file
from arud.formats.guano import encode_guano_wav
from arud.models.cards import TaxaCard
from arud.models.storage import load_typed_model
from arud.synthesis.signals import (
    RATE_HZ,
    generate_envelope,
    generate_noise,
    generate_ramp,
    generate_tone,
    mix_into,
)
from tests.support.fake_unit import FakeAudioSource, read_journal_calls, read_journal_messages
from tests.support.scenes import ITHACA, LUND, WARBLER_TAXA, build_warbler_scene
from tests.support.services import run_arud


@pytest.fixture
def warblers(data):
    return build_warbler_scene(data)


def generate_sweep_clip(rng, sweep_hz):
    phase = generate_ramp(rng.uniform(0.18, 0.22))
    scene = generate_noise(rng, RATE_HZ)
    call = generate_tone(rng.uniform(2900, 3200) + sweep_hz * phase) * generate_envelope(
        len(phase), 0.3, 0.4
    )
    mix_into(scene, 4 * call, 9600)
    return scene / 300


def write_sweep_clips(rng, root, clips_per_taxon):
    """Write two indistinguishable species in one group, and a third that is distinct."""
    for taxon_path, sweep_hz in {"rise/one": 500, "rise/two": 500, "Fall": -700}.items():
        directory = root / "calls" / taxon_path
        directory.mkdir(parents=True)
        for index in range(clips_per_taxon):
            soundfile.write(directory / f"{index}.wav", generate_sweep_clip(rng, sweep_hz), RATE_HZ)


def test_taxa_reach_messages_digests_clips_and_exports(tmp_path, warblers):
    FakeAudioSource(warblers, 24).run_daemon(
        tmp_path, location=ITHACA._asdict(), clips={"keep": True, "screen_speech": False}
    )
    calls = read_journal_calls(tmp_path)
    taxon_counts = Counter(call["taxon"] for call in calls if call["taxon_confidence"])
    assert set(taxon_counts) >= set(WARBLER_TAXA)
    digest = read_journal_messages(tmp_path, "digest")[0]
    assert digest["calls_by_taxon"] == {"low": {}, "high": taxon_counts}
    rows = csv.DictReader(run_arud("export", tmp_path).stdout.splitlines())
    assert [row["taxon"] for row in rows] == [call["taxon"] for call in calls]
    assert b"Species Auto ID: AMRE" in next(tmp_path.glob("clips/*/*_AMRE.wav")).read_bytes()


@pytest.mark.parametrize(
    ("coordinates", "settings", "has_taxa"),
    [
        (LUND, {}, False),
        (ITHACA, {"taxa": {"model": "none"}}, False),
        (LUND, {"taxa": {"anywhere": True}}, True),
    ],
)
def test_unit_assigns_taxa_by_region_and_settings(
    tmp_path, warblers, coordinates, settings, has_taxa
):
    FakeAudioSource(warblers, 24).run_daemon(
        tmp_path, schedule="always", location=coordinates._asdict(), **settings
    )
    labels = {call["taxon"] for call in read_journal_calls(tmp_path)}
    assert (labels != {"high"}) == has_taxa


def test_file_outside_region_gets_taxa_only_on_request(tmp_path, warblers):
    path = tmp_path / "a.wav"
    path.write_bytes(encode_guano_wav(warblers, RATE_HZ, {"Loc Position": "55.7 13.2"}))
    assert "AMRE" not in run_arud("detect", tmp_path).stdout
    assert {call.taxon for call in detect_file(path, taxa=None)} == {"high"}
    checklist = run_arud("detect", tmp_path, "--taxa", "taxa", "--format", "birdvox").stdout
    assert "Parulidae" in checklist
    assert "American Redstart,Setophaga ruticilla,AMRE" in checklist


def test_custom_model_assigns_group_to_ambiguous_species(tmp_path):
    rng = np.random.default_rng(0)
    write_sweep_clips(rng, tmp_path / "train", clips_per_taxon=25)
    write_sweep_clips(rng, tmp_path / "test", clips_per_taxon=4)
    overrides = ["--set", "steps=120", "--set", "batch=16", "--set", "threshold=0.75"]
    training = run_arud(
        "train", "train", "--recipe", "taxa", "-o", "t.tflite", *overrides, cwd=tmp_path
    )
    assert training.returncode == 0, training.stderr
    card = load_typed_model(TaxaCard, tmp_path / "t.tflite").card
    assert (card.taxa, card.bands, card.region) == (("FALL", "ONE", "RISE", "TWO"), ("low",), None)

    evaluation = run_arud("evaluate", "test", "--taxa", "t.tflite", "--json", cwd=tmp_path)
    rows = json.loads(evaluation.stdout)["taxa"]
    assert rows["RISE"]["right"] >= 6
    assert rows["FALL"]["right"] == rows["FALL"]["found"] > 0
