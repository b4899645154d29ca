"""Builds a unit's messages for nights with labelled calls and clips, for the review tests."""

import base64
import functools
import io
import json

import numpy as np
import soundfile

from arud.domain.taxonomy import get_taxon
from arud.domain.time import HOUR_S
from tests.support.hub_harness import DARK_S, SimulatedUnit, build_call, build_minute_spans

# The calls of `build_busy_night`, besides one of `RARE_TAXON`.
COMMON_CALL_COUNTS = {
    "SWTH": 900,
    "WTSP": 500,
    "AMRE": 400,
    "ZEEP": 300,
    "OVEN": 200,
    "SAVS": 150,
    "GCTH": 90,
    "CHSP": 60,
    "Parulidae": 40,
    "VEER": 14,
    "BOBO": 4,
    "low": 141,
    "high": 200,
}
RARE_TAXON = "DICK"
CHIRP_FREQUENCIES_HZ = {"low": 2600, "high": 7000}

_CHIRP_WIDTHS_S = {"low": 0.1, "high": 0.03}
_ALTERNATIVE_TAXA = {"low": ["VEER", "WOTH"], "high": ["NOPA", "Parulidae"]}
_RATE_HZ = 24_000
_CALLS_PER_MESSAGE = 100


@functools.cache
def synthesize_clip(band, seed=0):
    """Return 2 s of FLAC audio with noise, and with a rising chirp in `band` at its centre."""
    times_s = np.arange(2 * _RATE_HZ) / _RATE_HZ - 1
    phase = 2 * np.pi * CHIRP_FREQUENCIES_HZ[band] * times_s * (1 + times_s / 2)
    chirp = np.sin(phase) * np.exp(-((times_s / _CHIRP_WIDTHS_S[band]) ** 2))
    samples = 0.01 * chirp + np.random.default_rng(seed).normal(0, 0.003, len(times_s))
    file = io.BytesIO()
    soundfile.write(file, samples, _RATE_HZ, format="FLAC")
    return file.getvalue()


def parse_calls(message):
    """Return the calls of a detections message as dicts."""
    return json.loads(message.payload)["detections"]


def build_clip_message(unit, call, weight=0, flac=None, **fields):
    """Return a clip message for `call`, which is an item from `parse_calls`."""
    encoded_flac = base64.b64encode(flac or synthesize_clip(call["band"])).decode()
    return unit.build_message("clip", call=call, weight=weight, flac=encoded_flac, **fields)


def build_labelled_call(utc_s, label, confidence=0.9):
    """Return a call of the taxon `label`, or an unnamed call if `label` is a band."""
    taxon = get_taxon(label)
    if taxon is None:
        return build_call(utc_s, None, label, confidence)
    return build_call(utc_s, label, taxon.band or "high", confidence)


def build_labelled_hour(unit, labels, hour_s=DARK_S):
    """Return the messages of an hour with a call every 10 s for `labels`, and those calls."""
    calls = [
        build_labelled_call(hour_s + 10 * index + 5, label) for index, label in enumerate(labels)
    ]
    messages = unit.build_hour_from_calls(hour_s, calls)
    return messages, parse_calls(messages[0])


def post_reviews(harness, verdicts_by_call_id):
    """Record verdicts through the API, as the harness's owner."""
    reviews = [{"call": call_id, "taxon": taxon} for call_id, taxon in verdicts_by_call_id.items()]
    assert harness.web.post("/api/reviews", json={"reviews": reviews}).status_code == 200


def build_busy_night(unit=None, start_s=DARK_S - 2 * HOUR_S, clips_per_taxon=12):
    """Return the messages of 3,000 calls in eight hours, with one faint call of `RARE_TAXON`."""
    unit = unit or SimulatedUnit(site="Marsh")
    rng = np.random.default_rng(0)
    call_counts = COMMON_CALL_COUNTS | {RARE_TAXON: 1}
    labels = [label for label, count in call_counts.items() for _ in range(count)]
    rng.shuffle(labels)

    messages = []
    sent_calls = []
    for hour_index, hour_labels in enumerate(np.array_split(labels, 8)):
        hour_s = start_s + hour_index * HOUR_S
        confidences = rng.uniform(0.7, 1, len(hour_labels)).round(3)
        confidences[hour_labels == RARE_TAXON] = 0.55
        calls = [
            build_labelled_call(hour_s + 9 * index + 1, str(label), float(confidences[index]))
            for index, label in enumerate(hour_labels)
        ]
        for start_index in range(0, len(calls), _CALLS_PER_MESSAGE):
            batch = calls[start_index : start_index + _CALLS_PER_MESSAGE]
            messages.append(unit.build_detections_from_calls(batch))
            sent_calls += parse_calls(messages[-1])
        spans = build_minute_spans(hour_s, range(60))
        messages.append(unit.build_digest_from_spans(hour_s, spans, calls))

    for label, count in call_counts.items():
        sampled_calls = [call for call in sent_calls if call["taxon"] == label][:clips_per_taxon]
        for call in sampled_calls:
            weight = count / len(sampled_calls)
            alternative_taxa = _ALTERNATIVE_TAXA[call["band"]]
            messages.append(build_clip_message(unit, call, weight, guesses=alternative_taxa))
    return [*messages, unit.build_status(clips_mb_per_day=5)]
