"""Real services for tests, on loopback: Mosquitto, PulseAudio, PostgreSQL, units and hubs."""

import csv
import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from urllib.request import urlopen

import paho.mqtt.client as paho
import yaml

from arud.errors import ArudError
from arud.unit.system import control

ARUD_COMMAND = [sys.executable, "-m", "arud"]


def wait_until(condition, timeout_s=30):
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, "timed out"
        time.sleep(0.05)
    return result


def run_arud(*arguments, **options):
    command = [*ARUD_COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_port_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def kill_process(process):
    if process and process.poll() is None:
        process.kill()
        process.wait()


class Mosquitto:
    """A broker. `port` has the settings under test, and `open_port` accepts anonymous clients."""

    def __init__(self, directory):
        self.directory, self.process = directory, None
        self.port, self.open_port = find_free_port(), find_free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"

    def start(self, settings="allow_anonymous true", queue=100_000):
        config = self.directory / "mosquitto.conf"
        config.write_text(
            f"user root\nper_listener_settings true\nmax_queued_messages {queue}\n"
            f"listener {self.open_port} 127.0.0.1\nallow_anonymous true\n"
            f"listener {self.port} 127.0.0.1\n{settings}\n"
        )
        self.process = subprocess.Popen(["mosquitto", "-c", config], stderr=subprocess.DEVNULL)
        wait_until(lambda: is_port_open(self.port))
        return self

    def stop(self):
        kill_process(self.process)

    def reload(self):
        self.process.send_signal(signal.SIGHUP)

    def write_password_file(self, user, password):
        path = self.directory / "passwords"
        subprocess.run(["mosquitto_passwd", "-b", "-c", path, user, password], check=True)
        return path


def create_certificate(directory, name):
    """A self-signed certificate for 127.0.0.1, which is its own authority."""
    certificate, key = directory / f"{name}.pem", directory / f"{name}.key"
    options = "req -x509 -nodes -days 2 -newkey rsa:2048 -addext subjectAltName=IP:127.0.0.1"
    files = ["-subj", f"/CN={name}", "-out", certificate, "-keyout", key]
    subprocess.run(["openssl", *options.split(), *files], check=True, capture_output=True)
    return certificate, key


class Subscriber:
    def __init__(self, port):
        self.received = []  # topic, body, time of arrival, retained
        ready = threading.Event()
        self.client = paho.Client(paho.CallbackAPIVersion.VERSION2)
        self.client.on_subscribe = lambda *_: ready.set()
        self.client.on_message = lambda _, __, message: self.received.append(
            (message.topic, json.loads(message.payload), time.time(), message.retain)
        )
        self.client.connect("127.0.0.1", port)
        self.client.subscribe("#", qos=1)
        self.client.loop_start()
        assert ready.wait(10)

    def get_messages(self, kind):
        return [body for topic, body, *_ in list(self.received) if topic.endswith(f"/{kind}")]

    def get_calls(self):
        return [
            call for message in self.get_messages("detections") for call in message["detections"]
        ]

    def wait_until_offline(self, count=1):
        wait_until(
            lambda: sum(not status["online"] for status in self.get_messages("status")) >= count
        )

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()


class TcpProxy:
    """Forwards TCP to a port and counts it. With `is_silent`, it drops data like a dead link."""

    def __init__(self, target_port):
        self.server = socket.create_server(("127.0.0.1", 0))
        self.port, self.target_port = self.server.getsockname()[1], target_port
        self.is_silent = False
        self.bytes = self.packets = 0
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                client = self.server.accept()[0]
                threading.Thread(target=self._forward, args=[client], daemon=True).start()

    def _forward(self, client):
        with (
            suppress(OSError),
            client,
            socket.create_connection(("127.0.0.1", self.target_port)) as upstream,
        ):
            is_dropping = False
            while data := (source := select.select([client, upstream], [], [])[0][0]).recv(65536):
                is_dropping |= self.is_silent
                self.bytes += len(data)
                self.packets += -(-len(data) // 1400)
                if not is_dropping:
                    (upstream if source is client else client).sendall(data)


class PulseAudio:
    """A null sink, whose monitor is a real-time, bit-exact microphone called `fakemic`."""

    def __init__(self, directory):
        self.directory, self.process = directory, None
        self.socket = directory / "pa.sock"
        home = {"HOME": str(directory), "XDG_RUNTIME_DIR": str(directory)}
        self.env = os.environ | home | {"PULSE_SERVER": f"unix:{self.socket}"}
        self.set_input_names("fakemic")

    def set_input_names(self, *names):
        entry = 'pcm.{} {{ type pulse; device "mic.monitor"; hint.description "fake" }}\n'
        (self.directory / ".asoundrc").write_text("".join(map(entry.format, names)))

    def start(self):
        self.socket.unlink(missing_ok=True)
        options = (
            "-n --daemonize=no --exit-idle-time=-1 --use-pid-file=no --disable-shm=yes "
            "--realtime=no --high-priority=no"
        )
        modules = [
            *(
                "-L",
                "module-null-sink sink_name=mic format=s16le rate=48000 channels=1 norewinds=1",
            ),
            *("-L", f"module-native-protocol-unix socket={self.socket} auth-anonymous=1"),
        ]
        command = ["pulseaudio", *options.split(), *modules]
        self.process = subprocess.Popen(command, env=self.env, stderr=subprocess.DEVNULL)
        wait_until(self.socket.exists)
        return self

    def play(self, path):
        return subprocess.Popen(["paplay", "-d", "mic", path], env=self.env)

    def stop(self):
        kill_process(self.process)


class UnitProcess:
    def __init__(self, directory):
        self.config, self.state_dir = directory / "arud.yaml", directory / "state"
        self.log_path, self.process = directory / "unit.log", None

    def configure(self, **settings):
        base = {"unit": "marsh-01", "state_dir": str(self.state_dir), "clock": {"trust": "always"}}
        self.config.write_text(yaml.safe_dump(base | settings))
        return self

    def replay(self, *files, start="2026-09-21T03:10:00Z"):
        return run_arud(
            "run", "-c", self.config, "--replay", *files, "--speed", 0, "--start", start
        )

    def start(self, *arguments, env=None):
        with self.log_path.open("a") as log:
            command = [*ARUD_COMMAND, "run", "-c", self.config, *map(str, arguments)]
            self.process = subprocess.Popen(command, env=env, stderr=log)
        wait_until(self.get_status)
        return self

    def get_status(self):
        assert self.process.poll() is None, self.log_path.read_text()
        with suppress(ArudError):
            return control.request_status(self.state_dir)

    def wait_for_health(self, health, timeout_s=30):
        wait_until(lambda: self.get_status()["health"] == health, timeout_s)

    def wait_for_problem(self, part, words, timeout_s=30):
        wait_until(lambda: words in self.get_status()["problems"].get(part, ""), timeout_s)

    def stop(self):
        self.process.terminate()
        assert self.process.wait(30) == 0, self.log_path.read_text()

    def kill(self):
        kill_process(self.process)


class Postgres:
    """A private server on a socket of its own. It refuses to run as root."""

    def __init__(self):
        self.directory = Path(tempfile.mkdtemp())
        self.bin = max(Path("/usr/lib/postgresql").glob("*/bin"))
        self.owner = {"user": "nobody", "cwd": self.directory} if os.geteuid() == 0 else {}
        if self.owner:
            shutil.chown(self.directory, "nobody")
        self._run(
            "initdb", "-D", self.directory / "data", "-U", "arud", "-E", "UTF8", "-N", "-A", "trust"
        )
        self.start()

    def start(self):
        options = f"-k {self.directory} -c listen_addresses="
        self._run(
            "pg_ctl",
            "-D",
            self.directory / "data",
            "-o",
            options,
            "-l",
            self.directory / "log",
            "start",
        )

    def stop(self):
        self._run("pg_ctl", "-D", self.directory / "data", "-m", "immediate", "stop")

    def create_database(self):
        name = f"hub{time.monotonic_ns()}"
        self._run("createdb", "-h", self.directory, "-U", "arud", name)
        return f"postgresql://arud@/{name}?host={self.directory}"

    def remove(self):
        self.stop()
        shutil.rmtree(self.directory)

    def _run(self, program, *arguments):
        command = [self.bin / program, *arguments]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **self.owner)


class HubProcess:
    def __init__(self, directory, *options):
        self.port, self.options, self.process = find_free_port(), options, None
        self.directory, self.address = directory, f"http://127.0.0.1:{self.port}"

    def start(self):
        command = [*ARUD_COMMAND, "hub", "--port", str(self.port), *map(str, self.options)]
        self.process = subprocess.Popen(
            command, cwd=self.directory, stdout=subprocess.PIPE, text=True
        )
        return self

    def read_printed_settings(self):
        """Waits until the hub is up."""
        lines = [self.process.stdout.readline() for _ in range(4)]
        return yaml.safe_load("".join([lines[-1], *takewhile(str.strip, self.process.stdout)]))

    def get(self, path):
        with urlopen(self.address + path, timeout=60) as response:
            return response.read().decode()

    def get_rows(self, path):
        return list(csv.DictReader(self.get(path).splitlines()))

    def get_units(self):
        return {unit["unit"]: unit for unit in json.loads(self.get("/api/units"))}

    def kill(self):
        kill_process(self.process)
