"""Assesses from a unit's latest status whether it is ready to record, for a volunteer to read."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from arud.domain.effort import DEAD_SIGNAL, NO_MICROPHONE, OFF_SCHEDULE
from arud.domain.formatting import format_duration
from arud.hub.db.sites import Site
from arud.hub.fleet.units import ADVICE_BY_CAUSE
from arud.hub.formatting import capitalize_first, format_local_time
from arud.models.bundle import NORTH_AMERICA, SECOND_STAGE_TITLES
from arud.protocol.messages import StatusMessage

# Each value is also a CSS class. "muted" means that the result is unknown.
Severity = Literal["good", "warn", "bad", "muted"]

_MIN_LEVEL_DBFS = -80
_MAX_LEVEL_DBFS = -20
_MAX_CLOCK_LEAD_S = 300
_SIGNAL_FAULT_ADVICE = {
    "clipped": "The sound is overloading it. Turn the gain down, and shield it from wind.",
    "hum": "It hears mains hum. Try another power supply, and keep its cable from power leads.",
    "clicking": "It hears regular clicks. Move it from the modem or the electric fence.",
    "dropouts": "Its sound keeps cutting out. Try another USB port, cable or power supply.",
}


@dataclass(frozen=True)
class ChecklistItem:
    """One row of the checklist. Backticks in `message` delimit commands."""

    name: str
    severity: Severity
    message: str


class _Result(NamedTuple):
    severity: Severity
    message: str


_NOT_REPORTED = _Result(
    "muted", "This unit's release does not report that. Run `arud check` on it."
)


def build_checklist(status: StatusMessage, site: Site, now_s: float) -> list[ChecklistItem]:
    """Return the results of all checks on the `status` of a unit at `site`."""
    results = {
        "Microphone": _check_microphone(status),
        "Sound level": _check_sound_level(status),
        "Clock": _check_clock(status, site, now_s),
        "Models": _check_models(status, site),
        "Tonight's hours": _check_schedule(status, site, now_s),
    }
    return [
        ChecklistItem(name=name, severity=result.severity, message=result.message)
        for name, result in results.items()
    ]


def _is_legacy_status(status: StatusMessage) -> bool:
    """Return whether `status` is from a release without the fields that most checks need."""
    return status.may_tune is None


def _to_sentence(text: str) -> str:
    return f"{capitalize_first(text).rstrip('.')}."


def _check_microphone(status: StatusMessage) -> _Result:
    if status.deaf == DEAD_SIGNAL:
        return _Result(
            "bad", f"It is plugged in, but gives no sound. {ADVICE_BY_CAUSE[DEAD_SIGNAL]}"
        )
    if status.deaf:
        cause = status.problems.get("microphone", "none was found")
        return _Result("bad", f"{_to_sentence(cause)} {ADVICE_BY_CAUSE[NO_MICROPHONE]}")
    if status.heard or status.health == "listening":
        return _Result("good", f"{status.microphone or 'It'} is working.")
    if _is_legacy_status(status):
        return _NOT_REPORTED
    return _Result("muted", "It has not been tried yet.")


def _check_sound_level(status: StatusMessage) -> _Result:
    level_dbfs = status.level_dbfs
    if level_dbfs is None:
        level_dbfs = status.heard_level_dbfs
    if status.deaf or level_dbfs is None:
        return _Result("muted", "It has no sound to measure.")
    level = f"{level_dbfs:.0f} dBFS"
    faults = {*status.faults, *status.heard_faults}
    advice = [text for fault, text in _SIGNAL_FAULT_ADVICE.items() if fault in faults]
    if advice:
        return _Result("warn", " ".join([f"{level}.", *advice]))
    if level_dbfs < _MIN_LEVEL_DBFS:
        message = f"{level} is very quiet. Turn the gain up, and see that nothing covers it."
        return _Result("warn", message)
    if level_dbfs > _MAX_LEVEL_DBFS:
        message = f"{level} is very loud. Turn the gain down, or move it from the noise."
        return _Result("warn", message)
    return _Result("good", f"{level} is a good level.")


def _check_clock(status: StatusMessage, site: Site, now_s: float) -> _Result:
    if status.clock != "trusted":
        return _Result(
            "bad",
            "It is not set, so its calls are left out of rates. It should set itself within a few "
            "minutes of going online; if not, the network may block time servers.",
        )
    unit_time_s = status.utc.timestamp()
    lead_s = unit_time_s - now_s
    if lead_s > _MAX_CLOCK_LEAD_S and status.source == "live":
        message = f"It is {format_duration(lead_s)} ahead of the hub's. Check both clocks."
        return _Result("bad", message)
    return _Result("good", f"It is set. It last read {format_local_time(site, unit_time_s)}.")


def _check_models(status: StatusMessage, site: Site) -> _Result:
    problem = status.problems.get("models")
    if problem:
        return _Result("warn", _to_sentence(problem))
    if _is_legacy_status(status):
        return _Result("good", "The detector is running.")

    # A bundle's id joins those of the detector, the second stage and the taxon classifier.
    model_count = len(status.model.split("+"))
    has_second_stage = model_count >= 3 or any(name in status.model for name in SECOND_STAGE_TITLES)
    is_in_north_america = site.coordinates is not None and NORTH_AMERICA.contains_point(
        *site.coordinates
    )
    warnings = []
    if is_in_north_america and not has_second_stage:
        warnings.append(
            "It has no second stage, so it names fewer species and raises more false alarms. "
            "On the unit, run `sudo arud detect --install` and restart it."
        )
    elif site.coordinates and model_count == 1:
        warnings.append(
            "It counts only low and high calls, and cannot hear waders, herons, rails or ducks. "
            "On the unit, run `sudo arud detect --install birdnet` and restart it."
        )
    if status.clips_mb_per_day and not status.tagger:
        warnings.append(
            "It has no tagger to screen clips for speech: run `sudo arud tag --install`."
        )
    if warnings:
        return _Result("warn", " ".join(warnings))
    if model_count > 1:
        return _Result("good", "It counts calls and names them.")
    return _Result("good", "It counts low and high calls. It has no names for birds at this site.")


def _check_schedule(status: StatusMessage, site: Site, now_s: float) -> _Result:
    if status.listens_from and status.listens_until:
        start_s = status.listens_from.timestamp()
        end_s = status.listens_until.timestamp()
        hours = f"{format_local_time(site, start_s)} to {format_local_time(site, end_s)}"
        if end_s < now_s and status.source == "live":
            return _Result("muted", f"It last gave its hours as {hours}.")
        return _Result("good", f"{hours}, in {site.timezone}.")
    if _is_legacy_status(status):
        return _NOT_REPORTED
    if status.tunable and status.tunable.get("schedule") == "always":
        return _Result("good", "It listens day and night.")
    if status.clock != "trusted":
        return _Result("warn", "It listens all the time, until its clock is set.")
    if status.listens_from or status.health != OFF_SCHEDULE:
        message = "It is dark here for days on end, so it listens until the sun returns."
        return _Result("good", message)
    message = "It gets too little darkness here to listen. Set fixed hours on the Tune page."
    return _Result("warn", message)
