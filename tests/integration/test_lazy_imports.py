"""Large libraries are imported only by the code that needs them."""

import subprocess
import sys

import numpy as np
import soundfile


def list_imported_modules(code):
    script = f"{code}\nimport sys\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_daemon_imports_no_large_library():
    modules = list_imported_modules("import arud.cli.main, arud.unit.daemon")
    forbidden = {"av", "tensorflow", "librosa", "pandas", "scipy", "arud.training", "arud.hub"}
    assert not modules & forbidden


def test_reading_intact_files_does_not_import_pyav(tmp_path):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 48_000)
    for suffix in (".wav", ".flac", ".mp3", ".ogg"):
        soundfile.write(tmp_path / f"a{suffix}", noise, 48_000)
    modules = list_imported_modules(
        "from pathlib import Path\n"
        "from arud.audio.reader import read_audio\n"
        f"for path in Path({str(tmp_path)!r}).iterdir(): read_audio(path, 24_000)"
    )
    assert "av" not in modules
