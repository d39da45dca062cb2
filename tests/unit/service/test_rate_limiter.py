from types import SimpleNamespace

import pytest

from tunecache.core.errors import RateLimitedError
from tunecache.core.tokens import ADMIN, Token
from tunecache.service.auth import rate_limiter

TOKEN = Token("ci", "read", "default", id=1)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=100.0)
    monkeypatch.setattr(rate_limiter, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def test_burst_is_allowed_and_rejected_requests_do_not_extend_the_wait(clock):
    limiter = rate_limiter.RateLimiter(per_second=2)
    for _ in range(10):
        limiter.acquire(TOKEN)
    for _ in range(3):
        with pytest.raises(RateLimitedError) as raised:
            limiter.acquire(TOKEN)
        assert raised.value.retry_seconds == 1
    clock.now += 0.5
    limiter.acquire(TOKEN)


def test_admin_token_is_never_limited(clock):
    limiter = rate_limiter.RateLimiter(per_second=0.001)
    for _ in range(100):
        limiter.acquire(ADMIN)
