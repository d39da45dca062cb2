"""Compares the Python fingerprints with FarmHash's own C++ code, and with values that XLA wrote."""

import json
import random

import farmhash as reference
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.samples import FIXTURES
from tunecache.kinds.xla.classic import device_fingerprint
from tunecache.kinds.xla.farmhash import fingerprint64, fingerprint128

# The ranges of lengths for which either function takes a path of its own.
LENGTH_CLASSES = [(0, 3), (4, 7), (8, 15), (16, 32), (33, 64), (65, 143), (144, 271), (272, 2000)]


def assert_equal_to_reference(data):
    low, high = reference.fingerprint128(data)
    assert fingerprint128(data) == high << 64 | low
    assert fingerprint64(data) == reference.fingerprint64(data)


@pytest.mark.parametrize(("shortest", "longest"), LENGTH_CLASSES)
@given(data=st.data())
def test_any_bytes_hash_as_in_the_reference(shortest, longest, data):
    assert_equal_to_reference(data.draw(st.binary(min_size=shortest, max_size=longest)))


def test_every_length_hashes_as_in_the_reference():
    for length in [*range(600), 100_003]:
        for data in (random.Random(length).randbytes(length), b"\x00" * length, b"\xff" * length):
            assert_equal_to_reference(data)


@given(st.text(st.characters(codec="utf-8", exclude_characters=",")))
def test_device_is_hashed_as_utf8(device):
    assert device_fingerprint(device) == f"{reference.fingerprint64(device):016x}"


@pytest.mark.parametrize("release", ["0.11.2", "0.12.1", "0.12.2"])
def test_device_fingerprint_equals_xlas(release):
    context = json.loads((FIXTURES / f"fingerprint-{release}/context.json").read_text())
    assert device_fingerprint(context["device_text"]) == context["device"]


@pytest.mark.parametrize("name", ["edge", "real"])
def test_instruction_fingerprints_equal_xlas(name):
    cases = json.loads((FIXTURES / f"key-{name}-cases.json").read_text())
    computed = [f"{fingerprint128(case['fingerprint_text'].encode()):032x}" for case in cases]
    assert computed and computed == [case["hlo_fingerprint"] for case in cases]
