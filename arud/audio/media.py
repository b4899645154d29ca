"""Reads the formats that only FFmpeg decodes, such as the AAC in M4A that phones record.

Import this module only for such a file, because PyAV is large.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from arud.arrays import Array
from arud.audio.recovery import FFmpegDecoder, convert_frame
from arud.audio.timestamps import parse_header_timestamp
from arud.errors import ArudError

_SEEK_PREROLL_S = 1  # a packet overlaps the one before it
# Timestamps may be rounded or jittered. A larger jump means that packets are missing.
_MAX_TIMESTAMP_ERROR_S = 0.1


@dataclass(frozen=True, kw_only=True)
class MediaDecoder(FFmpegDecoder):
    """Decodes the first audio track of a container, whose packets may be of any length."""

    def _decode_from(self, path: Path, start_frame: int) -> Iterator[Array]:
        with _open_media(path, self.format_name) as container:
            stream = container.streams.audio[0]
            assert stream.time_base
            first_tick = stream.start_time or 0
            frames_per_tick = stream.time_base * self.rate_hz
            seek_frame = start_frame - _SEEK_PREROLL_S * self.rate_hz
            position: int | None = 0
            if seek_frame > 0:
                container.seek(first_tick + int(seek_frame / frames_per_tick), stream=stream)
                position = None

            for frame in _decode_frames(container):
                chunk = convert_frame(frame)
                if frame.rate != self.rate_hz or chunk.shape[1] != self.channel_count:
                    continue  # if the format changes for good, `AudioFile` reports the lost end
                if frame.pts is not None:
                    stated_position = round((frame.pts - first_tick) * frames_per_tick)
                    if position is None:
                        position = min(stated_position, start_frame)
                    is_jump = stated_position - position > _MAX_TIMESTAMP_ERROR_S * self.rate_hz
                    while is_jump and position < stated_position:
                        # Silence for missing packets keeps the later audio at the right time.
                        silent_frames = min(stated_position - position, self.rate_hz)
                        silence = np.zeros((silent_frames, self.channel_count), np.float32)
                        yield silence[max(0, start_frame - position) :]
                        position += silent_frames
                if position is not None:
                    yield chunk[max(0, start_frame - position) :]
                    position += len(chunk)


def probe_media(path: Path, format_name: str) -> tuple[MediaDecoder, dict[bytes, bytes]]:
    """Return a decoder for a file in FFmpeg's format `format_name`, and the file's tags.

    The tags are b"date", the start in ISO 8601, and b"location", the position in ISO 6709.

    Raises:
        ArudError: If the file has no audio that can be decoded.
    """
    try:
        with _open_media(path, format_name) as container:
            if not container.streams.audio:
                raise ArudError(f"{path}: has no audio track")
            # HE-AAC's header understates its rate and channels, so use a decoded frame's.
            frame = next(_decode_frames(container))
            duration_s = _measure_duration_s(container, has_index=format_name == "mov")
            tags = _read_tags(container.metadata, duration_s)
    except av.FFmpegError, StopIteration:
        cause = "its header is damaged or missing, as when a recording is never stopped"
        raise ArudError(f"{path}: cannot be read as audio: {cause}") from None
    decoder = MediaDecoder(
        rate_hz=frame.rate,
        channel_count=frame.layout.nb_channels,
        frame_count=round(duration_s * frame.rate),
        format_name=format_name,
    )
    return decoder, tags


@contextmanager
def _open_media(path: Path, format_name: str) -> Iterator[InputContainer]:
    # FFmpeg gets a file object, so that it never interprets a file's name as a URL.
    with (
        path.open("rb") as file,
        av.open(file, "r", format=format_name) as container,
    ):
        yield container


def _decode_frames(container: InputContainer) -> Iterator[av.AudioFrame]:
    """Yield the frames of the first audio track, skipping any corrupt packet."""
    for packet in container.demux(container.streams.audio[0]):
        with suppress(av.FFmpegError):
            yield from (frame for frame in packet.decode() if isinstance(frame, av.AudioFrame))


def _measure_duration_s(container: InputContainer, has_index: bool) -> float:
    """Without an index, FFmpeg only estimates the duration, so the packets are scanned."""
    stream = container.streams.audio[0]
    assert stream.time_base
    if has_index and stream.duration:
        return float(stream.duration * stream.time_base)
    first_tick = end_tick = stream.start_time or 0
    for packet in container.demux(stream):
        if packet.pts is not None:
            end_tick = max(end_tick, packet.pts + (packet.duration or 0))
    return float((end_tick - first_tick) * stream.time_base)


def _read_tags(metadata: dict[str, str], duration_s: float) -> dict[bytes, bytes]:
    location = metadata.get("com.apple.quicktime.location.ISO6709") or metadata.get("location", "")
    tags = {b"location": location.encode("ascii", "ignore")}
    date = metadata.get("com.apple.quicktime.creationdate") or metadata.get("creation_time", "")
    if start := parse_header_timestamp(date.partition(";")[0]):  # FFmpeg joins repeated tags
        if "com.android.version" in metadata:  # Android writes the time at which it stopped
            start -= timedelta(seconds=round(duration_s))
        tags[b"date"] = start.isoformat().encode()
    return tags
