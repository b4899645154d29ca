"""Records clips around calls, and the archive, while the disk has space."""

import math
import shutil
from contextlib import suppress
from dataclasses import dataclass

from arud.arrays import Samples
from arud.audio.clip_encoding import encode_clip
from arud.audio.ring_buffer import RingBuffer
from arud.audio.source import BLOCK_DURATION_S, AudioBlock
from arud.domain.clips import CLIP_DURATION_S, NoClipReason
from arud.domain.detections import Call
from arud.domain.time import get_night, to_datetime
from arud.errors import ArudError
from arud.formats.guano import build_clip_metadata, encode_guano_wav, format_guano
from arud.tagging.speech_screen import MAX_READ_MARGIN_S, SpeechScreen, can_screen_speech
from arud.tagging.tagger import Tagger
from arud.unit.clips.archive import AudioArchive
from arud.unit.clips.selection import ClipSampler
from arud.unit.clips.storage import ClipStorage, RetentionPriority, format_clip_path
from arud.unit.config.settings import Config
from arud.unit.journal.rows import ClipReference, RecordStamp
from arud.unit.journal.state_directory import get_free_bytes

NO_SPEECH_SCREEN_MESSAGE = (
    "clips are refused, since no tagger can screen them for speech: run `arud tag --install`, "
    "or set clips.screen_speech: false"
)

# The smaller of these is left free for the journal and the operating system.
_MIN_FREE_BYTES = 200_000_000
_MIN_FREE_FRACTION = 0.2
# With `clips.keep: auto`, clips leave this much free once they take up as much themselves.
_AUTO_HEADROOM_MB = 1000
_BATCH_DELAY_S = 5  # clips are screened in batches, which costs less than one at a time
_BUFFER_S = CLIP_DURATION_S + 2 * MAX_READ_MARGIN_S + 2 * BLOCK_DURATION_S + _BATCH_DELAY_S


@dataclass(frozen=True)
class PendingClip:
    """A clip that is waiting for the audio after its call."""

    path: str  # relative to the state directory
    center_index: int  # in samples from the start of the stream
    guano_fields: dict[str, object]
    needs_speech_screen: bool


class ClipExtractor:
    """Buffers one uninterrupted stream, and encodes a clip around each scheduled call."""

    def __init__(self, rate_hz: int, tagger: Tagger | None) -> None:
        self._rate_hz = rate_hz
        self._half_length = CLIP_DURATION_S * rate_hz // 2
        self._buffer = RingBuffer(round(_BUFFER_S * rate_hz))
        self._pending_clips: list[PendingClip] = []
        self._speech_screen = None
        if tagger:
            self._speech_screen = SpeechScreen(tagger, self._buffer, rate_hz)

    @property
    def pending_paths(self) -> frozenset[str]:
        """The paths of the clips that are scheduled and not yet due."""
        return frozenset(clip.path for clip in self._pending_clips)

    def append_samples(self, samples: Samples) -> None:
        """Append mono samples to the buffer."""
        self._buffer.write(samples)

    def schedule_clip(self, call: Call, utc_s: float, stamp: RecordStamp, config: Config) -> str:
        """Schedule a clip for a call, timed from the stream's start, and return the clip's path."""
        if config.clips.keep is True:
            suffix = ".wav"
            call_offset_s = min(call.time_s, CLIP_DURATION_S / 2)  # a WAV clip is not padded
        else:
            suffix = ".flac"
            call_offset_s = CLIP_DURATION_S / 2
        provenance = stamp.provenance
        coordinates = (provenance.latitude, provenance.longitude)
        guano_fields = build_clip_metadata(
            call, call_offset_s, utc_s, provenance.model, coordinates
        )
        guano_fields |= {"Serial": config.unit, "ARUD|Clock": stamp.trust.clock_state}
        clip = PendingClip(
            path=format_clip_path(config.unit, to_datetime(utc_s), call.label, suffix),
            center_index=round(call.time_s * self._rate_hz),
            guano_fields=guano_fields,
            needs_speech_screen=config.clips.screen_speech,
        )
        self._pending_clips.append(clip)
        return clip.path

    def pop_due_clips(self, has_stream_ended: bool = False) -> list[PendingClip]:
        """Remove and return the clips whose surrounding audio has been buffered.

        The list is empty until the oldest has been complete for `_BATCH_DELAY_S`.
        """
        max_center_index = math.inf
        if not has_stream_ended:
            max_center_index = (
                self._buffer.end - self._half_length - MAX_READ_MARGIN_S * self._rate_hz
            )
        batch_deadline_index = max_center_index - _BATCH_DELAY_S * self._rate_hz
        clips = self._pending_clips
        if all(clip.center_index > batch_deadline_index for clip in clips):
            return []
        self._pending_clips = [clip for clip in clips if clip.center_index > max_center_index]
        return [clip for clip in clips if clip.center_index <= max_center_index]

    def extract_clip(self, clip: PendingClip) -> bytes | None:
        """Return the content of the clip's file, or None if there may be speech near the clip."""
        start = clip.center_index - self._half_length
        end = clip.center_index + self._half_length
        if clip.needs_speech_screen and self._is_speech_possible(start, end):
            return None
        if clip.path.endswith(".wav"):
            return encode_guano_wav(self._buffer.read(start, end), self._rate_hz, clip.guano_fields)
        samples = self._buffer.read_padded(start, end)
        return encode_clip(samples, self._rate_hz, format_guano(clip.guano_fields))

    def _is_speech_possible(self, start: int, end: int) -> bool:
        return self._speech_screen is None or self._speech_screen.has_speech(start, end)


class AudioRecorder:
    """Writes clips and the archive as `config` asks, and deletes audio to keep the disk usable.

    Attributes:
        config: The settings in force. The daemon replaces them when they change.
    """

    def __init__(self, config: Config, tagger: Tagger | None) -> None:
        self.config = config
        self.clip_storage = ClipStorage(config.state_dir)
        self._archive = AudioArchive(config.state_dir / "archive", config.unit)
        self._tagger = tagger if can_screen_speech(tagger) else None
        self._extractor: ClipExtractor | None = None
        self._sampler = ClipSampler(night=0)
        self._unwritten_clips: dict[str, NoClipReason] = {}
        self._has_disk_space = True
        self._has_deleted_early = False
        self._write_error: str | None = None

    @property
    def problem(self) -> str | None:
        """The text for the unit's status, if audio is not being kept as configured."""
        if self.config.needs_clips and self._is_speech_screen_missing():
            return NO_SPEECH_SCREEN_MESSAGE
        if not self._has_disk_space:
            are_clips_affected = self._get_no_clip_reason() == "no room"
            if are_clips_affected or self.config.archive.keep:
                return "the disk is nearly full, so no audio is kept"
        if self._write_error:
            return self._write_error
        if self._has_deleted_early:
            return "audio is deleted early, for lack of disk"
        return None

    def process_block(self, block: AudioBlock, stamp: RecordStamp) -> None:
        """Buffer `block`, write the clips that are due, and append it to the archive."""
        if self._extractor is None:
            self._extractor = ClipExtractor(block.rate_hz, self._tagger)
        self._extractor.append_samples(block.samples)
        self._write_due_clips()

        archive_config = self.config.archive
        if not archive_config.keep or not self._has_disk_space or self._write_error:
            self._archive.close_file(archive_config.quota_mb)
            return
        try:
            self._archive.write_block(block, stamp, archive_config.quota_mb)
        except ArudError as error:
            self._write_error = str(error)

    def schedule_clip(self, call: Call, monotonic_s: float, stamp: RecordStamp) -> ClipReference:
        """Schedule a clip, which is written later unless the audio around it contains speech.

        Args:
            call: Timed from the start of the stream.
            monotonic_s: The call's time on the monotonic clock.
        """
        no_clip_reason = self._get_no_clip_reason()
        if no_clip_reason:
            return ClipReference(no_clip_reason=no_clip_reason)

        utc_s = monotonic_s + stamp.offset_s
        night = get_night(utc_s, stamp.provenance.longitude)
        if night != self._sampler.night:
            self._sampler = ClipSampler(night)
        weight = 1.0
        if self.config.clips.keep is not True:
            weight = self._sampler.sample_call(call, monotonic_s)
        if not weight:
            return ClipReference(no_clip_reason="thinned")

        assert self._extractor is not None
        clip_path = self._extractor.schedule_clip(call, utc_s, stamp, self.config)
        self.clip_storage.pending_paths = self._extractor.pending_paths
        return ClipReference(path=clip_path, weight=weight)

    def pop_unwritten_clips(self) -> dict[str, NoClipReason]:
        """Remove and return, by path, the reasons why scheduled clips were not written."""
        unwritten_clips, self._unwritten_clips = self._unwritten_clips, {}
        return unwritten_clips

    def end_stream(self) -> None:
        """Write all scheduled clips and close the archive's file, at a break in the audio."""
        self._write_due_clips(has_stream_ended=True)
        self._archive.close_file(self.config.archive.quota_mb)
        self._extractor = None

    def delete_audio_file(self) -> bool:
        """Delete one file to free disk space, from the archive first. Return whether one was."""
        if self._archive.delete_oldest_file():
            self._has_deleted_early = True
            return True
        priority = self.clip_storage.evict_clip()
        if priority is None:
            return False
        # Evicting a common clip is routine, unless the user has asked for every clip.
        if priority != RetentionPriority.COMMON or self.config.clips.keep is True:
            self._has_deleted_early = True
        return True

    def run_maintenance(self) -> None:
        """Delete audio until the disk has enough free space, and retry writing after an error."""
        self._write_error = None
        with suppress(OSError):
            while True:
                usage = shutil.disk_usage(self.config.state_dir)
                if not usage.total:  # the file system does not report its size
                    return
                min_free_bytes = min(_MIN_FREE_BYTES, _MIN_FREE_FRACTION * usage.total)
                self._has_disk_space = usage.free > min_free_bytes
                if self._has_disk_space or not self.delete_audio_file():
                    return

    def enforce_clip_quota(self) -> None:
        """Evict clips that exceed the quota. Call it after selection has set their priorities."""
        if not self.config.clips.keep:
            return
        quota_mb = self.config.clips.quota_mb
        free_bytes = get_free_bytes(self.config.state_dir)
        if self.config.clips.keep == "auto" and free_bytes is not None:
            available_mb = self.clip_storage.size_mb + free_bytes / 1e6 - _AUTO_HEADROOM_MB
            quota_mb = min(quota_mb, max(_AUTO_HEADROOM_MB, available_mb))
        self.clip_storage.enforce_quota(quota_mb)

    def _is_speech_screen_missing(self) -> bool:
        return self.config.clips.screen_speech and self._tagger is None

    def _get_no_clip_reason(self) -> NoClipReason | None:
        """Return why no clip can be written at present, or None if one can."""
        if not self.config.clips.keep:
            return "off"
        if self._is_speech_screen_missing():
            return "no tagger"
        if not self._has_disk_space:
            return "no room"
        if self._write_error:
            return "failed"
        return None

    def _write_due_clips(self, has_stream_ended: bool = False) -> None:
        if self._extractor is None:
            return
        for clip in self._extractor.pop_due_clips(has_stream_ended):
            try:
                content = self._extractor.extract_clip(clip)
                if content is None:
                    self._unwritten_clips[clip.path] = "speech"
                else:
                    self.clip_storage.add_clip(clip.path, content)
            except OSError as error:
                self._unwritten_clips[clip.path] = "failed"
                self._write_error = f"a clip could not be written: {error.strerror}"
        self.clip_storage.pending_paths = self._extractor.pending_paths
