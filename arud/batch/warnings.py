"""Warnings about recordings' clocks, sample rates and signal, for `arud detect` to print."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from arud.audio.timestamps import parse_zone
from arud.batch.recordings import Recording
from arud.domain.effort import Span
from arud.domain.time import DAY_S

_FULL_BAND_RATE_HZ = 22_000
_MAX_PATHS_PER_LINE = 3
_UNATTENDED_INTERVAL_S = 2 * DAY_S  # between files, within which nobody has visited the recorder
_MIN_REPORTED_DEAD_S = 2
_MIN_REPORTED_DEAD_PERCENT = 1


class WarningLog:
    """Collects messages. Iteration yields one line for each distinct message, with its files."""

    def __init__(self) -> None:
        self._paths_by_message: dict[str, list[Path]] = defaultdict(list)

    def add_warning(self, message: str) -> None:
        """Add a message that names no file, or that already includes the path."""
        self._paths_by_message.setdefault(message, [])

    def add_file_warning(self, path: Path, message: str) -> None:
        """Add a message about one file."""
        self._paths_by_message[message].append(path)

    def __iter__(self) -> Iterator[str]:
        for message, paths in self._paths_by_message.items():
            if not paths:
                yield message
                continue
            prefix = ", ".join(map(str, paths[:_MAX_PATHS_PER_LINE]))
            if len(paths) > _MAX_PATHS_PER_LINE:
                prefix += f" and {len(paths) - _MAX_PATHS_PER_LINE:,} more"
            yield f"{prefix}: {message}"


def check_recording(recording: Recording, warnings: WarningLog) -> None:
    """Warn of an uncertain start, an ignored zone, a low rate, an unused channel or a cut file."""
    audio = recording.audio
    if message := _describe_clock_problem(recording):
        warnings.add_file_warning(audio.path, message)
    if _is_deployment_zone_ignored(recording):
        warnings.add_file_warning(
            audio.path,
            f"the recorder states its zone, {recording.metadata.start:%Z}, so that dates the calls",
        )
    if audio.rate_hz < _FULL_BAND_RATE_HZ:
        nyquist_khz = audio.rate_hz / 2000
        warnings.add_file_warning(
            audio.path,
            f"the sample rate of {audio.rate_hz:,} Hz hides part of the band: "
            f"calls above {nyquist_khz:g} kHz cannot be heard",
        )
    if audio.channel_warning:
        warnings.add_file_warning(audio.path, audio.channel_warning)
    if audio.length_warning:
        warnings.add_warning(audio.length_warning)


def _describe_clock_problem(recording: Recording) -> str | None:
    deployment = recording.deployment
    consequence = "utc is empty"
    if deployment.site:
        consequence += " and the hub cannot take the calls"

    if recording.timebase == "elapsed":
        return f"no start time in the name or header, so {consequence}; --start dates one file"
    if recording.timebase == "recorder" and deployment.zone:
        return f"the clocks changed at that time, so {consequence}; give --zone as in UTC-4"
    if recording.timebase == "recorder":
        return f"the zone is not stated, so {consequence}; give --zone"
    if not recording.stated_metadata.is_zone_stated and not deployment.zone:
        return "the zone may never have been set; if the clock was not on UTC, give --zone"
    return None


def _is_deployment_zone_ignored(recording: Recording) -> bool:
    """Return whether the file's own zone overrides a different one that the user gave."""
    zone = recording.deployment.zone
    start = recording.metadata.start
    if not zone or not start:
        return False
    file_metadata = recording.audio.metadata
    if not file_metadata.is_zone_stated or file_metadata.start != recording.stated_metadata.start:
        return False
    return start.astimezone(parse_zone(zone)).utcoffset() != start.utcoffset()


def check_daylight_saving(recordings: list[Recording], warnings: WarningLog) -> None:
    """Warn if a named zone changes its offset mid-deployment, which a recorder seldom does."""
    dated = [
        recording
        for recording in recordings
        if recording.timebase == "utc" and not recording.stated_metadata.is_zone_stated
    ]
    dated.sort(key=lambda recording: (recording.metadata.recorder, recording.start_s))
    for earlier, later in pairwise(dated):
        is_same_deployment = (
            earlier.metadata.recorder == later.metadata.recorder
            and earlier.deployment == later.deployment
            and later.start_s - earlier.start_s < _UNATTENDED_INTERVAL_S
        )
        if is_same_deployment and earlier.utc_offset_s != later.utc_offset_s:
            warnings.add_file_warning(
                later.audio.path,
                "the recorder is taken to have changed its clock; "
                f"if it did not, as most do not, give the zone as {earlier.metadata.start:%Z}",
            )


def describe_dead_time(path: Path, spans: list[Span]) -> str | None:
    """Return a warning if a significant part of a file has a dead signal or dropouts."""
    total_s = sum(span.duration_s for span in spans)
    dead_s = total_s - sum(span.listened_s for span in spans)
    if dead_s < max(_MIN_REPORTED_DEAD_S, total_s * _MIN_REPORTED_DEAD_PERCENT / 100):
        return None
    return f"{path}: {dead_s:,.0f} s of its {total_s:,.0f} s are dead signal, not quiet"
