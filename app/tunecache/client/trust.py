"""Decides whether a job may run code that a server sends it."""

import ipaddress
import os

import httpx

from tunecache.client import network

TRUST_HTTP_VARIABLE = "TUNECACHE_TRUST_HTTP"


def why_code_is_not_loaded(url: str | None, token: str | None) -> str | None:
    """Return the reason as a clause, or None if code may be loaded. The URL must be a valid one."""
    if not (url and token and token.strip()):
        return "the job was not given both a URL and a token"  # Anyone may listen on the default port.
    server = httpx.URL(url.strip())
    if server.scheme == "https" or os.environ.get(TRUST_HTTP_VARIABLE, "").strip() == "1":
        return None
    if all(_is_this_machine(hop.host) for hop in (server, network.proxy_for(server)) if hop):
        return None
    return (
        "it would come from another host over plain HTTP. "
        f"Use https, or set {TRUST_HTTP_VARIABLE}=1 if you trust the network"
    )


def _is_this_machine(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
