"""A file that loses its mark would bring invalidated entries back when it is pushed."""

import pytest

from tunecache.formats import pull_marks

EPOCH = "7b39cd51e577e1e4abeae969538da697"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "edit",
    [
        str,
        str.upper,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace(" ", "\N{NO-BREAK SPACE}"),
        lambda text: text.replace(" ", " \t"),
        lambda text: f"# Our own header.\n\n  {text}",
    ],
)
def test_mark_of_a_text_file_survives_an_editor(edit, encoding):
    pulled = b"".join(pull_marks.marked([b"version: 3\n"], "text", "default", EPOCH)).decode()
    assert pull_marks.epoch_in(edit(pulled).encode(encoding)) == EPOCH
