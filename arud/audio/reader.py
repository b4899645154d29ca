"""Reads one channel of an audio file, in blocks."""

import errno
import stat
from bisect import bisect_right
from collections.abc import Generator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from pathlib import Path

import numpy as np
import soundfile
import soxr

from arud.arrays import Samples
from arud.audio.audiomoth import TriggerGap, find_trigger_gaps, is_triggered_recording
from arud.audio.channels import find_live_channel
from arud.audio.containers import HEADER_ONLY_MESSAGE, Container, probe_container
from arud.audio.decoders import DecodeError, PcmDecoder, to_float_samples
from arud.audio.metadata import RecordingMetadata, read_metadata
from arud.errors import ArudError

SUPPORTED_RATES_HZ = range(8000, 768_001)
_MIN_MISSING_S = 0.5  # less is a codec's padding, or a header that includes its own size
_UNKNOWN_FRAME_COUNT = 2**62  # libsndfile reports at least this when it cannot tell the length
_SNDFILE_BAD_FILE = 7  # libsndfile also gives this error code for what its MP3 decoder rejects
_OS_ERROR_MESSAGES = {
    errno.ENOENT: "no such file",
    errno.ELOOP: "is a link that leads back to itself",
}


@dataclass(frozen=True)
class AudioFile:
    """One channel of an audio file. Create it with `open_audio`.

    Offsets and durations refer to the audio that the file really contains, as an editor shows it.
    """

    path: Path
    rate_hz: int
    sample_count: int
    channel: int  # the first channel is 1
    container: Container = field(repr=False, compare=False)
    is_first_channel_skipped: bool = False  # no channel was requested, and it has no microphone

    @property
    def duration_s(self) -> float:
        """The length of the audio."""
        return self.sample_count / self.rate_hz

    @property
    def is_raw_pcm(self) -> bool:
        """Whether the samples are read directly, which costs much less than decoding."""
        return isinstance(self.container.decoder, PcmDecoder)

    @property
    def length_warning(self) -> str | None:
        """A warning if the file is readable to its end, but is shorter than its header states."""
        stated_s = self.container.stated_frames / self.rate_hz
        if self.container.defect or stated_s - self.duration_s < _MIN_MISSING_S:
            return None
        return (
            f"{self.path}: holds {self.duration_s:.0f} s, though its header says {stated_s:.0f} s"
        )

    @property
    def channel_warning(self) -> str | None:
        """A message, without the path, if the microphone was found on a later channel."""
        if not self.is_first_channel_skipped:
            return None
        return f"channel 1 has no microphone, so channel {self.channel} is analysed"

    @cached_property
    def metadata(self) -> RecordingMetadata:
        """The start time, position and recorder, from the file's header and path."""
        return read_metadata(self.path, self.container.chunks)

    @cached_property
    def gaps(self) -> tuple[TriggerGap, ...]:
        """The intervals that a triggered recorder omitted. The first access may read the file."""
        if not is_triggered_recording(self.path, self.container.chunks):
            return ()
        return find_trigger_gaps(self.read_blocks(), self.rate_hz)

    @cached_property
    def _cumulative_gap_s(self) -> list[float]:
        return [0.0, *accumulate(gap.duration_s for gap in self.gaps)]

    def get_elapsed_s(self, offset_s: float) -> float:
        """Return the real time from the start of the file to `offset_s`, including `gaps`."""
        gap_count = bisect_right(self.gaps, offset_s, key=lambda gap: gap.offset_s)
        return offset_s + self._cumulative_gap_s[gap_count]

    def read_blocks(self, block_s: float = 4, start_s: float = 0) -> Generator[Samples]:
        """Yield the samples from `start_s` to the end, in blocks of `block_s`.

        Raises:
            ArudError: If the audio is truncated or corrupt, after yielding all that precedes that.
        """
        block_frames = round(block_s * self.rate_hz)
        position = round(start_s * self.rate_hz)
        defect = self.container.defect
        try:
            for block in self.container.decoder.read_blocks(self.path, position, block_frames):
                position += len(block)
                yield to_float_samples(block[:, self.channel - 1])
        except DecodeError as error:
            defect = f"it is damaged ({error})"
        except OSError as error:
            defect = error.strerror
        if not defect and self.sample_count - position > _MIN_MISSING_S * self.rate_hz:
            defect = f"it should last {self.duration_s:.0f} s"
        if defect:
            raise ArudError(f"{self.path}: breaks off part-way: {defect}.")


def open_audio(path: Path, channel: int | None = 1) -> AudioFile:
    """Read the header of an audio file. The file is not kept open.

    If `channel` is None, the first channel that has a microphone is selected.

    Raises:
        ArudError: If the file cannot be read as audio, or does not have `channel`.
    """
    try:
        container = probe_container(path, _get_file_size(path))
    except soundfile.LibsndfileError as error:
        cause = "Format not recognised." if error.code == _SNDFILE_BAD_FILE else error.error_string
        raise ArudError(f"{path}: cannot be read as audio: {cause}") from None
    except OSError as error:
        raise ArudError(f"{path}: {_describe_os_error(path, error)}") from None

    decoder = container.decoder
    if decoder.frame_count >= _UNKNOWN_FRAME_COUNT:
        raise ArudError(f"{path}: {HEADER_ONLY_MESSAGE}")
    if decoder.rate_hz not in SUPPORTED_RATES_HZ:
        raise ArudError(f"{path}: its rate of {decoder.rate_hz} Hz is not within 8 to 768 kHz")
    if channel is None:
        channel = find_live_channel(path, decoder)
        return AudioFile(
            path, decoder.rate_hz, decoder.frame_count, channel, container, channel != 1
        )
    if not 1 <= channel <= decoder.channel_count:
        raise ArudError(f"{path}: has {decoder.channel_count} channel(s), so no channel {channel}")
    return AudioFile(path, decoder.rate_hz, decoder.frame_count, channel, container)


def read_audio(
    path: Path, rate_hz: int, start_s: float = 0, duration_s: float = 60, channel: int = 1
) -> Samples:
    """Read up to `duration_s` of a file from `start_s`, resampled to `rate_hz`."""
    audio = open_audio(path, channel)
    samples = next(audio.read_blocks(duration_s, start_s), np.zeros(0, np.float32))
    return soxr.resample(np.nan_to_num(samples, posinf=0, neginf=0), audio.rate_hz, rate_hz)


def _get_file_size(path: Path) -> int:
    """Return the size of a regular, non-empty file, or raise ArudError."""
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):  # `find_audio_files` yields a directory that it cannot list
        raise ArudError(f"{path}: cannot be searched")
    if not stat.S_ISREG(status.st_mode):
        raise ArudError(f"{path}: is a pipe or a device, not a file")
    if not status.st_size:
        raise ArudError(f"{path}: is empty, without even a header")
    return status.st_size


def _describe_os_error(path: Path, error: OSError) -> str | None:
    if error.errno == errno.ENOENT and path.is_symlink():
        return f"is a link to {path.readlink()}, which is not there"
    return _OS_ERROR_MESSAGES.get(error.errno or 0) or error.strerror
