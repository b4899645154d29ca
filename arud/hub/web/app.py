"""The Flask application factory."""

from collections.abc import Callable, Sequence

from flask import Flask, Response
from sqlalchemy import Engine

from arud.domain.formatting import format_count, format_duration
from arud.domain.taxonomy import get_taxon, get_taxon_names, is_resident
from arud.domain.time import format_utc, night_to_date
from arud.hub import formatting
from arud.hub.config import HubConfig
from arud.hub.notifications.channels import Channel
from arud.hub.report import rate_notes
from arud.hub.web import plots
from arud.hub.web.account_pages import blueprint as account_blueprint
from arud.hub.web.api import blueprint as api_blueprint
from arud.hub.web.auth.authentication import init_authentication
from arud.hub.web.auth.authorization import authorize_request
from arud.hub.web.auth.csrf import reject_cross_site_write
from arud.hub.web.context import AppServices, init_context
from arud.hub.web.errors import register_error_handlers
from arud.hub.web.export_pages import blueprint as export_blueprint
from arud.hub.web.fleet_pages import blueprint as fleet_blueprint
from arud.hub.web.night_pages import blueprint as night_blueprint
from arud.hub.web.notification_pages import blueprint as notification_blueprint
from arud.hub.web.provisioning_pages import blueprint as provisioning_blueprint
from arud.hub.web.report_pages import blueprint as report_blueprint
from arud.hub.web.review_api import blueprint as review_api_blueprint
from arud.hub.web.review_media import blueprint as clip_blueprint
from arud.hub.web.review_pages import blueprint as review_blueprint
from arud.hub.web.season_pages import blueprint as season_blueprint
from arud.hub.web.tuning_pages import blueprint as tuning_blueprint
from arud.hub.web.user_pages import blueprint as user_blueprint
from arud.hub.web.verdict_pages import blueprint as verdict_blueprint

_MAX_REQUEST_BYTES = 20_000
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


def create_app(
    engine: Engine,
    config: HubConfig | None = None,
    get_collector_problem: Callable[[], str | None] = lambda: None,
    channels: Sequence[Channel] = (),
) -> Flask:
    """Return the hub's WSGI application.

    Args:
        engine: The hub's database, already migrated.
        config: The hub's configuration; None selects the defaults.
        get_collector_problem: Returns why the collector is not running, or None if it is.
        channels: The notification channels that owners can inspect and test.

    Raises:
        ArudError: If the configuration requires authentication, but nobody could authenticate.
    """
    config = config or HubConfig()
    services = AppServices(
        engine=engine,
        config=config,
        get_collector_problem=get_collector_problem,
        channels=channels,
    )
    app = Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = _MAX_REQUEST_BYTES
    init_context(app, services)
    init_authentication(app, engine, config.web)
    app.before_request(reject_cross_site_write)
    app.before_request(authorize_request)
    app.after_request(_add_security_headers)
    register_error_handlers(app)
    _configure_templates(app, services)

    app.register_blueprint(account_blueprint)
    app.register_blueprint(user_blueprint)
    app.register_blueprint(night_blueprint)
    app.register_blueprint(season_blueprint)
    app.register_blueprint(report_blueprint)
    app.register_blueprint(fleet_blueprint)
    app.register_blueprint(provisioning_blueprint)
    app.register_blueprint(tuning_blueprint)
    app.register_blueprint(notification_blueprint)
    app.register_blueprint(review_blueprint)
    app.register_blueprint(verdict_blueprint)
    app.register_blueprint(review_api_blueprint)
    app.register_blueprint(clip_blueprint)
    app.register_blueprint(export_blueprint)
    app.register_blueprint(api_blueprint)
    app.register_blueprint(plots.blueprint)
    return app


def _add_security_headers(response: Response) -> Response:
    response.headers.update(_SECURITY_HEADERS)
    response.headers.setdefault("Cache-Control", "no-cache")
    # A shared cache must not serve one user's response to another.
    response.cache_control.public = False
    response.cache_control.private = True
    return response


def _configure_templates(app: Flask, services: AppServices) -> None:
    """Register the filters, tests and globals that templates of several features use."""
    app.add_template_filter(formatting.capitalize_first)
    app.add_template_filter(formatting.format_full_date)
    app.add_template_filter(formatting.format_long_date)
    app.add_template_filter(formatting.format_number)
    app.add_template_filter(formatting.format_percent)
    app.add_template_filter(formatting.format_season)
    app.add_template_filter(formatting.format_short_date)
    app.add_template_filter(formatting.format_short_time)
    app.add_template_filter(formatting.format_taxon)
    app.add_template_filter(format_count)
    app.add_template_filter(format_duration)
    app.add_template_filter(_format_utc_time, "format_utc_time")
    app.add_template_test(_is_species, "species")
    app.add_template_test(is_resident, "resident")

    template_globals = app.jinja_env.globals
    template_globals["get_collector_problem"] = services.get_collector_problem
    template_globals["night_to_date"] = night_to_date
    template_globals["get_taxon_names"] = get_taxon_names
    template_globals["plots"] = plots
    template_globals["rate_notes"] = rate_notes


def _format_utc_time(utc_s: float) -> str:
    """Return a UTC time to the second, such as "2026-09-21 01:05:00"."""
    return format_utc(utc_s)[: len("YYYY-MM-DDTHH:MM:SS")].replace("T", " ")


def _is_species(label: str) -> bool:
    taxon = get_taxon(label)
    return taxon is not None and taxon.level == "species"
