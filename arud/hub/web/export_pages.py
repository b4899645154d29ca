"""The Exports page, which links to the downloads in `api.py`."""

from flask import Blueprint, render_template

from arud.hub.counts.queries import list_source_groups
from arud.hub.db.sites import read_active_sites
from arud.hub.web.api import EXPORTS
from arud.hub.web.context import get_db

blueprint = Blueprint("exports", __name__)


@blueprint.get("/exports")
def show_exports() -> str:
    """Show the filter form and the columns of each export."""
    db = get_db()
    return render_template(
        "exports.html",
        exports=EXPORTS,
        sites=read_active_sites(db),
        has_only_replays=list_source_groups(db)[:1] == ["replay"],
    )
