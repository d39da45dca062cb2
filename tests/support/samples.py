"""Sample entries and files, and a reference parser for XLA's files that uses only the protobuf library."""

import json
from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from tunecache.kinds.xla.proto import wire
from tunecache.kinds.xla.proto.schema import CLASSES

FIXTURES = Path(__file__).parents[1] / "fixtures"
CLASSIC = FIXTURES / "classic-0.10.2"
NEWEST_FINGERPRINT = FIXTURES / "fingerprint-0.12.2"
FINGERPRINT = FIXTURES / "fingerprint-0.12.1"
OLDER_FINGERPRINT = FIXTURES / "fingerprint-0.11.2"

H100 = (
    "CUDA: 9.0, Cores: 132, GPU clock: 1.98 GHz, Memory bandwidth: 3352 GB/s, L2 cache: 50 MB, "
    "DNN version: 9.10.0"
)
H100_FINGERPRINT = "699b92c0fb30cb16"
JSON_KINDS = ("triton", "inductor", "helion")
TRITON = "triton { block_m: 64 block_n: 64 block_k: 32 num_stages: 3 num_warps: 4 num_ctas: 1 }"

# The start of a binary HLO module, alone and inside the message that XLA dumps.
MODULE_PROTO = wire.record(1, b"jit_f") + wire.record(2, b"main.3") + wire.record(3, b"\x0a\x06main.3")
HLO_PROTO = wire.record(1, MODULE_PROTO)


def gemm(algorithm):
    return f"gemm {{ algorithm: {algorithm} }}"


def entry(name, algorithm=1, **fields):
    return {"device": "gpu", "hlo": f"hlo {name}", "version": 45, "result": gemm(algorithm), **fields}


def fingerprint_entry(number, algorithm=1, **fields):
    return {
        "kind": "xla-fingerprint",
        "device": H100_FINGERPRINT,
        "hlo": f"{number:032x}",
        "version": "12174ac3f11f1933",
        "result": f"optimal_config {{ backend: CUBLASLT backend_config {{ {gemm(algorithm)} }} }}",
        **fields,
    }


def json_entry(kind, name, warps=4, **fields):
    """Return an entry of one of the kinds whose results are JSON."""
    launch = {"num_warps": warps, "num_stages": 2}
    slow = {"kwargs": {"BLOCK": 16}, "num_warps": 1, "num_stages": 1}
    record = {
        "triton": {"configs_timings": [[slow, [float("inf")]], [{"kwargs": {"BLOCK": 64}, **launch}, [0.5]]]},
        "inductor": {"XBLOCK": 64, **launch, "configs_hash": "abc", "time_taken_ms": 10 * warps},
        "helion": {"config": json.dumps({"block_sizes": [64, 32], **launch})},
    }[kind]
    key = {"kind": kind, "device": "NVIDIA H100", "hlo": f"kernel {name}", "version": "3.9.0"}
    return {**key, "result": json.dumps(record, indent=1), **fields}


def text_file(*results):
    entries = (
        f'results {{\n  device: "gpu"\n  hlo: "hlo {index}"\n'
        f"  result {{\n    {result}\n  }}\n  version: 45\n}}\n"
        for index, result in enumerate(results)
    )
    return ("version: 3\n" + "".join(entries)).encode()


def _whole_file_class():
    """Build a message class with the fields of both file formats, in which results are parsed messages."""
    file = descriptor_pb2.FileDescriptorProto.FromString(CLASSES["Any"].DESCRIPTOR.file.serialized_pb)
    messages = {message.name: message for message in file.message_type}
    for name, number, inner in (("ClassicEntry", 3, "AutotuneResult"), ("AutotuneEntry", 2, "AutotuneValue")):
        field = next(field for field in messages[name].field if field.number == number)
        field.type, field.type_name = field.TYPE_MESSAGE, inner
    text_format.Parse(
        """name: "File"
        field { name: "version" number: 1 type: TYPE_INT32 label: LABEL_OPTIONAL }
        field { name: "entries" number: 3 type: TYPE_MESSAGE type_name: "AutotuneEntry"
                label: LABEL_REPEATED }
        field { name: "results" number: 4 type: TYPE_MESSAGE type_name: "ClassicEntry" label: LABEL_REPEATED }
        field { name: "device_scope" number: 9 type: TYPE_STRING label: LABEL_OPTIONAL }""",
        file.message_type.add(),
    )
    return message_factory.GetMessages([file], pool=descriptor_pool.DescriptorPool())["xla.File"]


File = _whole_file_class()


def reference_parse(data, *, text):
    """Parse a results file with the protobuf library, independently of tunecache's readers."""
    return text_format.Parse(data, File()) if text else File.FromString(data)


def entry_set(file):
    return sorted(message.SerializeToString(deterministic=True) for message in (*file.results, *file.entries))


def cache_files(directory):
    files = (path for path in directory.rglob("*") if path.is_file() and ".tunecache" not in path.parts)
    return {str(path.relative_to(directory)): path.read_bytes() for path in files}
