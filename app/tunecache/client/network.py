"""Reads the environment's proxy and certificate settings."""

import ipaddress
import os
import re
import ssl
import urllib.request
from contextlib import suppress

import httpx

from tunecache.core.errors import UnavailableError

# A bad setting raises UnavailableError. As in an outage, nothing is wrong with the data, and a build should
# continue without the cache.


def proxy_for(url: httpx.URL) -> httpx.URL | None:
    """Return the proxy through which to reach `url`, if there is one.

    httpx can read these variables itself, but it does not match address ranges in NO_PROXY, and it fails on
    settings that it cannot parse even when they do not apply to the URL.
    """
    settings = urllib.request.getproxies()
    scheme = url.scheme if url.scheme in settings else "all"
    address = settings.get(scheme, "").strip()
    if not address or any(_exempts(pattern, url) for pattern in re.split(r"[,\s]+", settings.get("no", ""))):
        return None
    with suppress(httpx.InvalidURL, UnicodeError):
        proxy = httpx.URL(address if "://" in address else f"http://{address}")
        if proxy.scheme in ("http", "https", "socks5", "socks5h") and is_usable_address(proxy):
            return proxy
    # The value is left out of the message, since it may hold a password.
    raise UnavailableError(
        f"the proxy in {scheme.upper()}_PROXY or {scheme}_proxy must have the form http://HOST:PORT, "
        f"https://HOST:PORT or socks5://HOST:PORT. Correct it, or add {url.host} to NO_PROXY."
    )


def is_usable_address(url: httpx.URL) -> bool:
    """Check the host and port. httpx leaves that to the socket module, whose errors it does not translate."""
    try:
        url.raw_host.decode().encode("idna")
    except UnicodeError:
        return False
    # An unencoded /, ? or # in a password ends the host early, and messages would show the rest.
    if b"@" in url.raw_path or "@" in url.fragment:
        return False
    return bool(url.host) and 0 <= (url.port or 0) < 65536


def _exempts(pattern: str, url: httpx.URL) -> bool:
    """Return whether one item of NO_PROXY matches `url`. An item that cannot be parsed matches nothing."""
    scheme, _, pattern = pattern.lower().rpartition("://")
    if scheme not in ("", "all", url.scheme):
        return False
    if pattern == "*":
        return True
    if with_port := re.fullmatch(r"(\[.*\]|[^:]*):([0-9]{1,5})/?", pattern):
        pattern = with_port[1]
        if int(with_port[2]) != (url.port or (443 if url.scheme == "https" else 80)):
            return False
    pattern = pattern.replace("[", "").replace("]", "").rstrip("/")
    try:
        address = ipaddress.ip_address(url.host)
    except ValueError:
        domain, host = pattern.lstrip("*").strip("."), url.host.rstrip(".")
        return bool(domain) and (host == domain or host.endswith(f".{domain}"))
    try:
        return address in ipaddress.ip_network(pattern, strict=False)
    except ValueError:
        return False


def tls_context() -> ssl.SSLContext:
    """Trust the certificates in SSL_CERT_FILE and SSL_CERT_DIR, or the public ones if neither is set."""
    file, directories = os.environ.get("SSL_CERT_FILE") or None, os.environ.get("SSL_CERT_DIR") or None
    # OpenSSL takes a list of directories, and says nothing about those that are missing.
    if not file and directories and not any(map(os.path.isdir, directories.split(os.pathsep))):
        raise UnavailableError(
            f"SSL_CERT_DIR names {directories}, which is not a directory. Correct it, or unset it."
        )
    try:
        if not file and not directories:
            return httpx.create_ssl_context()
        return ssl.create_default_context(cafile=file, capath=directories)
    except OSError as error:
        if not file or error.filename not in (None, file):  # Another file is at fault, such as SSLKEYLOGFILE.
            raise UnavailableError(f"TLS cannot be set up ({error}). Check the SSL variables.") from None
        cause = "it is not a file of PEM certificates" if isinstance(error, ssl.SSLError) else error.strerror
        raise UnavailableError(
            f"SSL_CERT_FILE names {file}, which cannot be loaded: {cause}. Correct it, or unset it."
        ) from None
