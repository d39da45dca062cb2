"""The fast readers must give exactly the same results and errors as the full parser."""

import random
import re
from unittest import mock

import pytest
from google.protobuf import text_format
from hypothesis import given
from hypothesis import strategies as st

from tests.support.samples import CLASSIC, FINGERPRINT, TRITON, text_file
from tests.support.strategies import values
from tunecache.core.errors import InvalidInputError
from tunecache.core.limits import Limits
from tunecache.formats import xla_fast_reader, xla_reader
from tunecache.kinds.xla import classic, fingerprint, results
from tunecache.kinds.xla.proto import fast_text, messages
from tunecache.kinds.xla.proto import text as textproto
from tunecache.kinds.xla.proto.schema import CLASSES, MESSAGES
from tunecache.service.settings import Settings

_ODD_WORDS = (
    *(b"0", b"-1", b"48", b"010", b"0x20", b"1.5", b"2147483648", b"99999999999999999999", b"t", b"False"),
    *(
        b"TRITON",
        b"triton",
        b"NO_SUCH",
        b"gemm",
        b"block_m",
        b"BLOCK_N",
        b"blok_k",
        b"later",
        b"version",
        b"key",
    ),
    *(
        b"{",
        b"}",
        b"<",
        b">",
        b"[",
        b"]",
        b"#",
        b",",
        b":",
        b'"',
        b"'",
        b'""',
        b'" "',
        b" ",
        b"\n",
        b"\r",
        b"",
    ),
    *(
        b"\\",
        b"\\\\",
        b"\\'",
        b"\\0",
        b"\\t",
        b"\\?",
        b"\\x4",
        b"\\303\\251",
        b"\xc3\xa9",
        b"\xe9",
        b"\0",
        b"/",
    ),
)
_ODD_LINES = (
    *(b"    gemm { algorithm: 1 }", b"    gemm {\n    }", b"    run_time {\n      nanos: 5\n    }"),
    *(b"    scratch_bytes: 0", b"    later: 1", b"    # }", b"  }", b"}", b"  version: 0", b"results: ["),
    b"      tuning_knobs {\n        key: 2\n        value: 9\n      }",
)


def entries_of(path):
    return re.findall(rb"(?ms)^(?:results|entries) \{.*?^\}\n", path.read_bytes())


def as_exported(entry):
    (read,) = xla_reader.read(b"version: 3\n" + entry, "file", Limits())
    kind = classic if read.kind == classic.NAME else fingerprint
    return kind.entry_text(read.key, read.result.text).encode()


DUMPED = entries_of(CLASSIC / "results.textproto") + entries_of(FINGERPRINT / "cache.textproto")
EXPORTED = list(map(as_exported, DUMPED))


def outcome(read):
    """Return everything that `read` yields, in order, with the type and the message of each error."""
    seen = []
    try:
        seen.extend(read())
    except InvalidInputError as error:
        seen.append(("raised", type(error), str(error)))
    return [(type(item), str(item)) if isinstance(item, Exception) else item for item in seen]


def assert_same_without_fast_path(read, data):
    with_fast_path = outcome(read)
    with (
        mock.patch.object(xla_fast_reader, "read", lambda *_: None),
        mock.patch.object(results, "from_printed", lambda *_: None),
    ):
        assert with_fast_path == outcome(read), data


def damage(data, choose):
    """Return `data` with a line dropped, repeated, moved or added, or with one word or symbol changed."""
    lines = data.split(b"\n")
    here, there = choose(range(len(lines))), choose(range(len(lines)))
    match choose(range(8)):
        case 0:
            del lines[here]
        case 1:
            lines.insert(here, lines[here])
        case 2:
            lines.insert(there, lines.pop(here))
        case 3:
            lines.insert(here, choose(_ODD_LINES))
        case _:
            words = re.findall(rb"\w+|\W", lines[here]) or [b""]
            words[choose(range(len(words)))] = choose(_ODD_WORDS)
            lines[here] = b"".join(words)
    return b"\n".join(lines)


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_dumps_and_exports_take_the_fast_path(newline):
    for entry in DUMPED + EXPORTED:
        assert xla_fast_reader.read(entry.replace(b"\n", newline), 0, Limits()), entry


@pytest.mark.parametrize("seed", range(4))
def test_damaged_file_gives_the_same_entries_errors_and_lines(seed):
    choose = random.Random(seed).choice
    for _ in range(1000):
        data = b"version: 3\n" + b"".join(choose(choose((DUMPED, EXPORTED))) for _ in range(2))
        for _ in range(choose((0, 1, 1, 1, 2, 3))):
            data = damage(data, choose)
        data = data.replace(b"\n", choose((b"\n", b"\n", b"\r\n")))
        limits = choose((*[Limits()] * 6, Limits(max_keys=1), Limits(max_item_bytes=450, max_nesting=8)))
        assert_same_without_fast_path(lambda: xla_reader.read(data, "file", limits), data)  # noqa: B023


@pytest.mark.parametrize("kind", [classic, fingerprint], ids=lambda k: k.NAME)
@given(data=st.data())
def test_any_result_reads_the_same(kind, data):
    message = CLASSES[kind.RESULT_TYPE](**data.draw(values(kind.RESULT_TYPE)))
    printed = text_format.MessageToString(message).encode()
    rendered = textproto.render(messages.to_fields(kind.RESULT_TYPE, message))
    assert fast_text.read(kind.RESULT_TYPE, printed) == (message, rendered)
    choose = random.Random(printed).choice
    for text in (printed, *(damage(printed, choose) for _ in range(10))):
        assert_same_without_fast_path(
            lambda text=text: [kind.read_result(text.decode(errors="replace"), Limits())], text
        )


@pytest.mark.parametrize(
    "result",
    [
        f"gemm {{ algorithm: 1 }} {TRITON}",
        "gemm { algorithm: 1 } gemm { algorithm: 1 }",
        "gemm { algorithm: 0 algorithm: 1 }",
        "gemm { algorithm: 1 } } } results { result { gemm { algorithm: 1 }",
        "gemm { algorithm: 1 # }",
        *(f"run_time {{ nanos: {nanos} }} {TRITON}" for nanos in (1, 127, 128, 999999999, 918273645, 2**31)),
        f"scratch_bytes: 918273645 run_time {{ nanos: 5 }} {TRITON}",
        f"run_time {{ seconds: 1 nanos: 5 }} {TRITON}",
        f"run_time {{ nanos: 5 }} run_time {{ nanos: 6 }} {TRITON}",
        f"# run_time {{ nanos: 5 }}\n{TRITON}",
        "gemm { algorithm: 1 run_time { nanos: 5 } }",
        'other { name: "run_time { nanos: 5 }" }',
        "other { name: 'run_time { nanos: 5 }' }",
        'run_time { nanos: 5 } other { name: "918273645" }',
        "run_time { nanos: 5 }",
        "algorithm { tuning_knobs { key: 9 value: 1 } tuning_knobs { key: 2 } tuning_knobs { key: 9 } }",
        "algorithm { tuning_knobs { key: 9 } tuning_knobs { # a note\n key: 2 } tuning_knobs { key: 1 } }",
    ],
)
def test_near_misses_read_the_same(result):
    data = text_file(result, TRITON)
    assert_same_without_fast_path(lambda: xla_reader.read(data, "file", Limits()), data)


def test_known_fields_nest_within_the_lowest_limit():
    def depth(type):
        return 1 + max(
            (depth(spec.type) for spec in MESSAGES[type].values() if spec.type in MESSAGES), default=0
        )

    lowest = Settings.model_json_schema()["properties"]["max_nesting"]["minimum"]
    assert 1 + max(depth("AutotuneResult"), depth("AutotuneValue")) <= lowest


def test_entry_with_too_many_fields_is_refused_the_same():
    data = text_file("algorithm { " + "tuning_knobs {} " * 120 + "}")
    assert_same_without_fast_path(lambda: xla_reader.read(data, "file", Limits(max_item_bytes=60)), data)
