"""Builders and readers for the tests of counts, exports and their pages."""

import html
import re

from arud.domain.effort import NO_MICROPHONE, Span
from arud.domain.time import HOUR_S
from arud.hub.config import CountSettings
from arud.hub.counts.summary_store import recompute_stale_nights
from tests.support.hub_harness import SimulatedUnit, build_call

RAIN_TAGS = (("rain",),)  # values of `Span.window_tags`
NO_TAGS = ((),)
# Ids of bundles that name no taxon, ten taxa of the high band, and 82 species.
DETECTOR_ID = "default-7f4a5dbf"
TAXA_BUNDLE_ID = f"{DETECTOR_ID}+taxa-498a782d"
NIGHTHAWK_BUNDLE_ID = f"{DETECTOR_ID}+nighthawk-a64ff5da+taxa-498a782d"


def create_unit_at(site_name, number=0):
    """Return the unit `u{number}`, at a site of its own."""
    latitude = 42 + number / 50
    return SimulatedUnit(f"u{number}", f"j{number}", latitude, site=site_name, site_name=site_name)


def build_calls(hour_s, call_count, taxon="OVEN", band="high"):
    """Return calls that are 30 s apart."""
    return [build_call(hour_s + 10 + 30 * index, taxon, band) for index in range(call_count)]


def ingest_hour(harness, unit, hour_s, calls=(), spans=None, **span_fields):
    """Store the detections and the digest of one hour."""
    harness.ingest(*unit.build_hour_from_calls(hour_s, calls, spans, **span_fields))


def build_deaf_digest(unit, hour_s):
    """Return the digest of an hour without a microphone."""
    return unit.build_digest_from_spans(hour_s, [Span(hour_s, HOUR_S, gap=NO_MICROPHONE)])


def store_summaries(harness, settings=None):
    """Recompute the stale summaries, as the background job does."""
    list(recompute_stale_nights(harness.engine, settings or CountSettings()))


def get_page_text(harness, path, expected_status=200):
    """Return the text of a page's main element, with normalized whitespace."""
    response = harness.web.get(path)
    assert response.status_code == expected_status, response.text
    main_html = response.text.partition("<main")[2].partition(">")[2]
    text = html.unescape(re.sub(r"<[^>]*>", " ", main_html))
    return " ".join(text.split()).replace(" ,", ",")
