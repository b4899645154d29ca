"""Bytes on the wire, with TLS, for a 10-hour night of 6,000 calls. Needs root and iproute2.

The unit runs in a private network namespace, whose loopback carries nothing else, at an MTU of
1,500. Its counters see every header and acknowledgement. The replay is faster than life, so the
pings that 10 hours would add are sent, and counted, afterwards.
"""

import os
import queue
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from common import synthesize_night_audio, write_looped_audio

from arud.unit.config.settings import load_config
from arud.unit.uplink.connection import Connection
from arud.unit.uplink.outbox import OutboundMessage
from tests.support.services import Mosquitto, UnitProcess, create_certificate, run_arud

NIGHT_S = 36_000
ETHERNET_BYTES = 14  # counted on loopback, but no part of a cellular bill

if "ARUD_IN_NAMESPACE" not in os.environ:
    script = 'ip link set lo up mtu 1500 && ARUD_IN_NAMESPACE=1 exec "$@"'
    sys.exit(subprocess.call(["unshare", "-n", "sh", "-c", script, "-", sys.executable, *sys.argv]))


def read_wire_bytes():
    loopback = psutil.net_io_counters(pernic=True)["lo"]
    return loopback.bytes_sent - ETHERNET_BYTES * loopback.packets_sent


with tempfile.TemporaryDirectory() as name:
    directory = Path(name)
    certificate, key = create_certificate(directory, "hub")
    broker = Mosquitto(directory).start(
        f"allow_anonymous true\ncertfile {certificate}\nkeyfile {key}"
    )
    try:
        audio = write_looped_audio(
            directory / "a.wav", synthesize_night_audio(600, 660, 24_000), 600, 24_000
        )
        mqtt = {"url": f"mqtts://127.0.0.1:{broker.port}", "ca_file": str(certificate)}
        unit = UnitProcess(directory).configure(mqtt=mqtt | {"batch_s": 60})
        initial_bytes = read_wire_bytes()
        assert unit.replay(*[audio] * 60, start="2026-09-21T00:00Z").returncode == 0

        settings = load_config(unit.config).mqtt
        connection = Connection(settings, "idle", queue.SimpleQueue())
        connection.open()
        for _ in range(NIGHT_S // settings.keepalive_s):  # an empty publish stands in for each
            connection.send(OutboundMessage("p", b""))
            connection.wait_for_acknowledgement(5)
            time.sleep(0.045)  # long enough for TCP to acknowledge on its own
        connection.close(gracefully=True)
        calls = len(run_arud("export", unit.state_dir).stdout.splitlines()) - 1
        print(f"{calls:,} calls, batch_s 60: {(read_wire_bytes() - initial_bytes) / 1e6:.2f} MB")
    finally:
        broker.stop()
