"""Atomic file writes: a file gets its final name only when it is complete."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO


@contextmanager
def replace_atomically(path: Path, durable: bool = False) -> Iterator[Path]:
    """Yield a hidden temporary path, which replaces `path` when the block ends.

    If the block raises, the temporary file is deleted and `path` is unchanged.

    Args:
        path: The file to create or replace.
        durable: Whether to fsync before renaming, so that the file is complete after a power cut.
    """
    temporary_path = path.with_name(f".{path.name}.part")
    try:
        temporary_path.unlink(missing_ok=True)
        yield temporary_path
        if durable:
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        with suppress(OSError):  # a read-only disk must not mask the original error
            temporary_path.unlink()


@contextmanager
def open_atomic_text(path: Path) -> Iterator[TextIO]:
    """Open a UTF-8 text file for writing, which replaces `path` when the block ends."""
    with (
        replace_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
    ):
        yield file
