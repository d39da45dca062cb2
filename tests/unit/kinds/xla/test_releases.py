import json
import subprocess
import sys

import pytest

from tests.support.samples import FIXTURES
from tunecache.kinds.xla import backends, releases
from tunecache.kinds.xla.module_keys import dialect_of


def dumped_config(jax):
    return next(FIXTURES.glob(f"dump-{jax}/*mlp.config.pbtxt")).read_text()


def test_table_lists_the_newest_release_first():
    jax_versions = [tuple(map(int, release.jax.split("."))) for release in releases.RELEASES]
    key_versions = [release.version for release in releases.RELEASES]
    assert jax_versions == sorted(set(jax_versions), reverse=True)
    assert key_versions == sorted(key_versions, reverse=True)


@pytest.mark.parametrize(
    ("jax", "expected"),
    [((0, 4, 30), "0.10.2"), ((0, 10, 9), "0.10.2"), ((0, 11), "0.11.0"), ((0, 11, 2), "0.11.2")],
)
def test_jax_version_gets_the_row_at_or_before_it(jax, expected):
    assert releases.for_jax(jax).jax == expected


def test_jax_version_after_the_table_gets_the_newest_row():
    assert releases.for_jax((99, 0, 0)) is releases.RELEASES[0]


@pytest.mark.parametrize("jax", ["0.10.2", "0.12.1", "0.12.2"])
def test_release_is_identified_by_the_flags_in_its_dump(jax):
    release = releases.release_of(releases.read_flags(dumped_config(jax)))
    assert release.jax == jax
    assert releases.for_version(release.version) is release


def test_dump_with_a_flag_that_the_newest_release_lacks_is_not_identified():
    config = dumped_config(releases.RELEASES[0].jax)
    assert releases.release_of(releases.read_flags(f"{config} xla_gpu_flag_of_tomorrow: true")) is None


@pytest.mark.parametrize("jax", ["0.12.1", "0.12.2"])
def test_backends_and_codegen_version_equal_xlas(jax):
    context = json.loads((FIXTURES / f"fingerprint-{jax}/context.json").read_text())
    config = dumped_config(jax)
    version = releases.release_of(releases.read_flags(config)).version
    computed = backends.for_release(version, config, dnn="9.10.0", cuda_runtime="0.0.0")
    assert computed.versions == context["backend_versions"]
    assert computed.codegen_version == context["codegen_version"]


def test_nothing_is_guessed_for_a_key_version_between_two_releases():
    deterministic = {"xla_gpu_deterministic_ops": "true"}
    assert releases.flag_disabling_lookups(deterministic, 45) is None
    assert releases.flag_disabling_lookups(deterministic, 46) == "--xla_gpu_deterministic_ops=true"
    assert (dialect_of(46).prints_type, dialect_of(51).prints_order) == (False, False)
    assert backends.for_release(53, "", dnn=None, cuda_runtime=None) is None


def test_table_is_imported_without_protobuf_or_the_hlo_parser():
    script = "import sys, tunecache.kinds.xla.releases; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert [name for name in modules if name.startswith(("google.protobuf", "tunecache.hlo"))] == []
