"""Debian machines under systemd, each in its own network namespace, joined only to each other."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

# Where systemd keeps its groups: in one tree, or in two on a host with the older kind.
_CGROUPS = [
    item
    for item in map(Path, ("/sys/fs/cgroup", "/sys/fs/cgroup/systemd", "/sys/fs/cgroup/unified"))
    if (item / "cgroup.procs").exists()
]
_BASE_FILES = {
    "etc/apt/sources.list": "deb [trusted=yes] file:/srv/debs ./\n",
    "etc/dpkg/dpkg.cfg.d/quick": "force-unsafe-io\n",
    "etc/pip.conf": "[global]\nno-index = true\nfind-links = /srv/wheels\n",
    "etc/uv/uv.toml": (
        'no-index = true\nfind-links = ["/srv/wheels"]\n'
        'python-downloads-json-url = "file:///srv/wheels/python-downloads.json"\n'
    ),
    "etc/resolv.conf": "",
    "etc/sudoers.d/ann": "ann ALL=(ALL) NOPASSWD: ALL\n",
    # Never a real authority. Nothing answers here until a test starts Pebble.
    "etc/letsencrypt/cli.ini": "server = https://localhost:14000/dir\n",
    "etc/apt/apt.conf.d/keep": 'Dpkg::Options {"--force-confold";};\n',
}
ADDRESSES = {"hub": "192.0.2.1", "unit": "192.0.2.2"}
NAME = "hub.example.org"


def run_host_command(*command):
    subprocess.run(list(map(str, command)), check=True)


def _get_namespace(role):
    return f"arud-{os.getpid()}-{role}"


def create_network():
    for role in ADDRESSES:
        run_host_command("ip", "netns", "add", _get_namespace(role))
    ends = [["eth0", "netns", _get_namespace(role)] for role in ADDRESSES]
    run_host_command("ip", "link", "add", *ends[0], "type", "veth", "peer", "name", *ends[1])
    for role, address in ADDRESSES.items():
        run_host_command(
            "ip", "-n", _get_namespace(role), "address", "add", f"{address}/24", "dev", "eth0"
        )
        for link in ("lo", "eth0"):
            run_host_command("ip", "-n", _get_namespace(role), "link", "set", link, "up")


def delete_network():
    for role in ADDRESSES:
        run_host_command("ip", "netns", "delete", _get_namespace(role))


class Machine:
    """A copy-on-write copy of the base system. Ann has an account on it, and may use sudo."""

    def __init__(self, role, directory, cache, shared):
        self.role, self.directory, self.root = role, directory, directory / "root"
        self.binds = {"debs": cache / "debs", "wheels": cache / "wheels", "shared": shared}
        for item in ("root", "upper", "work"):
            (directory / item).mkdir(parents=True)
        layers = (
            f"lowerdir={cache / 'base'},upperdir={directory / 'upper'},workdir={directory / 'work'}"
        )
        run_host_command("mount", "-t", "overlay", "overlay", "-o", layers, self.root)
        hosts = f"127.0.0.1 localhost {role}\n{ADDRESSES['hub']} {NAME}\n"
        for path, text in (_BASE_FILES | {"etc/hosts": hosts, "etc/hostname": role}).items():
            self.write(path, text)
        (self.root / "install").mkdir()  # where the Python of python_mirror.py looks for these
        (self.root / "install/ssl").symlink_to("/etc/ssl")
        self.write("etc/machine-id", os.urandom(16).hex())
        self.boot()
        self.run("useradd -m ann && chmod 700 /home/ann", user="root")

    def boot(self):
        self.groups = [item / _get_namespace(self.role) for item in _CGROUPS]
        enter_command = "".join(
            f"mkdir -p {g} && echo $$ >{g}/cgroup.procs && " for g in self.groups
        )
        options = [
            *("--boot", "--quiet", "--register=no", "--keep-unit", "--console=passive"),
            *("--resolv-conf=off", "--link-journal=no", f"--machine={_get_namespace(self.role)}"),
            f"--directory={self.root}",
            f"--network-namespace-path=/run/netns/{_get_namespace(self.role)}",
            *(f"--bind-ro={path}:/srv/{name}" for name, path in self.binds.items()),
        ]
        command = ["sh", "-c", f'{enter_command} exec systemd-nspawn "$@"', "-", *options]
        self.process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL
        )
        self.wait_until("systemctl is-system-running --wait | grep -E 'running|degraded'", "root")

    def _get_init_pid(self):
        """The id, on the host, of the machine's first process."""
        pid = self.process.pid
        assert self.process.poll() is None, "the machine has stopped"
        return Path(f"/proc/{pid}/task/{pid}/children").read_text().strip().partition(" ")[0]

    def try_run(self, script, user="ann", text=""):
        """As typed in that user's home, with no terminal."""
        enter_command = ["nsenter", "--target", self._get_init_pid() or "0", "--all"]
        setpriv_command = [
            "setpriv",
            f"--reuid={user}",
            f"--regid={user}",
            "--init-groups",
            "--reset-env",
        ]
        return subprocess.run(
            [*enter_command, *setpriv_command, "bash", "-euc", f"cd; {script}"],
            input=text,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=1800,
            start_new_session=True,
        )

    def run(self, script, user="ann", text=""):
        process = self.try_run(script, user, text)
        print(f"{self.role}$ {script}\n{process.stdout[-3000:]}", flush=True)
        assert process.returncode == 0, process.stdout
        return process.stdout.strip()

    def wait_until(self, script, user="ann", timeout_s=240):
        deadline_s = time.monotonic() + timeout_s
        while (process := self.try_run(script, user)).returncode:
            assert time.monotonic() < deadline_s, f"timed out on {script}: {process.stdout}"
            time.sleep(2)
        return process.stdout.strip()

    def write(self, path, text):
        file = self.root / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    def shut_down(self):
        if self.process.poll() is None:
            os.kill(int(self._get_init_pid()), signal.SIGRTMIN + 4)  # systemd's signal to power off
            self.process.wait(180)
        for group in self.groups:
            for directory, _, _ in os.walk(group, topdown=False):
                with suppress(OSError):
                    Path(directory).rmdir()

    def remove(self):
        self.shut_down()
        run_host_command("umount", self.root)
        shutil.rmtree(self.directory)
