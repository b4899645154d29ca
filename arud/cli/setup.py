"""Give this unit the file that `arud hub add-unit` made for it.

Choices that were made on the unit, such as its microphone, stay unless the file sets them.
With no file it looks on the boot drive, as the unit does at each start.
"""

import argparse
import subprocess
from pathlib import Path

from arud.cli.options import DEFAULT_CONFIG_PATH, add_config_option
from arud.cli.status import require_linux
from arud.errors import ArudError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Define the options of `arud setup`."""
    parser.add_argument("file", nargs="?", type=Path, metavar="FILE", help="or a boot drive")
    add_config_option(parser)
    parser.add_argument("--no-restart", action="store_true", help="leave the service as it is")


def run(args: argparse.Namespace) -> int:
    """Install the unit file, restart the service, and return the exit status."""
    from arud.unit.provisioning import (
        BOOT_DIRECTORIES,
        find_unit_files,
        install_from_boot_partition,
        install_unit_file,
    )

    require_linux()
    _check_config_directory(args.config.parent)
    if args.file and not args.file.is_dir():
        print(install_unit_file(args.file, args.config))
        print(f"{args.file} holds the unit's password, and is no longer needed. Delete it.")
        return _restart_service(args)

    directories = [args.file] if args.file else BOOT_DIRECTORIES
    unit_files = find_unit_files(directories, args.config)
    if not unit_files:
        searched = " or ".join(map(str, directories))
        print(f"There is no unit's file in {searched}, so nothing changed.")
        return 1 if args.file else 0  # at boot, it is normal to find none
    result = install_from_boot_partition(unit_files, args.config)
    print(result.report)
    if not result.is_installed:
        return 1
    return _restart_service(args)


def _check_config_directory(directory: Path) -> None:
    """Raise `ArudError` unless `directory` exists and can be listed."""
    try:
        if not directory.is_dir():
            raise ArudError(f"there is no {directory}; first run: sudo deploy/install.sh")
        next(directory.iterdir(), None)
    except PermissionError:
        raise ArudError("run this with sudo") from None


def _restart_service(args: argparse.Namespace) -> int:
    """Restart the systemd service if it uses the installed file, and return the exit status."""
    if args.no_restart or args.config != DEFAULT_CONFIG_PATH:
        return 0
    if not Path("/run/systemd/system").is_dir():
        return 0
    return subprocess.run(["systemctl", "restart", "arud"]).returncode
