"""oneDNN Graph dumps for tests."""

import copy
import json
import random
from pathlib import Path

from tests.support.samples import FIXTURES
from tunecache import onednn_key

DUMPS = sorted((FIXTURES / "onednn").glob("*.json"))
DUMP = FIXTURES / "onednn/matmul-leakyrelu.json"
CORPUS = sorted((Path(__file__).parents[3] / "shared/corpus/onednn").glob("*.json"))


def key(dump, **options):
    return onednn_key(dump, **{"device": "some CPU", "threads": 4, **options})


def sample():
    """MatMul 0 "mm" reads tensors 0 and 1 and writes 2, from which LeakyReLU 1 "act" makes 3."""
    return json.loads(DUMP.read_text())


def graph(*ops, **fields):
    """Each op is (kind, input ids, output ids), and all tensors are alike."""

    def tensors(ids):
        return [
            {"id": id, "dtype": "f32", "shape": [4], "stride": [1], "layout_type": "strided"} for id in ids
        ]

    listed = [
        {"id": id, "kind": kind, "inputs": tensors(inputs), "outputs": tensors(outputs)}
        for id, (kind, inputs, outputs) in enumerate(ops)
    ]
    return {"version": "3.13.4", "engine_kind": "cpu", "fpmath_mode": "strict", "graph": listed, **fields}


def random_graph(seed, max_ops=12):
    """Few kinds and much sharing, so that roots often tie."""
    rng, ops, count = random.Random(seed), [], 3
    for _ in range(rng.randint(1, max_ops)):
        kind, reads, writes = rng.choice([("ReLU", 1, 1), ("Add", 2, 1), ("Split", 1, 2), ("End", 1, 0)])
        among = rng.choice([3, count])
        ops.append((kind, [rng.randrange(among) for _ in range(reads)], range(count, count + writes)))
        count += writes
    return graph(*ops)


def mentions(dump):
    return [tensor for op in dump["graph"] for tensor in (*op["inputs"], *op["outputs"])]


def rebuilt(dump, rng):
    """The same graph with other ids, names, and orders of ops, attributes and ports."""
    dump = copy.deepcopy(dump)
    ids = {tensor["id"]: rng.getrandbits(64) for tensor in mentions(dump)}
    for tensor in mentions(dump):
        tensor["id"] = ids[tensor["id"]]
    for ports in {"input_ports", "output_ports"} & dump.keys():
        dump[ports] = sorted(ids[id] for id in dump[ports])
    for op in dump["graph"]:
        attributes = list(op.get("attrs", {}).items())
        rng.shuffle(attributes)
        op.update(id=rng.getrandbits(64), name=str(rng.random()), attrs=dict(attributes))
    rng.shuffle(dump["graph"])
    return dump
