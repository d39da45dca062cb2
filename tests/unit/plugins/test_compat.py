"""Tests how a plugin learns that a release lacks what it needs."""

import re
from dataclasses import dataclass

import pytest

from tunecache.plugins.common import compat


@dataclass(frozen=True)
class Base:
    field: int


class Tuner(Base):
    def run(self, key, configs):
        def benchmark():
            self.timings = self.removed_method()

        return benchmark


def test_release_with_every_name_is_served():
    needs = ["run", "run(self, key, configs)", "run(self, key, ...)", "self.timings", "self.field"]
    assert compat.require({Tuner: needs, re: ["purge()"]}) is None


@pytest.mark.parametrize(
    "need", ["removed_method", "tune(self)", "run(self, key)", "run(self, configs, ...)", "self.cache"]
)
def test_missing_name_or_changed_signature_is_named(need):
    with pytest.raises(AttributeError, match=re.escape(f"Tuner has no {need}")):
        compat.require({Tuner: ["run", need]})
