"""Runs a real daemon on a scripted audio source and clock, and reads back its journal.

Simulated time advances by one second for each block, so a whole night runs in seconds.
"""

import json
import tarfile
from dataclasses import replace
from unittest.mock import patch

import numpy as np

from arud.audio.source import AudioBlock, AudioGap
from arud.config import validate_config
from arud.domain.detections import Call
from arud.domain.effort import OFF_SCHEDULE
from arud.formats.parsing import parse_utc
from arud.unit.config.settings import Config
from arud.unit.daemon import Daemon
from arud.unit.journal.export import iter_call_rows
from arud.unit.journal.messages import iter_messages
from arud.unit.journal.reader import iter_journal_readers
from arud.unit.system.clock import ClockReading
from tests.support.paths import RELEASED_DIRECTORY

TRUE_START_S = parse_utc("2026-09-21T03:10:00Z")
SAMPLE_RATE_HZ = 24_000


class FakeAudioSource:
    """An audio source that loops `samples` in one-second blocks, and drives the daemon's clock.

    Args:
        samples: Audio at 24 kHz, a whole number of seconds long.
        duration_s: Simulated seconds after which the source is finished.
        events: Maps a simulated second to a callback, which is called with this source in the
            daemon's thread before that second's block is returned.
        start_s: The UTC time that the clock reports at the start.
        is_trusted: Whether the clock is synchronized at the start.
        boot: The boot id. By default, each `start_s` has its own.
    """

    name = None
    problem = None
    drift_ppm = None

    def __init__(
        self, samples, duration_s, events=(), start_s=TRUE_START_S, is_trusted=True, boot=None
    ):
        self.blocks = samples.reshape(-1, SAMPLE_RATE_HZ)
        self.duration_s = duration_s
        self.events = dict(events)
        self.now_s = 0
        self.close_count = 0
        self.reading = ClockReading(boot or f"boot at {start_s}", start_s, is_trusted)

    @property
    def is_finished(self):
        return self.now_s >= self.duration_s

    def set_clock(self, start_s, is_trusted):
        """Step the clock so that simulated second 0 corresponds to the UTC time `start_s`."""
        self.reading = replace(self.reading, offset_s=start_s, is_trusted=is_trusted)

    def read(self, should_capture):
        """Run the current second's callback, and return that second's block or gap."""
        if self.now_s in self.events:
            self.events[self.now_s](self)
        self.now_s += 1
        if not should_capture:
            return AudioGap(OFF_SCHEDULE, self.now_s)
        samples = self.blocks[(self.now_s - 1) % len(self.blocks)].astype(np.float32)
        return AudioBlock(samples, SAMPLE_RATE_HZ, self.now_s, is_contiguous=True)

    def close(self):
        self.close_count += 1

    def run_daemon(self, state_dir, **settings):
        """Run a daemon, available as `self.daemon`, until the source ends. Return the source."""
        config = validate_config(
            Config, {"unit": "marsh-01", "state_dir": state_dir} | settings, "test"
        )
        self.daemon = Daemon(config, self, _FakeClock(self))
        self.daemon.run()
        return self


class _FakeClock:
    """A clock that reports a `FakeAudioSource`'s simulated time."""

    def __init__(self, source):
        self._source = source

    def get_monotonic_s(self):
        return self._source.now_s

    def read(self):
        return self._source.reading


class StubDetector:
    """A detector that returns one call for each block, with no latency."""

    def __init__(self, *_, **__):
        self.second = 0
        self.level_meter = None

    def set_threshold(self, threshold):
        pass

    def push(self, samples):
        self.second += 1
        return [Call(self.second - 0.5, 0.9, 2.2, "high", 7000, "AMRE", 0.8, 0.7, 2)]

    def finish(self):
        return []


def run_stub_unit(
    state_dir, duration_s, events=(), start_s=TRUE_START_S, boot=None, is_trusted=True, **settings
):
    """Run one boot of a unit that detects one call a second. Return its `FakeAudioSource`."""
    noise = np.random.default_rng(0).normal(0, 0.01, SAMPLE_RATE_HZ)
    source = FakeAudioSource(noise, duration_s, events, start_s, is_trusted, boot)
    with patch("arud.detection.pipeline.Detector", StubDetector):
        return source.run_daemon(state_dir, **{"tagger": {"model": "none"}} | settings)


def run_scripted_unit(state_dir, script, events=(), start_s=TRUE_START_S, **settings):
    """Run one boot of a unit that detects the calls in `script`. Return its `FakeAudioSource`.

    `script` has one item for each second: a `(taxon, confidence)` pair, or None for no call.
    """

    def push_scripted_call(detector, samples):
        scripted_call = script[detector.second]
        detector.second += 1
        if not scripted_call:
            return []
        taxon, confidence = scripted_call
        call = Call(detector.second - 0.5, confidence, 2.2, "low", 3000, taxon, 0.9)
        return [replace(call, guesses=("VEER", "Turdidae"))]

    settings = {"clips": {"screen_speech": False}} | settings
    with patch.object(StubDetector, "push", push_scripted_call):
        return run_stub_unit(state_dir, len(script), events, start_s, **settings)


def read_journal_messages(state_dir, kind):
    """Return the decoded payloads of the stored messages of one kind, oldest first."""
    payloads = []
    for reader in iter_journal_readers(state_dir, lambda problem: None):
        for message in iter_messages(reader.database):
            if message.kind == kind:
                payloads.append(json.loads(message.payload))
    return payloads


def read_journal_calls(state_dir):
    """Return the calls in the stored detections messages, each with its message's `clock`."""
    calls = []
    for message in read_journal_messages(state_dir, "detections"):
        calls += [call | {"clock": message["clock"]} for call in message["detections"]]
    return calls


def read_exported_calls(state_dir):
    """Return the rows that `arud export` writes, with an empty string for a missing value."""
    rows = []
    for reader in iter_journal_readers(state_dir, lambda problem: None):
        for row in iter_call_rows(reader, {}, None):
            rows.append({name: "" if value is None else value for name, value in row.items()})
    return rows


def select_latest_digests(digests):
    """Return the digest with the highest `seq` for each journal, hour and clock state.

    The results are in the order in which each combination first appears in `digests`.
    """
    latest = {}
    for digest in digests:
        key = (digest["journal"], digest["hour"], digest["clock"])
        if key not in latest or digest["seq"] >= latest[key]["seq"]:
            latest[key] = digest
    return list(latest.values())


def extract_released_state(directory):
    """Extract the state directory that arud 0.1.0 wrote into `directory`, and return its path."""
    with tarfile.open(RELEASED_DIRECTORY / "state.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory / "state"
