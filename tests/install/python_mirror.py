"""Usage: python_mirror.py OUTPUT_DIRECTORY MOUNT_DIRECTORY PLATFORM

Writes a local source for `uv python install`, for machines that have no network and that mount
OUTPUT_DIRECTORY at MOUNT_DIRECTORY. conda-forge's Python for PLATFORM (linux-64 or linux-aarch64)
substitutes for uv's own build, in an archive of the same layout and prefix.
"""

import asyncio
import json
import sys
import tarfile
import tempfile
from pathlib import Path

import rattler

PYTHON_VERSION = (Path(__file__).parents[2] / ".python-version").read_text().strip()
ARCHITECTURES = {"linux-64": "x86_64", "linux-aarch64": "aarch64"}


async def write_archive(archive_path, platform):
    """Returns the full version of the Python in the archive."""
    records = await rattler.solve(
        ["conda-forge"],
        [f"python {PYTHON_VERSION}.*"],
        platforms=[platform, "noarch"],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    with tempfile.TemporaryDirectory() as prefix:
        await rattler.install(
            records,
            prefix,
            platform=rattler.Subdir(platform),
            alternative_target_prefix="/install",
            show_progress=False,
        )
        Path(prefix).chmod(0o755)
        with tarfile.open(archive_path, "w:gz", compresslevel=1) as archive:
            archive.add(prefix, "python")
    return next(str(record.version) for record in records if record.name.normalized == "python")


def write_mirror(output_directory, mount_directory, platform):
    version = asyncio.run(write_archive(Path(output_directory, "python.tar.gz"), platform))
    major, minor, patch = map(int, version.split("."))
    download = {
        "name": "cpython",
        "arch": {"family": ARCHITECTURES[platform], "variant": None},
        "os": "linux",
        "libc": "gnu",
        "major": major,
        "minor": minor,
        "patch": patch,
        "url": Path(mount_directory, "python.tar.gz").as_uri(),
    }
    key = f"cpython-{version}-linux-{ARCHITECTURES[platform]}-gnu"
    Path(output_directory, "python-downloads.json").write_text(json.dumps({key: download}))


if __name__ == "__main__":
    write_mirror(*sys.argv[1:])
