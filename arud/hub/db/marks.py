"""Typed rows of `marks`, which exclude records from rates or from all counts."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, Self

from sqlalchemy import ColumnElement, Connection, Row, select

from arud.hub.db.statements import RowValues, upsert_rows
from arud.hub.db.tables import marks

type MarkKind = Literal["bad", "removed"]

ALL_UNITS = 0  # the timeline id of a mark on every unit of a site


class Mark(NamedTuple):
    """A row of `marks`: a user's mark on one timeline's records of one night.

    A correction can move a recording or a dated boot, so each has a row that moves with it. Units
    share one row for their site, which also covers the records that arrive later.

    Attributes:
        timeline_id: The recording or the dated boot, or `ALL_UNITS`.
        site_key: The site of the records, before any merge.
        start_s: The start of the marked interval, in UTC.
        end_s: Its exclusive end.
        anchor_s: A time among the records. Its night is the one that the mark is listed under.
        number: Equal for the rows of one command, and greater for a later command.
    """

    timeline_id: int
    site_key: int
    source_group: str
    start_s: float
    end_s: float
    anchor_s: float
    kind: MarkKind
    reason: str
    number: int

    @classmethod
    def from_row(cls, row: Row[Any]) -> Self:
        """Build a mark from a row of `select(marks)`."""
        return cls(
            timeline_id=row.line,
            site_key=row.site,
            source_group=row.pool,
            start_s=row.start_s,
            end_s=row.end_s,
            anchor_s=row.anchor_s,
            kind=row.kind,
            reason=row.reason,
            number=row.number,
        )

    def to_values(self) -> RowValues:
        """Return the values to store in `marks`."""
        return {
            "line": self.timeline_id,
            "site": self.site_key,
            "pool": self.source_group,
            "start_s": self.start_s,
            "end_s": self.end_s,
            "anchor_s": self.anchor_s,
            "kind": self.kind,
            "reason": self.reason,
            "number": self.number,
        }


def read_marks(connection: Connection, *conditions: ColumnElement[bool]) -> list[Mark]:
    """Return the rows of `marks` that match `conditions`, oldest first."""
    query = select(marks).where(*conditions).order_by(marks.c.number)
    return [Mark.from_row(row) for row in connection.execute(query)]


def store_marks(connection: Connection, new_marks: Iterable[Mark]) -> None:
    """Insert `new_marks`. Records that have a mark of the same kind get only the new reason."""
    rows = [mark.to_values() for mark in new_marks]
    upsert_rows(connection, marks, rows, reason=lambda new: new.reason)


def delete_marks(connection: Connection, old_marks: Iterable[Mark]) -> None:
    """Delete the rows of `old_marks`."""
    for mark in old_marks:
        values = mark.to_values()
        key = {column.name: values[column.name] for column in marks.primary_key}
        connection.execute(marks.delete().filter_by(**key))


def move_marks(
    connection: Connection,
    timeline_id: int,
    shift_s: float,
    new_timeline_id: int | None = None,
    new_site_key: int | None = None,
) -> list[Mark]:
    """Add `shift_s` to the times of a timeline's marks, and return the moved marks."""
    old_marks = read_marks(connection, marks.c.line == timeline_id)
    new_marks = [
        mark._replace(
            timeline_id=new_timeline_id or timeline_id,
            site_key=new_site_key or mark.site_key,
            start_s=mark.start_s + shift_s,
            end_s=mark.end_s + shift_s,
            anchor_s=mark.anchor_s + shift_s,
        )
        for mark in old_marks
    ]
    delete_marks(connection, old_marks)  # an UPDATE could collide with the next night's row
    store_marks(connection, new_marks)
    return new_marks
