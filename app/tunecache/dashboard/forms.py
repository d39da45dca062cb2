"""Reads submitted forms, and protects against cross-site request forgery."""

from contextlib import suppress
from urllib.parse import parse_qsl, urlencode, urlsplit

from fastapi import Request

from tunecache.api import request_body
from tunecache.api.dependencies import settings_of
from tunecache.core.errors import ForbiddenError, TunecacheError
from tunecache.core.limits import Limits

DRAFT_FIELDS = ("id", "reason")

_FORM_LIMITS = Limits(max_body_bytes=1 << 16)


def query_fields(request: Request, *names: str) -> dict[str, str]:
    """Return the fields of a form that filters a page. A field that was not sent is empty."""
    return {name: request.query_params.get(name, "") for name in names}


async def read_form(request: Request) -> dict[str, str]:
    """Return the fields of a form that one of the dashboard's own pages submitted."""
    # The cookie's SameSite setting is not enough, because browsers also send it from a sibling site.
    if _is_cross_origin(request):
        raise ForbiddenError("this form came from another site's page.")
    return dict(parse_qsl((await request_body.read_small(request, _FORM_LIMITS)).decode(errors="replace")))


async def page_to_return_to(request: Request) -> str:
    """Return where to go after signing in. For a form, that is its page with what had been typed."""
    if request.method == "GET":
        return f"{request.url.path}?{request.url.query}".rstrip("?")
    with suppress(TunecacheError, ValueError):
        form = await read_form(request)
        page = urlsplit(request.headers.get("referer", ""))
        draft = {f"draft_{name}": form[name] for name in DRAFT_FIELDS if form.get(name)}
        path = page.path.removeprefix(settings_of(request).path_prefix)
        return f"{path or '/'}?{urlencode(dict(parse_qsl(page.query)) | draft)}".rstrip("?")
    return "/"


def _is_cross_origin(request: Request) -> bool:
    if site := request.headers.get("sec-fetch-site"):
        return site != "same-origin"
    # Browsers send Sec-Fetch-Site only over HTTPS and to localhost, so fall back to the Origin header.
    if origin := request.headers.get("origin"):
        return origin.partition("://")[2] != request.headers.get("host")
    return False
