"""The child process that reads the sound card. It is separate since PortAudio can hang or abort.

Its argument is a `CaptureRequest` as JSON. It writes a `StreamInfo` as one line of JSON, and then
blocks until it is killed: each is a `BLOCK_HEADER` and interleaved float32 samples.
It does not import NumPy.
"""

import json
import signal
import struct
import sys
import time
from typing import BinaryIO, TypedDict

from arud.audio.devices import (
    import_sounddevice,
    list_input_devices,
    select_input_device,
    select_stream_format,
    set_gain,
)
from arud.errors import ArudError

# The monotonic time of the block's end, and whether PortAudio reported an overflow.
BLOCK_HEADER = struct.Struct("<d?")


class CaptureRequest(TypedDict):
    """The `audio` settings, the stable name of the device opened before, and the block length."""

    device: str | None
    channel: int
    rate_hz: int | None
    gain_percent: int | None
    auto_gain: bool | None
    pinned_name: str | None
    block_s: int


class StreamInfo(TypedDict, total=False):
    """The stream that was opened. If opening failed, there is only `problem`."""

    name: str
    rate_hz: int
    channel_count: int
    problem: str


def capture_blocks(request: CaptureRequest, output: BinaryIO) -> None:
    """Open the requested device, and write its blocks to `output` indefinitely."""
    device = select_input_device(list_input_devices(), request["device"], request["pinned_name"])
    rate_hz, channel_count = select_stream_format(device, request["channel"], request["rate_hz"])
    info = StreamInfo(name=device.stable_name, rate_hz=rate_hz, channel_count=channel_count)
    if request["gain_percent"] is not None or request["auto_gain"] is not None:
        try:
            set_gain(device.alsa_card, request["gain_percent"], request["auto_gain"])
        except ArudError as error:  # recording at the wrong gain is better than not recording
            info["problem"] = str(error)

    block_frames = rate_hz * request["block_s"]
    with import_sounddevice().RawInputStream(
        rate_hz, block_frames, device.index, channel_count, "float32"
    ) as stream:
        _write_stream_info(output, info)
        while True:
            samples, has_overflowed = stream.read(block_frames)
            end_s = time.monotonic() - stream.read_available / rate_hz
            output.write(BLOCK_HEADER.pack(end_s, has_overflowed))
            output.write(samples)
            output.flush()


def _write_stream_info(output: BinaryIO, info: StreamInfo) -> None:
    output.write(json.dumps(info).encode() + b"\n")
    output.flush()


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # so that it exits when its parent does
    try:
        capture_blocks(json.loads(sys.argv[1]), sys.stdout.buffer)
    except Exception as error:
        _write_stream_info(sys.stdout.buffer, StreamInfo(problem=str(error)))
