"""Entries become the files that each release of XLA reads."""

import pytest

from tests.support.samples import CLASSIC, FINGERPRINT, NEWEST_FINGERPRINT, OLDER_FINGERPRINT, cache_files
from tunecache.client.mirror import layouts
from tunecache.client.mirror.feed import USED_BY_TOOLCHAIN


def entries_of(*fixtures):
    return [
        entry for fixture in fixtures for entry in layouts.entries_in(cache_files(fixture / "dir")).values()
    ]


@pytest.mark.parametrize(
    ("fixture", "jax"),
    [
        (CLASSIC, (0, 10, 2)),
        (CLASSIC, (0, 12, 2)),
        (FINGERPRINT, (0, 12, 1)),
        (NEWEST_FINGERPRINT, (0, 12, 2)),
    ],
)
def test_files_are_those_that_the_release_writes_itself(fixture, jax):
    layout = layouts.for_jax(jax)
    assert layouts.files(layouts.select(entries_of(fixture), layout), layout) == cache_files(fixture / "dir")


@pytest.mark.parametrize("jax", [None, (0, 13, 0)])
def test_unknown_release_gets_both_layouts(jax):
    entries = entries_of(NEWEST_FINGERPRINT)
    files = layouts.files(entries, layouts.for_jax(jax))
    assert files.keys() == {entry.path for entry in entries} | cache_files(NEWEST_FINGERPRINT / "dir").keys()


def test_toolchains_own_variant_gets_the_file_or_comes_first_in_it():
    own = [
        entry._replace(preference=USED_BY_TOOLCHAIN, sequence=-99) for entry in entries_of(OLDER_FINGERPRINT)
    ]
    entries = [*own, *entries_of(FINGERPRINT)]
    assert set(own) <= set(layouts.select(entries, "file for each entry")) < set(entries)
    ((name, content),) = layouts.files(entries, "file for each device").items()
    bodies = layouts.bodies_in(name, content)
    first = {layouts.entry_in(name, body).path: body for body in reversed(bodies)}
    assert (len(bodies), [first[entry.path] for entry in own]) == (
        len(entries),
        [entry.body for entry in own],
    )
