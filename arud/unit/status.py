"""Reports a running unit's state: in its log, in its status message and on its control socket."""

import logging
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from arud import __version__
from arud.audio.health import SignalCondition
from arud.domain.effort import power_to_dbfs
from arud.domain.taxonomy import get_taxon_names
from arud.domain.time import format_utc, get_night, get_night_start_s, to_datetime
from arud.protocol.messages import SequenceState, StatusMessage
from arud.unit.config.schedule import ListeningWindow, find_listening_window
from arud.unit.config.settings import Config
from arud.unit.config.tuning import SettingValues
from arud.unit.journal.database import JournalDatabase
from arud.unit.journal.messages import describe_loss, list_sequence_states
from arud.unit.journal.repository import count_calls, get_last_call_time_s
from arud.unit.journal.rows import ClockTrust, NewPeak, RecordStamp
from arud.unit.journal.serializer import serialize_call
from arud.unit.journal.state_directory import get_free_bytes
from arud.unit.journal.store import JournalStore
from arud.unit.microphone_monitor import MicrophoneOutage, SignalMeasurement
from arud.unit.system import board
from arud.unit.system.control import JsonObject
from arud.unit.uplink.outbox import count_backlog
from arud.unit.uplink.publisher import JournalSelector, LinkStatus
from arud.unit.uplink.quota import UsageCounter

logger = logging.getLogger(__name__)

_MAX_SINGLE_STAGE_FRACTION = 0.1  # of tonight's calls, before the board is reported as too slow
_MAX_MICROPHONE_NAME_LENGTH = 100


@dataclass(frozen=True)
class UnitState:
    """A snapshot that the main loop makes at each iteration, for other threads to read.

    Attributes:
        stamp: The clock state and provenance of new records.
        monotonic_s: The time up to which audio and gaps have been recorded.
        health: "listening", or the reason for not listening.
        signal: The quality of the current audio, or None during a gap.
        latest_signal: The quality and time of the last audio, including microphone checks.
        is_checking_microphone: Whether the microphone is open, or due to be, only to check it.
        under_voltage: Whether the supply was low in the last day, or None if unknown.
        problems: Error messages by component, excluding the broker's.
        overrides: The settings that commands have changed.
        tunable_values: The effective values of the settings that commands may change.
    """

    stamp: RecordStamp
    monotonic_s: float
    config: Config
    health: str
    signal: SignalCondition | None
    latest_signal: SignalMeasurement | None
    microphone_outage: MicrophoneOutage
    microphone_name: str | None
    is_checking_microphone: bool
    drift_ppm: float | None
    under_voltage: bool | None
    problems: dict[str, str]
    link_status: LinkStatus
    overrides: SettingValues
    tunable_values: SettingValues
    recent_calls: tuple[NewPeak, ...]
    has_second_stage: bool

    @property
    def utc_s(self) -> float:
        return self.monotonic_s + self.stamp.offset_s

    @property
    def is_clock_trusted(self) -> bool:
        return self.stamp.trust == ClockTrust.TRUSTED


class _CallCounts(NamedTuple):
    total: int
    single_stage: int  # calls that the second stage did not classify


class StatusReporter:
    """Builds status reports from the latest `UnitState` and the journal.

    The main loop must call `update_state` first. Any thread may then use the other members.
    """

    state: UnitState

    def __init__(self, store: JournalStore, monthly_usage: UsageCounter) -> None:
        self._store = store
        self._monthly_usage = monthly_usage
        self._logged_summary: dict[str, object] = {}

    @property
    def monotonic_s(self) -> float:
        """The main loop's time, which runs faster than real time in a replay."""
        return self.state.monotonic_s

    @property
    def trusted_utc_s(self) -> float | None:
        state = self.state
        return state.utc_s if state.is_clock_trusted else None

    def update_state(self, state: UnitState) -> bool:
        """Store `state`, log each significant change once, and return whether there was any."""
        self.state = state
        problems = _merge_problems(state.problems, state.link_status)
        summary = _summarize_state(state) | problems
        if summary == self._logged_summary:
            return False
        for key in summary | self._logged_summary:
            value = summary.get(key) or None
            previous_value = self._logged_summary.get(key) or None
            if value != previous_value:
                level = logging.WARNING if key in problems else logging.INFO
                logger.log(level, "%s: %s", key, value or "cleared")
        self._logged_summary = summary
        return True

    def build_status(
        self,
        is_online: bool = True,
        link_status: LinkStatus | None = None,
        select_journals: JournalSelector = lambda journals: journals[-1:],
    ) -> StatusMessage:
        """Return the status message.

        Args:
            is_online: False for the MQTT will, and for the last status before disconnecting.
            link_status: The link's state, if the caller's is more recent than the snapshot's.
            select_journals: Chooses which earlier journals to report. The default is the latest.
        """
        state, store = self.state, self._store
        stamp, provenance = state.stamp, state.stamp.provenance
        link_status = link_status or state.link_status
        *earlier_journals, current_journal = self._read_sequence_states()
        call_counts = self._count_calls_tonight(state)
        problems = _merge_problems(state.problems, link_status)
        if state.has_second_stage:
            _add_second_stage_problem(problems, call_counts)
        window = _find_window(state)
        return StatusMessage(
            **current_journal.model_dump(),
            earlier_journals=select_journals(earlier_journals),
            unit=store.current_database.unit,
            online=is_online,
            version=__version__,
            source=store.current_database.source,
            site=provenance.site,
            site_name=provenance.site_name,
            latitude=provenance.latitude,
            longitude=provenance.longitude,
            model=provenance.model,
            tagger=provenance.tagger,
            settings=provenance.settings,
            tuned=state.overrides,
            tunable=state.tunable_values,
            may_tune=state.config.remote.tune,
            clips_mb_per_day=state.config.remote.clips_mb_per_day,
            utc=to_datetime(state.utc_s),
            clock=stamp.trust.clock_state,
            boot=stamp.boot_id,
            booted=to_datetime(stamp.offset_s),
            listens_from=_to_optional_datetime(window.start_s),
            listens_until=_to_optional_datetime(window.end_s),
            health=state.health if is_online else "offline",
            deaf=state.microphone_outage.reason,
            deaf_since=_to_optional_datetime(state.microphone_outage.since_s),
            **_build_signal_fields(state),
            problems=problems,
            calls_tonight=call_counts.total,
            last_call=self._read_last_call_time(),
            backlog=count_backlog(store),
            lost=store.get_total_loss(),
            last_outage=link_status.last_outage,
            month_sent_mb=round(self._monthly_usage.used_bytes / 1e6, 2),
            disk_free_mb=self._read_free_mb(),
            temperature_c=board.read_temperature_c(),
            under_voltage=state.under_voltage,
        )

    def build_control_status(self) -> JsonObject:
        """Return the control socket's response: the status, the last few calls and local state."""
        state = self.state
        status = self.build_status()
        offset_s = state.stamp.offset_s
        return status.model_dump(mode="json") | {
            "loss": describe_loss(status.lost),
            "is_on_trial": state.is_checking_microphone,
            "is_connected": state.link_status.is_connected,
            "last_detections": [_serialize_call(peak, offset_s) for peak in state.recent_calls],
        }

    def _read_sequence_states(self) -> list[SequenceState]:
        """Return the state of each journal under the unit's current name, the current one last."""
        current_database = self._store.current_database

        def read_states(database: JournalDatabase) -> list[SequenceState]:
            return list_sequence_states(database) if database.unit == current_database.unit else []

        states = []
        for database_states in self._store.read_all(read_states):
            states += database_states
        return states or [SequenceState(journal=current_database.id, oldest_seq=1, sent_through=0)]

    def _count_calls_tonight(self, state: UnitState) -> _CallCounts:
        """Count the calls since the last solar noon."""
        provenance = state.stamp.provenance
        night = get_night(state.utc_s, provenance.longitude)
        noon_s = get_night_start_s(night, provenance.longitude)

        def count_in_database(database: JournalDatabase) -> _CallCounts | None:
            if database.source != self._store.current_database.source:
                return None
            total, single_stage = count_calls(database, noon_s, state.utc_s, provenance.settings)
            return _CallCounts(total=total, single_stage=single_stage)

        database_counts = self._store.read_all(count_in_database)
        return _CallCounts(
            total=sum(counts.total for counts in database_counts),
            single_stage=sum(counts.single_stage for counts in database_counts),
        )

    def _read_last_call_time(self) -> datetime | None:
        times_s = self._store.read_all(get_last_call_time_s)
        return to_datetime(times_s[-1]) if times_s else None

    def _read_free_mb(self) -> int | None:
        byte_count = get_free_bytes(self._store.state_directory)
        return None if byte_count is None else byte_count // 1_000_000


def _summarize_state(state: UnitState) -> dict[str, object]:
    """Return the values whose changes are logged, and cause a new status to be sent."""
    faults = state.latest_signal.condition.faults if state.latest_signal else ()
    supply: object = state.under_voltage
    if state.under_voltage:
        supply = "under-voltage in the last day"
    return {
        "state": state.health,
        "input": state.microphone_name,
        "signal": ", ".join(faults),
        "deaf": state.microphone_outage.reason,
        "supply": supply,
        "clock": "trusted" if state.is_clock_trusted else "not synced",
        "settings": state.stamp.provenance.settings,
        "tuned": state.overrides,
        "remote tuning": "allowed" if state.config.remote.tune else "not allowed",
    }


def _merge_problems(problems: dict[str, str], link_status: LinkStatus) -> dict[str, str]:
    merged = dict(problems)
    if link_status.problem:
        merged["broker"] = link_status.problem
    return merged


def _add_second_stage_problem(problems: dict[str, str], counts: _CallCounts) -> None:
    """Add a problem if the second stage has skipped too many calls."""
    if counts.single_stage <= _MAX_SINGLE_STAGE_FRACTION * counts.total:
        return
    problem = (
        f"{counts.single_stage} of tonight's {counts.total} calls were judged by the first stage "
        "alone; this board may be too slow for the second"
    )
    if "models" in problems:
        problem = f"{problems['models']}; {problem}"
    problems["models"] = problem


def _find_window(state: UnitState) -> ListeningWindow:
    """Return the current or next listening window. Both limits are None if there is none."""
    window = None
    if state.is_clock_trusted:
        window = find_listening_window(state.config.schedule, state.config.location, state.utc_s)
    return window or ListeningWindow(start_s=None, end_s=None)


def _build_signal_fields(state: UnitState) -> JsonObject:
    """Return the status fields that describe the current audio and the last audio captured.

    The latter show that the microphone works even while the unit is off schedule.
    """
    fields: JsonObject = {"faults": [], "level_dbfs": None, "drift_ppm": None}
    if state.signal:
        fields["faults"] = list(state.signal.faults)
        fields["level_dbfs"] = power_to_dbfs(state.signal.power)
    if state.drift_ppm is not None:
        fields["drift_ppm"] = round(state.drift_ppm, 1)
    if state.microphone_name is not None:
        printable_name = "".join(filter(str.isprintable, state.microphone_name))
        fields["microphone"] = printable_name[:_MAX_MICROPHONE_NAME_LENGTH]
    if latest := state.latest_signal:
        fields["heard"] = to_datetime(latest.end_s + state.stamp.offset_s)
        fields["heard_level_dbfs"] = power_to_dbfs(latest.condition.power)
        fields["heard_faults"] = latest.condition.faults
    return fields


def _serialize_call(recorded_peak: NewPeak, offset_s: float) -> JsonObject:
    call = recorded_peak.peak.call
    english_name, scientific_name = get_taxon_names(call.label)
    return {
        "utc": format_utc(call.time_s + offset_s),
        "test": recorded_peak.is_test,
        **serialize_call(call),
        "english": english_name,
        "scientific": scientific_name,
    }


def _to_optional_datetime(utc_s: float | None) -> datetime | None:
    return None if utc_s is None else to_datetime(utc_s)
