"""A lock file rebuilds a real PyTorch job on an empty machine, with the server stopped."""

import pytest

from tests.frameworks.gpu_machine import GpuMachine
from tests.support.server import Server

pytestmark = pytest.mark.frameworks


@pytest.mark.parametrize(
    ("framework", "block", "kernel"), [("inductor_templates", 32, "mm("), ("inductor", 512, "triton_")]
)
def test_lock_file_serves_an_empty_machine_and_fails_for_other_keys(
    tmp_path, frameworks_python, framework, block, kernel
):
    locks = [tmp_path / "first.lock", tmp_path / "second.lock"]
    with Server() as server:
        ns = server.namespace()
        first, empty = (GpuMachine(ns, tmp_path / name, frameworks_python, framework) for name in "ab")
        tuned = first.run(fastest=block, options=["--write-lock", locks[0]])
        # The frameworks' own caches are warm now, and must not hide any entry.
        first.run(fastest=2 * block, options=["--write-lock", locks[1]])
        assert locks[0].read_bytes() == locks[1].read_bytes()
        assert all(entry["tuning_seconds"] >= 0 for entry in ns.get("entries")["entries"])
    options = ["--locked", locks[0]]
    locked = empty.run(fastest=2 * block, options=options)
    assert (locked.timed, locked.chosen, len(locked.messages)) == ([], block, 1) and tuned.timed
    failed = empty.run(fastest=block, gpu="NVIDIA H200", options=options, status=125)
    assert f"tunecache: missed: {kernel}" in failed.stderr
    assert "(locked for NVIDIA H100 80GB HBM3, not NVIDIA H200)" in failed.stderr
    if framework == "inductor_templates":  # This variation of the program multiplies at another precision.
        assert "missed: mm(" in empty.run("tf32", fastest=block, options=options, status=125).stderr
