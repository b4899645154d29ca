"""Shows owners the delivery status of each recipient, and sends tests. No URL is ever shown."""

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from arud.errors import ArudError
from arud.hub.notifications.channels import Channel
from arud.hub.notifications.outbox import read_delivery_status
from arud.hub.users.roles import Role
from arud.hub.web.auth.authorization import require_role
from arud.hub.web.context import get_db, get_request_time_s, get_services

blueprint = Blueprint("notifications", __name__, url_prefix="/notifications")


@blueprint.get("")
@require_role(Role.OWNER)
def show_recipients() -> str:
    """List the recipients."""
    return _render_recipients()


@blueprint.post("/test")
@require_role(Role.OWNER)
def send_test_message() -> ResponseReturnValue:
    """Send a test message to the recipient in the form's `name` field."""
    channel = _find_channel(request.form.get("name"))
    if error := channel.send_test_message():
        return _render_recipients(f"The test to {channel.name} failed: {error}."), 502
    flash(f"A test went to {channel.name}.")
    return redirect(url_for(".show_recipients"), 303)


def _find_channel(name: str | None) -> Channel:
    for channel in get_services().channels:
        if channel.name == name:
            return channel
    raise ArudError("there is no such recipient; load the page again")


def _render_recipients(error_message: str | None = None) -> str:
    channels = get_services().channels
    statuses = {channel.name: read_delivery_status(get_db(), channel.name) for channel in channels}
    return render_template(
        "notifications.html",
        channels=channels,
        statuses=statuses,
        error_message=error_message,
        now_s=get_request_time_s(),
    )
