"""Reads a Postgres URL as psql would, and connects to the host in it that accepts writes.

asyncpg sends an option that it does not know to the server as a setting, so libpq's own options are handled
here. See "Parameter Key Words" in libpq's documentation.
"""

import ssl
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import asyncpg

from tunecache.store import urls
from tunecache.store.outages import NoPrimaryError

_CONNECT_SECONDS = 3

_READ_BY_ASYNCPG = [
    "host",
    "port",
    "dbname",
    "database",
    "user",
    "password",
    "passfile",
    "service",
    "sslmode",
    "sslcert",
    "sslkey",
    "sslpassword",
    "sslrootcert",
    "sslcrl",
    "sslnegotiation",
    "ssl_min_protocol_version",
    "ssl_max_protocol_version",
    "krbsrvname",
    "gsslib",
    "options",
]
_READ_HERE = ["connect_timeout", "hostaddr", "ssl", "target_session_attrs"]
# Every statement has a deadline, so the connections need no keepalives.
_HARMLESS = [
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_count",
    "tcp_user_timeout",
    "application_name",
    "fallback_application_name",
    "client_encoding",
    "load_balance_hosts",
    "sslcompression",
    "sslsni",
    "sslkeylogfile",
    "gssdelegation",
    "min_protocol_version",
    "max_protocol_version",
]
_VERIFY_THE_SERVER = "use sslmode=verify-full&sslrootcert=system, which checks the server's certificate"
_USE_A_PASSWORD = "use a password or a client certificate"
# asyncpg cannot enforce these. Each has the values that demand nothing, and what to do about any other value.
_UNENFORCEABLE: dict[str, tuple[tuple[str, ...], str]] = {
    "channel_binding": (("disable", "prefer"), _VERIFY_THE_SERVER),
    "require_auth": ((), _VERIFY_THE_SERVER),
    "gssencmode": (("disable", "prefer"), _VERIFY_THE_SERVER),
    "requiressl": (("0",), "use sslmode=require"),
    "sslcertmode": (("allow",), "give sslcert and sslkey only if the server asks for a certificate"),
    "sslcrldir": ((), "put the lists in one file, and give it as sslcrl"),
    "requirepeer": ((), "restrict who may write to the socket's directory"),
    **dict.fromkeys(
        ("oauth_issuer", "oauth_client_id", "oauth_client_secret", "oauth_scope"), ((), _USE_A_PASSWORD)
    ),
    **dict.fromkeys(("scram_client_key", "scram_server_key"), ((), _USE_A_PASSWORD)),
}


class PostgresAddress:
    """Where a database is, and how to sign in. A ValueError from the constructor quotes no secret."""

    def __init__(self, url: str) -> None:
        parsed = urls.parse(url, [*_READ_BY_ASYNCPG, *_READ_HERE, *_HARMLESS, *_UNENFORCEABLE])
        options = {name: value for name, value in parsed.options.items() if value and name not in _HARMLESS}
        _remove_unenforceable(options)
        _translate_tls(options)
        if options.pop("target_session_attrs", "any") not in ("any", "primary", "read-write"):
            raise ValueError("it has a target_session_attrs that selects a standby, but tunecache writes")
        timeout = options.pop("connect_timeout", "0")
        if not timeout.isdecimal():
            raise ValueError("it has a connect_timeout that is not a whole number of seconds")
        self._timeout = int(timeout) or _CONNECT_SECONDS
        self._arguments: dict[str, Any] = {
            "user": parsed.user,
            "password": parsed.password,
            # A read-only node may be behind the primary, so even a read from it could be stale.
            "target_session_attrs": "read-write",
        }
        self.database = unquote(parsed.path[1:] or options.get("dbname", ""))
        file_options = options.keys() & {"sslrootcert", "sslcert", "sslkey", "sslcrl"}
        self._files = [Path(unquote(options[name])) for name in sorted(file_options)]
        hosts = _take_hosts(parsed.hosts, options)
        self._dsns = [parsed._replace(hosts=host, options=options).without_credentials() for host in hosts]

    async def connect(self, **arguments: Any) -> Any:
        """Try each host for its own timeout. asyncpg would spend the whole timeout on a silent first host."""
        problems = []
        is_read_only = False
        for dsn in tuple(self._dsns):
            try:
                connection = await asyncpg.connect(
                    dsn,
                    timeout=self._timeout,
                    **self._arguments,
                    **arguments,
                )
            except (OSError, asyncpg.CannotConnectNowError, asyncpg.TargetServerAttributeNotMatched) as error:
                is_read_only |= isinstance(error, asyncpg.TargetServerAttributeNotMatched)
                problems.append(f"{urlsplit(dsn).netloc or 'the default host'}: {self._describe(error)}")
            else:
                self._dsns.sort(key=dsn.__ne__)  # The next connection tries this host first.
                return connection
        raise (NoPrimaryError if is_read_only else ConnectionError)("; ".join(problems))

    def _describe(self, error: Exception) -> str:
        if isinstance(error, asyncpg.TargetServerAttributeNotMatched):
            return "it is read-only"
        if isinstance(error, TimeoutError):
            return f"no connection within {self._timeout} s"
        if isinstance(error, FileNotFoundError):  # OpenSSL does not say which file is missing.
            return next((f"{path} does not exist" for path in self._files if not path.exists()), str(error))
        return str(error)


def _remove_unenforceable(options: dict[str, str]) -> None:
    for name, (undemanding, advice) in _UNENFORCEABLE.items():
        if name in options and options.pop(name) not in undemanding:
            raise ValueError(
                f"it has the option {name}, which the driver cannot enforce. Remove it, and {advice}"
            )


def _translate_tls(options: dict[str, str]) -> None:
    if options.pop("ssl", None) == "true":  # libpq accepts this form from JDBC's URLs.
        options.setdefault("sslmode", "require")
    if options.get("sslrootcert") == "system":
        # Anyone can get a certificate from a public authority, so libpq insists on checking the name too.
        if options.setdefault("sslmode", "verify-full") != "verify-full":
            raise ValueError("it has sslrootcert=system, which needs sslmode=verify-full")
        if not (bundle := ssl.get_default_verify_paths().cafile):
            raise ValueError("it has sslrootcert=system, but OpenSSL has no bundle here. Set SSL_CERT_FILE")
        options["sslrootcert"] = quote(bundle)


def _take_hosts(in_authority: str, options: dict[str, str]) -> list[str]:
    """Return each host as `HOST:PORT`, and remove the options that name hosts. A part may be empty."""
    given = {name: unquote(options.pop(name, "")) for name in ("host", "hostaddr", "port")}
    hosts = in_authority.split(",") if in_authority else list(map(_bracketed, given["host"].split(",")))
    names, ports = map(list, zip(*map(_split_port, hosts), strict=True))
    if given["hostaddr"]:
        if options.get("sslmode") == "verify-full":
            raise ValueError(
                "it has the option hostaddr, with which the driver cannot check the host's name. "
                "Remove it, and put the address in /etc/hosts"
            )
        names = list(map(_bracketed, given["hostaddr"].split(",")))
    if given["port"] and not any(ports):
        ports = given["port"].split(",")
    if len(ports) == 1:
        ports *= len(names)
    if len(ports) != len(names) or not all(port.isdecimal() for port in ports if port):
        raise ValueError("it must have one port, or one for each host")
    if names == [""]:  # The driver then uses PGHOST or the local socket.
        options.update({"port": ports[0]} if ports[0] else {})
        return [""]
    return [f"{name}:{port}".rstrip(":") for name, port in zip(names, ports, strict=True)]


def _bracketed(host: str) -> str:
    """Write a host from an option as it would stand before the URL's path."""
    return f"[{host}]" if host.count(":") > 1 and host[0] not in "[/" else quote(host, safe="[]:")


def _split_port(host: str) -> tuple[str, str]:
    name, colon, port = host.rpartition(":")
    return (name, port) if colon and "]" not in port else (host, "")
