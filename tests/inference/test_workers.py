"""The plugins reach the processes that vLLM spawns, and those that Ray starts for it."""

import json
import shutil

import pytest

pytestmark = pytest.mark.inference


def test_rays_worker_loads_what_a_spawned_worker_has_compiled(ns, node):
    first, second = node("first"), node("second")
    assert first.run("workers", "spawn") == {"spawned": "compile"}
    shutil.rmtree(first.folder)

    # Ray starts without tunecache, as it would on another node.
    driver = {
        "TUNECACHE_PLUGINS": "all",
        "TUNECACHE_URL": ns.server.url,
        "TUNECACHE_TOKEN": second.token("read"),
        "TUNECACHE_NAMESPACE": ns.name,
    }
    assert second.run_standalone("workers", "ray", json.dumps(driver)) == {"ray": "load"}
    assert second.reports["ray"]["output"] == first.reports["spawned"]["output"]
    assert not second.reports["ray"]["had_plugins"]
