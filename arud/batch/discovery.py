"""Finds and opens the recordings under the paths given to `arud detect`."""

import os
from collections.abc import Callable
from pathlib import Path

from arud.audio.discovery import find_audio_files
from arud.audio.metadata import fill_missing_metadata
from arud.audio.reader import open_audio
from arud.batch.overlaps import find_overlapping_series
from arud.batch.recordings import Fingerprint, Recording
from arud.errors import ArudError


def find_recordings(
    roots: list[Path],
    channel: int | None,
    output_directory: Path | None,
    on_error: Callable[[str], object],
) -> list[Recording]:
    """Return one recording for each distinct audio file, with no deployment.

    Args:
        roots: Files, and directories to search.
        channel: The channel to analyse; the first is 1. None selects each file's live channel.
        output_directory: Clips that an earlier run wrote here are skipped.
        on_error: Receives a message for each path that cannot be read, and for each series of
            files whose sample rate is wrong.
    """
    real_paths = set()
    audio_files = []
    for root in roots:
        try:
            paths = list(find_audio_files([root]))
        except ArudError as error:
            on_error(str(error))
            continue
        for path in paths:
            real_path = os.path.realpath(path)
            if real_path in real_paths:
                continue
            if output_directory and _is_output_clip(Path(real_path), output_directory, root):
                continue
            real_paths.add(real_path)
            try:
                audio_files.append(open_audio(path, channel))
            except ArudError as error:
                on_error(str(error))

    all_metadata = fill_missing_metadata([audio.metadata for audio in audio_files])
    recordings = [
        Recording(audio=audio, stated_metadata=metadata, fingerprint=Fingerprint(audio))
        for audio, metadata in zip(audio_files, all_metadata, strict=True)
    ]
    rejected_paths: set[Path] = set()
    for series in find_overlapping_series(recordings):
        on_error(series.describe_cause())
        rejected_paths.update(recording.audio.path for recording in series.recordings)
    return [recording for recording in recordings if recording.audio.path not in rejected_paths]


def _is_output_clip(path: Path, output_directory: Path, root: Path) -> bool:
    """Return whether `path` is a clip in the output that `root` does not name explicitly."""
    return (
        path.parent.name.endswith("_clips")
        and output_directory.resolve() in path.parents
        and root.resolve() not in (path, path.parent)
    )
