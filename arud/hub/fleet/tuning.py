"""Remote tuning: each unit's current and pending settings, and making or cancelling a change."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from sqlalchemy import Connection

from arud.domain.formatting import format_count
from arud.errors import ArudError
from arud.hub.db.keys import compute_location_key
from arud.hub.db.origins import is_in_service
from arud.hub.db.sites import Site, read_sites_by_location
from arud.hub.db.tables import units
from arud.hub.fleet.commands import (
    ALL_UNITS,
    CANCELLED,
    CommandRecord,
    list_current_tuning_commands,
    resolve_unit_names,
    withdraw_changes,
)
from arud.hub.fleet.tunables import TUNABLES, get_tunable, parse_setting
from arud.hub.fleet.units import read_units
from arud.protocol.messages import TuneRequest

_MAX_REQUEST_BYTES = 4000


@dataclass(frozen=True)
class UnitTuning:
    """The tunable settings of one unit.

    Attributes:
        silent_since_s: When the unit was last heard from, if it is silent.
        allows_tuning: None for a unit of release 0.1.0, which reports only its tuned settings.
        current_settings: The values in force.
        tuned_keys: The keys of `current_settings` that a command has set.
        pending_settings: The values of waiting commands. None restores the unit's own value.
    """

    unit: str
    site: Site
    silent_since_s: float | None
    allows_tuning: bool | None
    current_settings: dict[str, object]
    tuned_keys: frozenset[str]
    pending_settings: dict[str, object]
    latest_command: CommandRecord | None


def list_unit_tunings(db: Connection, now_s: float) -> list[UnitTuning]:
    """Return the tuning of each unit in service, sorted by name."""
    unit_rows = read_units(db, is_in_service(units.c.unit))
    # The Tune page polls this, and each status was validated when it arrived.
    statuses = [json.loads(unit.status_json) for unit in unit_rows]
    sites = read_sites_by_location(
        db, {compute_location_key(status["site"]) for status in statuses}
    )

    latest_commands = {}
    pending_settings: defaultdict[str, dict[str, object]] = defaultdict(dict)
    for command in list_current_tuning_commands(db, now_s):
        latest_commands[command.unit] = command
        if command.is_waiting:
            pending_settings[command.unit] |= command.settings

    tunings = []
    for unit, status in zip(unit_rows, statuses, strict=True):
        values = status["tuned"] | (status.get("tunable") or {})
        tunings.append(
            UnitTuning(
                unit=unit.name,
                site=sites[compute_location_key(status["site"])],
                silent_since_s=unit.seen_s if unit.is_silent(now_s) else None,
                allows_tuning=status.get("may_tune"),
                current_settings={key: values[key] for key in TUNABLES if key in values},
                tuned_keys=frozenset(status["tuned"]),
                pending_settings=pending_settings[unit.name],
                latest_command=latest_commands.get(unit.name),
            )
        )
    return tunings


def build_tune_request(settings: Mapping[str, object]) -> TuneRequest:
    """Validate `settings`, and return a request to apply them. Raises `ArudError` if invalid."""
    request = TuneRequest(
        settings={key: parse_setting(key, value) for key, value in settings.items()}
    )
    if len(request.encode()) > _MAX_REQUEST_BYTES:
        raise ArudError(f"the settings are over {_MAX_REQUEST_BYTES:,} bytes")
    return request


def cancel_changes(db: Connection, unit: str, keys: Collection[str], now_s: float) -> str:
    """Cancel the waiting changes of `keys`, or of all settings if it is empty.

    Args:
        unit: A unit's name, or `ALL_UNITS`.

    Returns:
        A confirmation for the user.

    Raises:
        ArudError: No such change is waiting.
    """
    quoted_labels = [f"“{get_tunable(key).label}”" for key in keys]
    unit_names = resolve_unit_names(db, unit)
    was_sent_by_unit = withdraw_changes(db, unit_names, keys or TUNABLES, CANCELLED, now_s)
    if was_sent_by_unit:
        return _describe_cancellation(was_sent_by_unit)

    subject = "No change"
    if quoted_labels:
        subject += f" to {' or '.join(quoted_labels)}"
    target = "any unit" if unit == ALL_UNITS else unit
    raise ArudError(f"{subject} is waiting for {target}; it may have been made already.")


def _describe_cancellation(was_sent_by_unit: dict[str, bool]) -> str:
    sent_count = sum(was_sent_by_unit.values())
    if len(was_sent_by_unit) == 1:
        [target] = was_sent_by_unit
        recipients = ""
    else:
        target = format_count(len(was_sent_by_unit), "unit")
        recipients = f" to {sent_count:,} of them"
    message = f"Cancelled what was waiting for {target}."
    if sent_count:
        message += (
            f" It had already gone out{recipients} and may have arrived,"
            " so check the present values."
        )
    return message
