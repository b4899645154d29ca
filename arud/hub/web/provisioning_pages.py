"""The form with which an owner provisions a unit and downloads its configuration file."""

import base64

from flask import Blueprint, render_template, request
from flask.typing import ResponseReturnValue
from sqlalchemy import Connection

from arud.errors import ArudError
from arud.hub.provisioning.config_file import DEFAULT_CLIPS_MB_PER_DAY, NewUnit, RemotePermissions
from arud.hub.provisioning.credentials import write_logins_file
from arud.hub.provisioning.registration import (
    get_current_permissions,
    list_site_locations,
    parse_new_unit,
    register_unit,
)
from arud.hub.users.roles import Role
from arud.hub.web.auth.authorization import require_role
from arud.hub.web.context import get_config, get_db, get_request_time_s, open_transaction

blueprint = Blueprint("provisioning", __name__, url_prefix="/add-unit")


@blueprint.get("")
@require_role(Role.OWNER)
def show_form() -> str:
    """Show the form, filled in from the query parameters."""
    return _render_form()


@blueprint.post("")
def add_unit() -> ResponseReturnValue:
    """Register the unit in the form, and offer its configuration file as a data URL."""
    config = get_config()
    try:
        with open_transaction() as db:
            unit = _parse_form(db)
            replace = "replace" in request.form
            registration = register_unit(db, config, unit, replace, get_request_time_s())
            write_logins_file(db, config.units)
    except ArudError as error:
        return _render_form(str(error)), 400
    page = render_template(
        "unit_added.html",
        registration=registration,
        config_base64=base64.b64encode(registration.config_text.encode()).decode(),
    )
    return page, {"Cache-Control": "no-store"}  # the page contains the unit's password


def _parse_form(db: Connection) -> NewUnit:
    form = request.form
    name = form["name"].replace("\0", "").strip()
    clips_mb_per_day = 0.0
    if "clips" in form:
        clips_mb_per_day = _get_enabled_clip_quota_mb(get_current_permissions(db, name))
    permissions = RemotePermissions(
        clips_mb_per_day=clips_mb_per_day, accepts_tuning="tuning" in form
    )
    return parse_new_unit(db, name, form["site"], form.get("location", ""), permissions)


def _get_enabled_clip_quota_mb(permissions: RemotePermissions) -> float:
    """Return the daily quota that applies if the form's clips checkbox is checked."""
    return permissions.clips_mb_per_day or DEFAULT_CLIPS_MB_PER_DAY


def _render_form(error_message: str | None = None) -> str:
    db = get_db()
    permissions = get_current_permissions(db, request.values.get("name", "").replace("\0", ""))
    return render_template(
        "add_unit.html",
        site_names=sorted({site.name for site in list_site_locations(db)}),
        permissions=permissions,
        clip_quota_mb=_get_enabled_clip_quota_mb(permissions),
        error_message=error_message,
    )
