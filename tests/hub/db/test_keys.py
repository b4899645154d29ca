"""Keys are stored, so they must equal those that earlier releases computed."""

from arud.hub.db import keys


def test_location_key_is_stable():
    assert keys.compute_location_key("Marsh") == 0x57DD3BDE7702054A


def test_journal_keys_are_stable():
    assert keys.compute_journal_key("marsh-01", "j1") == 0x64DDECBB18718A5E
    assert keys.compute_journal_key("marsh-01", "j1", keys.CLIPS) == 0x5F29DF7298EA050D


def test_timeline_ids_are_stable():
    assert keys.compute_unit_timeline_id("marsh-01", "j1", "trusted") == 0x68DDF467A649E44B
    unset_clock_id = keys.compute_unit_timeline_id("marsh-01", "j1", "untrusted", "b1", 10.0)
    assert unset_clock_id == 0x39D9AE0E2C13A56E
    assert keys.compute_recording_timeline_id("r1") == 0x673DCC2C8D8B28BB


def test_origin_key_is_stable():
    key = keys.compute_unit_origin_key(
        timeline_id=0x68DDF467A649E44B,
        site_label="Marsh",
        source="live",
        clock="trusted",
        model="m",
        settings="s",
        threshold=0.5,
    )
    assert key == 0x2DE4998C0DBED2B9
