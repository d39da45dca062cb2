"""Which server a connection is for, and failures that need no server."""

import socket
import threading

import pytest
from click.testing import CliRunner

from tunecache import AsyncClient, Client, InvalidInputError, UnavailableError
from tunecache.cli.main import main
from tunecache.client.api import ApiClient
from tunecache.client.connection import Connection
from tunecache.core.defaults import DEFAULT_URL


def test_name_server_that_never_answers_is_given_up_on(monkeypatch):
    test_ended = threading.Event()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: test_ended.wait())
    with pytest.raises(UnavailableError, match="does not resolve"):
        ApiClient("http://localhost:1", namespace="default", token=None, timeout=0.05).limits()
    test_ended.set()


@pytest.fixture
def no_settings(monkeypatch):
    """Unset the URL and the token, and fail the test instead of contacting whoever is on the default port."""
    monkeypatch.delenv("TUNECACHE_URL", raising=False)
    monkeypatch.delenv("TUNECACHE_TOKEN", raising=False)
    monkeypatch.setattr(Connection, "request", lambda *_, **__: pytest.fail("a request was sent"))


@pytest.mark.parametrize("client_type", [Client, AsyncClient])
def test_client_with_a_token_needs_a_url(no_settings, monkeypatch, client_type):
    with pytest.raises(InvalidInputError, match="Set TUNECACHE_URL"):
        client_type(token="secret")
    monkeypatch.setenv("TUNECACHE_TOKEN", "secret")
    monkeypatch.setenv("TUNECACHE_URL", "")
    with pytest.raises(InvalidInputError, match="Set TUNECACHE_URL"):
        client_type()


def test_default_url_is_used_without_a_token_or_if_it_is_given(no_settings, monkeypatch):
    assert Connection(None, token=None, timeout=1).url == DEFAULT_URL
    assert Connection(None, token=" ", timeout=1).url == DEFAULT_URL
    assert Connection(DEFAULT_URL, token="secret", timeout=1).url == DEFAULT_URL
    monkeypatch.setenv("TUNECACHE_URL", DEFAULT_URL)
    assert Connection(None, token="secret", timeout=1).url == DEFAULT_URL


@pytest.mark.parametrize(
    "command",
    ["ls", "bump --yes", "invalidate --kind xla --yes", "undo --yes", "token revoke ci --yes", "doctor"],
)
def test_command_with_a_token_needs_a_url(no_settings, tmp_path, command):
    settings = {"TUNECACHE_TOKEN": "secret", "TUNECACHE_DIR": str(tmp_path)}
    done = CliRunner().invoke(main, command, env=settings)
    assert (done.exit_code, "Set TUNECACHE_URL" in done.output) == (1, True)
