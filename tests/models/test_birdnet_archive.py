"""Tests of converting and installing BirdNET."""

import shutil
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import soxr

from arud import ArudError
from arud.audio.reader import read_audio
from arud.cli.main import main
from arud.detection.birdnet import compute_segment_logits
from arud.models.birdnet import archive
from arud.models.birdnet.labels import find_label_paths
from arud.models.birdnet.ranges import get_range_model_path
from arud.models.bundle import BundleOptions, load_bundle
from arud.models.installation import install_second_stage
from arud.models.runtime import create_interpreter
from tests.support.scenes import UTRECHT

DUTCH_LABEL = "Numenius arquata_Wulp\n"


@pytest.fixture
def install_path(tmp_path, monkeypatch):
    path = tmp_path / "models/birdnet.tflite"
    monkeypatch.setenv("ARUD_BIRDNET", str(path))
    return path


@pytest.fixture
def served_directory(tmp_path, monkeypatch):
    """A directory from which a local server serves the archive's URL."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}/{archive.ARCHIVE_NAME}"
        monkeypatch.setattr(archive, "URL", url)
        yield tmp_path
        server.shutdown()


def run_original_model(path, values):
    interpreter = create_interpreter(path.read_bytes())
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], np.float32([values]))
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])[0]


def test_converted_model_matches_original(birdnet, birdnet_directory, data):
    samples = read_audio(data / "other-migrants/inat-eurasian-oystercatcher.ogg", 24_000, 5, 3)
    expected = run_original_model(
        birdnet_directory / archive.AUDIO_MODEL_NAME, soxr.resample(samples, 24_000, 48_000)
    )
    logits = compute_segment_logits(birdnet.read_bytes(), samples, 24_000).mean(axis=0)
    assert logits.argmax() == expected.argmax()
    assert logits.max() == pytest.approx(expected.max(), abs=0.4)
    assert np.abs(logits - expected).mean() < 0.3


def test_converted_range_model_matches_original(birdnet, birdnet_directory):
    expected = run_original_model(birdnet_directory / archive.RANGE_MODEL_NAME, [*UTRECHT, 37])
    scores = load_bundle(BundleOptions(), UTRECHT).species_ranges.scores[36]
    is_relevant = expected > 0.001
    assert scores[is_relevant] == pytest.approx(expected[is_relevant], rel=0.2)


def test_downloads_archive_for_location(
    birdnet_directory, birdnet_path, install_path, served_directory, capsys
):
    with zipfile.ZipFile(served_directory / archive.ARCHIVE_NAME, "w") as file:
        for path in birdnet_directory.rglob("*.*"):
            file.write(path, path.relative_to(birdnet_directory))
        file.writestr("labels/nl.txt", DUTCH_LABEL)

    assert main(["detect", "--install", "--location", "52.1,5.2"]) == 0

    output = capsys.readouterr().out
    assert "Stefan Kahl" in output
    assert "CC BY-NC-SA 4.0" in output
    assert install_path.read_bytes() == birdnet_path.read_bytes()
    assert find_label_paths()["nl"].read_text() == DUTCH_LABEL
    assert {path.name for path in install_path.parent.iterdir()} == {
        *("birdnet.tflite", "birdnet.json", "birdnet-range.tflite", "birdnet-labels")
    }


def test_reports_failed_download(install_path, served_directory):
    with pytest.raises(ArudError, match=r"cannot download .* 404"):
        install_second_stage("birdnet", None)
    assert list(install_path.parent.iterdir()) == []


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [
        (archive.AUDIO_MODEL_NAME, "audio-model.tflite is not BirdNET 2.4's, or is damaged"),
        (archive.RANGE_MODEL_NAME, "meta-model.tflite is not BirdNET 2.4's, or is damaged"),
        (archive.ENGLISH_LABELS_NAME, "en_us.txt is not BirdNET 2.4's, or is damaged"),
    ],
)
def test_damaged_file_leaves_installed_model(
    birdnet, birdnet_directory, tmp_path, name, expected_message
):
    modified_ns = birdnet.stat().st_mtime_ns
    shutil.copytree(birdnet_directory, tmp_path / "unpacked")
    with (tmp_path / "unpacked" / name).open("r+b") as file:
        file.seek(200_000)
        file.write(b"\xff\xfe")
    with pytest.raises(ArudError, match=expected_message):
        install_second_stage(str(tmp_path), None)
    assert birdnet.stat().st_mtime_ns == modified_ns
    assert "en_us" in find_label_paths()


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [
        ("truncated.zip", "is not BirdNET_v2.4_tflite.zip, or is damaged"),
        ("other.zip", "has no audio-model.tflite"),
        ("other.tflite", "is not enough"),
        (".", "has no audio-model.tflite"),
        ("missing", "give nighthawk or birdnet"),
    ],
)
def test_refuses_wrong_source(install_path, tmp_path, name, expected_message):
    with zipfile.ZipFile(tmp_path / "other.zip", "w") as file:
        file.writestr("README", "text")
    (tmp_path / "truncated.zip").write_bytes((tmp_path / "other.zip").read_bytes()[:40])
    (tmp_path / "other.tflite").write_bytes(b"TFL3")
    with pytest.raises(ArudError, match=expected_message):
        install_second_stage(str(tmp_path / name), None)
    assert not install_path.exists()


def test_reports_damaged_range_model(birdnet, install_path):
    shutil.copytree(birdnet.parent, install_path.parent)
    get_range_model_path(install_path).write_bytes(b"half")
    with pytest.raises(ArudError, match=r"birdnet-range\.tflite is damaged"):
        load_bundle(BundleOptions(), UTRECHT)
