"""Error responses: HTML for browsers, and plain text for scripts."""

from flask import Flask, Response, render_template, request
from sqlalchemy.exc import DBAPIError

from arud.errors import ArudError


def register_error_handlers(app: Flask) -> None:
    """Respond to an `ArudError` with status 400, and to a database error with status 503."""
    app.register_error_handler(ArudError, _handle_invalid_request)
    app.register_error_handler(DBAPIError, _handle_database_error)


def accepts_html() -> bool:
    """Return whether the Accept header lists HTML explicitly, as a browser's navigation does."""
    return "text/html" in request.accept_mimetypes.values()


def create_text_response(
    message: str, status: int, headers: dict[str, str] | None = None
) -> Response:
    """Return a plain-text response with `message` as its only line."""
    return Response(f"{message}\n", status, headers, mimetype="text/plain")


def _handle_invalid_request(error: ArudError) -> Response:
    # A download that a browser started from a page gets an error page too.
    if request.path.startswith("/api/") and not accepts_html():
        return create_text_response(str(error), 400)
    return Response(render_template("cannot_show.html", problem=str(error)), 400)


def _handle_database_error(_error: DBAPIError) -> Response:
    return create_text_response("The database is away.", 503)
