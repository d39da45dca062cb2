import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.variants import VARIANTS
from tunecache.core.entries import Result, Submission
from tunecache.core.errors import InvalidInputError
from tunecache.core.keys import Key
from tunecache.formats import lock_file


def submission(name, value=1):
    return Submission(Key("gpu", name, 1, "x-test"), Result(json.dumps({"config": value}), None))


ENTRIES = [submission("a"), submission("b: \u2028é"), submission("c")]
DATA = lock_file.to_bytes(ENTRIES)
names = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), min_size=1)


@given(st.dictionaries(names, st.integers()), st.randoms())
def test_entries_survive_and_their_order_makes_no_difference(values, random):
    entries = [submission(*item) for item in values.items()]
    data = lock_file.to_bytes(entries)
    assert set(lock_file.read(data, "lock")) == set(entries)
    random.shuffle(entries)
    assert lock_file.to_bytes(entries) == data


@pytest.mark.parametrize("name", ["crlf", "cr", "bom", "utf-16", "utf-32", "comment in a code page", "tabs"])
def test_file_reads_the_same_as_editors_save_it(name):
    assert lock_file.read(VARIANTS[name](DATA.decode()), "lock") == ENTRIES


def test_file_that_is_cut_off_anywhere_is_refused_with_its_last_line():
    for size in range(len(DATA) - 1):
        last_line = DATA[:size].rstrip().count(b"\n") + 1
        with pytest.raises(InvalidInputError, match=rf"^lock:{last_line}: "):
            lock_file.read(DATA[:size], "lock")


@given(st.integers(0, len(DATA) - 1), st.sampled_from(b'x7"{ '))
def test_one_changed_byte_is_refused_with_its_line_or_changes_nothing(offset, byte):
    try:
        assert lock_file.read(DATA[:offset] + bytes([byte]) + DATA[offset + 1 :], "lock") == ENTRIES
    except InvalidInputError as error:
        line = DATA[:offset].count(b"\n") + 1
        assert str(error).startswith(f"lock:{line}: ")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda lines: lines[:2] + lines[3:], "lock:4: the file has 2 entries"),
        (lambda lines: lines[:2] + lines[1:], "lock:3: an earlier line has the same key"),
        (lambda lines: [*lines[:2], b"<<<<<<< HEAD", *lines[2:]], "lock:3: the line marks a merge conflict"),
        (lambda lines: lines + lines, "lock:6: the line comes after"),
        (lambda lines: lines[1:], "lock:1: this is not a lock file"),
        (lambda lines: [b'{"tunecache_lock": 2}', *lines[1:]], "lock:1: .* newer tunecache"),
    ],
)
def test_message_names_the_cause(edit, message):
    with pytest.raises(InvalidInputError, match=message):
        lock_file.read(b"\n".join(edit(DATA.splitlines())), "lock")
