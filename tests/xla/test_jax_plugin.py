"""The JAX plugin with real XLA, in environments that have no tunecache."""

import itertools
import json
import os
import signal
import subprocess
import sysconfig
import threading
from contextlib import ExitStack, contextmanager

import pytest

from tests.support import missing_names
from tests.support.machine import Machine
from tests.support.processes import ROOT, free_port, wait_until
from tests.support.samples import H100, entry, fingerprint_entry
from tests.support.server import environment
from tests.support.xla import JOB, ORACLE, XlaJob, python_with
from tunecache.client.mirror import layouts

pytestmark = pytest.mark.xla

every_release = pytest.mark.parametrize("release", ["0.10.2", "0.11.2", "0.12.2"])
both_formats = pytest.mark.parametrize("release", ["0.10.2", "0.12.2"])
NEWEST = "0.12.2"
HIT, TUNED = {"hits": 1, "failed": 0}, {"hits": 0, "failed": 0}


@pytest.fixture
def ns(embedded):
    ns = embedded.namespace()
    ns.write()
    return ns


@pytest.fixture
def machines(ns, tmp_path):
    return [Machine(ns, tmp_path / str(number), jax=None) for number in range(3)]


def wait_for_entries(ns, count):
    wait_until(lambda: ns.export()[1]["entries"] == count, f"{count} entries with their keys")


def given(job):
    """Return the entries that XLA found in its directory in the job's last compile."""
    return layouts.entries_in({name: bytes.fromhex(content) for name, content in job.do("files").items()})


def assign_flags(flags):
    return f"exec os.environ['XLA_FLAGS'] = {flags!r}"


@every_release
def test_running_jobs_share_in_both_directions_and_a_killed_one_has_shared(ns, machines, release):
    with XlaJob.start(machines[0], release) as first, XlaJob.start(machines[1], release) as second:
        first.send("compile 1")
        assert (second.do("compile 2"), first.receive()) == (TUNED, TUNED)
        wait_for_entries(ns, 2)
        assert (first.do("compile 2"), first.do("compile 3")) == (HIT, TUNED)
        wait_for_entries(ns, 3)
        first.kill()
        assert second.do("compile 1 3") == {"hits": 2, "failed": 0}
        assert second.finish() == ["2 reused, 1 tuned and shared"]
    assert len(ns.get("entries", label="gpu=h100")["entries"]) == 3
    assert ns.cli("ls", "--device", "H100").stdout.count("NVIDIA H100 80GB HBM3") == 3


@pytest.mark.parametrize("plugins", ["all", "none"])
def test_frozen_job_compiles_from_what_a_running_job_has_tuned_until_a_bump(ns, machines, plugins):
    variables = {"TUNECACHE_PLUGINS": plugins}

    def compile_frozen(status):
        with XlaJob.start(machines[1], NEWEST, "--frozen", env=variables) as job:
            return job.do("compile 1 2"), job.finish(status)[-1]

    with XlaJob.start(machines[0], NEWEST, env=variables) as running:
        assert running.do("compile 1 2") == TUNED
        wait_for_entries(ns, 2)
        assert compile_frozen(0) == ({"hits": 2, "failed": 0}, "2 reused, 0 tuned")
        ns.post("bump")
        # Without the plugin, `run` learns of a miss only from the script's status.
        assert compile_frozen(125)[0] == {"hits": 0, "failed": 2}
        assert running.finish() == ["0 reused, 2 tuned and shared"]


@every_release
def test_machine_reuses_what_it_tuned_in_an_outage_and_uploads_it_later(ns, machines, gateway, release):
    machines[0].run(*gateway.options, "true")
    gateway.down = True
    for expected in (TUNED, HIT):
        with XlaJob.start(machines[0], release, *gateway.options) as job:
            assert job.do("compile 1") == expected
            job.finish()
    gateway.down = False
    machines[0].run(*gateway.options, "true")
    assert ns.export()[1]["entries"] == 1


@every_release
def test_links_that_a_job_leaves_serve_the_next_job_but_not_after_a_bump(ns, machines, release):
    def run_job(step):
        with XlaJob.start(machines[0], release) as job:
            outcome, files = job.do(step), given(job)
            job.finish()
        return outcome, len(files)

    assert run_job("compile 1") == (TUNED, 0)
    assert run_job("compile 2") == (TUNED, 1)
    assert run_job("compile 1") == (HIT, 2)
    # The files are checked before each job, even if their links are still in place.
    damaged = next(machines[0].state.rglob("cache/**/*.*"))
    content = damaged.read_bytes()
    damaged.write_bytes(content[:-1])
    assert (run_job("compile 1 2"), damaged.read_bytes()) == (({"hits": 2, "failed": 0}, 2), content)
    assert run_job("compile 3") == (TUNED, 2)
    ns.post("bump")
    assert run_job("compile 4") == (TUNED, 0)
    assert ns.export()[1]["entries"] == 1


@both_formats
def test_machine_downloads_only_its_devices_entries_of_its_format(ns, machines, release):
    ns.write(entry("a"), fingerprint_entry(1, device="a" * 16), entry("a", device=H100, version=33))
    ns.write(fingerprint_entry(1) if release == "0.10.2" else entry("a", device=H100, version=60))
    with XlaJob.start(machines[0], release) as job:
        assert (job.do("compile 1"), job.do("files")) == (TUNED, {})
    assert ns.get("stats")["pulled"] == 0


@both_formats
def test_results_of_a_job_that_is_killed_in_an_outage_are_recovered(ns, machines, gateway, release):
    gateway.down = True
    with XlaJob.start(machines[0], release, *gateway.options) as job:
        job.do("compile 1")
        job.process.send_signal(signal.SIGSTOP)
        os.kill(job.process.pid, signal.SIGKILL)
    gateway.down = False
    machines[0].run(*gateway.options, "true")
    assert ns.export()[1]["entries"] == 1


@every_release
def test_plugin_overrides_the_scripts_flags_and_records_a_frozen_miss(ns, machines, tmp_path, release):
    flags = f"--xla_gpu_per_fusion_autotune_cache_dir={tmp_path}/own"
    if release == NEWEST:
        flags += (
            f" --xla_autotune_cache_dir={tmp_path}/own --xla_autotune_cache_mode=AUTOTUNE_CACHE_MODE_READ"
        )
    with XlaJob.start(machines[0], release) as job:
        job.do(assign_flags(flags))
        assert (job.do("compile 1"), job.finish()) == (TUNED, ["0 reused, 1 tuned and shared"])
    with XlaJob.start(machines[1], release, "--frozen") as job:
        job.do(assign_flags(flags))
        assert job.do("compile 1 2 3") == {"hits": 1, "failed": 2}
        assert "2 of the job's compiles or kernels missed" in job.finish(status=125)[0]
    assert ns.get("stats", label="frozen=failed")["misses"] == 2


@pytest.mark.parametrize(
    "step",
    [
        assign_flags("--xla_gpu_autotune_level=2"),
        "exec load_jax().config.update('jax_disable_most_optimizations', True)",
    ],
)
def test_script_that_weakens_the_search_shares_nothing(ns, machines, step):
    with XlaJob.start(machines[0], NEWEST) as job:
        job.do(step)
        assert job.do("compile 1") == TUNED
        assert "shares none of XLA's results" in job.finish()[0]
    assert ns.export()[1]["entries"] == 0


def test_script_that_widens_the_search_tunes_what_is_stored_unless_it_is_frozen(machines):
    wider = assign_flags("--xla_gpu_exhaustive_tiling_search=true")
    for options, expected in (([], TUNED), ([], TUNED), (["--frozen"], HIT)):
        with XlaJob.start(machines[0], NEWEST, *options) as job:
            job.do(wider)
            assert job.do("compile 1") == expected
            job.finish()


@every_release
def test_frozen_compile_is_not_sharded_so_that_a_miss_fails_every_rank(machines, release):
    with XlaJob.start(machines[0], release, "--frozen") as job:
        job.do(assign_flags("--xla_gpu_shard_autotuning=true"))
        assert job.do("compile 1")["failed"] == 1
        assert job.do("options")["xla_gpu_shard_autotuning"] is False


def test_job_with_a_lock_file_has_no_compilation_cache_although_it_has_lost_the_variable(machines, tmp_path):
    command = ["env", "-u", "JAX_ENABLE_COMPILATION_CACHE", python_with(NEWEST), "-c"]
    code = "import jax; print(jax.config.jax_enable_compilation_cache)"
    # The run fails, since it has no kernel for the lock file.
    assert (
        machines[0].run("--write-lock", tmp_path / "new.lock", *command, code, status=125).stdout == "False\n"
    )


def test_rank_names_its_own_gpu_and_not_that_of_the_first_rank(machines):
    two_models = (
        "exec load_jax(); from unittest import mock; "
        "backend = mock.Mock(**{'devices.return_value': [mock.Mock(device_kind='other'), device()], "
        "'local_devices.return_value': [device()]}); "
        "assert sys.modules['_tunecache_plugins.jax.compiles']._describe(backend)[1] == 'h100'"
    )
    with XlaJob.start(machines[0], NEWEST) as job:
        assert job.do(two_models) == {}


def test_bump_reaches_a_running_job_between_compiles(ns, machines):
    with XlaJob.start(machines[0], NEWEST) as job:
        job.do("compile 1 2")
        job.finish()
    with XlaJob.start(machines[1], NEWEST) as job:
        assert job.do("compile 1") == HIT
        ns.post("bump")
        assert job.do("compile 2") == TUNED
        assert job.finish()[1:] == [
            "1 reused, 1 tuned but not shared, since entries were invalidated meanwhile"
        ]


def test_machines_with_different_system_cudnn_both_hit(machines):
    for options, expected in (([], "tuned and shared"), (["--frozen"], "2 reused, 0 tuned")):
        for machine, dnn in zip(machines, ("9.10.0", "9.12.0"), strict=False):
            # Without a GPU, JAX 0.12.2 chooses a convolution that does not depend on cuDNN.
            with XlaJob.start(machine, "0.12.1", *options, env={"ORACLE_DNN": dnn}) as job:
                assert job.do("compile conv")["failed"] == 0
                assert job.finish()[-1].endswith(expected)


def test_offline_job_uses_what_an_earlier_one_tuned(machines, gateway):
    for options, expected in (([], TUNED), (["--offline"], HIT)):
        with XlaJob.start(machines[0], NEWEST, *gateway.options, *options) as job:
            assert job.do("compile 1") == expected
            job.finish()
        gateway.down = True


def test_device_that_xla_names_differently_costs_one_job_and_no_more(machines):
    wrong_spec = (
        "exec load_jax(); plugin = sys.modules['_tunecache_plugins.jax.compiles']; "
        "describe = plugin._describe; "
        "plugin._describe = lambda backend, d=describe: (d(backend)[0].replace('132', '131'), 'h100')"
    )
    for expected, warnings in ((TUNED, 1), (HIT, 0)):
        with XlaJob.start(machines[0], NEWEST) as job:
            job.do(wrong_spec)
            assert (job.do("compile 1"), len(job.finish()) - 1) == (expected, warnings)


@both_formats
def test_compile_survives_a_full_disk_a_paused_agent_and_a_killed_one(ns, machines, release):
    with XlaJob.start(machines[0], release) as job:
        job.do("compile 1")
        wait_for_entries(ns, 1)
        (dump,) = machines[0].state.rglob("tunecache-dump.pb")
        dump.unlink()
        dump.symlink_to("/dev/full")
        assert job.do("compile 2")["failed"] == 0
        job.process.send_signal(signal.SIGSTOP)
        assert job.do("compile 3") == TUNED
        job.process.kill()
        assert job.do("compile 4") == TUNED
        assert "XLA could not use tunecache's files" in job.finish(status=-signal.SIGKILL)[0]


@contextmanager
def constant_writes(ns, release):
    stop = threading.Event()
    (own,) = ns.get("entries")["entries"]
    device = {"device": own["device"], "version": own["version"]}

    def write():
        for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
            ns.write((entry if release == "0.10.2" else fingerprint_entry)(number) | device)

    (writer := threading.Thread(target=write)).start()
    try:
        yield
    finally:
        stop.set()
        writer.join()


def join(jobs):
    port = free_port()
    for rank, job in enumerate(jobs):
        job.send(f"join {port} {rank}")
    for job in jobs:
        job.receive()


@contextmanager
def two_ranks(*jobs):
    with ExitStack() as stack:
        join([stack.enter_context(job) for job in jobs])
        yield jobs


@every_release
def test_ranks_see_identical_entries_during_writes_and_start_in_an_outage(ns, machines, gateway, release):
    with XlaJob.start(machines[2], release) as job:
        job.do("compile 1")
        job.finish()

    def ranks():
        return two_ranks(*(XlaJob.start(machine, release, *gateway.options) for machine in machines[:2]))

    with ranks() as (first, second), constant_writes(ns, release):
        wait_until(lambda: ns.export()[1]["entries"] > 5, "the first writes")
        assert second.do("compile 1") == HIT
        agreed = given(second)
        wait_until(lambda: ns.export()[1]["entries"] > len(agreed), "later writes")
        gateway.down = True
        assert (first.do("compile 1"), given(first), len(agreed) > 5) == (HIT, agreed, True)
        gateway.down = False
        assert (second.do("compile 2"), given(second)) == (TUNED, agreed)

    gateway.down = True
    with ranks() as jobs:
        assert [(job.do("compile 1"), job.do("files")) for job in jobs] == [(TUNED, {})] * 2


def test_rank_whose_agent_has_died_still_uses_the_agreed_entries(ns, machines):
    with XlaJob.start(machines[2], NEWEST) as job:
        job.do("compile 1")
        job.finish()
    with two_ranks(*(XlaJob.start(machine, NEWEST) for machine in machines[:2])) as (first, second):
        os.kill(second.process.pid, signal.SIGKILL)
        assert (first.do("compile 1"), second.do("compile 1")) == (HIT, HIT)


@every_release
def test_ranks_that_leave_hold_nothing_of_jax_and_agree_anew_when_they_join_again(ns, machines, release):
    with two_ranks(*(XlaJob.start(machine, release) for machine in machines[:2])) as jobs:
        assert [job.do("compile 1") for job in jobs] == [TUNED] * 2
        wait_for_entries(ns, 1)
        for job in jobs:
            job.send("leave")
        assert [job.receive() for job in jobs] == [{"backend": False, "coordination": False}] * 2
        join(jobs)
        assert [job.do("compile 1") for job in jobs] == [HIT] * 2


def test_no_rank_gets_entries_if_one_runs_without_tunecache(ns, machines):
    with XlaJob.start(machines[2], NEWEST) as job:
        job.do("compile 1")
        job.finish()
    plain = XlaJob.start(machines[1], NEWEST, command=["env", "PYTHONPATH="])
    with two_ranks(XlaJob.start(machines[0], NEWEST), plain) as (first, _):
        assert first.do("compile 1") == TUNED


@both_formats
def test_flags_that_a_launcher_passes_to_another_machine_fail_no_compile(machines, tmp_path, release):
    (srun := tmp_path / "srun").write_text('#!/bin/sh\necho "$XLA_FLAGS"\n')
    srun.chmod(0o755)
    completed = machines[0].run(srun, "./train")
    assert "Put `tunecache run` inside it" in completed.stderr
    # After the run, this machine is like one on which it never was.
    flags = completed.stdout.strip()
    command = [python_with(release), ORACLE, "--write", "matmul_bf16"]
    done = subprocess.run(command, env=environment() | {"XLA_FLAGS": flags}, capture_output=True)
    subprocess.run(["rm", "-r", *(flag.partition("=")[2] for flag in flags.split())], check=True)
    assert json.loads(done.stdout)["programs"]["matmul_bf16"]["ok"]


def test_enable_serves_a_process_that_has_imported_jax_and_a_forked_child(ns, machines):
    packages = [str(ROOT / "app"), sysconfig.get_path("purelib")]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    variables = environment(dir=machines[0].state)
    process = subprocess.Popen(
        [python_with(NEWEST), JOB], env=variables, text=True, start_new_session=True, **streams
    )
    with XlaJob(process) as job:
        job.do("exec load_jax()")
        job.do(f"exec sys.path += {packages}")
        job.do(f"exec import tunecache; tunecache.enable('{ns.server.url}', namespace='{ns.name}')")
        assert [job.do(step) for step in ("forked compile 1", "compile 1", "compile 2")] == [
            TUNED,
            HIT,
            TUNED,
        ]
        assert job.finish() == []
    assert (ns.export()[1]["entries"], ns.get("stats")["misses"]) == (2, 2)


@both_formats
def test_plugin_warns_once_and_changes_nothing_whichever_name_is_missing(ns, machines, release):
    variables = environment(dir=machines[0].state, url=ns.server.url) | {"PYTHONPATH": str(ROOT / "app")}
    command = [python_with(release), missing_names.PROGRAM, "jax"]
    report = json.loads(subprocess.check_output(command, env=variables))
    missing_names.assert_one_warning_and_no_change("jax", report)
