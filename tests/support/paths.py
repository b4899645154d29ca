"""Directories of the checkout that tests read."""

from pathlib import Path

CHECKOUT_DIRECTORY = Path(__file__).parents[2]
SUPPORT_DIRECTORY = CHECKOUT_DIRECTORY / "tests/support"
RELEASED_DIRECTORY = CHECKOUT_DIRECTORY / "tests/released"
