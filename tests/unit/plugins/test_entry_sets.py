import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunecache.plugins.protocol.entry_sets import pack, unpack

NAMES = st.from_regex(r"([0-9a-f]{1,4}/){0,2}[\w-]{1,8}\.pb", fullmatch=True)


@given(st.dictionaries(NAMES, st.binary()))
def test_files_survive_packing(files):
    assert unpack(pack(files)) == files


@pytest.mark.parametrize("name", ["../a", "/a", "a/../../b", ""])
def test_name_that_would_leave_the_directory_is_refused(name):
    with pytest.raises(ValueError, match="would leave"):
        unpack(pack({name: b""}))
