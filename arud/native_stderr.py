"""Filters the diagnostics that native libraries write directly to file descriptor 2."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from tempfile import TemporaryFile
from typing import IO

_STDERR_FD = 2
_lock = threading.RLock()


@contextmanager
def filter_native_stderr(prefix_pattern: bytes) -> Iterator[None]:
    """Drop the lines of standard error that start with the regular expression `prefix_pattern`.

    All other output is buffered, and is written when the block ends.
    """
    with _lock, ExitStack() as cleanup:
        # Without a standard error or a temporary directory, the block runs unfiltered.
        with suppress(OSError):
            original_fd = os.dup(_STDERR_FD)
            cleanup.callback(os.close, original_fd)
            buffer = cleanup.enter_context(TemporaryFile(buffering=0))
            cleanup.callback(_restore_stderr, original_fd, buffer, prefix_pattern)
            os.dup2(buffer.fileno(), _STDERR_FD)
        yield


def _restore_stderr(original_fd: int, buffer: IO[bytes], prefix_pattern: bytes) -> None:
    os.dup2(original_fd, _STDERR_FD)
    buffer.seek(0)
    remaining_output = re.sub(rb"(?m)^(?:%s).*\n?" % prefix_pattern, b"", buffer.read())
    if remaining_output:
        os.write(_STDERR_FD, remaining_output)
