"""Loads a user's annotated recordings and labelled clips from their directories."""

import re
from dataclasses import replace
from pathlib import Path

from arud.audio.discovery import find_audio_files
from arud.audio.reader import AudioFile, open_audio, read_audio
from arud.datasets.annotation_matching import match_annotations
from arud.datasets.separation import find_salient_times_s
from arud.datasets.sources import DEFAULT_SEARCH_HZ, AnnotatedRecording, LabelledClip, Sources
from arud.domain.detections import Annotation
from arud.errors import ArudError
from arud.formats.annotations import Selection
from arud.formats.labels import NOISE_DIRECTORY_NAMES, parse_taxon_label
from arud.synthesis.signals import RATE_HZ

MAX_CLIP_S = 5

_CALL_DIRECTORY_NAMES = {"call", "calls", "positive", "positives"}
# A selection between these durations is a detector's window, with the call anywhere in it.
_MIN_WINDOW_S = 1.05
_MAX_WINDOW_S = 30
_WINDOW_SEARCH_RADIUS_HZ = 1500
_END_TOLERANCE_S = 0.5  # a call's centre may be this far beyond the end of its recording


def load_user_data(roots: list[Path]) -> Sources:
    """Return the labelled audio in `roots`, which are files or directories.

    A file is labelled by an annotation table, or else by a parent directory named such as `calls`
    or `noise`.

    Raises:
        ArudError: If a file has no labels, or its labels are ambiguous or out of range.
    """
    sources = Sources()
    for root in roots:
        paths = _find_distinct_audio(root)
        if root.is_dir():
            base_directory, table_pattern = root, "**/*"
        else:
            base_directory, table_pattern = root.parent, "*"
        rows_by_path = match_annotations(paths, base_directory.glob(table_pattern))
        for path in paths:
            subdirectories = path.relative_to(base_directory).parts[:-1]
            directory_names = (base_directory.resolve().name, *subdirectories)
            if path in rows_by_path:
                sensor = _infer_sensor(path, directory_names)
                sources.recordings.extend(_build_recordings(path, rows_by_path[path], sensor))
            else:
                sources.extend(_label_by_directory(open_audio(path), directory_names))
    return sources


def load_false_alarms(roots: list[Path]) -> Sources:
    """Return the audio in `roots`, of any length, as recordings that contain no calls."""
    recordings = [
        AnnotatedRecording(open_audio(path), group="own") for path in find_audio_files(roots)
    ]
    return Sources(backgrounds=recordings, recordings=recordings)


def _find_distinct_audio(root: Path) -> list[Path]:
    """Return the audio files in `root`. A WAV file and its FLAC copy are one recording."""
    path_by_key = {}
    for path in find_audio_files([root]):
        is_lossless = path.suffix.lower() in (".wav", ".flac")
        key = path.with_suffix("") if is_lossless else path
        path_by_key[key] = path
    return list(path_by_key.values())


def _build_recordings(path: Path, rows: list[Selection], sensor: str) -> list[AnnotatedRecording]:
    """Return a recording for each channel that has rows, or for channel 1 if there are none."""
    recordings = []
    for channel in sorted({row.channel for row in rows}) or [1]:
        audio = open_audio(path, channel)
        calls = tuple(
            _locate_call(row.call, row.duration_s, audio)
            for row in rows
            if row.call and row.channel == channel
        )
        recordings.append(AnnotatedRecording(audio=audio, calls=calls, group=sensor))
    return recordings


def _locate_call(call: Annotation, selection_s: float, audio: AudioFile) -> Annotation:
    """Return `call`, moved to the most salient time if its selection is a detector's window."""
    if not _MIN_WINDOW_S < selection_s <= _MAX_WINDOW_S:
        _check_within_audio(call.time_s - _END_TOLERANCE_S, call, audio)
        return call

    start_s = max(0, call.time_s - selection_s / 2)
    _check_within_audio(start_s, call, audio)
    samples = read_audio(audio.path, RATE_HZ, start_s, selection_s, audio.channel)
    search_hz = DEFAULT_SEARCH_HZ
    if call.freq_hz and call.freq_hz < DEFAULT_SEARCH_HZ[1]:
        search_hz = (
            call.freq_hz - _WINDOW_SEARCH_RADIUS_HZ,
            call.freq_hz + _WINDOW_SEARCH_RADIUS_HZ,
        )
    salient_times_s = find_salient_times_s(samples, search_hz, max_count=1)
    if not salient_times_s:
        return call
    return replace(call, time_s=start_s + salient_times_s[0])


def _check_within_audio(start_s: float, call: Annotation, audio: AudioFile) -> None:
    if start_s >= audio.duration_s:
        raise ArudError(
            f"{audio.path}: is {audio.duration_s:.1f} s long, but has a call annotated at "
            f'{call.time_s:.1f} s. A table over several files needs "File Offset (s)"'
        )


def _label_by_directory(audio: AudioFile, directory_names: tuple[str, ...]) -> Sources:
    """Label `audio` by the innermost of `directory_names` that means calls or noise."""
    path = audio.path
    is_clip = audio.duration_s <= MAX_CLIP_S
    for depth in reversed(range(len(directory_names))):
        name = re.sub("[_-]", " ", directory_names[depth].lower())
        sensor = _infer_sensor(path, directory_names[:depth])
        if name in NOISE_DIRECTORY_NAMES:
            sources = Sources(recordings=[AnnotatedRecording(audio=audio, group=sensor)])
            if is_clip:
                sources.clips.append(LabelledClip(path, is_call=False, event_s=None, group=sensor))
            return sources
        if name in _CALL_DIRECTORY_NAMES:
            if not is_clip:
                raise ArudError(f"{path}: a clip is at most {MAX_CLIP_S} s; annotate this one")
            taxa = [
                parse_taxon_label(subdirectory)
                for subdirectory in directory_names[depth + 1 :][-2:]
            ]
            clip = LabelledClip(
                path,
                is_call=True,
                event_s=None,
                group=sensor,
                label=directory_names[-1],
                taxon="/".join(taxon for taxon in taxa if taxon),
            )
            return Sources(clips=[clip])
    raise ArudError(
        f"{path}: has no annotations. Put {path.stem}.txt or {path.stem}.csv beside it, "
        "or move it into a directory named calls or noise"
    )


def _infer_sensor(path: Path, directory_names: tuple[str, ...]) -> str:
    """Return `unitNN` from the file name, else the top subdirectory, else the name before `_`."""
    match = re.search(r"unit\d+", path.stem, re.IGNORECASE)
    if match:
        return match[0].lower()
    if len(directory_names) > 1:
        return directory_names[1]
    return path.stem.split("_")[0]
