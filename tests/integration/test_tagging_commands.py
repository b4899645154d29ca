"""Tests of `arud tag`, of tagging on a unit, and of training a custom tagger."""

import functools
import http.server
import json
import os
import threading

import numpy as np
import pytest
import soundfile

from arud.audio.reader import read_audio
from arud.errors import ArudError
from arud.formats.dcase import read_clip_labels
from arud.formats.parsing import parse_utc
from arud.synthesis import distractors
from arud.synthesis.signals import RATE_HZ, generate_noise, mix_into
from arud.synthesis.speech import synthesize_speech
from arud.tagging import yamnet
from arud.tagging.models import load_tagger
from arud.tagging.vocabulary import CHALLENGE
from tests.support.fake_unit import (
    FakeAudioSource,
    read_exported_calls,
    read_journal_calls,
    read_journal_messages,
)
from tests.support.services import run_arud

KEEP_CLIPS = {"keep": True}


@pytest.fixture
def installed_yamnet(data, monkeypatch):
    monkeypatch.setenv("ARUD_YAMNET", str(data / "models/yamnet.tflite"))


@pytest.fixture
def install_path(tmp_path, monkeypatch):
    path = tmp_path / "share/yamnet.tflite"
    monkeypatch.setenv("ARUD_YAMNET", str(path))
    return path


@pytest.fixture
def model_server_url(data):
    """The URL of a local HTTP server for the corpus's `models` directory."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=data / "models")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def night_with_speech(night):
    """The `night` fixture, with speech from 14 to 16 s."""
    voice = synthesize_speech(np.random.default_rng(1))[: 2 * RATE_HZ]
    scene = night.copy()
    mix_into(scene, voice * (3 * night.std() / voice.std()), 14 * RATE_HZ)
    return scene


def read_clip_times_s(state_dir):
    """Return the second within its minute of each clip that a unit stored, in order."""
    return [float(path.name.split("_")[2][6:]) for path in sorted(state_dir.glob("clips/*/*"))]


def select_between(times_s, start_s, end_s):
    return [time_s for time_s in times_s if start_s < time_s < end_s]


def select_outside(times_s, start_s, end_s):
    return [time_s for time_s in times_s if not start_s < time_s < end_s]


def write_labelled_clips(rng, directory, clips_per_label):
    """Write clips of three labels to `directory`, and a table of their labels beside it."""
    size = 3 * RATE_HZ
    generators = {
        "Speech": lambda: synthesize_speech(rng)[:size],
        "sirens": lambda: distractors.synthesize_sirens(rng, size),
        "quiet": lambda: generate_noise(rng, size) + 0.5 * distractors.synthesize_gusts(rng, size),
    }
    directory.mkdir()
    lines = ["fname,label,manually_verified"]
    for index, label in enumerate(list(generators) * clips_per_label):
        samples = generators[label]()
        samples = samples / samples.std() + rng.uniform(0, 0.4) * generate_noise(rng, len(samples))
        soundfile.write(directory / f"{index}.wav", samples / 100, RATE_HZ)
        lines.append(f"{index}.wav,{label},{index % 2}")
    directory.with_suffix(".csv").write_text("\n".join(lines))


def test_failed_download_installs_nothing(data, install_path, model_server_url, monkeypatch):
    for name, message in (("missing", "cannot fetch"), ("yamnet-labels.txt", "is not YAMNet")):
        monkeypatch.setattr(yamnet, "URL", f"{model_server_url}/{name}")
        with pytest.raises(ArudError, match=message):
            yamnet.install_yamnet(None)
    assert "arud tag --install" in run_arud("tag", data / "birdvox/no-call.wav").stderr


def test_install_replaces_truncated_model(data, install_path, model_server_url, monkeypatch):
    monkeypatch.setattr(yamnet, "URL", f"{model_server_url}/yamnet.tflite")
    assert yamnet.install_yamnet(None) == install_path
    os.truncate(install_path, 1000)
    assert "is damaged" in run_arud("tag", data / "birdvox/no-call.wav").stderr
    assert run_arud("tag", "--install", data / "models/yamnet.tflite").returncode == 0
    assert run_arud("tag", data / "birdvox/no-call.wav").returncode == 0


def test_tag_prints_three_labels_at_any_level(data, tmp_path, installed_yamnet):
    dog = read_audio(data / "tagging/esc10/dog-bark/1-30226-A.ogg", RATE_HZ)
    samples_by_name = {"faint": dog / 1000, "loud": dog, "none": dog[:0], "zeros": dog[:9] * 0}
    for name, samples in samples_by_name.items():
        soundfile.write(tmp_path / f"{name}.wav", samples, RATE_HZ, "FLOAT")
    result = run_arud("tag", ".", cwd=tmp_path)
    faint, loud, silent = (line.partition(": ")[2] for line in result.stdout.splitlines())
    assert faint == loud
    assert loud.split()[0] == "dogs"
    assert len(loud.split(",")) == 3
    assert silent.startswith("quiet")
    assert result.returncode == 1
    assert "none.wav: holds no samples" in result.stderr


def test_challenge_vocabulary_matches_test_set(data):
    labels = read_clip_labels(data / "tagging/fsdkaggle2018/test.csv")
    assert {clip_label.label for clip_label in labels.values()} == set(CHALLENGE)
    assert len(labels) == 1600


def test_submission_scores_same_as_audio(data, tmp_path, installed_yamnet):
    data_set = data / "tagging/fsdkaggle2018"
    clips = sorted((data_set / "audio").iterdir())[:30]
    submission = tmp_path / "submission.csv"
    run_arud("tag", *clips, "-o", submission)
    assert submission.read_text().startswith("fname,label\n00353774.ogg,")

    options = ["--labels", data_set / "training.csv", "--json"]
    audio_report = json.loads(run_arud("evaluate", *clips, *options).stdout)
    assert json.loads(run_arud("evaluate", submission, *options).stdout) == audio_report
    assert audio_report["scored"] == 30
    assert audio_report["map_at_3"] > 0.5


def test_digest_has_tags_for_each_minute(data, tmp_path, night, installed_yamnet):
    rain = read_audio(data / "tagging/esc10/rain/1-17367-A.ogg", RATE_HZ)
    rain = np.resize(rain * (3 * night.std() / rain.std()), 2 * len(night))
    FakeAudioSource(np.concatenate([np.tile(night, 2), rain, rain * 0]), 180).run_daemon(tmp_path)
    [digest] = read_journal_messages(tmp_path, "digest")
    unrecorded_tags, dry_tags, rain_tags, silence_tags = digest["minutes"]["tags"][9:13]
    assert unrecorded_tags is None
    assert "rain" not in dry_tags
    assert "rain" in rain_tags
    assert silence_tags is None
    assert digest["settings_used"][0]["tagger"].startswith("yamnet-")


def test_call_near_speech_is_counted_without_clip(tmp_path, night_with_speech, installed_yamnet):
    FakeAudioSource(night_with_speech, 30).run_daemon(tmp_path, tagger={"every_s": 60})
    call_times_s = [parse_utc(call["utc"]) % 60 for call in read_journal_calls(tmp_path)]
    clip_times_s = read_clip_times_s(tmp_path)
    assert select_between(call_times_s, 11.3, 18.7)
    assert select_between(clip_times_s, 11.3, 18.7) == []
    expected_times_s = select_outside(call_times_s, 10, 20)
    assert select_outside(clip_times_s, 10, 20) == pytest.approx(expected_times_s, abs=0.002)
    rows = read_exported_calls(tmp_path)
    assert {row["no_clip"] for row in rows if not row["clip"]} == {"speech"}
    assert [row["no_clip"] for row in rows if row["clip"]] == [""] * len(clip_times_s)

    unscreened_state_dir = tmp_path / "unscreened"
    FakeAudioSource(night_with_speech, 30).run_daemon(
        unscreened_state_dir, clips=KEEP_CLIPS | {"screen_speech": False}
    )
    assert len(read_clip_times_s(unscreened_state_dir)) == len(call_times_s)


def test_unit_without_tagger_counts_calls_but_stores_no_clips(tmp_path, night, night_calls):
    source = FakeAudioSource(night, 30).run_daemon(tmp_path, clips=KEEP_CLIPS)
    assert len(read_journal_calls(tmp_path)) == len(night_calls)
    assert read_clip_times_s(tmp_path) == []
    assert "clips are refused" in source.daemon.recorder.problem


@pytest.mark.parametrize(("settings", "outcome"), [({}, "warn"), ({"clips": KEEP_CLIPS}, "FAIL")])
def test_check_reports_missing_tagger(unit, settings, outcome):
    result = run_arud("check", "-c", unit.configure(**settings).config, "--only", "tagger")
    assert f"{outcome}  tagger      YAMNet is not at" in result.stdout


def test_unit_counts_calls_with_corrupt_tagger_and_taxa_model(tmp_path, night, night_calls):
    (tmp_path / "corrupt.tflite").write_text("?")
    corrupt = {"model": str(tmp_path / "corrupt.tflite")}
    source = FakeAudioSource(night, 30).run_daemon(tmp_path, tagger=corrupt, taxa=corrupt)
    assert len(read_journal_calls(tmp_path)) == len(night_calls)
    assert source.daemon.models.problem.count("corrupt.tflite") == 2


def test_custom_tagger_learns_labels_and_replaces_yamnet(tmp_path, night_with_speech):
    rng = np.random.default_rng(0)
    write_labelled_clips(rng, tmp_path / "train", clips_per_label=10)
    write_labelled_clips(rng, tmp_path / "test", clips_per_label=3)
    model_path = tmp_path / "t.tflite"
    overrides = ["--set", "steps=150", "--set", "batch=16"]
    training = run_arud(
        "train", "train", "--labels", "train.csv", "-o", "t.tflite", *overrides, cwd=tmp_path
    )
    assert training.returncode == 0, training.stderr
    assert load_tagger(model_path).labels == ("quiet", "sirens", "speech")

    evaluation = run_arud(
        "evaluate", "test", "--labels", "test.csv", "--model", "t.tflite", "--json", cwd=tmp_path
    )
    assert json.loads(evaluation.stdout)["map_at_3"] > 0.9
    detection = run_arud("detect", "test", "--model", "t.tflite", cwd=tmp_path)
    assert "is not a detector model" in detection.stderr

    state_dir = tmp_path / "state"
    FakeAudioSource(night_with_speech, 30).run_daemon(
        state_dir, clips=KEEP_CLIPS, tagger={"model": str(model_path)}
    )
    assert read_journal_messages(state_dir, "digest")[0]["minutes"]["tags"][10] is not None
    clip_times_s = read_clip_times_s(state_dir)
    assert clip_times_s
    assert select_between(clip_times_s, 11.5, 18.5) == []
