"""The unit's main loop, which connects the audio source, detection, the journal and the uplink."""

import logging
import queue
import time
from collections.abc import Callable
from functools import partial

from arud.arrays import retain_freed_memory
from arud.audio.health import CLICKING
from arud.audio.source import AudioBlock, AudioGap, AudioSource
from arud.detection.budgets import TimeBudget
from arud.errors import ArudError
from arud.protocol.messages import Source, TuneRequest
from arud.unit.clips.recorder import AudioRecorder
from arud.unit.config.provenance import build_provenance, resolve_site
from arud.unit.config.reload import FALLBACK_MESSAGE, ConfigFile, check_reloadable
from arud.unit.config.schedule import is_scheduled
from arud.unit.config.settings import Config
from arud.unit.config.tuning import Tuning
from arud.unit.journal.store import JournalStore
from arud.unit.journal.writer import JournalWriter
from arud.unit.maintenance import Maintenance
from arud.unit.models import load_models
from arud.unit.pipeline import UnitPipeline
from arud.unit.status import StatusReporter, UnitState
from arud.unit.system import board
from arud.unit.system.clock import Clock
from arud.unit.uplink.clip_upload import ClipUploader
from arud.unit.uplink.commands import CommandHandler, ReplyCallback
from arud.unit.uplink.publisher import LinkStatus, Publisher
from arud.unit.uplink.quota import DataCap

logger = logging.getLogger(__name__)

# At shutdown, the backlog is sent until nothing has been acknowledged for this long.
REPLAY_IDLE_TIMEOUT_S = 60
STOP_IDLE_TIMEOUT_S = 4
_STOP_TOTAL_TIMEOUT_S = 12  # after a stop request, even if messages are still being acknowledged
# Reopening the device often fixes a dead or clicking sound card.
_FIRST_REOPEN_DELAY_S = 120
_REOPEN_INTERVAL_S = 900
_NIGHT_HOURS = 14


class Daemon:
    """A unit. All of its state belongs to the thread that calls `run`.

    Other threads and signal handlers may use only `reporter` and the `request_` methods.

    Args:
        config: The settings from the file, before remote overrides.
        audio: The microphone, or a replay.
        clock: The source of timestamps.
        source: The `source` with which records are labelled.
        follows_schedule: If False, the unit listens regardless of `config.schedule`.
    """

    def __init__(
        self,
        config: Config,
        audio: AudioSource,
        clock: Clock,
        source: Source = "live",
        follows_schedule: bool = True,
    ) -> None:
        self.audio = audio
        self.stop_request_count = 0
        self._clock = clock
        self._is_live = source == "live"
        self._follows_schedule = follows_schedule
        self._config_problem: str | None = None
        self._requests: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._voltage_monitor = board.VoltageMonitor()
        self._test_end_s_by_client: dict[object, float] = {}
        self.models = load_models(config)
        retain_freed_memory()
        self.recorder = AudioRecorder(config, self.models.tagger)
        # A replay's clock has a new boot id each time, so the journal is given a constant.
        boot_id = clock.read().boot_id if self._is_live else source
        self.store = JournalStore(
            config.state_dir, config.unit, source, boot_id, self.recorder.delete_audio_file
        )
        try:
            self._create_components(config)
        except BaseException:
            # The caller may retry with the last good settings.
            self.store.release_resources()
            raise

    def _create_components(self, file_config: Config) -> None:
        store = self.store
        self._tuning = Tuning(store, file_config)
        config = self._tuning.config
        self._site = resolve_site(store, config)
        provenance = build_provenance(config, self.models, self._site)
        self.journal_writer = JournalWriter(store, self._clock, provenance)

        time_budget = TimeBudget() if self._is_live else None
        self.pipeline = UnitPipeline(
            self.models, self.journal_writer, self.recorder, config.tagger.every_s, time_budget
        )
        if self._is_live:
            self.pipeline.restore_context(store)
            self.pipeline.microphone_monitor.restore_outage(store)

        self._data_cap = DataCap(store)
        self.clip_uploader = ClipUploader(store, self.recorder.clip_storage)
        self.reporter = StatusReporter(store, self._data_cap)
        self.publisher: Publisher | None = None
        if config.mqtt:
            self.publisher = Publisher(
                settings=config.mqtt,
                store=store,
                data_cap=self._data_cap,
                clip_uploader=self.clip_uploader,
                command_handler=CommandHandler(config.unit, self.clip_uploader, self.request_tune),
                status_source=self.reporter,
            )
        self._apply_config()

        self._maintenance = Maintenance(
            store=store,
            journal_writer=self.journal_writer,
            recorder=self.recorder,
            pipeline=self.pipeline,
            data_cap=self._data_cap,
            clip_uploader=self.clip_uploader,
            is_live=self._is_live,
        )
        self._next_reopen_s = self.journal_writer.recorded_until_s + _FIRST_REOPEN_DELAY_S
        self._update_state()

    def request_stop(self) -> None:
        """Stop the loop. A second request also abandons sending the backlog."""
        self._requests.put(self._handle_stop)

    def request_reload(self, config_file: ConfigFile) -> None:
        """Reload the settings. An invalid file changes nothing and is reported in the status."""
        self._requests.put(partial(self._handle_reload, config_file))

    def request_tune(self, command_id: str, request: TuneRequest, reply: ReplyCallback) -> None:
        """Apply a `tune` command, and then call `reply` from the loop's thread."""
        self._requests.put(partial(self._handle_tune, command_id, request, reply))

    def request_test(self, client: object, duration_s: float) -> None:
        """Listen regardless of the schedule, and label the records as a test.

        Args:
            client: Identifies the requester, since tests can overlap.
            duration_s: The length of the test. 0 ends this client's test.
        """
        self._requests.put(partial(self._handle_test, client, duration_s))

    def set_config_problem(self, problem: str | None) -> None:
        """Report an error in the settings file through the status."""
        self._config_problem = problem
        self._update_state()

    def run(self, on_progress: Callable[[], None] = lambda: None) -> None:
        """Run until a stop is requested or a replay ends.

        Args:
            on_progress: Called each time that a block or a gap has been recorded.

        Raises:
            ArudError: If a replay ends and the broker has not received every message.
        """
        if self.publisher:
            self.publisher.start()
        try:
            self._process_requests()
            while not self.stop_request_count and not self.audio.is_finished:
                self._run_iteration(on_progress)
                self._process_requests()
        finally:
            is_delivered = self._shut_down()
        if self.audio.is_finished and self.publisher and not is_delivered:
            raise ArudError(
                f"the broker did not get everything ({self.publisher.link_status.problem}); "
                f"the records are kept in {self.config.state_dir}"
            )

    def _run_iteration(self, on_progress: Callable[[], None]) -> None:
        self._maintenance.run_if_due()
        test_end_s = max(self._test_end_s_by_client.values(), default=0)
        is_test = self.journal_writer.recorded_until_s < test_end_s
        should_listen = is_test or self._is_scheduled()
        captured = self.audio.read(should_listen or self._is_microphone_check_due())
        if captured:
            self._process_audio(captured, should_listen, is_test)
        self._commit_and_publish(is_test)
        if captured:
            on_progress()

    def _process_audio(
        self, captured: AudioBlock | AudioGap, should_listen: bool, is_test: bool
    ) -> None:
        if not should_listen:
            self.pipeline.process_off_schedule(captured)
        elif isinstance(captured, AudioBlock):
            self.pipeline.process_block(captured, is_test)
            self._reopen_faulty_device()
        else:
            self.pipeline.process_gap(captured)

    def _commit_and_publish(self, is_test: bool) -> None:
        """Write what is due to the journal, and wake the publisher if there is anything to send."""
        mqtt, publisher = self.config.mqtt, self.publisher
        if not mqtt or not publisher:
            self.journal_writer.flush_if_due(0, 0)
            self._update_state()
            return
        batch_s = 0 if is_test else mqtt.batch_s
        has_new_messages = self.journal_writer.flush_if_due(publisher.connected_s, batch_s)
        has_state_changed = self._update_state()
        if has_new_messages or has_state_changed:
            # Home Assistant reads the count of calls from the status.
            publisher.wake(is_status_stale=has_state_changed or mqtt.home_assistant)

    def _update_state(self) -> bool:
        """Give the reporter a new snapshot, and return whether it changed significantly."""
        problems = {
            "microphone": self.audio.problem,
            "config": self._config_problem,
            "journal": self.store.corruption_problem,
            "disk": self.store.disk_problem,
            "models": self.models.problem,
            "audio files": self.recorder.problem,
        }
        microphone_monitor = self.pipeline.microphone_monitor
        now_s = self.journal_writer.recorded_until_s
        state = UnitState(
            stamp=self.journal_writer.stamp,
            monotonic_s=now_s,
            config=self.config,
            health=self.pipeline.state,
            signal=self.pipeline.condition,
            latest_signal=microphone_monitor.last_measurement,
            microphone_outage=microphone_monitor.outage,
            microphone_name=self.audio.name if microphone_monitor.last_measurement else None,
            is_checking_microphone=self._is_microphone_check_due(),
            drift_ppm=self.audio.drift_ppm,
            under_voltage=self._voltage_monitor.poll_under_voltage(now_s),
            problems={component: problem for component, problem in problems.items() if problem},
            link_status=self.publisher.link_status if self.publisher else LinkStatus(),
            overrides=self._tuning.overrides,
            tunable_values=self._tunable_values,
            recent_calls=tuple(self.pipeline.recent_calls),
            has_second_stage=bool(self.models.bundle.second_stage),
        )
        return self.reporter.update_state(state)

    def _is_scheduled(self) -> bool:
        utc_s = self.journal_writer.trusted_utc_s
        if not self._follows_schedule or utc_s is None:
            return True  # with an untrusted clock, it could be night
        return is_scheduled(self.config.schedule, self.config.location, utc_s)

    def _is_microphone_check_due(self) -> bool:
        return self._is_live and self.pipeline.microphone_monitor.is_check_due

    def _reopen_faulty_device(self) -> None:
        """Close a device that has stayed dead or clicking, so that the next read reopens it."""
        signal = self.pipeline.condition
        now_s = self.journal_writer.recorded_until_s
        is_faulty = signal is not None and (signal.is_dead or CLICKING in signal.faults)
        if not is_faulty:
            self._next_reopen_s = max(self._next_reopen_s, now_s + _FIRST_REOPEN_DELAY_S)
        elif now_s >= self._next_reopen_s:
            self.audio.close()
            self._next_reopen_s = now_s + _REOPEN_INTERVAL_S

    def _process_requests(self) -> None:
        for _ in range(self._requests.qsize()):
            handle_request = self._requests.get()
            handle_request()

    def _handle_stop(self) -> None:
        self.stop_request_count += 1

    def _handle_test(self, client: object, duration_s: float) -> None:
        if duration_s:
            self._test_end_s_by_client[client] = self._clock.get_monotonic_s() + duration_s
        else:
            self._test_end_s_by_client.pop(client, None)

    def _handle_reload(self, config_file: ConfigFile) -> None:
        def set_file_config(config: Config) -> None:
            check_reloadable(self.config, config)
            self._tuning.set_file_config(config)

        try:
            config_file.apply(set_file_config)
        except Exception as error:  # no setting may stop a unit, whatever it raises
            self._config_problem = f"{FALLBACK_MESSAGE} {error}"
            return
        self._config_problem = None
        self._apply_config()
        logger.info("reloaded the settings")

    def _handle_tune(self, command_id: str, request: TuneRequest, reply: ReplyCallback) -> None:
        try:
            warning = self._tuning.apply_command(command_id, request.settings)
        except Exception as error:  # no command may stop a unit, whatever it raises
            reply(False, str(error))
            return
        self._apply_config()
        logger.info("tuned by command: %s", ", ".join(request.settings))
        reply(True, warning)

    def _apply_config(self) -> None:
        """Pass the effective settings to the components that can change them while running."""
        config = self._tuning.config
        self.config = config
        self.recorder.config = config
        self._data_cap.limit_mb = config.mqtt.monthly_cap_mb if config.mqtt else None
        self.clip_uploader.daily_limit_bytes = config.remote.clips_mb_per_day * 1e6
        listening_hours = 24 if config.schedule.listen == "always" else _NIGHT_HOURS
        self.clip_uploader.listening_hours_per_day = listening_hours
        provenance = build_provenance(config, self.models, self._site)
        self.journal_writer.change_settings(provenance)
        self._tunable_values = self._tuning.get_tunable_values(provenance)

    def _shut_down(self) -> bool:
        """Store and send what remains, and return whether every message was delivered."""
        self.audio.close()
        self.pipeline.end_stream()
        self.journal_writer.close()
        self._maintenance.select_clips(is_stopping=True)
        self._update_state()
        is_delivered = True
        if self.publisher:
            is_delivered = self._drain_publisher(self.publisher)
        self._maintenance.save_state()
        self.recorder.clip_storage.save_index()
        self.store.close()
        return is_delivered

    def _drain_publisher(self, publisher: Publisher) -> bool:
        initial_stop_count = self.stop_request_count
        deadline_s = time.monotonic() + _STOP_TOTAL_TIMEOUT_S

        def should_abort() -> bool:
            self._process_requests()
            self._update_state()
            if self.stop_request_count > initial_stop_count:
                return True
            return initial_stop_count > 0 and time.monotonic() > deadline_s

        idle_timeout_s = REPLAY_IDLE_TIMEOUT_S if self.audio.is_finished else STOP_IDLE_TIMEOUT_S
        return publisher.close(idle_timeout_s, should_abort)
