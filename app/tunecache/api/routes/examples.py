"""An example body for each route. Without one, the API reference would make up a body that is refused."""

from collections.abc import Mapping

from tunecache.core.keys import Key

_KEY = {"device": "my GPU", "hlo": "my kernel", "version": 45}
_DIGEST = Key("my GPU", "my kernel", 45).digest
_ARTIFACT_KEY = {"kind": "jax-executable", "key": "a" * 64}
_MODULE = "HloModule m\nENTRY main {\n  ROOT x = f32[8]{0} parameter(0)\n}"

# The keys are operation ids.
BODIES: Mapping[str, Mapping[str, object]] = {
    "write_entries": {"entries": [{**_KEY, "result": "gemm { algorithm: 3 }"}]},
    "lookup": {"keys": [_KEY]},
    "explain": {"keys": [_KEY]},
    "promote": {"digest": _DIGEST, "id": "014623a28ff1"},
    "dismiss": {"digest": _DIGEST},
    "invalidate": {"device": "my GPU", "dry_run": True},
    "bump": {"reason": "a new driver"},
    "undo": {"dry_run": True},
    "release": {"claim_id": "my-claim", "digests": [_DIGEST]},
    "find_artifacts": {"keys": [_ARTIFACT_KEY]},
    "check_artifact": {
        **_ARTIFACT_KEY,
        "name": "my program",
        "device": "my GPU",
        "sha256": "b" * 64,
        "size": 1024,
        "build_seconds": 2.5,
        "since_epoch": "c" * 32,
    },
    "pin_snapshot": {"name": "my-job"},
    "report_job": {"rank_id": "my-job", "number": 1, "ended": True, "exit_status": 0},
    "add_links": {"model": "my model", "kernels": [{"hlo": "my kernel", "op_names": ["layer_1/dot"]}]},
    "compute_keys": {"module": _MODULE, "device": "my GPU", "version": 45},
    "create_token": {"name": "ci", "role": "write"},
    "revoke_token": {"reason": "it is no longer used"},
}
