"""Fixtures that tests of several packages share, and the rule for the `slow` marker."""

import os
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ["ARUD_YAMNET"] = "/nonexistent/yamnet.tflite"  # hides any installed model
os.environ["ARUD_NIGHTHAWK"] = "/nonexistent/nighthawk.tflite"
os.environ["ARUD_BIRDNET"] = "/nonexistent/birdnet.tflite"

import tempfile

import numpy as np
import pytest
import soundfile

from arud.detection.detector import Detector
from arud.domain.taxonomy import reset_taxa
from arud.models.birdnet.archive import install_birdnet
from arud.models.bundle import Bundle
from arud.models.nighthawk import wheel
from arud.models.storage import load_detector_model
from arud.synthesis.night import synthesize_night
from arud.synthesis.signals import RATE_HZ
from arud.unit.system import board
from tests.support.birdnet import download_birdnet_files
from tests.support.services import (
    HubProcess,
    Mosquitto,
    Postgres,
    PulseAudio,
    Subscriber,
    UnitProcess,
)

board._CONTAINER_FLAGS = ()  # or settings with no name would leave an identity in /var/lib/arud

SLOW_DIRECTORIES = {"integration", "e2e"}
SLOW_FIXTURES = {"data", "nighthawk_wheel", "birdnet_directory", "postgres", "mosquitto", "pulse"}


def pytest_collection_modifyitems(items):
    """Mark the tests that need real servers, recordings or the second stage as slow."""
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if (
            item.path.parent.name in SLOW_DIRECTORIES
            or SLOW_FIXTURES.intersection(item.fixturenames)
            or parameters.get("database") == "postgresql"
        ):
            item.add_marker(pytest.mark.slow)


@pytest.fixture
def isolated_taxa():
    """Keep the taxa and translations that a test registers apart from other tests'."""
    reset_taxa()
    yield
    reset_taxa()


@pytest.fixture(scope="session")
def data():
    """The corpus directory."""
    directory = Path(os.environ.get("ARUD_DATA", "/nonexistent"))
    if not (directory / "birdvox").is_dir():
        pytest.skip("needs real recordings: set ARUD_DATA to the corpus directory")
    return directory.resolve()


@pytest.fixture(scope="session")
def model():
    return load_detector_model()


@pytest.fixture(scope="session")
def nighthawk_wheel(request):
    """The published wheel, which is downloaded once into pytest's cache."""
    cached = request.config.cache.mkdir("nighthawk") / wheel.WHEEL_NAME
    if not cached.exists():
        with tempfile.TemporaryDirectory(dir=cached.parent) as directory:  # workers may overlap
            wheel.download_wheel(Path(directory)).replace(cached)
    return cached


@pytest.fixture(scope="session")
def nighthawk_path(nighthawk_wheel, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ARUD_NIGHTHAWK", str(tmp_path_factory.mktemp("models") / "nighthawk.tflite"))
        return wheel.install_nighthawk(nighthawk_wheel)


@pytest.fixture
def nighthawk(nighthawk_path, monkeypatch):
    """The second stage is installed, for this test and the commands that it starts."""
    monkeypatch.setenv("ARUD_NIGHTHAWK", str(nighthawk_path))
    return nighthawk_path


@pytest.fixture(scope="session")
def birdnet_directory(request):
    """BirdNET under its makers' file names, which is downloaded once into pytest's cache."""
    cached = request.config.cache.mkdir("birdnet") / "2.4"
    if not cached.exists():
        download_birdnet_files(cached)
    return cached


@pytest.fixture(scope="session")
def birdnet_path(birdnet_directory, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ARUD_BIRDNET", str(tmp_path_factory.mktemp("models") / "birdnet.tflite"))
        return install_birdnet(birdnet_directory)


@pytest.fixture
def birdnet(birdnet_path, monkeypatch, isolated_taxa):
    """BirdNET is installed, for this test and the commands that it starts."""
    monkeypatch.setenv("ARUD_BIRDNET", str(birdnet_path))
    return birdnet_path


@pytest.fixture(scope="session")
def night():
    """30 s with a clear call every 3 s."""
    return synthesize_night(np.random.default_rng(12), 30, spacing_s=3)[0]


@pytest.fixture(scope="session")
def night_file(night, tmp_path_factory):
    path = tmp_path_factory.mktemp("audio") / "night.wav"
    soundfile.write(path, night, RATE_HZ)
    return path


@pytest.fixture(scope="session")
def night_calls(model, night):
    calls = list(Detector(Bundle(model), RATE_HZ).run([night]))
    assert len(calls) >= 8
    return calls


@pytest.fixture
def mosquitto(tmp_path):
    """A server that the test must start."""
    broker = Mosquitto(tmp_path)
    yield broker
    broker.stop()


@pytest.fixture
def subscribe(mosquitto):
    subscribers = []

    def subscribe():
        subscribers.append(Subscriber(mosquitto.open_port))
        return subscribers[-1]

    yield subscribe
    for subscriber in subscribers:
        subscriber.close()


@pytest.fixture
def subscriber(mosquitto, subscribe):
    mosquitto.start()
    return subscribe()


@pytest.fixture
def pulse(tmp_path_factory):
    """A server that the test must start."""
    server = PulseAudio(tmp_path_factory.mktemp("pa"))
    yield server
    server.stop()


@pytest.fixture
def unit(tmp_path):
    unit = UnitProcess(tmp_path)
    yield unit
    unit.kill()


@pytest.fixture(scope="session")
def postgres():
    server = Postgres()
    yield server
    server.remove()


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/hub.db"
    return request.getfixturevalue("postgres").create_database()


@pytest.fixture
def create_hub(tmp_path):
    hubs = []

    def create_hub(*options):
        hubs.append(HubProcess(tmp_path, *options))
        return hubs[-1]

    yield create_hub
    for hub in hubs:
        hub.kill()


@pytest.fixture
def harness(database):
    """A hub within the test's process, on each database."""
    from tests.support.hub_harness import HubHarness

    harness = HubHarness(database)
    yield harness
    harness.engine.dispose()


@pytest.fixture
def webhook():
    from tests.support.receivers import Webhook

    webhook = Webhook()
    yield webhook
    webhook.stop()


@pytest.fixture
def mailbox():
    """A server that the test must start."""
    from tests.support.receivers import Mailbox

    mailbox = Mailbox()
    yield mailbox
    mailbox.stop()
