"""Lets the server live below a path, behind a proxy that may or may not remove that path."""

from starlette.types import ASGIApp, Receive, Scope, Send


def without_prefix(inner: ASGIApp, prefix: str) -> ASGIApp:
    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and f"{scope['path']}/".startswith(f"{prefix}/"):
            scope["path"] = scope["path"].removeprefix(prefix) or "/"
        await inner(scope, receive, send)

    return handle
