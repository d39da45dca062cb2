import itertools
import sys
from types import SimpleNamespace

from tests.support.server import run
from tunecache.cli import output


def test_long_work_goes_on_with_standard_error_closed(monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    monkeypatch.setattr(output, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    shown = []
    with output.progress(shown.append) as advance:
        advance(1)
    assert shown == []
