"""Reports errors as RFC 9457 problem documents."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.types import Scope

from tunecache.core.errors import (
    RateLimitedError,
    TunecacheError,
    UnavailableError,
    excerpt,
)

MEDIA_TYPE = "application/problem+json"

_STATUS_DESCRIPTIONS = {
    401: "The bearer token is missing, wrong, expired or revoked.",
    403: "The token's role is too low, or it is for another namespace. If authentication is "
    "disabled, the request came from another site's page or was not addressed to "
    "localhost.",
    404: "There is no such namespace, entry, artifact, snapshot, job, token or audit event.",
    409: "`if_epoch`, `if_version` or `to` does not match the namespace's state, the "
    "token's name is taken, the change cannot be undone, or artifacts are off. Nothing was changed.",
    410: "The snapshot has expired, or an entry that this read selects was invalidated or replaced.",
    413: "The request exceeds a limit (see `GET /v1/limits`). Nothing was changed.",
    422: "The request is invalid. Nothing was changed.",
    424: "The server cannot use its folder or bucket of artifacts. Other routes are not affected.",
    429: "The token is over its rate limit, or its share of the server. Retry after `Retry-After` seconds.",
    503: "The database is unavailable, or the server is overloaded. Retry after `Retry-After` seconds.",
    507: "The write would exceed a quota, or the limit on namespaces or job records. Nothing was stored.",
}


class Problem(BaseModel):
    """An error, as an RFC 9457 problem document."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str = Field(description="A message that names the field, entry or line, and says what to do.")


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Return the OpenAPI `responses` for these error statuses."""
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {status: {"description": _STATUS_DESCRIPTIONS[status], "content": content} for status in statuses}


def describe_validation_errors(errors: Sequence[Mapping[str, Any]]) -> str:
    """Describe pydantic's first few errors, each with its field's path, such as `entries[3].result`."""

    def describe_one(error: Mapping[str, Any]) -> str:
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in error["loc"])
        place = excerpt("".join(steps).lstrip(".") or "body")[1:-1]
        message = "there is no such field" if error["type"] == "extra_forbidden" else error["msg"]
        return f"{place}: {message}."

    return " ".join(map(describe_one, errors[:3]))


def install(app: FastAPI) -> None:
    for error_type in (TunecacheError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(error_type, _handle)


async def _handle(request: Request, error: Exception) -> Response:
    return respond(request.scope, error)


def respond(scope: Scope, error: Exception) -> Response:
    status, detail, headers = report(scope, error)
    problem = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail)
    return Response(problem.model_dump_json(), status, headers, MEDIA_TYPE)


def report(scope: Scope, error: Exception) -> tuple[int, str, Mapping[str, str] | None]:
    """Note an error for the request's log line, and return the status, detail and headers of the response."""
    status, detail, headers = _describe(error)
    # These messages quote nothing from the request, so they are safe to log.
    if status in (401, 403, 429, 503, 507):
        scope["state"]["refusal"] = detail
    if status >= 500 and (cause := error if status == 500 else error.__cause__):
        scope["state"]["cause"] = f"{type(cause).__name__}: {cause}"
    return status, detail, headers


def _describe(error: Exception) -> tuple[int, str, Mapping[str, str] | None]:
    if isinstance(error, HTTPException):
        return error.status_code, error.detail, error.headers
    if isinstance(error, RequestValidationError):
        return 422, describe_validation_errors(error.errors()), None
    if isinstance(error, RateLimitedError):
        return error.status, str(error), {"Retry-After": str(error.retry_seconds)}
    if isinstance(error, UnavailableError):
        return error.status, str(error), {"Retry-After": "1"}
    if isinstance(error, TunecacheError) and error.status != 500:
        return error.status, str(error), {"WWW-Authenticate": "Bearer"} if error.status == 401 else None
    return 500, "internal server error. Search the server's log for this response's X-Request-Id.", None
