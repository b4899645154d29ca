"""Checks the microphone, by recording for a few seconds or by querying the running unit."""

import time
from collections.abc import Sequence

from arud.audio.capture import Microphone
from arud.audio.health import CLICKING, CLIPPED, DEAD, DROPOUTS, HUM, STUCK
from arud.audio.source import AudioGap
from arud.domain.effort import OFF_SCHEDULE, power_to_dbfs
from arud.errors import ArudError
from arud.unit.config.settings import Config
from arud.unit.microphone_monitor import MicrophoneCheck
from arud.unit.system import control

_DEVICE_BUSY_TIMEOUT_S = 15
_DEVICE_RELEASE_DELAY_S = 0.1
_POLL_INTERVAL_S = 0.2
_REMEDIES = {
    DEAD: "it is probably muted, unplugged from the card, or without power; see alsamixer",
    STUCK: "the card has probably hung; unplug it and plug it in again",
    CLIPPED: "the gain is probably too high; lower audio.gain_percent",
    HUM: "probably mains hum from a ground loop or a broken shield; check the cable",
    CLICKING: "probably interference or a failing card; try another cable or port",
    DROPOUTS: "samples are being lost; try another USB port, cable or power supply",
}


def check_microphone(config: Config) -> str:
    """Check that the input device opens, and that its signal has no faults."""
    if control.is_running(config.state_dir):
        status = _wait_for_unit_check(config)
        if status["health"] != OFF_SCHEDULE:  # the unit has the device open, so use its report
            input_name = "the running unit's input"
            if status["microphone"]:
                input_name += f' "{status["microphone"]}"'
            problem = status["problems"].get("microphone")
            return _describe_signal(input_name, problem, status["faults"], status["level_dbfs"])
    return _check_device(config)


def _check_device(config: Config) -> str:
    microphone = Microphone(config.audio)
    signal_check = MicrophoneCheck()
    try:
        while not isinstance(block := microphone.read(True), AudioGap):
            if block is None:
                continue
            if signal := signal_check.process_block(block):
                input_name = f'"{microphone.name}" at {block.rate_hz} Hz'
                level_dbfs = power_to_dbfs(signal.power)
                return _describe_signal(input_name, microphone.problem, signal.faults, level_dbfs)
    finally:
        microphone.close()
    return _describe_signal("", microphone.problem, [], None)


def _wait_for_unit_check(config: Config) -> control.JsonObject:
    """Return the running unit's status once it has finished checking its own microphone.

    A unit opens the device for a few seconds after it starts, even when it is off schedule.
    """
    deadline_s = time.monotonic() + _DEVICE_BUSY_TIMEOUT_S
    status = control.request_status(config.state_dir)
    while status["is_on_trial"] and time.monotonic() <= deadline_s:
        time.sleep(_POLL_INTERVAL_S)
        status = control.request_status(config.state_dir)
    time.sleep(_DEVICE_RELEASE_DELAY_S)
    return status


def _describe_signal(
    input_name: str, problem: str | None, faults: Sequence[str], level_dbfs: float | None
) -> str:
    """Return the signal's level, or raise `ArudError` if there is a `problem` or a fault."""
    if problem:
        raise ArudError(
            f"{problem}. Check the plug, that audio.device is a name from `arud devices`, "
            "and that this user is in the audio group"
        )
    if faults:
        raise ArudError(f"the signal from {input_name} is {faults[0]}: {_REMEDIES[faults[0]]}")
    return f"{input_name}, level {level_dbfs} dBFS"
