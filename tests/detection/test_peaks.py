"""Tests of streaming peak picking."""

import numpy as np
import pytest

from arud.detection.peaks import PeakPicker

RADIUS = 3


@pytest.mark.parametrize("seed", range(20))
def test_finds_first_of_each_local_maximum(seed):
    rng = np.random.default_rng(seed)
    scores = rng.integers(-5, 5, (200, 2)).astype(np.float32)
    padded = np.pad(scores, [(RADIUS, RADIUS), (0, 0)], constant_values=-np.inf)
    expected = []
    for row, column in np.ndindex(scores.shape):
        neighbourhood = padded[row : row + 2 * RADIUS + 1, column]
        if scores[row, column] >= 0 and neighbourhood.argmax() == RADIUS:
            expected.append((row, column, scores[row, column]))

    picker = PeakPicker(column_count=2, radius=RADIUS, min_score=0)
    blocks = np.split(padded[RADIUS:], np.sort(rng.integers(0, 200, 12)))
    peaks = [peak for block in blocks for peak in picker.push(block)]
    assert [(peak.row, peak.column, peak.score) for peak in peaks] == expected
    assert all(abs(peak.position - peak.row) < RADIUS for peak in peaks)
