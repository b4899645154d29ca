"""Integer keys that are derived from names by hashing.

The keys are stored, so neither the hash nor the inputs of any function here may change.
"""

import hashlib
from functools import lru_cache
from typing import Final, Literal

type SequenceKind = Literal["messages", "clips"]

# A journal numbers its messages and its clips separately.
MESSAGES: Final = "messages"
CLIPS: Final = "clips"


def hash_key(*parts: object) -> int:
    """Return a 63-bit hash of `str(part)` for each of `parts`, joined with slashes."""
    text = "/".join(map(str, parts))
    digest = hashlib.blake2b(text.encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def compute_location_key(label: str) -> int:
    """Return the key in `locations` for a site label, such as the `site` field of a message."""
    return hash_key(label)


@lru_cache(maxsize=10_000)
def compute_journal_key(unit: str, journal: str, kind: SequenceKind = MESSAGES) -> int:
    """Return the key in `journals` for one of a journal's two sequences."""
    if kind == MESSAGES:
        return hash_key(unit, journal)
    return hash_key(unit, journal, kind)


def compute_unit_timeline_id(
    unit: str, journal: str, clock: str, boot: str | None = None, booted_s: float | None = None
) -> int:
    """Return the timeline id of a journal on one clock.

    `boot` and `booted_s` are given only for an unset clock. Each boot then has its own timeline.
    """
    if boot is None:
        return hash_key(unit, journal, clock)
    return hash_key(unit, journal, clock, boot, booted_s)


def compute_recording_timeline_id(recording_id: str) -> int:
    """Return the timeline id of an imported recording, which is also the key of its origin."""
    return hash_key("recording", recording_id)


def compute_unit_origin_key(
    *,
    timeline_id: int,
    site_label: str,
    source: str,
    clock: str,
    model: str,
    settings: str,
    threshold: float,
) -> int:
    """Return the key in `origins` for records from a unit."""
    return hash_key(timeline_id, site_label, source, clock, model, settings, threshold)
