"""Tests of evaluating tags."""

import pytest

from arud.tagging.files import compute_map_at_3


def test_map_at_3_scores_reciprocal_rank_within_top_three():
    results = [("a", list(predictions)) for predictions in ("Abc", "bac", "bca", "bcda", "")]
    assert compute_map_at_3(results) == pytest.approx((1 + 1 / 2 + 1 / 3) / 5)
