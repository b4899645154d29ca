"""`arud hub tune`, `cancel` and `clip`, which queue commands for units."""

import argparse
import time
from typing import TYPE_CHECKING

from arud.cli.hub_actions import ActionRegistrar, format_table
from arud.cli.options import create_range_parser
from arud.errors import ArudError

if TYPE_CHECKING:
    from arud.hub.config import HubConfig
    from arud.hub.fleet.tuning import UnitTuning
    from arud.protocol.messages import SendClipRequest, TuneRequest

_POLL_INTERVAL_S = 0.3


def add_actions(add_action: ActionRegistrar) -> None:
    """Add the subcommands to `arud hub`."""
    tune_parser = add_action(
        "tune", "change a unit's tuning; an empty value goes back to its file's", _run_tune
    )
    cancel_parser = add_action(
        "cancel", "cancel changes that are still waiting for a unit", _run_cancel
    )
    clip_parser = add_action("clip", "ask a unit for one call's clip", _run_clip)
    for parser in (tune_parser, cancel_parser, clip_parser):
        parser.add_argument("unit", metavar="UNIT", help="its name, or '*' for every unit")
    for parser in (tune_parser, clip_parser):
        parser.add_argument("--wait", type=create_range_parser(0, 86_400), default=15, metavar="S")
        parser.add_argument(
            "--expire-hours", type=create_range_parser(0, 9000), default=168, metavar="H"
        )
    tune_parser.add_argument(
        "settings", nargs="*", metavar="KEY=VALUE", help="with none, show them"
    )
    cancel_parser.add_argument("keys", nargs="*", metavar="KEY", help="default: all")
    clip_parser.add_argument("call", metavar="ID")


def _run_tune(config: HubConfig, args: argparse.Namespace) -> int:
    from arud.config import parse_assignment
    from arud.hub.fleet.tuning import build_tune_request

    if not args.settings:
        _print_settings(config, args.unit)
        return 0
    settings = dict(parse_assignment(assignment) for assignment in args.settings)
    return _send_request(config, args, build_tune_request(settings))


def _run_cancel(config: HubConfig, args: argparse.Namespace) -> None:
    from arud.hub.database import open_transaction
    from arud.hub.fleet.tuning import cancel_changes

    keys = [argument.partition("=")[0].strip().lower() for argument in args.keys]
    with open_transaction(config.database_address) as db:
        confirmation = cancel_changes(db, args.unit, keys, time.time())
    print(confirmation)


def _run_clip(config: HubConfig, args: argparse.Namespace) -> int:
    from pydantic import ValidationError

    from arud.hub.ingest.calls import get_original_call_id
    from arud.protocol.messages import SendClipRequest

    try:
        request = SendClipRequest(call=get_original_call_id(args.call))
    except ValidationError:
        raise ArudError(f"{args.call} is not the id of a call") from None
    return _send_request(config, args, request)


def _print_settings(config: HubConfig, unit: str) -> None:
    from arud.hub.database import open_transaction
    from arud.hub.fleet.commands import resolve_unit_names
    from arud.hub.fleet.tuning import list_unit_tunings

    with open_transaction(config.database_address) as db:
        unit_names = set(resolve_unit_names(db, unit))
        tunings = list_unit_tunings(db, time.time())
    rows = []
    for tuning in tunings:
        if tuning.unit in unit_names:
            rows += _build_setting_rows(tuning)
    print(
        format_table(("unit", "setting", "present", "wanted"), rows, "Nothing is tuned or waiting.")
    )


def _build_setting_rows(tuning: UnitTuning) -> list[list[str]]:
    from arud.hub.fleet.tunables import TUNABLES, format_setting

    rows = []
    for key in TUNABLES:
        if key not in tuning.current_settings and key not in tuning.pending_settings:
            continue
        current_text = format_setting(key, tuning.current_settings.get(key)).text
        if key in tuning.tuned_keys:
            current_text += " (tuned)"
        pending_text = ""
        if key in tuning.pending_settings:
            pending_text = format_setting(key, tuning.pending_settings[key]).text
        rows.append([tuning.unit, key, current_text, pending_text])
    return rows


def _send_request(
    config: HubConfig, args: argparse.Namespace, request: TuneRequest | SendClipRequest
) -> int:
    """Queue `request`, wait for the replies, and print them. Return 1 if any unit refuses."""
    from arud.domain.time import HOUR_S
    from arud.hub.database import open_database
    from arud.hub.db.engine import open_snapshot
    from arud.hub.fleet.commands import REFUSED, enqueue_command, read_commands
    from arud.hub.users.roles import LOCAL_USER

    engine = open_database(config.database_address, must_exist=True)
    lifetime_s = args.expire_hours * HOUR_S
    with engine.begin() as db:
        command_ids = enqueue_command(
            db, args.unit, request, time.time(), lifetime_s, issued_by=LOCAL_USER.name
        )

    deadline_s = time.monotonic() + args.wait
    while True:
        with open_snapshot(engine) as db:
            commands = read_commands(db, command_ids, time.time())
        is_any_waiting = any(command.is_waiting for command in commands)
        if not is_any_waiting or time.monotonic() >= deadline_s:
            break
        time.sleep(_POLL_INTERVAL_S)

    for command in commands:
        print(f"{command.unit}: {command.outcome}")
    return int(any(command.state == REFUSED for command in commands))
