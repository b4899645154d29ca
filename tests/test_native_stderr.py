"""Filtering of what compiled libraries write to standard error."""

import os

import pytest

from arud.native_stderr import filter_native_stderr


def test_filters_only_matching_lines_within_the_block(capfd):
    with pytest.raises(KeyError), filter_native_stderr(b"INFO: "):
        os.write(2, b"INFO: created\nERROR: no memory\nINFO: done\n")
        raise KeyError
    os.write(2, b"INFO: later\n")
    assert capfd.readouterr().err == "ERROR: no memory\nINFO: later\n"
