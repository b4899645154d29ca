"""Listing and opening sound cards from real `arud` processes."""

import os
import shutil
import time

import pytest

from tests.support.paths import SUPPORT_DIRECTORY
from tests.support.services import run_arud, wait_until

AMIXER_SCRIPT = """\
#!/bin/sh
echo "$@" >> {log_path}
echo "numid=3,iface=MIXER,name='Mic Playback Volume'
numid=8,iface=MIXER,name='Mic Capture Volume'
numid=9,iface=MIXER,name='Auto Gain Control'"
"""


def test_devices_command_lists_inputs(pulse):
    assert '"fakemic"' in run_arud("devices", env=pulse.start().env).stdout


def test_daemon_negotiates_format_sets_gain_and_reports_overrun(
    tmp_path, unit, mosquitto, subscriber
):
    shutil.copy(SUPPORT_DIRECTORY / "fake_sounddevice.py", tmp_path / "sounddevice.py")
    amixer_log = tmp_path / "amixer.log"
    amixer = tmp_path / "amixer"
    amixer.write_text(AMIXER_SCRIPT.format(log_path=amixer_log))
    amixer.chmod(0o755)
    env = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(tmp_path), os.getenv("PYTHONPATH")])),
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
    }
    audio = {"device": "stereo only", "channel": 2, "gain_percent": 70, "auto_gain": False}
    unit.configure(audio=audio, mqtt={"url": mosquitto.url}).start(env=env)
    unit.wait_for_health("listening")
    time.sleep(5.5)
    unit.stop()

    wait_until(lambda: subscriber.get_messages("digest"))
    digests = subscriber.get_messages("digest")
    overrun_s = sum(digest["gap_s"].get("overrun", 0) for digest in digests)
    assert overrun_s == pytest.approx(2.7, abs=0.15)
    amixer_commands = amixer_log.read_text().splitlines()
    assert amixer_commands[1:] == ["-c 3 cset numid=9 off", "-c 3 cset numid=8 70%"]
