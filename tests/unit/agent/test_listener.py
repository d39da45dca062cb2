"""A process waits for the agent only while the agent makes progress."""

import threading
import time
from contextlib import closing

import pytest

from tunecache.agent.listener import Listener
from tunecache.plugins.protocol import transport


@pytest.mark.parametrize("makes_progress", [True, False])
def test_process_goes_on_without_a_call_that_hangs(new_job, monkeypatch, makes_progress):
    monkeypatch.setattr(transport, "HEARTBEAT_SECONDS", 0.02)
    monkeypatch.setattr(transport, "SILENCE_SECONDS", 1.0)
    parts, is_over = new_job(), threading.Event()
    monkeypatch.setattr(parts.local.progress, "_patience", 0.5)

    class SlowProcess:
        def status(self):
            deadline = time.monotonic() + (2 if makes_progress else 60)
            while time.monotonic() < deadline and not is_over.wait(0.01):
                if makes_progress:
                    parts.local.progress.record()
            return {"available": True}

        def end(self):
            pass

    with (
        closing(Listener(lambda _: SlowProcess(), parts)) as listener,
        closing(transport.Channel(listener.address)) as channel,
    ):
        reply = channel.exchange(transport.encode({"method": "status", "arguments": {}}))
        is_over.set()
    assert reply == ({"available": True} if makes_progress else None)
