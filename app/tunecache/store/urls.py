"""Separates the credentials from a connection URL, so that no parser's error message can quote them."""

import re
from collections.abc import Collection
from typing import NamedTuple
from urllib.parse import unquote

_HOST = r"(?:\[[^\]]+\]|[^:,\[\]#]*)(?::\d{0,5})?"
_HOSTS = re.compile(rf"{_HOST}(?:,{_HOST})*")
_OPTION = re.compile(r"[\w.]+=[^&]*")
_MALFORMED = (
    "the URL is not valid. If the password has special characters, percent-encode them, such as %2F for a "
    "slash. Write any other @ as %40"
)


class ConnectionUrl(NamedTuple):
    """The parts of a URL. Only the user and the password have been percent-decoded."""

    scheme: str
    user: str | None
    password: str | None
    hosts: str
    path: str
    options: dict[str, str]

    def without_credentials(self) -> str:
        query = "&".join(f"{name}={value}" for name, value in self.options.items()).replace("#", "%23")
        return f"{self.scheme}://{self.hosts}{self.path}{query and '?'}{query}"


def parse(url: str, option_names: Collection[str]) -> ConnectionUrl:
    """Split a URL. As in libpq, a password may hold `#` and `?`. A ValueError quotes nothing from the URL."""
    scheme, _, rest = url.partition("://")
    # An option's value may hold an @ too, so the credentials can only end before the first known option.
    options_start = re.search(rf"[?&](?:{'|'.join(option_names)})=", rest)
    credentials, at, _ = rest[: options_start.start() if options_start else None].rpartition("@")
    address, _, query = rest[len(credentials + at) :].partition("?")
    hosts, slash, path = address.partition("/")
    items = [item for item in query.split("&") if item]
    if "/" in credentials or not (_HOSTS.fullmatch(hosts) and all(map(_OPTION.fullmatch, items))):
        raise ValueError(_MALFORMED)
    options = dict(item.split("=", 1) for item in items)
    if any("@" in value for name, value in options.items() if not re.search("user|pass|name", name)):
        raise ValueError(_MALFORMED)
    user, _, password = credentials.partition(":")
    in_query = options.pop("password", "")  # The drivers would read a + in it as a space.
    password = password or in_query
    return ConnectionUrl(
        scheme, unquote(user) or None, unquote(password) or None, hosts, slash + path, options
    )
