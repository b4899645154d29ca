"""Selects an input device and its format, and sets its gain.

PortAudio enumerates devices only when it is first imported, so a process never sees a new one.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

from arud.errors import ArudError

_ALSA_CARD_SUFFIX = re.compile(r"\s*\(hw:(\d+),\d+\)")  # the number can change at any boot
_PREFERRED_RATES_HZ = (48_000, 44_100, 96_000, 32_000, 24_000, 192_000, 22_050)
_MIXER_CONTROL = re.compile(r"numid=(\d+),iface=MIXER,name='(.*?)'")
_AUTO_GAIN_CONTROL = re.compile(r"auto gain|\bAGC\b", re.IGNORECASE)


@dataclass(frozen=True)
class InputDevice:
    """A PortAudio device that can record."""

    index: int
    name: str
    channel_count: int
    default_rate_hz: int
    is_default: bool = False

    @property
    def stable_name(self) -> str:
        """The name without the ALSA card number."""
        return _strip_card_number(self.name)

    @property
    def alsa_card(self) -> str | None:
        """The ALSA card number, or None if the device is not a sound card."""
        match = _ALSA_CARD_SUFFIX.search(self.name)
        return match[1] if match else None


class StreamFormat(NamedTuple):
    """The parameters with which a device can be opened."""

    rate_hz: int
    channel_count: int


def import_sounddevice() -> ModuleType:
    """Import and return `sounddevice`. Raise ArudError if PortAudio is not installed."""
    try:
        import sounddevice
    except OSError:
        raise ArudError("PortAudio is not installed: apt install libportaudio2") from None
    return sounddevice


def list_input_devices() -> list[InputDevice]:
    """Return the devices that have an input channel."""
    sounddevice = import_sounddevice()
    return [
        InputDevice(
            index=device["index"],
            name=device["name"],
            channel_count=device["max_input_channels"],
            default_rate_hz=round(device["default_samplerate"]),
            is_default=device["index"] == sounddevice.default.device[0],
        )
        for device in sounddevice.query_devices()
        if device["max_input_channels"]
    ]


def select_input_device(
    devices: list[InputDevice], name: str | None, pinned_name: str | None = None
) -> InputDevice:
    """Return the only device that matches.

    Args:
        devices: The available devices.
        name: A part of the device's name. None selects the only sound card, or else the default.
        pinned_name: The stable name of the device that was opened before. No other is selected.

    Raises:
        ArudError: If no device matches, or if several do.
    """
    candidates = [device for device in devices if pinned_name in (None, device.stable_name)]
    if name is None:
        matches = [device for device in candidates if device.alsa_card]
        matches = matches or [device for device in candidates if device.is_default]
    else:
        matches = _match_name(candidates, name)

    if not matches:
        requested_name = pinned_name or name
        qualifier = f' called "{requested_name}"' if requested_name else ""
        available = _format_names(devices) or "none"
        raise ArudError(
            f"no input{qualifier}, or another program has it; inputs found: {available}"
        )
    if len(matches) > 1:
        raise ArudError(f"several inputs fit; set audio.device to one of {_format_names(matches)}")
    return matches[0]


def select_stream_format(device: InputDevice, channel: int, rate_hz: int | None) -> StreamFormat:
    """Return a format that `device` accepts and that includes `channel`, the first being 1.

    Common sample rates are tried if `rate_hz` is None.
    """
    sounddevice = import_sounddevice()
    if channel > device.channel_count:
        raise ArudError(f'"{device.name}" has {device.channel_count} channel(s), not {channel}')
    rates_hz = [rate_hz] if rate_hz else [*_PREFERRED_RATES_HZ, device.default_rate_hz]
    for candidate_hz in rates_hz:
        for channel_count in sorted({channel, max(channel, 2), device.channel_count}):
            with suppress(sounddevice.PortAudioError):
                sounddevice.check_input_settings(
                    device.index, channel_count, "float32", None, candidate_hz
                )
                return StreamFormat(candidate_hz, channel_count)
    raise ArudError(f'"{device.name}" does not open at {", ".join(map(str, rates_hz))} Hz')


def set_gain(alsa_card: str | None, gain_percent: int | None, auto_gain: bool | None) -> None:
    """Set a sound card's gain with `amixer`. A card resets its gain whenever it loses power.

    A setting that is None is left unchanged.
    """
    if alsa_card is None:
        raise ArudError("the gain is not set: this input is not a sound card with a mixer")
    controls = _MIXER_CONTROL.findall(_run_amixer(alsa_card, "controls"))
    if auto_gain is not None:
        # A card without such a control has no automatic gain to turn off.
        for control_id, name in controls:
            if _AUTO_GAIN_CONTROL.search(name):
                _run_amixer(alsa_card, "cset", f"numid={control_id}", "on" if auto_gain else "off")
    if gain_percent is not None:
        volume_ids = [
            control_id for control_id, name in controls if name.endswith("Capture Volume")
        ]
        if not volume_ids:
            raise ArudError(f"the gain is not set: card {alsa_card} has no capture volume")
        for control_id in volume_ids:
            _run_amixer(alsa_card, "cset", f"numid={control_id}", f"{gain_percent}%")


def _strip_card_number(name: str) -> str:
    return " ".join(_ALSA_CARD_SUFFIX.sub("", name).split())


def _match_name(devices: list[InputDevice], name: str) -> list[InputDevice]:
    """Return the devices whose stable name equals `name`, or else contains it."""
    query = _strip_card_number(name).casefold()
    matches = [device for device in devices if query == device.stable_name.casefold()]
    matches = matches or [device for device in devices if query in device.stable_name.casefold()]
    # Identical devices differ only in their card numbers.
    with_card_number = [device for device in matches if name.casefold() in device.name.casefold()]
    return with_card_number or matches


def _format_names(devices: list[InputDevice]) -> str:
    return ", ".join(f'"{device.name}"' for device in devices)


def _run_amixer(alsa_card: str, *arguments: str) -> str:
    import subprocess

    command = ["amixer", "-c", alsa_card, *arguments]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except FileNotFoundError:
        raise ArudError("the gain is not set: apt install alsa-utils") from None
    except subprocess.CalledProcessError as error:
        raise ArudError(f"the gain is not set: {error.stderr.strip()}") from None
