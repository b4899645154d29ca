"""The report's sentences about unit outages and lost listening time.

They never quote a unit's own error messages, which may contain network addresses.
"""

from collections import defaultdict
from collections.abc import Mapping

from sqlalchemy import Connection

from arud.domain.formatting import format_duration
from arud.domain.time import DAY_S, HOUR_S, get_night_start_s
from arud.hub.counts.rules import ExclusionReason
from arud.hub.counts.summaries import CountSummary
from arud.hub.counts.totals import DEAF_REASON
from arud.hub.db.sites import Site
from arud.hub.fleet.alerts import HEAVY_MIGRATION, AlertRecord, list_alert_history
from arud.hub.formatting import capitalize_first
from arud.hub.report.document import get_public_site_name

_MIN_REPORTED_S = 600
_MAX_OUTAGES_PER_UNIT = 2
_EVENING_OFFSET_S = 4 * HOUR_S  # after noon; an outage that ended earlier cost the night nothing
_LOSS_REASONS = (
    ExclusionReason.UNTRUSTED,
    ExclusionReason.BAD_NIGHT,
    ExclusionReason.FAULTY,
    ExclusionReason.MASKED,
)


def describe_outages(db: Connection, night: int) -> list[str]:
    """Return a sentence for each unit that was deaf or silent, ongoing outages first."""
    # This range covers the night at every longitude.
    utc_noon_s = get_night_start_s(night, 0)
    alerts = list_alert_history(db, utc_noon_s - DAY_S / 2, utc_noon_s + 3 * DAY_S / 2)
    outages_by_unit: dict[str, list[AlertRecord]] = defaultdict(list)
    for alert in alerts:
        if _is_reportable_outage(alert, night):
            outages_by_unit[alert.unit].append(alert)

    ongoing_sentences, ended_sentences = [], []
    for unit, outages in outages_by_unit.items():
        outages.sort(key=lambda outage: (outage.until_s is not None, outage.since_s))
        phrases = [outage.description for outage in outages[:_MAX_OUTAGES_PER_UNIT]]
        if len(outages) > _MAX_OUTAGES_PER_UNIT:
            phrases.append(f"and {len(outages) - _MAX_OUTAGES_PER_UNIT} more")
        sentence = f"{unit}, at {get_public_site_name(outages[0].site)}: {'; '.join(phrases)}."
        if outages[0].until_s is None:
            ongoing_sentences.append(sentence)
        else:
            ended_sentences.append(sentence)
    return sorted(ongoing_sentences) + sorted(ended_sentences)


def describe_lost_time(summaries: Mapping[Site, CountSummary]) -> list[str]:
    """Return sentences about the sites that lost time, most first, and those with missing calls."""
    ranked_sentences: list[tuple[float, str]] = []
    for site, summary in summaries.items():
        name = capitalize_first(get_public_site_name(site, summary.recorders))
        lost_s_by_reason = {
            reason.description: summary.get_seconds("both", reason) for reason in _LOSS_REASONS
        }
        lost_s_by_reason[DEAF_REASON] = summary.deaf_s
        # In a short recording, losing half of the time is significant too.
        threshold_s = min(_MIN_REPORTED_S, (summary.listened_s + summary.deaf_s) / 2)
        phrases = [
            f"{format_duration(lost_s)} ({reason})"
            for reason, lost_s in lost_s_by_reason.items()
            if lost_s > 0 and lost_s >= threshold_s
        ]
        if phrases:
            total_lost_s = sum(lost_s_by_reason.values())
            ranked_sentences.append((-total_lost_s, f"{name} lost {', and '.join(phrases)}."))
        if summary.unknown_bands:
            ranked_sentences.append((0, f"{name} has calls that have not arrived yet."))
    return [sentence for _, sentence in sorted(ranked_sentences)]


def _is_reportable_outage(alert: AlertRecord, night: int) -> bool:
    """Return whether `alert` is an outage that overlaps `night` and may have cost records."""
    if alert.kind == HEAVY_MIGRATION or alert.since_s >= alert.site.get_night_start_s(night + 1):
        return False
    if alert.until_s is None:
        return True
    if alert.until_s <= alert.site.get_night_start_s(night) + _EVENING_OFFSET_S:
        return False
    # A unit stores its records while it is offline, so a short loss of the link loses nothing.
    return alert.kind != "silent" or alert.until_s - alert.since_s >= _MIN_REPORTED_S
