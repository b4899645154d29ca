"""`arud hub report` and `arud hub notify`."""

import argparse
import time
from typing import TYPE_CHECKING

from arud.cli.hub_actions import ActionRegistrar
from arud.errors import ArudError

if TYPE_CHECKING:
    from arud.hub.config import HubConfig
    from arud.hub.notifications.settings import Recipient


def add_actions(add_action: ActionRegistrar) -> None:
    """Add the `report` and `notify` subcommands."""
    report = add_action("report", "print a night's morning report", _print_report)
    report.add_argument("--night", metavar="DATE", help="its evening; default: last night")
    report.add_argument("--source", choices=("field", "replay", "test"), help="default: field")
    notify = add_action("notify", "send a test notification", _send_test_messages)
    notify.add_argument("name", nargs="?", help="of one recipient; default: all")


def _print_report(config: HubConfig, args: argparse.Namespace) -> None:
    from arud.hub.counts.periods import parse_night
    from arud.hub.database import open_transaction
    from arud.hub.report.builder import build_report, build_report_filter, find_default_night

    with open_transaction(config.database_address) as db:
        now_s = time.time()
        site_filter = build_report_filter(db, config.counts, args.source)
        if args.night is None:
            night = find_default_night(db, site_filter, now_s)
        else:
            night = parse_night(args.night)
        print(build_report(db, site_filter, night, now_s).text)


def _send_test_messages(config: HubConfig, args: argparse.Namespace) -> int:
    """Send a test to the chosen recipients, and return 1 if any failed."""
    from arud.hub.notifications.channels import Channel

    recipients = _select_recipients(config.notifications.to, args.name)
    channels = [Channel(recipient) for recipient in recipients]  # validate all before sending any
    exit_status = 0
    for channel in channels:
        error = channel.send_test_message()
        print(f"{channel.name} ({channel.service_name}): {error or 'sent'}")
        if error:
            exit_status = 1
    return exit_status


def _select_recipients(recipients: list[Recipient], name: str | None) -> list[Recipient]:
    """Return the recipients called `name`, ignoring case, or all of them if it is empty."""
    from arud.hub.counts.lookup import build_unknown_name_error, normalize_name

    if not recipients:
        raise ArudError("nobody is listed under `notifications: to:`; give the settings with -c")
    if not name:
        return recipients
    matches = [
        recipient
        for recipient in recipients
        if normalize_name(recipient.name) == normalize_name(name)
    ]
    if not matches:
        known_names = [recipient.name for recipient in recipients]
        raise build_unknown_name_error("recipient", name, known_names)
    return matches
