"""How often, and for how long, a failed request is repeated."""

import time

import pytest

from tunecache.client.responses import RetryableError
from tunecache.client.retries import send_with_retries
from tunecache.core.errors import ConnectionClosedError, UnavailableError

REFUSED = RetryableError(UnavailableError("refused"))
CLOSED = RetryableError(ConnectionClosedError("closed"))


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    monkeypatch.setattr(time, "monotonic", lambda: sum(slept))
    return slept


def attempts_until_given_up(failure, *, timeout=60, splittable=False):
    """Return the timeout of each attempt of a request that always fails."""
    timeouts, retries = [], []

    def send(seconds):
        timeouts.append(seconds)
        raise failure

    with pytest.raises(type(failure.error), match=str(failure.error)):
        send_with_retries(
            send,
            timeout=timeout,
            request_timeout=timeout,
            splittable=splittable,
            on_retry=lambda: retries.append(None),
        )
    assert len(retries) == len(timeouts) - 1
    return timeouts


def test_request_is_retried_four_times_with_growing_pauses(pauses):
    assert attempts_until_given_up(REFUSED) == [60] * 5
    assert all(least <= pause <= 1.5 * least for least, pause in zip((0.25, 0.5, 1, 2), pauses, strict=True))


def test_retries_take_at_most_a_quarter_of_the_timeout(pauses):
    assert len(attempts_until_given_up(REFUSED, timeout=6)) == 3
    assert sum(pauses) <= 1.5


@pytest.mark.parametrize(
    ("failure", "splittable", "attempts"), [(CLOSED, True, 2), (CLOSED, False, 5), (REFUSED, True, 5)]
)
def test_only_a_splittable_request_is_given_up_after_two_closed_connections(failure, splittable, attempts):
    assert len(attempts_until_given_up(failure, splittable=splittable)) == attempts


def test_waiting_for_retry_after_shortens_the_next_attempt_to_no_less_than_a_quarter():
    busy = RetryableError(UnavailableError("busy"), retry_after=25)
    assert attempts_until_given_up(busy) == [60, pytest.approx(35, abs=0.25), 15]
