"""Lets the server live below a path, behind a proxy that may or may not remove that path."""

from starlette.types import ASGIApp, Receive, Scope, Send


def without_prefix(inner: ASGIApp, prefix: str) -> ASGIApp:
    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            path = scope["path"]
            if f"{path}/".startswith(f"{prefix}/"):
                path = path.removeprefix(prefix)
            # The router would answer a final slash with a redirect that leaves the prefix.
            scope["path"] = path.rstrip("/") or "/"
        await inner(scope, receive, send)

    return handle
