"""Finds the audio files in directories, such as a recorder's SD card."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from arud.audio.containers import has_audio_signature
from arud.errors import ArudError

AUDIO_SUFFIXES = {
    *(".wav", ".wave", ".bwf", ".rf64", ".w64", ".flac", ".ogg", ".oga", ".opus", ".mp3"),
    *(".aif", ".aiff", ".aifc", ".au", ".caf"),
    *(".m4a", ".aac", ".3gp", ".amr", ".wma", ".webm", ".mka", ".wv"),
    *(".wac", ".w4v"),  # unsupported, but must be reported, not skipped
}
_NON_AUDIO_SUFFIXES = {".txt", ".csv", ".json", ".png", ".jpg", ".bak"}
_SYSTEM_DIRECTORIES = {"$recycle.bin", "system volume information", "lost+found", "__macosx"}


def find_audio_files(paths: Iterable[Path]) -> Iterator[Path]:
    """Yield the files in `paths`, and the audio files under its directories in sorted order.

    An inaccessible entry that may contain audio is yielded too, so that `open_audio` reports it.

    Raises:
        ArudError: If a directory in `paths` contains no audio file.
    """
    for path in paths:
        if not path.is_dir():
            yield path
            continue
        audio_paths = sorted(_walk_directory(path))
        if not audio_paths:
            raise ArudError(f"{path}: holds no audio files")
        yield from audio_paths


def _walk_directory(directory: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    resolved = directory.resolve()
    if resolved in ancestors:  # a symbolic link cycle
        return
    try:
        entries = list(os.scandir(directory))
    except OSError:
        yield directory
        return
    for entry in entries:
        # Hidden files include the "._name.wav" that macOS writes beside every file on an SD card.
        if entry.name.startswith(".") or entry.name.lower() in _SYSTEM_DIRECTORIES:
            continue
        path = directory / entry.name
        try:
            if entry.is_dir():
                yield from _walk_directory(path, (*ancestors, resolved))
            elif _is_audio_file(path):
                yield path
        except OSError:
            if not path.suffix or path.suffix.lower() in AUDIO_SUFFIXES:
                yield path


def _is_audio_file(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix in AUDIO_SUFFIXES:
        return True
    if suffix in _NON_AUDIO_SUFFIXES:
        return False
    # A recorder that loses power may leave its last file without a suffix.
    return path.stat().st_size > 0 and has_audio_signature(path)
