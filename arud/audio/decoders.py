"""The decoder interface, and the decoders for files whose length is known.

Uncompressed WAV data is read directly, and all other intact files are decoded by libsndfile.
`arud.audio.recovery` has the decoder for compressed files whose header is wrong.
"""

import io
import os
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol

import numpy as np
import soundfile

from arud.arrays import Array, Samples
from arud.native_stderr import filter_native_stderr

# libmpg123 prints notes about tags, indexes and seeks. The reader itself reports lost audio.
_MPG123_MESSAGE = rb"\[.*libmpg123|Note: |Warning: |Frankenstein"


class DecodeError(Exception):
    """The audio data is corrupt. The message is the decoding library's."""


class Decoder(Protocol):
    """Describes the audio in one file, and decodes it. It holds no open file, so it pickles."""

    @property
    def rate_hz(self) -> int:
        """The sample rate."""

    @property
    def channel_count(self) -> int:
        """The number of channels."""

    @property
    def frame_count(self) -> int:
        """The number of samples in each channel."""

    def read_blocks(self, path: Path, start_frame: int, block_frames: int) -> Iterator[Array]:
        """Yield int16 or float32 arrays of shape (block_frames, channel_count).

        The last block may be shorter.

        Raises:
            DecodeError: At corrupt data, after yielding the blocks before it.
        """


def to_float_samples(block: Array) -> Samples:
    """Return a float32 copy of a decoder's samples, with a full scale of 1."""
    samples = block.astype(np.float32)
    if block.dtype == np.int16:
        samples *= 2**-15
    return samples


@dataclass(frozen=True, kw_only=True)
class PcmDecoder:
    """Reads uncompressed samples from a byte offset, ignoring the length in the file's header."""

    rate_hz: int
    channel_count: int
    frame_count: int
    data_offset: int
    frame_bytes: int
    subtype: str  # libsndfile's name for the sample format

    def read_blocks(self, path: Path, start_frame: int, block_frames: int) -> Iterator[Array]:
        """See `Decoder.read_blocks`."""
        with path.open("rb") as file:
            file.seek(self.data_offset + start_frame * self.frame_bytes)
            for position in range(start_frame, self.frame_count, block_frames):
                data = file.read(min(block_frames, self.frame_count - position) * self.frame_bytes)
                if len(data) < self.frame_bytes:
                    return
                yield self._convert_samples(data)

    def _convert_samples(self, data: bytes) -> Array:
        if self.subtype == "PCM_16":
            frame_count = len(data) // self.frame_bytes
            samples = np.frombuffer(data, "<i2", frame_count * self.channel_count)
            return samples.reshape(frame_count, self.channel_count)
        block, _ = soundfile.read(
            io.BytesIO(data),
            dtype="float32",
            always_2d=True,
            format="RAW",
            samplerate=self.rate_hz,
            channels=self.channel_count,
            subtype=self.subtype,
        )
        return block


@dataclass(frozen=True, kw_only=True)
class SndfileDecoder:
    """Decodes a file with libsndfile, which never reads past the length in the header."""

    rate_hz: int
    channel_count: int
    frame_count: int

    @classmethod
    def from_path(cls, path: Path) -> SndfileDecoder:
        """Read the header with libsndfile. Raise LibsndfileError if it rejects the file."""
        with SequentialSoundFile(path) as file:
            return cls(
                rate_hz=file.samplerate, channel_count=file.channels, frame_count=file.frames
            )

    def read_blocks(self, path: Path, start_frame: int, block_frames: int) -> Iterator[Array]:
        """See `Decoder.read_blocks`."""
        if start_frame >= self.frame_count:
            return
        try:
            with SequentialSoundFile(path) as file:
                position, seek_frame = start_frame, start_frame
                while position < self.frame_count:
                    frame_count = min(block_frames, self.frame_count - position)
                    block = file.read_block(frame_count, seek_frame)
                    if not len(block):
                        return
                    position, seek_frame = position + len(block), 0
                    yield block
        except soundfile.LibsndfileError as error:
            raise DecodeError(error.error_string.strip(".")) from None


class SequentialSoundFile(soundfile.SoundFile):
    """A SoundFile that seeks only on request, and whose MP3 decoder prints nothing."""

    def __init__(self, source: Path | BinaryIO | int) -> None:
        """Open a path, a file object or a file descriptor. Only a path is closed by `close`."""
        file: Path | BinaryIO | int | bytes = source
        if isinstance(source, Path) and os.name == "posix":
            file = os.fsencode(source)  # soundfile cannot encode a name that is not UTF-8
        with filter_native_stderr(_MPG123_MESSAGE):
            super().__init__(file, closefd=False)

    def read_block(self, frame_count: int, seek_frame: int = 0) -> Array:
        """Read an array of shape (frame_count, channels), after seeking if `seek_frame` is set."""
        # NumPy converts 16-bit samples to floats several times faster than libsndfile.
        dtype = "int16" if self.subtype == "PCM_16" else "float32"
        is_mp3 = self.subtype.startswith("MPEG")
        with filter_native_stderr(_MPG123_MESSAGE) if is_mp3 else nullcontext():
            if seek_frame:
                self.seek(seek_frame)
            return self.read(frame_count, dtype, always_2d=True)

    def seekable(self) -> bool:
        """Stop soundfile from seeking after each read, which is slow in FLAC and clicks in MP3."""
        return False
