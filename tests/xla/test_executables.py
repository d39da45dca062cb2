"""Sharing JAX's executables, and checking those in its own cache, with the real CPU backend."""

import json
import shutil
import subprocess

import pytest

from tests.support.artifacts import artifact_server, token_for
from tests.support.machine import Machine
from tests.support.processes import ROOT, free_port
from tests.support.server import environment
from tests.support.xla import python_with

pytestmark = pytest.mark.xla

PROGRAM = ROOT / "tests/xla/cpu_job.py"
OLDEST, NEWEST = "0.10.2", "0.12.2"
PLUGIN = "sys.modules['_tunecache_plugins.{}']".format
UNLOADABLE = "jax._src.lib._jax.LoadedExecutable.serialize = lambda _: b'not an executable'"


@pytest.fixture
def ns(guarded):
    ns = guarded.namespace()
    ns.write()
    return ns


class Job:
    """A run of the program on a new machine, which is deleted afterwards so that no other can read it."""

    def __init__(self, ns, folder, release, *cases, options=(), command=(), **variables):
        self._folder = folder
        folder.mkdir()
        program = shutil.copy(PROGRAM, folder / f"{folder.name}.py")
        variables |= {"HOME": str(folder), "USER": folder.name}
        arguments = ("--json", *options, "--", *command, python_with(release), program, *(cases or [""]))
        self._process = Machine(ns, folder, jax=None).start(*arguments, env=variables, cwd=folder)

    def finish(self):
        stdout, self.stderr = self._process.communicate(timeout=200)
        assert self._process.returncode == 0, self.stderr
        shutil.rmtree(self._folder)
        self.loaded, self.outputs = parse(stdout)
        summary = json.loads(self.stderr.splitlines()[-1])
        self.counts = tuple(summary.get(f"artifacts_{name}", 0) for name in ("reused", "built", "shared"))
        return self


def parse(stdout):
    reports = [json.loads(line) for line in stdout.splitlines() if line.startswith("{")]
    return [report["loaded"] for report in reports], [report["output"] for report in reports]


@pytest.fixture
def start(ns, tmp_path):
    folders = (tmp_path / f"machine{number}" for number in range(100))
    return lambda *arguments, **keywords: Job(ns, next(folders), *arguments, **keywords)


@pytest.fixture
def run(start):
    def run_job(*arguments, **keywords):
        job = start(*arguments, **keywords).finish()
        assert "warning" not in job.stderr.lower()
        return job

    return run_job


def own_cache(folder):
    return {"JAX_COMPILATION_CACHE_DIR": str(folder), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}


def set_variable(name, value):
    return f"os.environ[{name!r}] = {value!r}"


def configure(name, value):
    return f"jax.config.update('jax_{name}', {value!r})"


@pytest.mark.parametrize("release", [OLDEST, "0.11.2", "0.12.1", NEWEST])
def test_another_user_with_other_folders_loads_the_executable(ns, run, tmp_path, release):
    cases = ("", "after_layers = with_callback")
    first = run(release, *cases, **own_cache(tmp_path / "first"))
    shutil.rmtree(tmp_path / "first")
    reader = {"TUNECACHE_TOKEN": token_for(ns, "read")}
    with_directory = f"{configure('compilation_cache_dir', str(tmp_path / 'second'))}; "
    with_directory += configure("persistent_cache_min_compile_time_secs", 0)
    second = run(release, *cases, with_directory, options=["--frozen"], **reader)
    # The oldest release cannot load an executable with a host callback.
    assert (first.loaded, second.loaded) == ([False] * 2, [True, release != OLDEST, True])
    assert second.outputs == [*first.outputs, first.outputs[0]]
    assert second.counts[0] == first.counts[2] == (1 if release == OLDEST else 2)
    assert not list((tmp_path / "second").glob("jit_step*"))


def test_each_thing_that_an_executable_depends_on_is_in_its_key_or_stops_sharing(ns, run, tmp_path):
    keys, cpu_info = PLUGIN("jax.executable_keys"), PLUGIN("protocol.cpu_info")
    fast_math = set_variable("XLA_FLAGS", "--xla_cpu_enable_fast_math=true")
    (rebuilt := tmp_path / "packages/jaxlib-0.10.2.dist-info").mkdir(parents=True)
    (rebuilt / "RECORD").write_text("jaxlib/_jax.so,sha256=other,1\n")
    (tmp_path / "flags").write_text("--xla_cpu_enable_fast_math=false")

    def other_cpu(**fields):
        return f"found = {cpu_info}.processors(); {cpu_info}.processors = lambda: [found[0] | {fields}]"

    changes = [
        other_cpu(flags="sse2"),
        other_cpu(model="0"),
        "os.sched_getaffinity = lambda _: range(1000)",
        f"sys.path.insert(0, {str(rebuilt.parent)!r})",
        f"{keys}.lib.jaxlib.version._git_hash = 'other'",
        fast_math,
        # XLA keeps the flags that it has read.
        f"{fast_math}; jax.jit(abs)(1); del os.environ['XLA_FLAGS']",
    ]
    unshared = [
        f"{configure('num_cpu_devices', 2)}; after_layers = with_inspection",
        "import jax.extend.xla as xla; xla.register_hlo_module_transformation(lambda _: None, name='own')",
        set_variable("XLA_FLAGS", f"--xla_dump_to={tmp_path}/dump"),
        set_variable("XLA_FLAGS", f"{tmp_path}/flags"),
        configure("compilation_cache_expect_pgle", True),
        configure("enable_compilation_cache", False),
        f"jax.jit(abs)(1); {configure('enable_compilation_cache', False)}",
    ]
    assert run(OLDEST).counts == (0, 1, 1)
    second = run(OLDEST, "", *changes, *unshared)
    assert second.loaded == [True] + [False] * len(changes + unshared)
    assert second.counts == (1, len(changes), len(changes))


def test_unloadable_executable_is_a_miss_and_is_replaced(run):
    first = run(NEWEST, UNLOADABLE)
    second, third = run(NEWEST), run(NEWEST)
    assert [job.counts for job in (first, second, third)] == [(0, 1, 1), (0, 1, 1), (1, 0, 0)]
    assert first.outputs == second.outputs == third.outputs


def test_warm_job_builds_what_the_server_lacks_and_a_frozen_one_leaves_the_cache_off(start, run, tmp_path):
    directory = own_cache(tmp_path / "jax")
    assert run(NEWEST, "", "", options=["--no-artifacts"], **directory).loaded == [False, True]
    assert run(NEWEST, options=["--warm", "--strict"], **directory).counts == (0, 1, 1)
    directory["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    assert start(NEWEST, options=["--frozen"], **directory).finish().loaded == [False]


@pytest.mark.parametrize("release", [OLDEST, NEWEST])
def test_own_cache_is_rebuilt_once_and_after_a_bump_and_still_serves_plain_jax(embedded, tmp_path, release):
    ns = embedded.namespace()
    ns.write()
    machine, directory = Machine(ns, tmp_path, jax=None), own_cache(tmp_path / "jax")

    def without_tunecache():
        variables = (
            environment() | directory | {"JAX_PLATFORMS": "cpu", "JAX_RAISE_PERSISTENT_CACHE_ERRORS": "1"}
        )
        return parse(subprocess.check_output([python_with(release), PROGRAM, ""], env=variables, text=True))

    def with_tunecache(*cases):
        loaded, outputs = parse(machine.run(python_with(release), PROGRAM, *cases, env=directory).stdout)
        assert outputs == expected * len(cases)
        return loaded

    loaded, expected = without_tunecache()
    assert (loaded, with_tunecache("", "")) == ([False], [False, True])
    assert without_tunecache() == ([True], expected)
    (file,) = (tmp_path / "jax").glob("jit_step*")
    damage = f"open({str(file)!r}, 'r+b').write(bytes(100))"
    ns.post("bump")
    assert with_tunecache("", "", damage, "") == [False, True, False, True]


def ranks(start, release, *cases, **keywords):
    """Run two ranks. Each case has the code of both, which join anew for it."""
    joined = [(free_port(), case) for case in cases]
    codes = [[f"join({port}, {rank}); {case[rank]}" for port, case in joined] for rank in (0, 1)]
    jobs = [start(release, *rank_codes, **keywords) for rank_codes in codes]
    return [job.finish() for job in jobs]


def after_find(code):
    shared = PLUGIN("common.artifacts")
    return f"find = {shared}.find; {shared}.find = lambda key: [found := find(key), {code}][0]"


def assert_together(jobs, uncached, loaded):
    for job, first in zip(jobs, uncached, strict=True):
        assert (job.loaded, job.outputs) == (loaded, first.outputs * len(loaded))


def test_ranks_with_a_key_each_load_together_unless_one_has_a_damaged_copy_or_no_cache(start):
    uncached = ranks(start, "0.11.2", ("", ""))
    assert [job.counts for job in uncached] == [(0, 1, 1)] * 2
    alone = "train(jax.local_devices())"
    turned_off = configure("enable_compilation_cache", False)
    damaged = after_find("(found[0].folder / 'executable').write_text('damaged')")
    jobs = ranks(start, "0.11.2", (alone, ""), ("", turned_off), ("", damaged))
    assert_together(jobs, uncached, [True, False, False])


def test_ranks_compile_together_if_one_is_late_or_has_no_plugin_or_the_server_dies(tmp_path):
    server = artifact_server()
    server.faults_expected = True
    with server:
        ns, folders = server.namespace(), (tmp_path / f"machine{number}" for number in range(8))

        def start(*arguments, **keywords):
            return Job(ns, next(folders), *arguments, **keywords)

        uncached = ranks(start, NEWEST, ("", ""))
        assert sorted(job.counts for job in uncached) == [(0, 1, 0), (0, 1, 1)]

        plugin, store = PLUGIN("jax.ranks"), "jax._src.distributed.global_state.client"
        wait, go_on = f"{store}.blocking_key_value_get('go', 120_000)", f"{store}.key_value_set('go', 'on')"
        impatient = (
            f"{plugin}._VOTE_MILLISECONDS = 1; vote = {plugin}.vote; "
            f"{plugin}.vote = lambda *ballot, **cast: [vote(*ballot, **cast), {go_on}][0]"
        )
        assert_together(ranks(start, NEWEST, ("", ""), (impatient, wait)), uncached, [True, False])

        port = free_port()
        mixed = (
            start(NEWEST, f"{plugin}._REGISTRATION_SECONDS = 0; join({port}, 0)"),
            start(NEWEST, f"join({port}, 1)", command=["env", "PYTHONPATH="]),
        )
        assert_together([job.finish() for job in mixed], uncached, [False])
        assert "some ranks run without tunecache" in mixed[0].stderr

        # The first rank has its copy when the server dies, and the second has yet to ask for it.
        kill = after_find(f"found[0], os.kill({server.process.pid}, 9), {go_on}")
        assert_together(ranks(start, NEWEST, (kill, wait)), uncached, [False])
