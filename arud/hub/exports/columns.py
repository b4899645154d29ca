"""The columns that several exports share, with their descriptions."""

from arud.hub.counts.effort import BandScope
from arud.hub.counts.rules import ExclusionReason
from arud.hub.counts.summaries import CountSummary
from arud.hub.db.sites import Site

NIGHT_COLUMN = {"night": "the date of the evening; nights change at solar noon"}
BAND_COLUMN = {"band": "low (under 5 kHz: thrushes) or high (warblers and sparrows)"}
NAME_COLUMNS = {"english": "the taxon's English name", "scientific": "its scientific name"}
UPDATED_COLUMN = {
    "updated": "when the hub last stored any of it (UTC); what updated_since filters by"
}
PROVENANCE_COLUMNS = {
    "site": "the site's name",
    "source": "live, file, replay or test; only live and file are field data",
    "model": "the models' names and checksums",
    "settings": "a hash of the settings in force",
}
EXCLUDED_TIME_COLUMNS = {
    "untrusted_s": "listened, but with a clock that was not set",
    "bad_night_s": "listened, but the night is marked as bad",
    "sunlit_s": "listened, but the sun was too high (above -12 degrees by default)",
    "faulty_s": "listened, but the signal was faulty",
    "masked_s": "listened, but noise left a detection probability under 0.3",
    "without_s": "left out by the filter `without`, and not in listened_s",
    "deaf_s": "not listened: no microphone, or a dead signal",
}
EFFORT_COLUMNS = {
    "detection_probability": "the estimated share of calls that were found; 1 in good conditions",
    "effective_s": "usable_s times detection_probability; the seconds that rates divide by",
}
POSITION_COLUMNS = {
    "latitude": "of the site, in degrees north; empty if it is not known",
    "longitude": "in degrees east",
}
PROBABILITY_SOURCE_COLUMN = {
    "probability_source": "what detection_probability came from: probes; floor (the rise of the "
    "noise floor, in older records); or none, which makes it 1"
}
_REASONS_IN_COLUMN_ORDER = (
    ExclusionReason.UNTRUSTED,
    ExclusionReason.BAD_NIGHT,
    ExclusionReason.SUNLIT,
    ExclusionReason.FAULTY,
    ExclusionReason.MASKED,
    ExclusionReason.TAGGED,
)


def build_position_cells(site: Site) -> tuple[float | None, float | None]:
    """Return the cells of `POSITION_COLUMNS`."""
    return site.coordinates or (None, None)


def build_excluded_time_cells(summary: CountSummary, scope: BandScope) -> list[float]:
    """Return the cells of `EXCLUDED_TIME_COLUMNS`. No time is written as 0, not as 0.0."""
    cells = [summary.get_seconds(scope, reason) or 0 for reason in _REASONS_IN_COLUMN_ORDER]
    return [*cells, summary.deaf_s]
