"""List the sound inputs, by the names that `audio.device` takes."""

import argparse
import sys


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add nothing, since this command has no options."""


def run(args: argparse.Namespace) -> None:
    """Print one line for each input device."""
    from arud.audio.devices import list_input_devices

    devices = list_input_devices()
    for device in devices:
        line = f'"{device.name}": {device.channel_count} channel(s), {device.default_rate_hz} Hz'
        if device.is_default:
            line += ", the system's default"
        print(line)
    if not devices:
        print(
            "No inputs found. A card that is in use is not listed, and this user must be in "
            "the audio group.",
            file=sys.stderr,
        )
