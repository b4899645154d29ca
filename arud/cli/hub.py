"""Run the central server, which collects a fleet's messages and shows them.

With no options it uses ./arud-hub.db and a broker of its own, on this machine only.
"""

import argparse
import gc
import logging
import signal
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

from arud.cli import hub_add_unit, hub_import, hub_manage, hub_notifications, hub_tune, hub_users
from arud.cli.hub_actions import ActionHandler, Subparsers
from arud.cli.options import create_range_parser, require_extra
from arud.errors import ArudError

if TYPE_CHECKING:
    from arud.hub.config import HubConfig
    from arud.protocol.mqtt_client import BrokerSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options for serving, and a subcommand for each other action."""
    _add_database_options(parser)
    parser.add_argument("--broker", metavar="URL", help="an MQTT 5 broker, such as Mosquitto")
    parser.add_argument(
        "--port", type=create_range_parser(0, 65_535, int), metavar="N", help="default: 8080"
    )
    parser.add_argument("--host", help="to serve the pages on; off loopback, people must sign in")
    parser.set_defaults(handler=_serve_hub)

    # SUPPRESS keeps a subcommand's defaults from overwriting options that precede the subcommand.
    shared_options = argparse.ArgumentParser(add_help=False, argument_default=argparse.SUPPRESS)
    _add_database_options(shared_options)
    actions = parser.add_subparsers(title="instead of serving", metavar="ACTION")

    def add_action(
        name: str, summary: str, handler: ActionHandler, subparsers: Subparsers = actions
    ) -> argparse.ArgumentParser:
        action_parser = subparsers.add_parser(
            name, help=summary, description=summary, parents=[shared_options]
        )
        action_parser.set_defaults(handler=handler)
        return action_parser

    summary = "make a new unit's login, and write the one file that it needs"
    hub_add_unit.add_arguments(add_action("add-unit", summary, hub_add_unit.run))
    summary = "merge a unit's card, or a results folder of `arud detect -o`"
    hub_import.add_arguments(add_action("import", summary, hub_import.run))
    hub_manage.add_actions(add_action)
    backup_parser = add_action("backup", "copy the database to a file", _back_up_database)
    backup_parser.add_argument("path", type=Path, metavar="FILE")
    summary = "fill an empty database from a backup"
    restore_parser = add_action("restore", summary, _restore_database)
    restore_parser.add_argument("path", type=Path, metavar="FILE")
    hub_notifications.add_actions(add_action)
    hub_tune.add_actions(add_action)
    hub_users.add_actions(add_action)


def run(args: argparse.Namespace) -> int | None:
    """Load the hub's configuration, run the chosen action, and return its exit status."""
    with require_extra("hub"):
        from sqlalchemy.exc import DBAPIError

        from arud.hub.config import load_hub_config

        config = load_hub_config(args.config, _build_config_overrides(args))
        handler: ActionHandler = args.handler
        try:
            return handler(config, args)
        except DBAPIError as error:
            raise ArudError(f"the database failed: {error.orig}") from None


def _add_database_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-c", "--config", type=Path, metavar="FILE", help="the hub's settings")
    parser.add_argument("--database", metavar="URL", help="sqlite:///FILE or postgresql://...")


def _build_config_overrides(args: argparse.Namespace) -> dict[str, Any]:
    from arud.config import expand_dotted_key, merge_config

    values_by_key = {
        "database": args.database,
        "mqtt.url": args.broker,
        "web.port": args.port,
        "web.host": args.host,
    }
    overrides: dict[str, Any] = {}
    for key, value in values_by_key.items():
        if value is not None:
            overrides = merge_config(overrides, expand_dotted_key(key, value))
    return overrides


def _serve_hub(config: HubConfig, args: argparse.Namespace) -> None:
    from arud.hub.server import run_hub

    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    stop_event = threading.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: stop_event.set())
    with run_hub(config) as hub:
        gc.freeze()  # intake triggers frequent full collections, which would scan every library
        print(f"The pages are at {hub.url}")
        _print_unit_settings(hub.broker)
        print("`arud hub add-unit` writes a unit's whole file. Ctrl+C stops the hub.", flush=True)
        hub.print_token_url()
        stop_event.wait()


def _print_unit_settings(broker: BrokerSettings) -> None:
    """Print the `mqtt` section that connects a unit to `broker`."""
    from arud.protocol.mqtt_client import is_loopback

    host, _ = broker.address
    if is_loopback(host):
        print("Add this to the settings of a unit on this machine:\n")
    else:
        print("Add this to a unit's settings:\n")
    lines = ["mqtt:", f"  url: {broker.url}"]
    if broker.protocol != "5":
        lines.append(f'  protocol: "{broker.protocol}"')
    if broker.username:
        lines += ["  username: ...", "  password_file: ..."]
    print("\n".join(lines), end="\n\n")


def _back_up_database(config: HubConfig, args: argparse.Namespace) -> None:
    from arud.hub.db.backup import create_backup

    create_backup(config.database_address, args.path)
    size_mb = args.path.stat().st_size / 1e6
    print(f"Backed up to {args.path} ({size_mb:,.1f} MB).")


def _restore_database(config: HubConfig, args: argparse.Namespace) -> None:
    from arud.hub.database import open_database
    from arud.hub.db.backup import restore_backup

    restore_backup(args.path, config.database_address)
    open_database(config.database_address).dispose()  # runs any rebuild that a migration requested
    print(f"Restored from {args.path}.")
