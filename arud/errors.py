"""The exception that commands report without a traceback, and text that its messages share."""

import shlex
import sys


class ArudError(Exception):
    """An error that the user can correct. The message names the cause."""


def format_install_command(extra: str) -> str:
    """Return the shell command that adds an extra of arud to the running environment."""
    return f"{shlex.quote(sys.executable)} -m pip install 'arud[{extra}]'"
