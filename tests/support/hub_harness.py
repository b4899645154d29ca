"""An in-process hub, and builders for the messages that units publish."""

import base64
import csv
import io
import json
import time

import numpy as np
import soundfile

from arud.cli.main import main
from arud.domain.detections import CONFIDENCE_STEPS, Call, Peak
from arud.domain.digests import build_digest as digest_of
from arud.domain.effort import Span
from arud.domain.time import HOUR_S, format_utc
from arud.formats.parsing import parse_utc
from arud.hub.config import CountSettings
from arud.hub.counts.summary_store import recompute_stale_nights
from arud.hub.database import open_database
from arud.hub.ingest.intake import Intake
from arud.hub.ingest.validation import InboundMessage
from arud.hub.web.app import create_app
from arud.protocol.messages import build_topic

NIGHT_S = parse_utc("2026-09-21T00:00Z")  # 20:00 on 20 September in Ithaca
DARK_S = NIGHT_S + 3 * HOUR_S

_FREQUENCY_HZ_BY_BAND = {"low": 3000, "high": 7000}
_TAXON_CONFIDENCE = 0.8


def build_call(utc_s, taxon=None, band="high", confidence=0.9):
    """Return a call at a typical frequency for `band`."""
    return Call(
        time_s=utc_s,
        confidence=confidence,
        logit=0,
        band=band,
        freq_hz=_FREQUENCY_HZ_BY_BAND[band],
        taxon=taxon,
        taxon_confidence=_TAXON_CONFIDENCE if taxon else None,
    )


def build_minute_spans(hour_s, minute_indices, **span_fields):
    """Return a 60 s span for each of `minute_indices` in the hour that starts at `hour_s`."""
    span_fields = {"power": 1e-5} | span_fields
    return [Span(hour_s + 60 * index, 60, **span_fields) for index in minute_indices]


def create_owner_client(app):
    """Return a test client with the access token. It is an owner until the hub has accounts."""
    client = app.test_client()
    client.environ_base["HTTP_AUTHORIZATION"] = (
        f"Bearer {app.extensions['authenticator'].access_token}"
    )
    return client


class HubHarness:
    """A hub's database, intake and web app, without a broker or threads.

    Attributes:
        now_s: The hub's clock. A test may advance it; `ingest` never lets it lag real time.
        web: An owner's test client.
    """

    def __init__(self, database):
        self.database = database
        self.engine = open_database(database)
        self.now_s = time.time()
        self.intake = Intake(self.engine, lambda: self.now_s)
        self.web = create_owner_client(create_app(self.engine))

    def ingest(self, *messages):
        """Store `messages` as one batch, and return the number of new detections and digests."""
        self.now_s = max(self.now_s, time.time())
        return self.intake.store_batch(list(messages)).message_count

    def get_rows(self, export_name, **filters):
        """Return the rows of `/api/{export_name}.csv` as dicts."""
        response = self.web.get(f"/api/{export_name}.csv", query_string=filters)
        assert response.status_code == 200, response.text
        return list(csv.DictReader(response.text.splitlines()))

    def get_cells(self, export_name, columns, **filters):
        """Return the space-separated `columns` of each row as one string, with - for a blank."""
        rows = self.get_rows(export_name, **filters)
        return [" ".join(row[column] or "-" for column in columns.split()) for row in rows]

    def get_counts(self, columns, **filters):
        """Return cells of `counts.csv`, asserting that refreshing the summaries changes none."""
        cells = self.get_cells("counts", columns, **filters)
        list(recompute_stale_nights(self.engine, CountSettings()))
        assert self.get_cells("counts", columns, **filters) == cells
        return cells

    def get_error_text(self, export_name, **filters):
        """Return the body of an export request that must fail with status 400."""
        response = self.web.get(f"/api/{export_name}.csv", query_string=filters)
        assert response.status_code == 400
        return response.text

    def get_units(self):
        """Return the entries of `/api/units` by unit name."""
        return {unit["unit"]: unit for unit in self.web.get("/api/units").json}

    def run_job(self, job, *arguments, after_s=0):
        """Return the results of `job(connection, *arguments, now_s + after_s)` as a list."""
        with self.engine.begin() as connection:
            return list(job(connection, *arguments, self.now_s + after_s))

    def run_command(self, *arguments):
        """Run `arud hub` with `arguments` on this database, and return its exit status."""
        return main(["hub", *map(str, arguments), "--database", self.database])


class SimulatedUnit:
    """Builds one unit's messages. Each detections or digest message takes the next `seq`.

    Attributes:
        common_fields: The fields that every message carries, such as `site` and `clock`.
    """

    def __init__(self, unit="marsh-01", journal="j1", latitude=42.48, longitude=-76.45, **fields):
        self.unit = unit
        self.journal = journal
        self.seq = 0
        self.common_fields = {
            "site": f"site of {unit}",
            "model": "m",
            "settings": "s",
            "threshold": 0.5,
            "source": "live",
            "clock": "trusted",
            **fields,
        }
        self._coordinate_fields = {"latitude": latitude, "longitude": longitude}

    def build_detections(self, utc_s, confidences=(0.9,)):
        """Return a detections message whose calls are 10 ms apart and alternate in band."""
        calls = [
            self._build_call_fields(index, utc_s + index / 100, confidence)
            for index, confidence in enumerate(confidences)
        ]
        return self._build_sequenced_message("detections", detections=calls)

    def build_detections_from_calls(self, calls, first_id=None):
        """Return a detections message for `calls`, with ids that count from `first_id`."""
        if first_id is None:
            first_id = 1000 * (self.seq + 1)
        detections = [
            {
                "id": f"{self.journal}-{first_id + index}",
                "utc": format_utc(call.time_s),
                "confidence": call.confidence,
                "band": call.band,
                "freq_hz": call.freq_hz,
                "taxon": call.taxon or call.band,
                "taxon_confidence": call.taxon_confidence,
            }
            for index, call in enumerate(calls)
        ]
        fields = {"detections": detections}
        if any(call.level_dbfs for call in calls):
            fields["levels_dbfs"] = [call.level_dbfs for call in calls]
        return self._build_sequenced_message("detections", **fields)

    def build_digest(self, hour_s, confidences=(), listened_s=3600, tags=(None,) * 60, **fields):
        """Return a digest that matches `build_detections`, with every call in its first minute."""
        calls_by_band = {}
        minutes = {"listened_s": [listened_s / 60] * 60, "tags": tags}
        peaks = {"confidence": CONFIDENCE_STEPS}
        for band, values in (("low", confidences[::2]), ("high", confidences[1::2])):
            calls_by_band[band] = len(values)
            minutes[band] = [len(values)] + [0] * 59
            peaks[band] = [sum(value >= step for value in values) for step in CONFIDENCE_STEPS]
        high_band_taxa = {"AMRE": calls_by_band["high"]} if calls_by_band["high"] else {}
        return self._build_sequenced_message(
            "digest",
            hour=format_utc(hour_s),
            through=format_utc(hour_s + HOUR_S),
            calls=len(confidences),
            calls_by_band=calls_by_band,
            listened_s=listened_s,
            calls_by_taxon={"high": high_band_taxa},
            minutes=minutes,
            peaks=peaks,
            gaps=[],
            gap_s={},
            noise_dbfs=-50,
            faults=[],
            sun_elevation_deg=None,
            settings_used=[self.build_provenance()],
            **fields,
        )

    def build_digest_from_spans(self, hour_s, spans, calls=(), earlier_units=(), **fields):
        """Return the digest that a real unit would compute from `spans` and `calls`.

        The settings of `earlier_units` are listed as having been used earlier in the hour.
        """
        digest = digest_of(round(hour_s), spans, [Peak(call, "counted") for call in calls])
        settings_used = [unit.build_provenance() for unit in (*earlier_units, self)]
        fields = digest.model_dump(mode="json") | {"sun_elevation_deg": None} | fields
        return self._build_sequenced_message("digest", settings_used=settings_used, **fields)

    def build_hour(self, hour_s, confidences):
        """Return matching detections and digest messages, with a call for each confidence."""
        return [
            self.build_detections(hour_s + 60, confidences),
            self.build_digest(hour_s, confidences),
        ]

    def build_hour_from_calls(self, hour_s, calls=(), spans=None, **span_fields):
        """Return detections and digest messages. `spans` defaults to 60 with `span_fields`."""
        spans = spans or build_minute_spans(hour_s, range(60), **span_fields)
        return [
            self.build_detections_from_calls(calls),
            self.build_digest_from_spans(hour_s, spans, calls),
        ]

    def build_provenance(self):
        """Return this unit's entry for a digest's `settings_used`."""
        return {
            **self.common_fields,
            **self._coordinate_fields,
            "thresholds": {"low": 0.5, "high": 0.5},
            "taxa": None,
            "tagger": None,
            "ignore_hz": [],
            "schedule": "always",
            "gain_percent": None,
        }

    def build_status(self, **fields):
        """Return the status of a healthy unit that has sent everything, overridden by `fields`."""
        defaults = {
            **self._coordinate_fields,
            "online": True,
            "utc": format_utc(NIGHT_S),
            "version": "0",
            "health": "listening",
            "deaf": None,
            "faults": [],
            "problems": {},
            "level_dbfs": None,
            "drift_ppm": None,
            "earlier_journals": [],
            "oldest_seq": 1,
            "sent_through": self.seq,
            "backlog": 0,
            "last_outage": None,
            "calls_tonight": 0,
            "last_call": None,
            "disk_free_mb": 9000,
            "temperature_c": None,
            "under_voltage": None,
            "month_sent_mb": 1,
            "tuned": {},
        }
        return self.build_message("status", **(defaults | fields))

    def build_clip(self, index, weight=1, utc_s=NIGHT_S, fields=None):
        """Return a clip message, with 2 s of noise, for call `index` of the next detections."""
        samples = np.random.default_rng(index).normal(0, 0.01, 48_000)
        flac = io.BytesIO()
        soundfile.write(flac, samples, 24_000, format="FLAC")
        return self.build_message(
            "clip",
            call=self._build_call_fields(index, utc_s, 0.9),
            weight=weight,
            flac=base64.b64encode(flac.getvalue()).decode(),
            **(fields or {}),
        )

    def _build_call_fields(self, index, utc_s, confidence):
        """Return an unnamed low call for an even `index`, and a high AMRE for an odd one."""
        if index % 2 == 0:
            band, taxon, taxon_confidence = "low", "low", None
        else:
            band, taxon, taxon_confidence = "high", "AMRE", _TAXON_CONFIDENCE
        return {
            "id": f"{self.journal}-{self.seq + 1}-{index}",
            "utc": format_utc(utc_s),
            "confidence": confidence,
            "band": band,
            "freq_hz": _FREQUENCY_HZ_BY_BAND[band],
            "taxon": taxon,
            "taxon_confidence": taxon_confidence,
        }

    def _build_sequenced_message(self, kind, **fields):
        self.seq += 1
        return self.build_message(kind, seq=self.seq, **fields)

    def build_message(self, kind, **fields):
        """Return a message of `kind` with the common fields and `fields`."""
        body = {"unit": self.unit, "journal": self.journal} | self.common_fields | fields
        return InboundMessage(build_topic(self.unit, kind), json.dumps(body).encode())
