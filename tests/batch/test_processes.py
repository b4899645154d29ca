"""Generators that run ahead in a subprocess."""

import multiprocessing
from functools import partial

import numpy as np
import pytest

from arud.batch.processes import prefetch_in_subprocess
from arud.errors import ArudError
from tests.support.services import wait_until

MAX_ITEM_BYTES = 100


def generate_arrays(item_count, error=None):
    for index in range(item_count):
        yield [np.full((2, 3), index, np.float32), np.array([index / 3])]
    if error:
        raise error
    return "finished"


def test_yields_every_item_and_returns_the_result():
    generator = prefetch_in_subprocess(partial(generate_arrays, 10), MAX_ITEM_BYTES)
    items = [next(generator) for _ in range(10)]
    with pytest.raises(StopIteration, match="finished"):
        next(generator)
    for item, expected_item in zip(items, generate_arrays(10), strict=False):
        for array, expected in zip(item, expected_item, strict=True):
            np.testing.assert_array_equal(array, expected, strict=True)


def test_raises_an_error_after_the_items_that_precede_it():
    create_generator = partial(generate_arrays, 1, ArudError("damaged"))
    generator = prefetch_in_subprocess(create_generator, MAX_ITEM_BYTES)
    next(generator)
    with pytest.raises(ArudError, match="damaged"):
        next(generator)


def test_reports_a_killed_process():
    existing = set(multiprocessing.active_children())
    generator = prefetch_in_subprocess(partial(generate_arrays, 1000), MAX_ITEM_BYTES)
    next(generator)
    [process] = set(multiprocessing.active_children()) - existing
    process.kill()
    with pytest.raises(ChildProcessError, match="a worker was killed"):
        list(generator)


def test_closing_the_generator_stops_the_process():
    existing = set(multiprocessing.active_children())
    generator = prefetch_in_subprocess(partial(generate_arrays, 1000), MAX_ITEM_BYTES)
    next(generator)
    [process] = set(multiprocessing.active_children()) - existing
    generator.close()
    wait_until(lambda: not process.is_alive())
