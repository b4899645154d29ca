"""Writes clips for review in the hub, selected and screened for speech as a unit's are.

Each recording is analysed alone, so only the hub can tell which taxa are rare. Therefore every
taxon in a recording gets its best clips.
"""

import math
import random
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from arud.audio.clip_encoding import encode_clip
from arud.audio.reader import AudioFile
from arud.audio.ring_buffer import RingBuffer
from arud.batch.recordings import Recording
from arud.domain.clips import (
    BEST_CLIPS_PER_NIGHT,
    CLIP_DURATION_S,
    SAMPLED_CLIPS_PER_HOUR,
    draw_stratified_sample,
    rank_by_taxon,
)
from arud.domain.detections import Call
from arud.domain.time import HOUR_S
from arud.errors import ArudError
from arud.fileio import replace_atomically
from arud.formats.results.records import ScreenedClip
from arud.tagging.speech_screen import MAX_READ_MARGIN_S, SpeechScreen
from arud.tagging.tagger import Tagger

_MAX_BEST_PER_TAXON = 9  # in one recording
_MAX_ATTEMPTS_PER_TAXON = 16  # when one candidate after another contains speech


class ReviewClips(NamedTuple):
    """The result of `write_review_clips`."""

    clips: list[ScreenedClip]
    speech_calls: list[Call]  # selected, but withheld because of speech


class _ClipExtractor:
    """Screens and writes each call's clip at most once."""

    def __init__(
        self,
        audio: AudioFile,
        calls: list[Call],
        offsets_s: list[float],
        tagger: Tagger,
        directory: Path,
    ) -> None:
        self._audio = audio
        self._calls = calls
        self._offsets_s = offsets_s
        self._tagger = tagger
        self._directory = directory
        self._paths_by_index: dict[int, Path | None] = {}
        self.speech_calls: list[Call] = []

    def extract_clip(self, index: int) -> Path | None:
        """Return the path of a call's clip; None if it contains speech or cannot be read."""
        if index not in self._paths_by_index:
            self._paths_by_index[index] = self._write_clip(index)
        return self._paths_by_index[index]

    def _write_clip(self, index: int) -> Path | None:
        call = self._calls[index]
        offset_s = self._offsets_s[index]
        try:
            flac = _encode_screened_clip(self._audio, offset_s, self._tagger)
        except ArudError:  # the analysis reports a damaged file
            return None
        if flac is None:
            self.speech_calls.append(call)
            return None
        self._directory.mkdir(parents=True, exist_ok=True)
        path = self._directory / f"{round(1000 * offset_s)}-{call.band}.flac"
        with replace_atomically(path) as temporary_path:
            temporary_path.write_bytes(flac)
        return path


def write_review_clips(
    recording: Recording, calls: list[Call], offsets_s: list[float], tagger: Tagger, directory: Path
) -> ReviewClips:
    """Write the best clips of each taxon, and a reproducible random sample of all calls.

    Args:
        recording: The recording.
        calls: Its counted calls, in its timebase.
        offsets_s: The offset of each call in the file.
        tagger: Detects speech.
        directory: Receives the FLAC files.
    """
    extractor = _ClipExtractor(recording.audio, calls, offsets_s, tagger, directory)
    hours = recording.audio.duration_s / HOUR_S
    # In proportion to the duration, since a night often consists of many short files.
    best_count = min(_MAX_BEST_PER_TAXON, math.ceil(BEST_CLIPS_PER_NIGHT * hours))
    best_indices: set[int] = set()
    for ranked_indices in rank_by_taxon(calls):
        candidates = filter(extractor.extract_clip, ranked_indices[:_MAX_ATTEMPTS_PER_TAXON])
        best_indices.update(islice(candidates, best_count))
    generator = random.Random(recording.fingerprint.content_id)
    weights = draw_stratified_sample(calls, SAMPLED_CLIPS_PER_HOUR * hours, generator.random)

    clips = []
    for index in sorted({*best_indices, *weights}):
        if path := extractor.extract_clip(index):
            clip = ScreenedClip(
                call=calls[index],
                weight=weights.get(index, 0),
                path=path,
                reason="best" if index in best_indices else "sample",
            )
            clips.append(clip)
    return ReviewClips(clips=clips, speech_calls=extractor.speech_calls)


def _encode_screened_clip(audio: AudioFile, offset_s: float, tagger: Tagger) -> bytes | None:
    """Return the FLAC clip centred on `offset_s`; None if there is speech in or near it."""
    margin_s = CLIP_DURATION_S / 2 + MAX_READ_MARGIN_S
    read_start_s = max(0, offset_s - margin_s)
    samples = next(audio.read_blocks(offset_s + margin_s - read_start_s, read_start_s), None)
    if samples is None:
        raise ArudError(f"{audio.path} ends before the call at {offset_s:.3f} s")
    buffer = RingBuffer(len(samples))
    buffer.write(samples)
    start_index = round((offset_s - read_start_s - CLIP_DURATION_S / 2) * audio.rate_hz)
    end_index = start_index + CLIP_DURATION_S * audio.rate_hz
    if SpeechScreen(tagger, buffer, audio.rate_hz).has_speech(start_index, end_index):
        return None
    return encode_clip(buffer.read_padded(start_index, end_index), audio.rate_hz)
