"""Starts the server."""

import asyncio
import logging.config
import os
import resource
import socket
from contextlib import suppress

import uvicorn

from tunecache.api.auth import is_loopback
from tunecache.core.errors import InvalidInputError
from tunecache.server import logs
from tunecache.server.protocol import LimitedProtocol
from tunecache.service import migrations
from tunecache.service.settings import load_settings

log = logging.getLogger(__name__)


def migrate(*, after_restore: bool) -> str:
    return asyncio.run(migrations.migrate(load_settings(), after_restore=after_restore))


def serve(host: str, port: int, workers: int, *, allow_unauthenticated: bool) -> None:
    if allow_unauthenticated:
        os.environ["TUNECACHE_ALLOW_UNAUTHENTICATED"] = "true"  # Each worker reads the environment again.
    settings = load_settings()
    if not (settings.admin_token or settings.allow_unauthenticated or is_loopback(host)):
        raise InvalidInputError(
            f"no token is set, so anyone who can reach {host} could change the cache. Set "
            "TUNECACHE_ADMIN_TOKEN, or pass --allow-unauthenticated."
        )
    if workers > 1 and settings.embedded:
        raise InvalidInputError(
            "SQLite serves one process. For --workers, set TUNECACHE_DATABASE_URL to Postgres."
        )
    check_address(host, port)
    _raise_open_file_limit()
    log_config = logs.configuration(settings.log_level)
    logging.config.dictConfig(log_config)
    log.info("Using the %s.", migrate(after_restore=False))
    uvicorn.run(
        "tunecache.server.app:create_app",
        factory=True,
        host=host,
        port=port,
        workers=workers,
        http=LimitedProtocol,
        lifespan="on",
        log_config=log_config,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=20,
        timeout_keep_alive=75,  # This is longer than a proxy's timeout, so that the proxy closes first.
    )


def _raise_open_file_limit() -> None:
    """Allow as many connections as the system does. One caller can easily open the usual 1,024."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS reports no hard limit, but refuses an unlimited soft one.
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def check_address(host: str, port: int) -> None:
    """Fail early if the address is unusable. Uvicorn binds only after it has logged a successful start."""
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise InvalidInputError(
            f"cannot listen: {error.strerror}. Choose another --host or --port."
        ) from None
