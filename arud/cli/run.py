"""Run the unit: listen, keep a journal and publish, until stopped. SIGHUP reloads the settings."""

import argparse
import os
import signal
import sys
import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from arud.cli.options import add_config_option, create_range_parser
from arud.cli.status import require_linux
from arud.errors import ArudError

if TYPE_CHECKING:
    from arud.unit.config.settings import Config
    from arud.unit.daemon import Daemon


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Define the options of `arud run`."""
    add_config_option(parser)
    parser.add_argument(
        "--replay",
        nargs="+",
        type=Path,
        metavar="AUDIO",
        help="for trials: play these in place of the microphone, and exit once the broker has "
        "everything. For past recordings, use `arud detect` and `arud hub import`",
    )
    parser.add_argument(
        "--speed",
        type=create_range_parser(0, 1e6),
        metavar="N",
        help="times real time; 0 is flat out (default: 1)",
    )
    parser.add_argument(
        "--start",
        metavar="UTC",
        help="when the replay begins; the schedule applies only if this is given (default: now)",
    )


def run(args: argparse.Namespace) -> None:
    """Run the daemon until it stops, and restart the process if it exceeded its memory limit."""
    require_linux()
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # a reload during start-up must not kill it

    from arud.unit.config.reload import ConfigFile
    from arud.unit.system.control import ControlServer
    from arud.unit.system.service import MemoryMonitor, Service

    if not args.replay and (args.start or args.speed is not None):
        raise ArudError("--start and --speed go with --replay")

    memory_monitor = MemoryMonitor()
    service = Service()
    config_file = ConfigFile(args.config)
    daemon, config_problem = config_file.apply_with_fallback(partial(_create_daemon, args))
    daemon.set_config_problem(config_problem)

    def on_progress() -> None:
        service.notify_watchdog()
        config_file.save_as_last_good()
        if not args.replay and memory_monitor.poll_limit():
            daemon.request_stop()

    signal.signal(signal.SIGTERM, lambda *_: daemon.request_stop())
    signal.signal(signal.SIGINT, lambda *_: daemon.request_stop())
    signal.signal(signal.SIGHUP, lambda *_: daemon.request_reload(config_file))
    state_dir = daemon.config.state_dir
    ControlServer(state_dir, daemon.reporter.build_control_status, daemon.request_test).start()
    service.notify_ready()
    daemon.run(on_progress)
    config_file.save_as_last_good()

    # A second stop request came from a signal, so the process should exit instead.
    if memory_monitor.is_over_limit and daemon.stop_request_count == 1:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        os.execv(sys.executable, sys.orig_argv)  # in place, so that no supervisor is needed


def _create_daemon(args: argparse.Namespace, config: Config) -> Daemon:
    from arud.audio.capture import Microphone
    from arud.audio.discovery import find_audio_files
    from arud.audio.reader import open_audio
    from arud.audio.replay import ReplaySource
    from arud.formats.parsing import parse_utc
    from arud.unit.daemon import Daemon
    from arud.unit.system.clock import ReplayClock, SystemClock

    if not args.replay:
        return Daemon(config, Microphone(config.audio), SystemClock(config.clock.trust))
    files = [open_audio(path, config.audio.channel) for path in find_audio_files(args.replay)]
    speed = 1 if args.speed is None else args.speed
    replay = ReplaySource(files, speed)
    start_utc_s = parse_utc(args.start) if args.start else time.time()
    clock = ReplayClock(start_utc_s)
    return Daemon(config, replay, clock, "replay", follows_schedule=bool(args.start))
