import json
from datetime import UTC, datetime

from hypothesis import given
from hypothesis import strategies as st

from tests.support.samples import entry, gemm
from tunecache.core.entries import Link, Metadata, Submission
from tunecache.core.errors import InvalidInputError
from tunecache.core.keys import Key
from tunecache.core.limits import Limits
from tunecache.core.validation import NAME
from tunecache.formats import json_metadata, jsonl
from tunecache.kinds.xla import classic

RESULT = classic.read_result(gemm(1), Limits())
NAMES = st.from_regex(NAME, fullmatch=True)
TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=20)
PROVENANCE = {
    "writer": NAMES,
    "labels": st.dictionaries(NAMES, TEXT, max_size=3),
    "created_at": st.datetimes(datetime(1970, 1, 1), datetime(9000, 1, 1), timezones=st.just(UTC)),
}
CONFLICT_METADATA = st.builds(
    Metadata, **PROVENANCE, **dict.fromkeys(("toolchains", "conflicts", "links"), st.just([]))
)
METADATA = st.builds(
    Metadata,
    **PROVENANCE,
    toolchains=st.lists(TEXT, max_size=2),
    conflicts=st.lists(st.tuples(st.just(RESULT), CONFLICT_METADATA), max_size=2),
    links=st.lists(st.builds(Link, st.sampled_from(["op_name", "origin"]), TEXT, TEXT, TEXT), max_size=2),
    classic_hlo=st.none() | TEXT,
    namespace_version=st.none() | st.integers(1, 100),
)
FIELD_NAMES = st.sampled_from([*json_metadata.FIELDS, *Link._fields, "result"])
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(FIELD_NAMES, inner, max_size=4),
)


@given(METADATA)
def test_metadata_survives_a_line(metadata):
    key = Key("gpu", "hlo", 45)
    line = jsonl.format_line(key, RESULT.value, metadata)
    assert list(jsonl.read(line, "file", Limits())) == [Submission(key, RESULT, metadata)]
    assert jsonl.starts_with_entry(json.dumps(json.loads(line), sort_keys=True).encode())


@given(st.dictionaries(st.sampled_from(json_metadata.FIELDS), ANY_JSON, max_size=2))
def test_any_value_is_read_or_refused_with_its_line(fields):
    (item,) = jsonl.read(json.dumps(entry("a", **fields)).encode(), "file", Limits())
    assert isinstance(item, Submission) or (isinstance(item, InvalidInputError) and "file:1" in str(item))
