"""Commands on a machine that is not a unit: without Unix APIs, or as a different user."""

import os
import re
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

import arud.cli.demo
import arud.cli.status
from arud.cli.main import main
from tests.support.fake_unit import run_stub_unit

NOBODY_ID = 65534
SCRIPT_WITHOUT_UNIX_APIS = """
import os, signal, socket, sys
import multiprocessing.util, subprocess, asyncio  # these select their own code by platform
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"]))
for module, names in {
    os: "chown fchmod fstatvfs geteuid getuid killpg statvfs O_DIRECTORY O_NOFOLLOW O_NONBLOCK",
    signal: "SIGALRM SIGHUP SIGKILL SIGPIPE SIGUSR1",
    socket: "AF_UNIX SO_PEERCRED",
}.items():
    for name in names.split():
        delattr(module, name)
for name in ("memfd_create", "sched_getaffinity"):  # some Linux builds lack these too
    vars(os).pop(name, None)
os.process_cpu_count = os.cpu_count  # as `os` defines it where there is no sched_getaffinity
import arud.hub.server, arud.tagging.files
from arud.cli.main import main
state, audio = sys.argv[1:]
commands = [["export", state], ["detect", audio, "-o", "results"], ["hub", "import", state]]
sys.exit(max(map(main, commands)))
"""


@contextmanager
def run_as_nobody():
    os.setresgid(NOBODY_ID, NOBODY_ID, 0)
    os.setresuid(NOBODY_ID, NOBODY_ID, 0)
    try:
        yield
    finally:
        os.setresuid(0, 0, 0)
        os.setresgid(0, 0, 0)


def test_desktop_commands_need_no_unix_api(tmp_path, night_file):
    state_dir = tmp_path / "state"
    run_stub_unit(state_dir, 3)
    command = [sys.executable, "-c", SCRIPT_WITHOUT_UNIX_APIS, state_dir, night_file]

    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert result.returncode == 0, result.stderr
    assert result.stdout.count("American Redstart") == 3
    assert "3 new calls" in result.stdout


@pytest.mark.parametrize("command", ["run", "check", "status", "test", "setup", "demo"])
def test_linux_only_command_fails_on_windows(command, monkeypatch, capsys):
    for module in (arud.cli.demo, arud.cli.status):
        monkeypatch.setattr(module, "sys", SimpleNamespace(platform="win32"))

    assert main([command]) == 1
    assert "Linux" in capsys.readouterr().err


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to act as another user")
@pytest.mark.parametrize("directory_mode", [0o755, 0o750])
def test_permission_error_suggests_working_copy_command(capsys, directory_mode):
    with tempfile.TemporaryDirectory() as directory:  # `tmp_path` is accessible only to root
        mount_dir = Path(directory, "sd card")
        state_dir = mount_dir / "var/lib/arud"
        copy_path = f"{directory}/copy"
        run_stub_unit(state_dir, 3)
        main(["export", str(state_dir)])  # imports modules that another user may be unable to read
        subprocess.run(["chown", "-R", "987:987", state_dir], check=True)
        subprocess.run(["chmod", "-R", "o=", state_dir], check=True)
        state_dir.chmod(directory_mode)
        Path(directory).chmod(0o755)

        with run_as_nobody():
            assert main(["export", str(mount_dir)]) == 1
        suggestion = capsys.readouterr().err.partition("instead: ")[2].replace("sudo ", "")
        subprocess.run(re.sub(r"/tmp/card-\d+", copy_path, suggestion), shell=True, check=True)

        with run_as_nobody():
            assert main(["export", copy_path]) == 0
        assert capsys.readouterr().out.count("American Redstart") == 3
