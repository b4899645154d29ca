"""The list of checks."""

from arud.cli.check import CHECK_NAMES
from arud.unit.diagnostics.runner import CHECKS


def test_command_offers_every_check():
    assert list(CHECKS) == CHECK_NAMES
