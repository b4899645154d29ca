"""Typed rows of `origins`, and SQL conditions on the state of their recorders."""

from typing import Any, NamedTuple, Self

from sqlalchemy import ColumnElement, Row, select

from arud.hub.db.statements import RowValues
from arud.hub.db.tables import recorder_flags


class Origin(NamedTuple):
    """A row of `origins`: the recorder, clock, model and settings behind a call or an hour.

    Attributes:
        timeline_id: Identifies one journal on one clock, or one recording.
        location_key: A key of `locations`.
        recorder: The name of a unit, or of the device that recorded a file.
        journal: A journal id, or a recording's file name.
        source: live, file, replay or test.
        clock: trusted or untrusted.
        boot: The boot id, if the clock was unset.
        booted_s: The time of that boot, on the unset clock.
        shift_ms: The offset that has been added to timestamps, once the boot is dated.
    """

    key: int
    timeline_id: int
    location_key: int
    recorder: str
    journal: str
    source: str
    clock: str
    model: str
    settings: str
    threshold: float
    boot: str | None = None
    booted_s: float | None = None
    shift_ms: int = 0

    @classmethod
    def from_row(cls, row: Row[Any]) -> Self:
        """Build an origin from a row of `select(origins)`."""
        return cls(
            key=row.key,
            timeline_id=row.line,
            location_key=row.place,
            recorder=row.recorder,
            journal=row.journal,
            source=row.source,
            clock=row.clock,
            model=row.model,
            settings=row.settings,
            threshold=row.threshold,
            boot=row.boot,
            booted_s=row.booted_s,
            shift_ms=row.shift_ms,
        )

    def to_values(self) -> RowValues:
        """Return the values to insert into `origins`."""
        return {
            "key": self.key,
            "line": self.timeline_id,
            "place": self.location_key,
            "recorder": self.recorder,
            "journal": self.journal,
            "source": self.source,
            "clock": self.clock,
            "model": self.model,
            "settings": self.settings,
            "threshold": self.threshold,
            "boot": self.boot,
            "booted_s": self.booted_s,
            "shift_ms": self.shift_ms,
        }


def is_in_service(recorder: ColumnElement[str]) -> ColumnElement[bool]:
    """Return the SQL condition that the `recorder` column names no retired or removed recorder."""
    return recorder.not_in(select(recorder_flags.c.recorder))


def is_counted(recorder: ColumnElement[str]) -> ColumnElement[bool]:
    """Return the SQL condition that the `recorder` column names no removed recorder."""
    return recorder.not_in(select(recorder_flags.c.recorder).filter_by(mark="removed"))
