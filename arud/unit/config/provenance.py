"""Identifies the site and the settings under which records are made."""

import hashlib

from arud.protocol.messages import Provenance
from arud.unit.config.schedule import describe_schedule
from arud.unit.config.settings import Config, Location
from arud.unit.journal.store import JournalStore
from arud.unit.models import Models

_SITE_METADATA_KEY = "site"
_SETTINGS_ID_LENGTH = 8


def resolve_site(store: JournalStore, config: Config) -> str:
    """Return the site id, and store the position from which it is derived.

    The id names the first position that was configured near the current one, so a small correction
    to `location` does not start a new site. A unit with no location uses its own name.
    """
    if config.location is None:
        return config.unit
    anchor = config.location.coordinates
    stored_location: Location | None = store.get_metadata(_SITE_METADATA_KEY, Location)
    if stored_location and stored_location.coordinates.is_same_site(anchor):
        anchor = stored_location.coordinates
    store.set_metadata(
        _SITE_METADATA_KEY, {"latitude": anchor.latitude, "longitude": anchor.longitude}
    )
    return anchor.name


def build_provenance(config: Config, models: Models, site: str) -> Provenance:
    """Return the provenance of new records. Its `settings` id is a hash of its other fields."""
    bundle, detector, location = models.bundle, config.detector, config.location
    rule = bundle.build_rule(
        threshold=detector.threshold,
        low_threshold=detector.low_threshold,
        high_threshold=detector.high_threshold,
        ignore_hz=detector.ignore_hz,
    )
    provenance = Provenance(
        settings="",
        site=site,
        site_name=config.site,
        latitude=location.latitude if location else None,
        longitude=location.longitude if location else None,
        model=bundle.id,
        threshold=detector.threshold or bundle.threshold,
        thresholds=dict(rule.thresholds),
        ignore_hz=detector.ignore_hz,
        schedule=describe_schedule(config.schedule),
        gain_percent=config.audio.gain_percent,
        taxa=bundle.taxa.id if bundle.taxa else None,
        tagger=models.tagger.id if models.tagger else None,
    )
    return provenance.model_copy(update={"settings": _compute_settings_id(provenance)})


def _compute_settings_id(provenance: Provenance) -> str:
    """Hash the wire form of `provenance`.

    Fields at their defaults are excluded, so adding an optional field changes no existing id.
    """
    serialized = provenance.model_dump_json(exclude_defaults=True, by_alias=True)
    return hashlib.sha256(serialized.encode()).hexdigest()[:_SETTINGS_ID_LENGTH]
