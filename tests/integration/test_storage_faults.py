"""A real `arud run` that is killed, or whose disk is corrupt, full or read-only."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.support import services
from tests.support.fake_unit import read_journal_calls, select_latest_digests
from tests.support.journals import DATABASE_NAME, count_digest_calls, parse_csv, read_all_messages
from tests.support.paths import SUPPORT_DIRECTORY
from tests.support.services import run_arud, wait_until

CORRUPTIONS = {
    "header": lambda content: b"x" * 100 + content[100:],
    "middle": lambda content: content[:5000] + b"x" * 9000 + content[14_000:],
    "truncated": lambda content: content[:6000],
    "empty": lambda content: b"",
}


class SmallDisk:
    """A tmpfs that is mounted in the private mount namespace of the process `pid`.

    Attributes:
        mount_path: Its path within that namespace.
        external_path: The path by which the test reaches it.
        command_prefix: Runs a command within that namespace.
    """

    def __init__(self, pid, mount_path):
        self.mount_path = mount_path
        self.external_path = Path(f"/proc/{pid}/root{mount_path}")
        self.command_prefix = ["nsenter", "-m", "-t", str(pid)]

    def fill_free_space(self):
        with suppress(OSError), (self.external_path / "filler").open("ab", buffering=0) as file:
            while True:
                file.write(bytes(4096))

    def set_mount_mode(self, mode):
        command = ["mount", "-o", f"remount,{mode}", self.mount_path]
        subprocess.run([*self.command_prefix, *command], check=True)


@pytest.fixture
def small_disk(tmp_path):
    """A disk of 12 MB."""
    mount_path = tmp_path / "disk"
    mount_path.mkdir()
    script = f"mount -t tmpfs -o size=12m none {mount_path} && echo && exec cat"
    command = ["unshare", "-m", "sh", "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        if not process.stdout.readline():
            pytest.skip("needs root, to mount a small disk")
        yield SmallDisk(process.pid, mount_path)


@pytest.fixture
def small_disk_unit(small_disk, unit, monkeypatch):
    """A unit process whose state directory is on `small_disk`."""
    monkeypatch.setattr(services, "ARUD_COMMAND", small_disk.command_prefix + services.ARUD_COMMAND)
    unit.state_dir = small_disk.mount_path / "state"
    return unit


def export_rows(state_dir, *options):
    return parse_csv(run_arud("export", state_dir, *options).stdout)


def get_message_id(message):
    return message["journal"], message["seq"]


def test_200_kills_lose_and_duplicate_no_committed_record(
    unit, mosquitto, subscriber, night, tmp_path
):
    def get_received_messages():
        return subscriber.get_messages("detections") + subscriber.get_messages("digest")

    def has_final_digest():
        digests = subscriber.get_messages("digest")
        return any(digest["hour"].startswith("2026-10") for digest in digests)

    audio_path = tmp_path / "long.wav"
    soundfile.write(audio_path, np.tile(night, 3), 24_000)
    unit.configure(mqtt={"url": mosquitto.url})
    command = [sys.executable, SUPPORT_DIRECTORY / "kill_loop.py", unit.config, audio_path, "200"]
    subprocess.run(command, check=True, capture_output=True)
    assert unit.replay(audio_path, start="2026-10-01T00:00Z").returncode == 0
    wait_until(has_final_digest)

    stored_messages = read_all_messages(unit.state_dir)
    messages_by_id = {get_message_id(message): message for message in stored_messages}
    assert len(messages_by_id) == len(stored_messages)
    for journal_id, seq in messages_by_id:
        assert seq == 1 or (journal_id, seq - 1) in messages_by_id

    wait_until(lambda: set(map(get_message_id, get_received_messages())) == set(messages_by_id))
    for message in get_received_messages():
        assert message == messages_by_id[get_message_id(message)]

    call_ids = [call["id"] for call in read_journal_calls(unit.state_dir)]
    digests = select_latest_digests(subscriber.get_messages("digest"))
    assert len(call_ids) > 200
    assert len(set(call_ids)) == len(call_ids) == count_digest_calls(digests)
    assert len(export_rows(unit.state_dir)) == len(call_ids)
    listened_s = sum(float(row["listened_s"]) for row in export_rows(unit.state_dir, "--effort"))
    assert sum(digest["listened_s"] for digest in digests) == pytest.approx(listened_s)


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_quarantines_and_reports_corrupt_database(
    unit, mosquitto, subscriber, night_file, night_calls, corruption
):
    unit.configure().replay(night_file)
    path = unit.state_dir / DATABASE_NAME
    corrupt_content = CORRUPTIONS[corruption](path.read_bytes())
    path.write_bytes(corrupt_content)

    assert unit.configure(mqtt={"url": mosquitto.url}).replay(night_file).returncode == 0
    subscriber.wait_until_offline()

    status = subscriber.get_messages("status")[-1]
    assert Path(f"{path}.corrupt").read_bytes() == corrupt_content
    assert "set aside" in status["problems"]["journal"]
    delivered_count = len({call["id"] for call in subscriber.get_calls()})
    assert delivered_count == len(read_journal_calls(unit.state_dir)) >= len(night_calls)
    loss = status.get("lost") or {"calls": 0, "is_exact": True}
    if loss["is_exact"]:
        assert delivered_count + loss["calls"] == 2 * len(night_calls)


def test_full_disk_deletes_audio_and_keeps_publishing(
    small_disk, small_disk_unit, mosquitto, subscriber, night_file
):
    unit = small_disk_unit.configure(
        mqtt={"url": mosquitto.url},
        clips={"keep": True, "screen_speech": False},
        archive={"keep": True},
    )
    unit.start("--replay", *[night_file] * 20, "--speed", 80, "--start", "2026-09-21T03:10Z")
    wait_until(lambda: len(subscriber.get_calls()) > 20)
    while unit.process.poll() is None:  # another program takes any space that becomes free
        small_disk.fill_free_space()
        with suppress(subprocess.TimeoutExpired):
            unit.process.wait(0.05)
    assert unit.process.returncode == 0, unit.log_path.read_text()
    subscriber.wait_until_offline()

    digests = select_latest_digests(subscriber.get_messages("digest"))
    assert sum(digest["listened_s"] for digest in digests) == 600
    assert count_digest_calls(digests) == len({call["id"] for call in subscriber.get_calls()}) > 150
    assert "audio files" in subscriber.get_messages("status")[-1]["problems"]
    assert list(small_disk.external_path.glob("state/clips/*/*")) == []


@pytest.mark.parametrize("fault", ["read-only", "full"])
def test_starts_in_memory_sends_backlog_and_returns_to_disk(
    small_disk, small_disk_unit, mosquitto, subscriber, night_file, night_calls, fault
):
    small_disk_unit.configure().replay(night_file, start="2026-09-20T03:10Z")
    if fault == "full":
        (small_disk.external_path / "state/reserve").unlink()
        small_disk.fill_free_space()
    else:
        small_disk.set_mount_mode("ro")

    unit = small_disk_unit.configure(mqtt={"url": mosquitto.url})
    unit.start("--replay", night_file, night_file, "--speed", 12, "--start", "2026-09-21T03:10Z")
    unit.wait_for_problem("disk", "in memory only")
    wait_until(lambda: len(subscriber.get_calls()) > len(night_calls))
    small_disk.set_mount_mode("rw")
    (small_disk.external_path / "filler").unlink(missing_ok=True)
    assert unit.process.wait(30) == 0
    subscriber.wait_until_offline()

    assert "disk" not in subscriber.get_messages("status")[-1]["problems"]
    stored_ids = [row["id"] for row in export_rows(unit.state_dir)]
    assert sorted(stored_ids) == sorted(call["id"] for call in subscriber.get_calls())
    assert count_digest_calls(subscriber.get_messages("digest")) == len(stored_ids)
