"""Writes WAV files with GUANO metadata, which is a `guan` chunk of `Key: value` lines."""

import io
import struct
import wave

import numpy as np

from arud import __version__
from arud.arrays import Samples
from arud.domain.detections import Call
from arud.domain.time import format_utc

_INT16_SCALE = 32_768
_CHUNK_HEADER_BYTES = 8


def build_clip_metadata(
    call: Call,
    offset_s: float,
    utc_s: float | None,
    model_id: str,
    coordinates: tuple[float | None, float | None] | None,
) -> dict[str, object]:
    """Return the GUANO fields for the clip of one call.

    Args:
        call: The call.
        offset_s: The time from the start of the clip to the call.
        utc_s: The time of the call, if known.
        model_id: The id of the models that detected it.
        coordinates: The latitude and the longitude, if known.
    """
    position = None
    if coordinates and None not in coordinates:
        latitude, longitude = coordinates
        position = f"{latitude} {longitude}"
    english = scientific = None
    if call.taxon:
        english, scientific = call.english, call.scientific or None
    taxon_confidence = call.taxon_confidence
    fields = {
        "Timestamp": format_utc(utc_s - offset_s) if utc_s else None,
        "Make": "arud",
        "Firmware Version": __version__,
        "Loc Position": position,
        "Species Auto ID": call.taxon,
        "ARUD|English Name": english,
        "ARUD|Scientific Name": scientific,
        "ARUD|Taxon Confidence": None if taxon_confidence is None else round(taxon_confidence, 2),
        "ARUD|Call Offset": round(offset_s, 3),
        "ARUD|Confidence": round(call.confidence, 4),
        "ARUD|Band": call.band,
        "ARUD|Frequency": round(call.freq_hz),
        "ARUD|Model": model_id,
    }
    return {key: value for key, value in fields.items() if value is not None}


def format_guano(fields: dict[str, object]) -> str:
    """Return `fields` as GUANO text, with line breaks within a value escaped."""
    lines = [f"{key}: {value}" for key, value in {"GUANO|Version": "1.0", **fields}.items()]
    return "".join("\\n".join(line.splitlines()) + "\n" for line in lines)


def encode_guano_wav(samples: Samples, rate_hz: int, fields: dict[str, object]) -> bytes:
    """Return a 16-bit mono WAV file that has `fields` as its GUANO metadata."""
    levels = np.rint(np.nan_to_num(samples).clip(-1, 1) * _INT16_SCALE).clip(max=_INT16_SCALE - 1)
    buffer = io.BytesIO()
    # soundfile writes to memory through callbacks, which the hardened service forbids.
    with wave.open(buffer, "wb") as wav:
        wav.setparams((1, 2, rate_hz, len(samples), "NONE", ""))
        wav.writeframes(levels.astype(np.int16).tobytes())
    guano = format_guano({"Samplerate": rate_hz, **fields}).encode(errors="replace")
    guano += b" " * (len(guano) % 2)  # a RIFF chunk has an even length
    riff_body = buffer.getvalue()[_CHUNK_HEADER_BYTES:] + _build_chunk(b"guan", guano)
    return _build_chunk(b"RIFF", riff_body)


def _build_chunk(chunk_id: bytes, content: bytes) -> bytes:
    return chunk_id + struct.pack("<I", len(content)) + content
