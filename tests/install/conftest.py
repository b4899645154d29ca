"""The machines of `scripts/test-install`. An ordinary run finds no test in this directory."""

import os
import shutil
import subprocess
from pathlib import Path

import machines
import pytest

RELEASE_COMMITS = {"released": "d7b3c2b", "previous": "777172b"}


@pytest.fixture(scope="session")
def shared(pytestconfig, tmp_path_factory):
    """Each machine has it as /srv/shared: the checkout `new`, each release, and a thrush."""
    directory, data = tmp_path_factory.mktemp("shared"), Path(os.environ["ARUD_DATA"])
    directory.chmod(0o755)
    packing = {
        "new": "git ls-files -z --cached --others --exclude-standard | tar -c --null -T -",
        **{name: f"git archive {commit}" for name, commit in RELEASE_COMMITS.items()},
    }
    for name, pack in packing.items():
        (directory / name).mkdir()
        command = f"{pack} | tar -x -C {directory / name}"
        subprocess.run(command, shell=True, check=True, cwd=pytestconfig.rootpath)
        shutil.copy(data / "models/yamnet.tflite", directory / name)
    shutil.copy(data / "birdvox/one-thrush.wav", directory)
    return directory


@pytest.fixture(scope="module")
def create_machine(shared, tmp_path_factory):
    """Gives a bare hub or unit, in place of any earlier one."""
    running = {}

    def start_machine(role):
        if role in running:
            running.pop(role).remove()
        cache = Path(os.environ["ARUD_INSTALL_CACHE"])
        running[role] = machines.Machine(role, tmp_path_factory.mktemp(role), cache, shared)
        return running[role]

    machines.create_network()
    yield start_machine
    for item in running.values():
        item.remove()
    machines.delete_network()
