"""Retires, removes and restores recorders, which are units and the devices behind imported files.

Each change returns a message for the user.
"""

from typing import Literal, NamedTuple

from sqlalchemy import Connection, select

from arud.errors import ArudError
from arud.hub.config import UnitsSettings
from arud.hub.counts.invalidation import find_recorder_sites, invalidate_nights
from arud.hub.counts.lookup import find_recorders
from arud.hub.db.statements import upsert_rows
from arud.hub.db.tables import enrolments, nights, origins, recorder_flags, units
from arud.hub.provisioning.credentials import get_unit_usernames, write_logins_file

type RecorderFlag = Literal["retired", "removed"]

_EFFECT_BY_FLAG: dict[RecorderFlag, str] = {
    "retired": "it is off the Fleet page and raises no alerts, and what it heard still counts",
    "removed": "all that it heard is out of every count and export",
}


class RecorderSummary(NamedTuple):
    """A recorder, with `kind` "unit" or "files", and its flag or an empty string."""

    name: str
    kind: str
    flag: str


def read_recorder_summaries(connection: Connection) -> list[RecorderSummary]:
    """Return every recorder that has records, a status or a login, sorted by name."""
    file_query = select(origins.c.recorder).filter_by(source="file").distinct()
    unit_query = (
        select(origins.c.recorder)
        .where(origins.c.source != "file")
        .union(select(units.c.unit), select(enrolments.c.unit))
    )
    kinds_by_name = dict.fromkeys(connection.scalars(file_query), "files")
    kinds_by_name |= dict.fromkeys(connection.scalars(unit_query), "unit")
    flags_by_name = {row.recorder: row.mark for row in connection.execute(select(recorder_flags))}
    return [
        RecorderSummary(name=name, kind=kind, flag=flags_by_name.get(name, ""))
        for name, kind in sorted(kinds_by_name.items())
    ]


def resolve_recorder_name(connection: Connection, text: str) -> str:
    """Return the stored name of the recorder that a user typed as `text`.

    Raises:
        ArudError: If `text` does not name exactly one recorder.
    """
    names = find_recorders(connection, [text])
    if len(names) != 1:
        raise ArudError("expected the name of one unit")
    return names[0]


def flag_recorder(
    connection: Connection, recorder_name: str, flag: RecorderFlag, settings: UnitsSettings
) -> str:
    """Retire or remove a recorder, and revoke its broker login if the hub manages logins."""
    name = resolve_recorder_name(connection, recorder_name)
    row = {"recorder": name, "mark": flag}
    upsert_rows(connection, recorder_flags, [row], mark=lambda new: new.mark)
    _invalidate_recorder_nights(connection, name)
    write_logins_file(connection, settings)

    sentences = [f"{name} is {flag}: {_EFFECT_BY_FLAG[flag]}."]
    if name in get_unit_usernames(connection):
        if settings.logins_file:
            sentences.append("Its login is revoked.")
        else:
            sentences.append(
                "The hub does not manage the broker's logins, so remove its login there."
            )
    sentences.append("`arud hub unit restore` brings it back.")
    return " ".join(sentences)


def restore_recorder(connection: Connection, recorder_name: str, settings: UnitsSettings) -> str:
    """Undo `flag_recorder`."""
    name = resolve_recorder_name(connection, recorder_name)
    if not connection.execute(recorder_flags.delete().filter_by(recorder=name)).rowcount:
        raise ArudError(f"{name} is neither retired nor removed")
    _invalidate_recorder_nights(connection, name)
    write_logins_file(connection, settings)
    return f"{name} is back."


def _invalidate_recorder_nights(connection: Connection, name: str) -> None:
    site_keys = [site.key for site in find_recorder_sites(connection, name)]
    invalidate_nights(connection, nights.c.site.in_(site_keys))
