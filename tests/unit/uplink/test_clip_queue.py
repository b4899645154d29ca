"""The upload queue's size limits and stored form."""

import json

import pytest

from arud.unit.clips.selection import SelectedClip
from arud.unit.journal.rows import NumberedClip
from arud.unit.uplink.clip_queue import ClipQueue


def test_long_outage_thins_sample_but_preserves_weight():
    queue = ClipQueue()
    queue.add_selections([SelectedClip("rarity", "", "new")])
    for hour in range(50):
        queue.add_selections(
            SelectedClip(f"{hour}-{index}", "", "sample", weight=10) for index in range(20)
        )
        queue.add_selections(
            SelectedClip(f"{hour}-{index}", "", "best", rank=index % 3) for index in range(15, 30)
        )
    assert queue.selections[0].call_id == "rarity"
    assert len(queue.selections) < 1000
    total_weight = sum(selection.weight for selection in queue.selections)
    assert total_weight == pytest.approx(50 * 20 * 10, rel=0.03)


def test_stored_form_is_stable():
    queue = ClipQueue(numbered=[NumberedClip("j1", 7, "j1-3", 0, "asked")])
    queue.add_selections([SelectedClip("j1-4", "clips/a.wav", "best", rank=1, weight=2.5)])
    stored_json = json.dumps(queue.to_metadata())
    assert json.loads(stored_json) == {
        "picks": [["j1-4", "clips/a.wav", "best", 1, 2.5]],
        "numbered": [["j1", 7, "j1-3", 0, "asked"]],
        "waiting": [],
    }
    assert ClipQueue.model_validate_json(stored_json).selections == queue.selections
