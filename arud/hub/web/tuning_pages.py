"""The Tune page. Its URL holds the form's values, so that they survive a submission."""

from collections.abc import Mapping
from typing import NamedTuple

from flask import Blueprint, Response, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from arud.config import parse_yaml
from arud.domain.formatting import format_count
from arud.errors import ArudError
from arud.hub.fleet.commands import ALL_UNITS, enqueue_command, list_tuning_history
from arud.hub.fleet.tunables import TUNABLES, FormattedSetting, format_setting, get_tunable
from arud.hub.fleet.tuning import build_tune_request, cancel_changes, list_unit_tunings
from arud.hub.formatting import format_local_time
from arud.hub.web.auth.authentication import get_current_user
from arud.hub.web.context import get_db, get_request_time_s, open_transaction
from arud.hub.web.parameters import RECENT_ROW_COUNT

blueprint = Blueprint("tuning", __name__, url_prefix="/tune")
blueprint.add_app_template_filter(format_local_time)

_MAX_FIELD_LENGTH = 1000
_MAX_FLASHED_VALUE_LENGTH = 200  # a flashed message is stored in the session cookie


class _FormValues(NamedTuple):
    unit: str
    key: str
    value: str


@blueprint.app_template_filter()
def format_settings(settings: Mapping[str, object]) -> list[FormattedSetting]:
    """Format each of `settings` for display."""
    return [format_setting(key, value) for key, value in settings.items()]


@blueprint.get("")
def show_form() -> str:
    """Show the form, and the settings of every unit."""
    return _render_page()


@blueprint.get("/units")
def show_units() -> ResponseReturnValue:
    """Return the fragment that the page polls, or 304 if it has not changed."""
    response = Response(render_template("tune_units.html", **_build_template_context()))
    response.add_etag()
    return response.make_conditional(request)


@blueprint.post("")
def submit_form() -> ResponseReturnValue:
    """Queue or cancel a change."""
    try:
        confirmation = _cancel_change() if "cancel" in request.form else _enqueue_change()
    except ArudError as error:
        return _render_page(problem=str(error)), 400
    flash(confirmation)
    form = _read_form_values()
    return redirect(url_for(".show_form", unit=form.unit, key=form.key, value=form.value), 303)


def _render_page(problem: str | None = None) -> str:
    context = _build_template_context()
    return render_template("tune.html", tunables=TUNABLES, problem=problem, **context)


def _build_template_context() -> dict[str, object]:
    db = get_db()
    now_s = get_request_time_s()
    form = _read_form_values()
    units = list_unit_tunings(db, now_s)
    selected_unit = next((tuning for tuning in units if tuning.unit == form.unit), None)
    history = []
    if selected_unit:
        history = list_tuning_history(db, selected_unit.unit, now_s, RECENT_ROW_COUNT)
    return {"units": units, "selected_unit": selected_unit, "history": history, "form": form}


def _read_form_values() -> _FormValues:
    values = request.form if request.method == "POST" else request.args
    return _FormValues(
        unit=values.get("unit", "")[:_MAX_FIELD_LENGTH],
        key=values.get("key", "")[:_MAX_FIELD_LENGTH],
        value=values.get("value", "")[:_MAX_FIELD_LENGTH],
    )


def _enqueue_change() -> str:
    unit = request.form["unit"]
    key = request.form["key"]
    value_text = "" if "undo" in request.form else request.form["value"]
    tune_request = build_tune_request({key: parse_yaml(value_text, get_tunable(key).label)})
    user_name = get_current_user().name
    with open_transaction() as db:
        command_ids = enqueue_command(
            db, unit, tune_request, get_request_time_s(), issued_by=user_name
        )

    setting = format_setting(key, tune_request.settings[key])
    change = f"{setting.label}: {setting.text[:_MAX_FLASHED_VALUE_LENGTH]}"
    target = unit
    if unit == ALL_UNITS:
        target = format_count(len(command_ids), "unit")
    return f"Asked {target} for “{change}”. The outcome will show below."


def _cancel_change() -> str:
    unit, _, keys = request.form["cancel"].partition(" ")  # the button's value is "UNIT [KEY]"
    with open_transaction() as db:
        return cancel_changes(db, unit, keys.split(), get_request_time_s())
