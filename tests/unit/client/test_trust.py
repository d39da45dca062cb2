import pytest

from tunecache.client.trust import why_code_is_not_loaded


@pytest.mark.parametrize(
    ("url", "token", "variables", "loads"),
    [
        ("https://cache.example", "t", {}, True),
        ("http://127.0.0.1:1", "t", {}, True),
        ("http://LOCALHOST:1", "t", {}, True),
        ("http://[::1]:1", "t", {}, True),
        ("http://cache.example", "t", {"TUNECACHE_TRUST_HTTP": "1"}, True),
        ("http://cache.example", "t", {"TUNECACHE_TRUST_HTTP": "0"}, False),
        ("http://cache.example", "t", {}, False),
        ("http://127.0.0.1.example", "t", {}, False),
        ("http://127.0.0.1:1", "t", {"http_proxy": "http://proxy.example:1"}, False),
        ("https://cache.example", " ", {}, False),
        (None, "t", {"TUNECACHE_TRUST_HTTP": "1"}, False),
    ],
)
def test_code_needs_a_url_a_token_and_a_trusted_path(monkeypatch, url, token, variables, loads):
    for name in ("http_proxy", "all_proxy", "no_proxy", "tunecache_trust_http"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert (why_code_is_not_loaded(url, token) is None) == loads
