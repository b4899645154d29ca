"""Fills the demo's hub with two simulated autumns, and keeps its simulated units reporting."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import batched

from sqlalchemy import Engine

from arud.demo.migration import AUTUMN_NIGHTS, RARITY, list_simulated_nights, simulate_weather
from arud.demo.simulated_units import STATIONS, SimulatedUnit
from arud.domain.time import get_night, get_season_start
from arud.hub.config import HubConfig
from arud.hub.counts.daylight import get_current_night
from arud.hub.counts.summary_store import recompute_stale_nights
from arud.hub.counts.verdicts import REJECTED
from arud.hub.database import open_database
from arud.hub.db.sites import Site
from arud.hub.ingest.intake import Intake
from arud.hub.review.verdicts import record_verdicts
from arud.hub.users.roles import Role, User

_REPORT_INTERVAL_S = 5
_BATCH_SIZE = 500
_CLIP_NIGHT_COUNT = 3
_REVIEWER = User("(demo)", Role.REVIEWER)


@contextmanager
def simulate_fleet(config: HubConfig) -> Iterator[None]:
    """Store and summarise the past nights, and store new messages until the context exits.

    The messages go directly to the hub's intake, not through a broker.
    """
    engine = open_database(config.database_address)
    now_s = time.time()
    site = Site.from_coordinates(STATIONS[0].coordinates)
    tonight = get_current_night(site, now_s)
    past_nights = list_simulated_nights(tonight, get_season_start(tonight))
    nights = sorted({*past_nights, get_night(now_s, site.longitude)})
    later_nights = [night for night in nights if night > nights[0] + AUTUMN_NIGHTS]
    clip_nights = _select_clip_nights(later_nights[5 : AUTUMN_NIGHTS - 5], tonight)
    units = [
        SimulatedUnit(station, nights if station.has_first_autumn else later_nights, tonight, now_s)
        for station in STATIONS
    ]
    intake = Intake(engine)
    stop_event = threading.Event()

    def store_new_messages() -> None:
        for unit in units:
            messages = unit.build_messages(time.time(), clip_nights)
            for batch in batched(messages, _BATCH_SIZE, strict=False):
                intake.store_batch(batch)

    def store_until_stopped() -> None:
        while not stop_event.wait(_REPORT_INTERVAL_S):
            store_new_messages()

    store_new_messages()
    _record_sample_verdicts(engine, units)
    for _ in recompute_stale_nights(engine, config.counts):
        pass
    thread = threading.Thread(target=store_until_stopped, name="simulated units", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
        engine.dispose()


def _select_clip_nights(nights: list[int], tonight: int) -> set[int]:
    """Return the night with the heaviest migration in each third of `nights`."""
    clip_nights = set()
    for index in range(_CLIP_NIGHT_COUNT):
        start = len(nights) * index // _CLIP_NIGHT_COUNT
        end = len(nights) * (index + 1) // _CLIP_NIGHT_COUNT
        clip_nights.add(
            max(nights[start:end], key=lambda night: simulate_weather(night, tonight).intensity)
        )
    return clip_nights


def _record_sample_verdicts(engine: Engine, units: list[SimulatedUnit]) -> None:
    """Give a third of the clips a simulated verdict, and leave the rest to the visitor."""
    verdicts = {}
    for unit in units:
        for call_id, call in unit.clipped_calls[::3]:
            if call.taxon != RARITY.code:
                verdicts[call_id] = call.label if call.confidence > 0.6 else REJECTED
    with engine.begin() as db:
        record_verdicts(db, verdicts, _REVIEWER, "invented for the demo", time.time())
