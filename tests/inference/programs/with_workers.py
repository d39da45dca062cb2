"""Starts one worker: `spawn`, or `ray` with the JSON of variables that only the driver has."""

import json
import os
import sys
import tempfile
from pathlib import Path

import toy_worker


def spawn():
    from vllm.utils.system_utils import get_mp_context

    os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "spawn"
    worker = get_mp_context().Process(target=toy_worker.run, args=("spawned", {}))
    worker.start()
    worker.join()
    sys.exit(worker.exitcode)


def use_ray(driver_variables):
    import ray

    # Without this file, Ray asks the clouds' metadata servers where it runs, even with its statistics off.
    (Path.home() / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    # The path of a socket must be short.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        ray.init(
            address="local",
            num_cpus=1,
            num_gpus=0,
            include_dashboard=False,
            object_store_memory=80 << 20,
            _node_ip_address="127.0.0.1",
            _temp_dir=folder,
        )
        try:
            ray.get(ray.remote(toy_worker.run).remote("ray", driver_variables))
        finally:
            ray.shutdown()


if __name__ == "__main__":
    if sys.argv[1] == "spawn":
        spawn()
    else:
        use_ray(json.loads(sys.argv[2]))
