"""The Fleet page, and a page for each unit."""

from collections import Counter

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from arud.errors import ArudError
from arud.hub import recorders
from arud.hub.counts.daylight import get_current_night
from arud.hub.counts.lookup import normalize_name
from arud.hub.counts.references import load_recorder_nights
from arud.hub.db.keys import compute_location_key
from arud.hub.db.sites import read_sites_by_location
from arud.hub.fleet import overview
from arud.hub.fleet.alerts import AlertRecord, list_alert_history
from arud.hub.fleet.commands import list_tuning_history
from arud.hub.fleet.history import load_unit_history
from arud.hub.fleet.microphones import NEARLY_DEAF, TREND_NIGHTS
from arud.hub.fleet.overview import UnitOverview
from arud.hub.fleet.units import read_latest_status, read_out_of_service_flags
from arud.hub.provisioning.checklist import ChecklistItem, Severity, build_checklist
from arud.hub.web.context import get_config, get_db, get_request_time_s, open_transaction
from arud.hub.web.parameters import RECENT_ROW_COUNT, Pagination, parse_page_parameters

blueprint = Blueprint("fleet", __name__, url_prefix="/fleet")

_UNITS_PER_PAGE = 60
_SEVERITY_BY_STATE = {
    overview.SILENT: "bad",
    overview.DEAF: "bad",
    NEARLY_DEAF: "bad",
    overview.LISTENING: "good",
    overview.RESTING: "muted",
}


@blueprint.app_template_filter()
def get_state_severity(state: str) -> str:
    """Return the CSS class for a unit's state."""
    return _SEVERITY_BY_STATE.get(state, "warn")


@blueprint.get("")
def show_fleet() -> str:
    """Show the units, filtered by a search over their names, sites and states."""
    parameters = parse_page_parameters()
    search_text = parameters.unit or parameters.site
    db = get_db()
    all_units = overview.list_unit_overviews(db, get_config().counts, get_request_time_s())
    matching_units = [unit for unit in all_units if _is_search_match(unit, search_text)]
    out_of_service = read_out_of_service_flags(db)
    pending_units = overview.list_pending_units(db)
    return render_template(
        "fleet.html",
        search_text=search_text,
        units=Pagination(matching_units, parameters.page, _UNITS_PER_PAGE),
        state_counts=Counter(unit.state for unit in all_units),
        map_markers=_build_map_markers(matching_units),
        dead_letters=overview.summarize_dead_letters(db, RECENT_ROW_COUNT),
        out_of_service=out_of_service,
        pending_units=[unit for unit in pending_units if unit.name not in out_of_service],
    )


@blueprint.get("/<name>")
def show_unit(name: str) -> str:
    """Show one unit's checklist, history and settings."""
    db = get_db()
    config = get_config()
    now_s = get_request_time_s()
    name = recorders.resolve_recorder_name(db, _strip_nul(name))
    service_context = {
        "name": name,
        "service_flag": read_out_of_service_flags(db).get(name),
        "manages_logins": bool(config.units.logins_file),
    }

    received = read_latest_status(db, name)
    if received is None:
        pending_units = overview.list_pending_units(db, name)
        if not pending_units:
            raise ArudError(f"{name} has sent no status; what it heard is under Night")
        [pending_unit] = pending_units
        return render_template(
            "unit_pending.html",
            site=pending_unit.site,
            created_s=pending_unit.created_s,
            **service_context,
        )

    status = received.status
    [site] = read_sites_by_location(db, [compute_location_key(status.site)]).values()
    overviews = overview.list_unit_overviews(db, config.counts, now_s, name)
    unit = next(iter(overviews), None)  # None if it is out of service
    checks = build_checklist(status, site, now_s)
    if unit and unit.microphone_alert and not status.deaf:
        checks[0] = _build_microphone_check(unit.microphone_alert)
    tonight = get_current_night(site, now_s)
    return render_template(
        "unit.html",
        status=status,
        seen_s=received.seen_s,
        site=site,
        unit=unit,
        alerts=list_alert_history(db, 0, now_s, name)[:RECENT_ROW_COUNT],
        checks=checks,
        history=load_unit_history(db, name, site, config.counts.sun_below_deg, tonight, now_s),
        recorder_nights=load_recorder_nights(db, tonight - TREND_NIGHTS, name).get(name, []),
        settings=status.tuned | (status.tunable or {}),
        commands=list_tuning_history(db, name, now_s, RECENT_ROW_COUNT),
        now_s=now_s,
        **service_context,
    )


@blueprint.post("/<name>")
def change_service_state(name: str) -> ResponseReturnValue:
    """Retire a unit, or put it back in service."""
    name = _strip_nul(name)
    with open_transaction() as db:
        if "restore" in request.form:
            flash(recorders.restore_recorder(db, name, get_config().units))
        else:
            recorders.flag_recorder(db, name, "retired", get_config().units)
    return redirect(url_for(".show_unit", name=name), 303)


def _build_microphone_check(alert: AlertRecord) -> ChecklistItem:
    """Return the checklist's first item, for a fault that the unit's own status cannot show."""
    severity: Severity = "bad" if alert.kind == NEARLY_DEAF else "warn"
    return ChecklistItem("Microphone", severity, f"It is {alert.kind}. {alert.advice}")


def _is_search_match(unit: UnitOverview, search_text: str) -> bool:
    unit_text = f"{unit.status.unit} {unit.site.name} {unit.state}"
    return normalize_name(search_text) in normalize_name(unit_text)


def _build_map_markers(units: list[UnitOverview]) -> list[list[float | str]]:
    """Return [longitude, latitude, name, severity] for each located unit, for charts.js."""
    markers: list[list[float | str]] = []
    for unit in units:
        status = unit.status
        if status.latitude is not None and status.longitude is not None:
            severity = get_state_severity(unit.state)
            markers.append([status.longitude, status.latitude, status.unit, severity])
    return markers


def _strip_nul(name: str) -> str:
    """Remove NUL characters, which PostgreSQL rejects in a query."""
    return name.replace("\0", "")
