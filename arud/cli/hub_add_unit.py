"""`arud hub add-unit`: creates a unit's broker credentials and writes its configuration file."""

import argparse
import dataclasses
import time
from pathlib import Path
from typing import TYPE_CHECKING

from arud.cli.options import create_range_parser
from arud.errors import ArudError

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from arud.hub.config import HubConfig
    from arud.hub.provisioning.config_file import RemotePermissions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument("name", metavar="NAME", help="such as marsh-01")
    parser.add_argument("--site", required=True, metavar="NAME", help="what people call the place")
    parser.add_argument("--location", default="", metavar="LAT,LON", help="needed for a new site")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="or a folder; default: arud-NAME.yaml"
    )
    clip_options = parser.add_mutually_exclusive_group()
    clip_options.add_argument(
        "--clips-mb-per-day",
        type=create_range_parser(0, 1000),
        metavar="MB",
        help="default: 3, or 85 clips",
    )
    clip_options.add_argument(
        "--no-clips",
        dest="clips_mb_per_day",
        action="store_const",
        const=0,
        help="no sound leaves the unit, so its calls cannot be checked",
    )
    parser.add_argument(
        "--tuning", action=argparse.BooleanOptionalAction, help="from the hub; default: accepted"
    )
    parser.add_argument(
        "--replace",
        action="store_true",
        help="a new file for a known unit, whose choices it keeps; the old file stops working",
    )


def run(config: HubConfig, args: argparse.Namespace) -> None:
    """Register the unit and write its file. If any step fails, nothing is changed."""
    from arud.fileio import replace_atomically
    from arud.hub.database import open_transaction
    from arud.hub.provisioning.credentials import SECRET_FILE_MODE, write_logins_file
    from arud.hub.provisioning.registration import parse_new_unit, register_unit

    with open_transaction(config.database_address, must_exist=False) as db:
        permissions = _resolve_permissions(db, args)
        unit = parse_new_unit(db, args.name, args.site, args.location, permissions)
        registration = register_unit(db, config, unit, args.replace, time.time())
        output_path = args.output or Path()
        try:
            if output_path.is_dir():
                output_path /= unit.file_name
            if output_path.exists() and not args.replace:
                raise ArudError(f"{output_path} exists already; move it, or choose another with -o")
            with replace_atomically(output_path, durable=True) as temporary_path:
                temporary_path.touch(SECRET_FILE_MODE)
                temporary_path.write_text(registration.config_text, "utf-8")
                write_logins_file(db, config.units)
        except OSError as error:
            raise ArudError(f"cannot write {output_path}: {error.strerror}") from None
    print(*registration.summary, *registration.warnings, sep="\n")
    print(f"Wrote {output_path}. It holds the unit's password, so pass it on privately.")


def _resolve_permissions(db: Connection, args: argparse.Namespace) -> RemotePermissions:
    """Return the unit's current permissions, overridden by the options in `args`."""
    from arud.hub.provisioning.registration import get_current_permissions

    permissions = get_current_permissions(db, args.name.strip())
    if args.clips_mb_per_day is not None:
        permissions = dataclasses.replace(permissions, clips_mb_per_day=args.clips_mb_per_day)
    if args.tuning is not None:
        permissions = dataclasses.replace(permissions, accepts_tuning=args.tuning)
    return permissions
