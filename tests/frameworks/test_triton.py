"""Real Triton with several threads, and with a cache manager of its own."""

import pytest

from tests.support.plugin_steps import recording_proxy

pytestmark = pytest.mark.frameworks


def test_eight_threads_get_the_outputs_of_plain_triton_cold_and_warm(gpu_machine):
    machine = gpu_machine("only", "triton_threads")
    plain = machine.run_standalone("in-turn", fastest=1024)
    keys = len(plain.timed) // 2
    cold = machine.run(fastest=1024, options=["--strict"])
    assert (cold.chosen, sorted(cold.timed)) == (plain.chosen, sorted(plain.timed))
    assert cold.messages == [f"0 reused, {keys} tuned and shared"]
    warm = machine.run(fastest=512, options=["--frozen"])
    assert (warm.chosen, warm.timed, warm.messages) == (plain.chosen, [], [f"{keys} reused, 0 tuned"])


def test_tritons_remote_cache_manager_and_the_plugin_both_work(ns, gpu_machine, tmp_path):
    remote = {
        "TRITON_CACHE_MANAGER": "triton.runtime.cache:RemoteCacheManager",
        "TRITON_REMOTE_CACHE_BACKEND": "with_triton_remote:Folder",
        "TRITON_CACHE_AUTOTUNING": "1",
        "REMOTE_FOLDER": str(tmp_path / "remote"),
    }
    machine = gpu_machine("first", "triton_remote")
    assert machine.run(fastest=512, **remote).messages == ["0 reused, 1 tuned and shared"]
    assert {"double.cubin", "double.autotune.json"} <= {path.name for path in tmp_path.glob("remote/*/*")}
    with recording_proxy(ns) as (url, requests):
        reused = gpu_machine("second", "triton").run(fastest=1024, options=["--url", url])
    assert (reused.timed, reused.chosen) == ([], 512)
    # The kernel has its own benchmark, and its hit takes no claim. One lookup begins the job, and
    # the other asks whether the server has compiled code.
    assert (requests.count("lookup"), "release" in requests) == (2, False)
    ns.post("bump")
    assert machine.run(fastest=1024, **remote).chosen == 1024
