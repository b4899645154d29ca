"""The checks that `arud check` runs on a unit before it is left unattended.

Each check takes the `Config` and returns a description of what it found. If something is wrong, it
raises an `ArudError` that gives the likely cause and the remedy.
"""

from arud.errors import ArudError


class CheckWarningError(ArudError):
    """The unit will work, but its owner should know about this."""
