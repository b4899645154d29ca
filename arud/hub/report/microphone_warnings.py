"""Warnings about the microphones of imported recorders, which raise no alerts."""

from collections.abc import Iterator

from sqlalchemy import Connection, select

from arud.domain.formatting import format_count, format_duration
from arud.hub.counts.references import load_recorder_nights
from arud.hub.db.tables import nights
from arud.hub.fleet.microphones import (
    ADVICE_BY_FAULT_KIND,
    LOSING_SENSITIVITY,
    NEARLY_DEAF,
    TREND_NIGHTS,
    find_faults,
)
from arud.hub.formatting import format_long_date


def describe_microphone_faults(db: Connection, changed_since_ns: int) -> Iterator[str]:
    """Yield a warning for each failed or fading microphone on the nights that have changed."""
    query = select(nights.c.site, nights.c.night).filter_by(pool="field")
    rows = db.execute(query.where(nights.c.changed_ns >= changed_since_ns))
    changed_keys = {(row.site, row.night) for row in rows}
    if not changed_keys:
        return
    first_night = min(night for _, night in changed_keys) - TREND_NIGHTS
    for recorder, recorder_nights in sorted(load_recorder_nights(db, first_night).items()):
        changed_nights = [
            night for night in recorder_nights if (night.site_key, night.night) in changed_keys
        ]
        if failed_nights := [night for night in changed_nights if night.failed_s]:
            duration = format_duration(sum(night.failed_s for night in failed_nights))
            yield (
                f"{recorder}: its microphone had failed for {duration}, on "
                f"{format_count(len(failed_nights), 'night')} from "
                f"{format_long_date(failed_nights[0].night)}. That time is left out of rates. "
                f"{ADVICE_BY_FAULT_KIND[NEARLY_DEAF]}"
            )
        elif changed_nights:
            for fault in find_faults(recorder_nights):
                if fault.kind == LOSING_SENSITIVITY:
                    yield (
                        f"{recorder}: {fault.cause} since {format_long_date(fault.first_night)}. "
                        f"{ADVICE_BY_FAULT_KIND[fault.kind]}"
                    )
