"""Protection against cross-site request forgery, based on the headers that browsers set."""

from flask import abort, request

SAFE_METHODS = ("GET", "HEAD")


def reject_cross_site_write() -> None:
    """Abort with status 403 if another site's page sent a request that can change data."""
    if request.method not in SAFE_METHODS and _is_cross_site():
        abort(403, "Changes must come from the hub's own pages.")


def _is_cross_site() -> bool:
    """Browsers send Sec-Fetch-Site or Origin with every unsafe request. Scripts send neither."""
    fetch_site = request.headers.get("Sec-Fetch-Site")
    if fetch_site:
        return fetch_site not in ("same-origin", "none")
    if request.origin is None:
        return False
    origin_host = request.origin.partition("://")[2]
    return origin_host != request.host
