"""Serves the audio and the spectrograms of clips."""

import io
from collections.abc import Collection, Iterable
from itertools import batched
from typing import NamedTuple

from flask import Blueprint, Response, abort, request, send_file, url_for

from arud.domain.bands import BANDS
from arud.hub.review.clips import read_clip_audio
from arud.hub.review.items import ReviewItem
from arud.hub.review.media import (
    SPECTROGRAMS_PER_SPRITE,
    VIEWPORTS,
    Zoom,
    normalize_audio,
    render_spectrogram,
    render_sprite,
)
from arud.hub.web.context import get_db

_CACHE_MAX_AGE_S = 3600

blueprint = Blueprint("clips", __name__, url_prefix="/review")


class SpriteSlot(NamedTuple):
    """The URL of a sprite, and the index of one spectrogram in it, from the top."""

    url: str
    slot_index: int


@blueprint.get("/sound")
def get_audio() -> Response:
    """Return the FLAC audio of `clip`, normalized unless the `original` parameter is present."""
    flac = _read_audio(request.args.get("clip", ""))
    if "original" not in request.args:
        flac = normalize_audio(flac, keeps_bass="bass" in request.args)
    return _create_media_response(flac, "audio/flac")


@blueprint.get("/picture")
def get_spectrogram() -> Response:
    """Return the spectrogram of `clip` at `zoom`."""
    zoom = _parse_zoom(request.args.get("zoom", "whole"), VIEWPORTS)
    flac = _read_audio(request.args.get("clip", ""))
    return _create_media_response(render_spectrogram(flac, zoom), "image/png")


@blueprint.get("/strip")
def get_sprite() -> Response:
    """Return one image with a spectrogram for each pair of `clip` and `zoom` parameters."""
    clip_ids = request.args.getlist("clip")
    zooms = [_parse_zoom(text, BANDS) for text in request.args.getlist("zoom")]
    if not 0 < len(clip_ids) <= SPECTROGRAMS_PER_SPRITE or len(zooms) != len(clip_ids):
        abort(400, f"Expected up to {SPECTROGRAMS_PER_SPRITE} clips, and a zoom for each.")
    flacs = [_read_audio(clip_id) for clip_id in clip_ids]
    return _create_media_response(render_sprite(flacs, zooms), "image/png")


def assign_sprite_slots(items: Iterable[ReviewItem]) -> dict[str, SpriteSlot]:
    """Group the spectrograms of `items` into sprites, and return their slots by clip id.

    A spectrogram with the zoom "whole" has a different width, so it gets no slot.
    """
    spectrograms = [(item.clip.id, item.zoom) for item in items if item.clip and item.zoom in BANDS]
    slots = {}
    for sprite in batched(spectrograms, SPECTROGRAMS_PER_SPRITE, strict=False):
        clip_ids, zooms = zip(*sprite, strict=True)
        url = url_for("clips.get_sprite", clip=clip_ids, zoom=zooms)
        for index, clip_id in enumerate(clip_ids):
            slots[clip_id] = SpriteSlot(url=url, slot_index=index)
    return slots


def _read_audio(clip_id: str) -> bytes:
    flac = read_clip_audio(get_db(), clip_id.replace("\0", ""))
    if not flac:
        abort(404, "There is no such clip.")
    return flac


def _parse_zoom(text: str, allowed_zooms: Collection[Zoom]) -> Zoom:
    for zoom in allowed_zooms:
        if zoom == text:
            return zoom
    abort(400, f"zoom: expected {', '.join(allowed_zooms)}.")


def _create_media_response(content: bytes, mimetype: str) -> Response:
    response = send_file(io.BytesIO(content), mimetype)
    response.headers["Cache-Control"] = f"private, max-age={_CACHE_MAX_AGE_S}"
    return response
