"""The morning report, and one night's checklists for eBird."""

from typing import Annotated

from flask import Blueprint, Response, render_template
from pydantic import StringConstraints

from arud.config import ConfigSection, validate_config
from arud.domain.time import night_to_date
from arud.hub.counts.lookup import find_single_site
from arud.hub.counts.queries import build_source_rules
from arud.hub.exports.ebird import build_checklists
from arud.hub.report.builder import build_report, build_report_filter, find_default_night
from arud.hub.web.context import get_config, get_db, get_request_time_s
from arud.hub.web.parameters import (
    NightParameter,
    SourceParameter,
    TextParameter,
    get_query_values,
    parse_page_parameters,
    parse_parameters,
)

blueprint = Blueprint("report", __name__)

_RegionCode = Annotated[
    str,
    StringConstraints(strip_whitespace=True, to_upper=True, pattern=r"^\s*[A-Za-z0-9]{1,3}\s*$"),
]


class EbirdParameters(ConfigSection):
    """The query parameters of the eBird page and of its download."""

    site: TextParameter
    night: NightParameter
    source: SourceParameter | None = None
    state: _RegionCode = ""
    country: _RegionCode = ""
    twilight: bool = False


@blueprint.get("/report")
def show_report() -> str:
    """Show the report of the chosen night, or by default of the latest."""
    parameters = parse_page_parameters()
    db, now_s = get_db(), get_request_time_s()
    site_filter = build_report_filter(db, get_config().counts, parameters.source)
    night = parameters.night
    if night is None:
        night = find_default_night(db, site_filter, now_s)
    report = build_report(db, site_filter, night, now_s)
    return render_template("report.html", report=report, source=parameters.source)


@blueprint.get("/ebird")
def show_checklists() -> str:
    """Preview the checklists of one site and night."""
    parameters = parse_parameters(EbirdParameters)
    db = get_db()
    rules = build_source_rules(db, get_config().counts, parameters.source)
    site = find_single_site(db, parameters.site)
    night_checklists = build_checklists(db, site, parameters.night, rules, parameters.twilight)
    source = rules.source
    if source is None and rules.source_group != "field":
        source = rules.source_group
    return render_template(
        "ebird.html", night_checklists=night_checklists, source=source, twilight=parameters.twilight
    )


@blueprint.get("/api/ebird.csv")
def download_checklists() -> Response:
    """Return the checklists in eBird's import format."""
    # Unlike a page, an export rejects unknown parameters.
    values = {name: ",".join(items) for name, items in get_query_values().items()}
    parameters = validate_config(EbirdParameters, values, "address")
    db = get_db()
    rules = build_source_rules(db, get_config().counts, parameters.source or "field")
    site = find_single_site(db, parameters.site)
    night_checklists = build_checklists(db, site, parameters.night, rules, parameters.twilight)
    csv_text = night_checklists.to_csv(parameters.state, parameters.country)
    response = Response(csv_text, mimetype="text/csv")
    file_name = f"ebird-{night_to_date(parameters.night)}.csv"
    response.headers.set("Content-Disposition", "attachment", filename=file_name)
    return response
