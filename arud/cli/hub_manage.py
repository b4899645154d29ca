"""`arud hub site`, `arud hub night` and `arud hub unit`: listings and corrections."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from arud.cli.hub_actions import ActionRegistrar, format_table
from arud.errors import ArudError

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from arud.hub.config import HubConfig

# Runs within a transaction, and returns the text to print once that has been committed.
type _GroupHandler = Callable[[Connection, HubConfig, argparse.Namespace], str]


class _ActionGroup:
    """A subcommand of `arud hub` whose own subcommand is stored in `args.change`."""

    def __init__(
        self, add_action: ActionRegistrar, name: str, summary: str, handler: _GroupHandler
    ) -> None:
        self._add_action = add_action
        self._handler = partial(_run_in_transaction, handler)
        parser = add_action(name, summary, self._handler)
        parser.set_defaults(change="list")
        self._subparsers = parser.add_subparsers(metavar="CHANGE")
        self.add_change("list", "list them, as with no change")

    def add_change(self, name: str, summary: str, *metavars: str) -> argparse.ArgumentParser:
        """Add a subcommand, with a positional argument for each of `metavars`."""
        parser = self._add_action(name, summary, self._handler, self._subparsers)
        parser.set_defaults(change=name)
        for metavar in metavars:
            parser.add_argument(metavar.lower(), metavar=metavar)
        return parser


def add_actions(add_action: ActionRegistrar) -> None:
    """Add the `site`, `night` and `unit` subcommands."""
    _add_site_actions(add_action)
    _add_night_actions(add_action)
    _add_unit_actions(add_action)


def _add_site_actions(add_action: ActionRegistrar) -> None:
    summary = "list, rename, place, merge, remove or restore sites"
    group = _ActionGroup(add_action, "site", summary, _run_site_action)
    group.add_change("rename", "give a site a name", "SITE", "NAME")
    parser = group.add_change("set", "correct a site's position or zone", "SITE")
    parser.add_argument("--location", metavar="LAT,LON")
    parser.add_argument("--zone", help="such as America/New_York; by default, the position's")
    group.add_change("merge", "count one site as another", "SITE", "INTO")
    group.add_change("remove", "leave a site out of everything", "SITE")
    group.add_change("restore", "undo a removal or a merge", "SITE")


def _add_night_actions(add_action: ActionRegistrar) -> None:
    summary = "mark nights as bad, or remove or restore them"
    group = _ActionGroup(add_action, "night", summary, _run_night_action)
    for change, summary in (
        ("bad", "leave a night out of rates"),
        ("remove", "leave a night out of everything"),
        ("restore", "undo a night's last mark or removal"),
    ):
        parser = group.add_change(change, summary)
        parser.add_argument("site", metavar="SITE", help="its name, or '*' for every site")
        parser.add_argument("night", metavar="DATE", help="the evening's, or FIRST..LAST")
        parser.add_argument("--source", choices=("field", "replay", "test"), help="default: all")
        if change != "restore":
            parser.add_argument("--reason", required=change == "bad", default="", metavar="TEXT")


def _add_unit_actions(add_action: ActionRegistrar) -> None:
    summary = "list, retire, remove or restore units, or date an unset clock"
    group = _ActionGroup(add_action, "unit", summary, _run_unit_action)
    for change, summary in (
        ("retire", "revoke a unit's login, and stop expecting it; its calls still count"),
        ("remove", "leave all that a unit or recorder heard out of everything"),
        ("restore", "undo either"),
    ):
        group.add_change(change, summary, "UNIT")
    summary = "date a boot whose clock was not set; with no time, list them"
    parser = group.add_change("date", summary, "UNIT")
    parser.add_argument("--at", metavar="TIME", help="a known time, as 2026-09-20T19:05-04:00")
    reference = parser.add_mutually_exclusive_group()
    reference.add_argument("--call", metavar="ID", help="the call that was heard then")
    reference.add_argument(
        "--showed", metavar="TIME", help="its clock then; with neither, it was switched on then"
    )
    parser.add_argument("--boot", metavar="ID", help="which boot, if several could be meant")


def _run_in_transaction(
    handler: _GroupHandler, config: HubConfig, args: argparse.Namespace
) -> None:
    from arud.hub.database import open_transaction

    with open_transaction(config.database_address) as connection:
        output = handler(connection, config, args)
    print(output)


def _run_site_action(connection: Connection, config: HubConfig, args: argparse.Namespace) -> str:
    from arud.formats.parsing import parse_position
    from arud.hub import sites

    match args.change:
        case "rename":
            return sites.rename_site(connection, args.site, args.name)
        case "set":
            coordinates = None
            if args.location is not None:
                coordinates = parse_position(args.location)
            return sites.set_site_location(connection, args.site, coordinates, args.zone)
        case "merge":
            return sites.merge_sites(connection, args.site, args.into)
        case "remove":
            return sites.remove_site(connection, args.site)
        case "restore":
            return sites.restore_site(connection, args.site)
        case _:
            return _format_site_list(connection)


def _format_site_list(connection: Connection) -> str:
    from arud.hub.sites import read_site_summaries

    rows = []
    for summary in read_site_summaries(connection):
        site = summary.site
        position = site.coordinates.name if site.coordinates else ""
        dates = (_format_night(summary.first_night), _format_night(summary.last_night))
        rows.append(
            (site.name, position, site.timezone, summary.night_count, *dates, summary.state)
        )
    header = ("site", "position", "zone", "nights", "first", "last", "")
    return format_table(header, rows, "There are no sites yet.")


def _format_night(night: int | None) -> str:
    from arud.domain.time import night_to_date

    if night is None:
        return ""
    return str(night_to_date(night))


def _run_night_action(connection: Connection, config: HubConfig, args: argparse.Namespace) -> str:
    from arud.hub.counts.lookup import find_sites
    from arud.hub.counts.periods import parse_nights
    from arud.hub.db.marks import MarkKind
    from arud.hub.db.sites import read_active_sites
    from arud.hub.night_marks import mark_nights, restore_nights

    if args.change == "list":
        return _format_marked_nights(connection)
    if args.site == "*":
        sites = read_active_sites(connection)
    else:
        sites = find_sites(connection, [args.site], follow_merges=False)
    source_groups = [args.source] if args.source else []
    kinds_by_change: dict[str, MarkKind] = {"bad": "bad", "remove": "removed"}
    messages = []
    for night_range in parse_nights(args.night):
        if args.change == "restore":
            message = restore_nights(connection, sites, night_range, source_groups)
        else:
            kind = kinds_by_change[args.change]
            reason = " ".join(args.reason.split())
            message = mark_nights(connection, sites, night_range, source_groups, kind, reason)
        messages.append(message)
    return "\n".join(messages)


def _format_marked_nights(connection: Connection) -> str:
    from arud.hub.night_marks import read_marked_nights

    rows = [
        (entry.site_name, _format_night(entry.night), entry.source_group, entry.kind, entry.reason)
        for entry in read_marked_nights(connection)
    ]
    header = ("site", "night", "source", "mark", "reason")
    return format_table(header, rows, "No night is marked as bad or removed.")


def _run_unit_action(connection: Connection, config: HubConfig, args: argparse.Namespace) -> str:
    from arud.hub import recorders

    match args.change:
        case "retire":
            return recorders.flag_recorder(connection, args.unit, "retired", config.units)
        case "remove":
            return recorders.flag_recorder(connection, args.unit, "removed", config.units)
        case "restore":
            return recorders.restore_recorder(connection, args.unit, config.units)
        case "date":
            unit = recorders.resolve_recorder_name(connection, args.unit)
            return _run_date_action(connection, unit, args)
        case _:
            summaries = recorders.read_recorder_summaries(connection)
            return format_table(("name", "kind", ""), summaries, "There are no units yet.")


def _run_date_action(connection: Connection, unit: str, args: argparse.Namespace) -> str:
    from arud.formats.parsing import parse_dates, parse_utc
    from arud.hub.clock_correction import date_boot, read_clock_at_call

    if not args.at:
        if args.showed or args.boot or args.call:
            raise ArudError("expected --at, with the true time")
        return _format_boot_list(connection, unit)

    true_time = parse_dates({"--at": args.at})["--at"].value
    if true_time.tzinfo is None:
        raise ArudError("--at: give the time with its zone, as 2026-09-20T19:05-04:00 or ...Z")
    boot_prefix = args.boot
    unit_clock_s = None
    if args.showed:
        unit_clock_s = parse_utc(args.showed)
    elif args.call:
        boot_prefix, unit_clock_s = read_clock_at_call(connection, unit, args.call)
    return date_boot(
        connection, unit, boot_prefix, unit_clock_s, true_time.timestamp(), time.time()
    )


def _format_boot_list(connection: Connection, unit: str) -> str:
    from arud.domain.time import format_utc
    from arud.hub.clock_correction import read_unset_clock_boots

    rows = []
    for boot in read_unset_clock_boots(connection, unit):
        true_start = "not dated"
        if boot.true_start_s:
            true_start = format_utc(boot.true_start_s)
        clock_range = (format_utc(boot.booted_s), format_utc(boot.end_s))
        rows.append((boot.boot_id, *clock_range, boot.call_count, true_start))
    header = ("boot", "its clock from", "until", "calls", "true start")
    empty_message = f"{unit} has no records from a known boot with an unset clock."
    return format_table(header, rows, empty_message)
