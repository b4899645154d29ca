"""A continuous recording as FLAC files under a quota. The oldest files are deleted first."""

from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from arud.audio.source import AudioBlock
from arud.domain.time import to_datetime
from arud.errors import ArudError
from arud.unit.clips.storage import format_audio_path
from arud.unit.journal.rows import ClockTrust, RecordStamp

FILE_DURATION_S = 600
_BOOT_PREFIX_LENGTH = 8


class _ClosedFile(NamedTuple):
    path: str  # much smaller in memory than a `Path`
    size_bytes: int


class AudioArchive:
    """Writes audio blocks to files of `FILE_DURATION_S` in `directory`."""

    def __init__(self, directory: Path, unit: str) -> None:
        self._directory = directory
        self._unit = unit
        self._open_file: soundfile.SoundFile | None = None
        self._closed_files: deque[_ClosedFile] = deque()  # oldest first
        self._total_bytes = 0
        paths = [str(path) for path in directory.glob("*/*.*")]
        for path in sorted(paths, key=lambda path: (Path(path).stat().st_mtime, path)):
            self._add_closed_file(path)

    def write_block(self, block: AudioBlock, stamp: RecordStamp, quota_mb: float) -> None:
        """Append `block`, starting a new file if necessary. Raises `ArudError` on failure."""
        max_frames = FILE_DURATION_S * block.rate_hz
        if self._open_file is not None and self._open_file.frames >= max_frames:
            self.close_file(quota_mb)
        try:
            if self._open_file is None:
                self._open_file = self._create_file(block, stamp)
            self._open_file.write(np.nan_to_num(block.samples).clip(-1, 1))
        except (OSError, soundfile.LibsndfileError, AssertionError) as error:
            # soundfile reports a short write with `AssertionError`.
            self.close_file(quota_mb)
            raise ArudError(f"the archive could not be written: {error}") from None

    def close_file(self, quota_mb: float) -> None:
        """Close the open file, if there is one, and then delete files that exceed `quota_mb`."""
        file, self._open_file = self._open_file, None
        if file is None:
            return
        with suppress(soundfile.LibsndfileError):
            file.close()
        with suppress(OSError):
            self._add_closed_file(str(file.name))
        while self._total_bytes > quota_mb * 1e6:
            if not self.delete_oldest_file():
                return

    def delete_oldest_file(self) -> bool:
        """Delete the oldest closed file. Return False if there is none, or the deletion fails."""
        if not self._closed_files:
            return False
        path = Path(self._closed_files[0].path)
        try:
            path.unlink(missing_ok=True)
        except OSError:
            return False
        self._total_bytes -= self._closed_files.popleft().size_bytes
        with suppress(OSError):
            path.parent.rmdir()
        return True

    def _create_file(self, first_block: AudioBlock, stamp: RecordStamp) -> soundfile.SoundFile:
        start = to_datetime(first_block.end_s - first_block.duration_s + stamp.offset_s)
        name = format_audio_path(self._unit, start)
        if stamp.trust != ClockTrust.TRUSTED:
            name += f"_untrusted-{stamp.boot_id[:_BOOT_PREFIX_LENGTH]}"
        path = self._directory / f"{name}.flac"
        path.parent.mkdir(parents=True, exist_ok=True)
        return soundfile.SoundFile(
            path, mode="x", samplerate=first_block.rate_hz, channels=1, subtype="PCM_16"
        )

    def _add_closed_file(self, path: str) -> None:
        size_bytes = Path(path).stat().st_size
        self._closed_files.append(_ClosedFile(path=path, size_bytes=size_bytes))
        self._total_bytes += size_bytes
