"""Routes that create, list and revoke tokens."""

from dataclasses import asdict
from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from tunecache.api import problems, request_body
from tunecache.api.auth import Admin
from tunecache.api.dependencies import LimitsDep, ReplicaDep
from tunecache.api.schemas import Change, IdempotencyKey, Time
from tunecache.core.defaults import DEFAULT_NAMESPACE
from tunecache.core.tokens import EVERY_NAMESPACE, Role, Token
from tunecache.core.validation import check_name, check_reason
from tunecache.service.auth.tokens import StoredToken

router = APIRouter(prefix="/tokens", tags=["tokens"])

_IDEMPOTENCY_KEY = Query(
    description="A random string. A retry with the same key returns the same token and secret."
)


class TokenIn(Change):
    """The token to create."""

    name: str = Field(
        description="The token's name, which is recorded as the writer of its entries.", examples=["ci"]
    )
    role: Role = "read"
    namespace: str = Field(
        DEFAULT_NAMESPACE, description="The namespace that the token covers, or `*` for every namespace."
    )
    expires_at: Time | None = None


class RevokeIn(Change):
    """The options of a revocation."""


class TokenOut(BaseModel):
    """A token, without its secret."""

    name: str
    role: Role
    namespace: str
    state: Literal["active", "expired", "revoked"]
    created_by: str
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None
    last_used_at: datetime | None = Field(description="This may be up to a minute off.")


class NewTokenOut(TokenOut):
    """A new token, with its secret."""

    token: str = Field(description="The secret. Only its hash is stored, so it is never shown again.")


class TokensOut(BaseModel):
    """A list of tokens."""

    tokens: list[TokenOut]


def _fields(stored: StoredToken) -> dict[str, Any]:
    if stored.revoked_at:
        state = "revoked"
    elif stored.token.has_expired():
        state = "expired"
    else:
        state = "active"
    return {
        **asdict(stored.token),
        "state": state,
        "created_by": stored.created_by,
        "created_at": stored.created_at,
        "revoked_at": stored.revoked_at,
        "last_used_at": stored.last_used_at,
    }


@router.post("", responses=problems.documented(409, 413), openapi_extra=request_body.documented(TokenIn))
async def create_token(
    request: Request,
    response: Response,
    caller: Admin,
    replica: ReplicaDep,
    limits: LimitsDep,
    idempotency_key: Annotated[IdempotencyKey | None, _IDEMPOTENCY_KEY] = None,
) -> NewTokenOut:
    """Create a token for a namespace that the caller's own token covers."""
    body = await request_body.read_model(request, limits, TokenIn)
    if body.namespace != EVERY_NAMESPACE:
        check_name("namespace", body.namespace)
    token = Token(check_name("name", body.name), body.role, body.namespace, body.expires_at)
    stored, secret = await replica.tokens.create(token, caller, check_reason(body.reason), idempotency_key)
    response.headers["Cache-Control"] = "no-store"
    return NewTokenOut(**_fields(stored), token=secret)


@router.get("")
async def list_tokens(caller: Admin, replica: ReplicaDep) -> TokensOut:
    """List the tokens of the caller's namespaces, oldest first."""
    await replica.last_use.save()
    return TokensOut(
        tokens=[TokenOut(**_fields(stored)) for stored in await replica.tokens.visible_to(caller)]
    )


@router.post(
    "/{name}/revoke",
    responses=problems.documented(404, 413),
    openapi_extra=request_body.documented(RevokeIn, required=False),
)
async def revoke_token(
    request: Request, name: str, caller: Admin, replica: ReplicaDep, limits: LimitsDep
) -> TokenOut:
    """Revoke a token. The call returns once no replica accepts it, and is safe to retry."""
    body = await request_body.read_model(request, limits, RevokeIn)
    stored = await replica.tokens.revoke(check_name("name", name), caller, check_reason(body.reason))
    return TokenOut(**_fields(stored))
