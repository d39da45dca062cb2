import json
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.machine import Machine, through_shell
from tests.support.samples import CLASSIC, FINGERPRINT, NEWEST_FINGERPRINT, OLDER_FINGERPRINT
from tests.support.server import environment
from tests.support.xla import ORACLE, assert_all_missed, gemm_tiles, hits, python_with

pytestmark = pytest.mark.xla

FIXTURES = {
    "0.10.2": CLASSIC,
    "0.11.2": OLDER_FINGERPRINT,
    "0.12.1": FINGERPRINT,
    "0.12.2": NEWEST_FINGERPRINT,
}


@pytest.fixture
def ns(embedded):
    return embedded.namespace()


@pytest.fixture
def machine(ns, tmp_path):
    return Machine(ns, tmp_path, jax=None)


def warm(ns, *releases):
    for release in releases:
        ns.cli("push", FIXTURES[release], "--toolchain", f"jax_cuda13_pjrt-{release},jaxlib-{release}")


def compile_under_run(machine, release, *options, **keywords):
    """Compile behind a shell, where only the plugin can tell which release it is."""
    command = through_shell(python_with(release), ORACLE)
    return json.loads(machine.run("--timeout", 30, *options, "--", *command, **keywords).stdout)["programs"]


def test_all_releases_compile_at_once_under_frozen_until_a_bump(ns, machine):
    warm(ns, *FIXTURES)
    # This fixture has XLA's fallback tiles, which would not show whose configs were compiled.
    fallbacks = (NEWEST_FINGERPRINT / "cache.textproto").read_text()
    ns.upload(re.sub(r"(block_[mn]): \d+", r"\1: 64", fallbacks), replace=True)
    with ThreadPoolExecutor(3) as pool:
        for programs in pool.map(lambda release: compile_under_run(machine, release, "--frozen"), FIXTURES):
            assert ([program["ok"] for program in programs.values()], hits(programs)) == ([True] * 10, 21)
            assert set().union(*map(gemm_tiles, programs.values())) == {(64, 64)}
    ns.post("bump")
    for release in FIXTURES:
        assert_all_missed(compile_under_run(machine, release, "--frozen", status=1))


@pytest.mark.parametrize("release", ["0.10.2", "0.12.2"])
def test_entries_hit_beside_jaxs_cache_whose_key_is_as_without_tunecache(ns, machine, tmp_path, release):
    warm(ns, release)
    command = [python_with(release), ORACLE, "matmul_bf16"]
    jax_cache = tmp_path / "jax"
    variables = {
        "JAX_COMPILATION_CACHE_DIR": str(jax_cache),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "OMPI_COMM_WORLD_SIZE": "2",
    }

    def take_key():
        (key,) = (path.name for path in jax_cache.iterdir() if re.match(r"jit.*-[0-9a-f]{64}", path.name))
        shutil.rmtree(jax_cache)
        return key

    subprocess.run(command, env=environment() | variables, check=True, capture_output=True)
    plain_key = take_key()
    for variant in (command, through_shell(*command)):
        completed = machine.run("--timeout", 30, *variant, env=variables)
        assert (hits(json.loads(completed.stdout)["programs"]), take_key()) == (1, plain_key)
