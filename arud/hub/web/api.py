"""The read-only API under `/api`: exports, the fleet's status, and message schemas."""

import tempfile
from collections.abc import Callable
from typing import IO

from flask import Blueprint, Response, jsonify, send_file

from arud.formats.tables import generate_csv_lines
from arud.hub.counts.lookup import find_sites
from arud.hub.counts.selection import check_threshold, parse_selection
from arud.hub.exports.counts import COUNTS_EXPORT
from arud.hub.exports.detections import DETECTIONS_EXPORT
from arud.hub.exports.digests import DIGESTS_EXPORT
from arud.hub.exports.writers import generate_csv, write_workbook
from arud.hub.fleet.overview import list_unit_overviews
from arud.hub.review.training_set import write_training_set
from arud.hub.web.context import create_streamed_response, get_config, get_db, get_request_time_s
from arud.hub.web.parameters import get_query_values
from arud.protocol.messages import MESSAGE_TYPES

EXPORTS = {"counts": COUNTS_EXPORT, "detections": DETECTIONS_EXPORT, "digests": DIGESTS_EXPORT}

blueprint = Blueprint("api", __name__, url_prefix="/api")


@blueprint.get("/units")
def list_units() -> Response:
    """Return the status of each unit in service, as JSON."""
    units = list_unit_overviews(get_db(), get_config().counts, get_request_time_s())
    return jsonify([unit.to_json() for unit in units])


@blueprint.get(f"/<any({', '.join(EXPORTS)}):name>.<any(csv, xlsx):suffix>")
def download_export(name: str, suffix: str) -> Response:
    """Return the export `name`, narrowed by the query parameters."""
    db = get_db()
    export = EXPORTS[name]
    selection = parse_selection(db, get_query_values(), get_config().counts)
    if export.needs_stored_calls:
        check_threshold(db, selection)
    rows = export.generate_rows(db, selection)
    if suffix == "xlsx":
        return _send_attachment(
            f"{name}.xlsx", lambda file: write_workbook(file, name, export, rows)
        )
    return create_streamed_response(generate_csv(export, rows), "text/csv")


@blueprint.get("/dictionary.csv")
def download_dictionary() -> Response:
    """Return the description of each column of each export."""
    rows = [
        (f"{name}.csv", column, description)
        for name, export in EXPORTS.items()
        for column, description in export.columns.items()
    ]
    return Response(generate_csv_lines(("file", "column", "meaning"), rows), mimetype="text/csv")


@blueprint.get("/reviewed.zip")
def download_reviewed_clips() -> Response:
    """Return the reviewed clips as a training set."""
    db = get_db()
    sites = find_sites(db, get_query_values().get("site", []))
    return _send_attachment("reviewed.zip", lambda file: write_training_set(db, file, sites))


@blueprint.get(f"/schemas/<any({', '.join(MESSAGE_TYPES)}):kind>.json")
def get_schema(kind: str) -> Response:
    """Return the JSON Schema of the MQTT message `kind`."""
    return jsonify(MESSAGE_TYPES[kind].model_json_schema())


def _send_attachment(file_name: str, write_content: Callable[[IO[bytes]], None]) -> Response:
    file = tempfile.TemporaryFile()  # noqa: SIM115 (the response closes it)
    write_content(file)
    file.seek(0)
    return send_file(file, as_attachment=True, download_name=file_name)
