"""Measures and decodes FLAC and MP3 files with FFmpeg, where libsndfile would lose audio.

libsndfile trusts the length in the header, which is wrong in a file that was never closed, or was
cut, split or joined. Import this module only for such a file, because PyAV is large.
"""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
import soundfile
from av.container import InputContainer

from arud.arrays import Array
from arud.audio.decoders import DecodeError, SequentialSoundFile

_SEEK_PREROLL_S = 1  # an MP3 packet depends on the bit reservoir of earlier packets
_MP3_DECODER_DELAY_FRAMES = 529
_MIN_MP3_PACKETS = 4  # fewer can occur in other data by chance
# A recording's stored fingerprint is a checksum of this much of an MP3, as libsndfile decodes it.
_MP3_FINGERPRINT_S = 8
_MP3_FINGERPRINT_BYTES = 400_000  # 10 s at the highest bit rate


@dataclass(frozen=True, kw_only=True)
class FFmpegDecoder:
    """Decodes a file with FFmpeg, which ignores the length in the header."""

    rate_hz: int
    channel_count: int
    frame_count: int
    format_name: str  # of FFmpeg's demuxer
    skipped_frames: int = 0  # at the start of the decoder's output

    def read_blocks(self, path: Path, start_frame: int, block_frames: int) -> Iterator[Array]:
        """See `Decoder.read_blocks`."""
        if start_frame >= self.frame_count:
            return
        try:
            chunks = self._decode_from(path, start_frame)
            yield from _regroup_frames(chunks, block_frames, self.frame_count - start_frame)
        except av.FFmpegError as error:
            raise DecodeError(error.strerror) from None

    def _decode_from(self, path: Path, start_frame: int) -> Iterator[Array]:
        """Yield arrays of any length, from exactly `start_frame`."""
        position = start_frame + self.skipped_frames
        with _open_container(path, self.format_name) as container:
            stream = container.streams.audio[0]
            assert stream.time_base
            frames_per_tick = stream.time_base * self.rate_hz
            seek_frame = position - _SEEK_PREROLL_S * self.rate_hz
            if seek_frame > 0:
                container.seek(int(seek_frame / frames_per_tick), stream=stream)
            for packet in container.demux(stream):
                if packet.pts is None:
                    continue
                frame = _decode_packet(packet)
                if frame is not None and frame.layout.nb_channels == self.channel_count:
                    chunk = convert_frame(frame)
                else:  # silence for a corrupt packet keeps the later audio at the right time
                    packet_frames = int((packet.duration or 0) * frames_per_tick)
                    chunk = np.zeros((packet_frames, self.channel_count), np.float32)
                chunk = chunk[max(0, position - int(packet.pts * frames_per_tick)) :]
                position += len(chunk)
                yield chunk


@dataclass(frozen=True, kw_only=True)
class Mp3Decoder(FFmpegDecoder):
    """Decodes the first seconds with libsndfile, so that stored fingerprints still match.

    The output of the two libraries differs only by rounding, so the transition is inaudible.
    """

    data_offset: int  # of the first packet of audio

    def _decode_from(self, path: Path, start_frame: int) -> Iterator[Array]:
        if start_frame < _MP3_FINGERPRINT_S * self.rate_hz:
            opening = self._decode_opening(path)[start_frame:]
            start_frame += len(opening)
            yield opening
        yield from super()._decode_from(path, start_frame)

    def _decode_opening(self, path: Path) -> Array:
        with path.open("rb") as file:
            file.seek(self.data_offset)
            # libsndfile estimates the length from the size, so a short file is padded.
            data = file.read(_MP3_FINGERPRINT_BYTES).ljust(_MP3_FINGERPRINT_BYTES, b"\0")
        frame_count = min(_MP3_FINGERPRINT_S * self.rate_hz, self.frame_count)
        with suppress(soundfile.LibsndfileError), SequentialSoundFile(io.BytesIO(data)) as mp3:
            if mp3.channels == self.channel_count:
                return mp3.read_block(self.skipped_frames + frame_count)[self.skipped_frames :]
        return np.zeros((0, self.channel_count), np.float32)


@dataclass(frozen=True, kw_only=True)
class FlacScan:
    """The result of decoding a FLAC file as far as its first error."""

    decoder: FFmpegDecoder
    has_error: bool  # which is normal for the last packet of a file that was never closed
    has_audio_after_error: bool


@dataclass(frozen=True, kw_only=True)
class Mp3Scan:
    """The result of counting the packets of an MP3 file."""

    decoder: Mp3Decoder  # its `frame_count` includes the encoder's padding at the end
    packet_count: int  # of audio, so without the index packet
    frames_per_packet: int


def scan_flac(path: Path) -> FlacScan | None:
    """Count the frames before the first error. Return None if FFmpeg rejects the header."""
    frame_count, has_error, has_audio_after_error = 0, False, False
    try:
        with _open_container(path, "flac") as container:
            stream = container.streams.audio[0]
            rate_hz, channel_count = stream.codec_context.rate, stream.codec_context.channels
            stream.codec_context.options = {"err_detect": "crccheck+explode"}
            for packet in filter(_has_data, container.demux(stream)):
                frame = _decode_packet(packet)
                if frame is None:
                    has_error = True
                elif has_error or frame.pts != frame_count:  # the demuxer may skip corrupt data
                    has_error = has_audio_after_error = True
                    break
                else:
                    frame_count += frame.samples
    except av.FFmpegError, IndexError:
        if not frame_count:
            return None
        has_error = True
    decoder = FFmpegDecoder(
        rate_hz=rate_hz, channel_count=channel_count, frame_count=frame_count, format_name="flac"
    )
    return FlacScan(
        decoder=decoder, has_error=has_error, has_audio_after_error=has_audio_after_error
    )


def scan_mp3(path: Path) -> Mp3Scan | None:
    """Count the complete packets without decoding them. Return None if the file is not an MP3."""
    try:
        with _open_container(path, "mp3") as container:
            stream = container.streams.audio[0]
            rate_hz, channel_count = stream.codec_context.rate, stream.codec_context.channels
            packets = filter(_has_data, container.demux(stream))
            first_packet = last_packet = next(packets)
            packet_count = 1
            for last_packet in packets:  # noqa: B007
                packet_count += 1
            assert stream.time_base
            frames_per_tick = stream.time_base * rate_hz
            encoder_delay_frames = int((stream.start_time or 0) * frames_per_tick)
    except av.FFmpegError, IndexError, StopIteration:
        return None
    if packet_count < _MIN_MP3_PACKETS or not rate_hz:
        return None
    if not _is_complete_mp3_packet(last_packet):
        packet_count -= 1

    frames_per_packet = int((first_packet.duration or 0) * frames_per_tick)
    skipped_frames = max(encoder_delay_frames, _MP3_DECODER_DELAY_FRAMES)
    decoder = Mp3Decoder(
        rate_hz=rate_hz,
        channel_count=channel_count,
        frame_count=max(0, packet_count * frames_per_packet - skipped_frames),
        format_name="mp3",
        skipped_frames=skipped_frames,
        data_offset=first_packet.pos or 0,
    )
    return Mp3Scan(decoder=decoder, packet_count=packet_count, frames_per_packet=frames_per_packet)


@contextmanager
def _open_container(path: Path, format_name: str) -> Iterator[InputContainer]:
    # FFmpeg gets a file object, so that it never interprets a file's name as a URL.
    with (
        path.open("rb") as file,
        av.open(file, "r", format=format_name) as container,
    ):
        # The decoder must not drop the encoder's delay, since frames are addressed by packet.
        for stream in container.streams.audio:
            stream.codec_context.flags2 |= av.codec.context.Flags2.skip_manual
        yield container


def _has_data(packet: av.Packet) -> bool:
    return packet.size > 0


def _decode_packet(packet: av.Packet) -> av.AudioFrame | None:
    """Return None for a corrupt packet. Any other FLAC or MP3 packet has exactly one frame."""
    with suppress(av.FFmpegError):
        for frame in packet.decode():
            if isinstance(frame, av.AudioFrame):
                return frame
    return None


def _is_complete_mp3_packet(packet: av.Packet) -> bool:
    """Use a new parser, which returns a packet only when it has received all of its bytes."""
    return bool(av.CodecContext.create("mp3", "r").parse(bytes(packet)))


def convert_frame(frame: av.AudioFrame) -> Array:
    """Return float32 samples of shape (frame_count, channel_count), with a full scale of 1."""
    samples = frame.to_ndarray()
    samples = samples.T if frame.format.is_planar else samples.reshape(frame.samples, -1)
    if samples.dtype.kind == "f":
        return samples.astype(np.float32, copy=False)
    scaled = samples.astype(np.float32) / np.float32(2 ** (frame.format.bits - 1))
    return scaled - 1 if samples.dtype.kind == "u" else scaled


def _regroup_frames(chunks: Iterable[Array], block_frames: int, max_frames: int) -> Iterator[Array]:
    """Yield the first `max_frames` frames of `chunks` in blocks of `block_frames`."""
    pending: list[Array] = []
    pending_frames = 0
    for chunk in chunks:
        pending.append(chunk[:max_frames])
        pending_frames += len(pending[-1])
        max_frames -= len(pending[-1])
        while pending_frames >= block_frames:
            frames = pending[0] if len(pending) == 1 else np.concatenate(pending)
            yield frames[:block_frames]
            pending, pending_frames = [frames[block_frames:]], pending_frames - block_frames
        if not max_frames:
            break
    if pending_frames:
        yield np.concatenate(pending)
