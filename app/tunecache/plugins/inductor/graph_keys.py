"""Builds the key of a shared graph: PyTorch's own key, and what that leaves out."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch._C import _get_sdp_priority_order
from torch._inductor.runtime.hints import DeviceProperties
from torch._ops import OpOverload, OpOverloadPacket
from torch.utils import _triton as torch_triton

from ..common import artifacts, compat, settings_text
from . import choices as inductor_choices
from . import cpp_toolchain, graphs

ARTIFACT_NEEDS: compat.Needs = {
    OpOverload: ["self._schema"],
    DeviceProperties: ["create"],
    torch_triton: ["triton_backend", "triton_hash_with_backend"],
}

# PyTorch's key covers the code of these operators, since it hashes PyTorch's own files.
_LOCAL_NAMESPACES = {"aten", "prim", "prims", "inductor", "mkl", "mkldnn", "onednn", "quantized", "profiler"}
_OWN_NAMESPACES = _LOCAL_NAMESPACES | {"_c10d_functional", "_c10d_functional_autograd", "c10d_functional"}
# Inductor reads these as it generates code, and not through its config.
_VARIABLES = ("TORCHINDUCTOR_PATTERN_MATCH_BACKEND", "TRITON_USE_META_WS")
_ATTENTION_SWITCHES = (
    "cudnn_sdp_enabled",
    "flash_sdp_enabled",
    "fp16_bf16_reduction_math_sdp_allowed",
    "math_sdp_enabled",
    "mem_efficient_sdp_enabled",
)


@dataclass(frozen=True, slots=True)
class Program:
    """What a key needs to know about an FX graph that is about to be compiled."""

    name: str
    devices: Sequence[Any]  # The CPU comes first.
    # These describe the calls of operators from outside PyTorch, whose key has only their names.
    custom_calls: Sequence[str]
    # AOTAutograd traces into the code of custom operators and tensor subclasses, which no key covers.
    has_custom_code: bool
    may_depend_on_rank: bool


def read(module: Any, inputs: Sequence[Any]) -> Program:
    nodes = [
        node
        for part in getattr(module, "gm", module).modules()
        if isinstance(part, torch.fx.GraphModule)
        for node in part.graph.nodes
    ]
    tensors = list(_tensors([inputs, *map(_value, nodes)]))
    devices = {tensor.device for tensor in tensors if tensor.device.type != "meta"} or {torch.device("cpu")}
    calls = [node for node in nodes if node.op.startswith("call")]
    custom = [node for node in calls if _namespace(node) not in _OWN_NAMESPACES]
    subclasses = {type(tensor) for tensor in tensors if hasattr(tensor, "__tensor_flatten__")}
    names = dict.fromkeys(node.name.rstrip("_0123456789") for node in calls)
    return Program(
        name=f"{', '.join(list(names)[:4])} ({len(calls)} operations)",
        devices=sorted(devices, key=str),
        custom_calls=list(map(_describe_call, custom)),
        has_custom_code=bool(custom) or any(not kind.__module__.startswith("torch.") for kind in subclasses),
        may_depend_on_rank=bool(subclasses)
        or any(_namespace(node) not in _LOCAL_NAMESPACES for node in calls),
    )


def _value(node: Any) -> Any:
    return node.meta.get("val", node.meta.get("example_value"))


def _tensors(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors(item)


def _namespace(node: Any) -> str:
    """Return the namespace of a node's operator. PyTorch's caches vet the other functions themselves."""
    # An operator that mutates its arguments is passed to a function that calls it.
    for target in (node.target, *node.args[:2]):
        if isinstance(target, OpOverload | OpOverloadPacket):
            return str(target).partition(".")[0]
    return "aten"


def _describe_call(node: Any) -> str:
    schemas = [str(getattr(target, "_schema", "")) for target in (node.target, *node.args[:2])]
    return repr(
        [schemas, [(tensor.dtype, tensor.shape, tensor.stride()) for tensor in _tensors(_value(node))]]
    )


def key(kind: str, own_key: str, program: Program) -> artifacts.Key | None:
    """Return the key of a graph or an entry, or None if it is for a type of device that no key describes."""
    if any(device.type not in ("cpu", "cuda") for device in program.devices):
        return None
    # This has the model, the releases and the settings that a choice for each device would be stored under.
    devices = [inductor_choices.key(device, "graph", {}) for device in program.devices]
    parts = {
        "own_key": own_key,
        "torch": torch.version.git_version,
        "devices": devices,
        "toolchains": list(map(_toolchain, program.devices)),
        "custom_calls": program.custom_calls,
        "dtypes": str([torch.get_default_dtype(), *map(_autocast_dtype, program.devices)]),
        "attention": [getattr(torch.backends.cuda, name)() for name in _ATTENTION_SWITCHES],
        "attention_order": _get_sdp_priority_order(),
        "variables": settings_text.slowing_variables(*_VARIABLES),
    }
    if program.may_depend_on_rank and graphs.is_rank():
        parts["rank"] = [torch.distributed.get_rank(), torch.distributed.get_world_size()]
    return artifacts.key(kind, name=program.name, device=devices[-1].device, parts=parts)


def _autocast_dtype(device: Any) -> Any:
    return torch.is_autocast_enabled(device.type) and torch.get_autocast_dtype(device.type)


def _toolchain(device: Any) -> object:
    if device.type == "cpu":
        return cpp_toolchain.describe()
    return {
        # TUNECACHE_DEVICE may give several models one name.
        "model": torch.cuda.get_device_properties(device).name,
        "properties": repr(DeviceProperties.create(device)),
        "triton": torch_triton.triton_hash_with_backend(),
        "libdevice": _libdevice(os.environ.get("TRITON_LIBDEVICE_PATH")),
    }


@cache
def _libdevice(_path: str | None) -> str:
    """Return a hash that PyTorch checks on loading. Without it, machines would replace each other's graph."""
    if hasattr(torch_triton, "_extern_libs_key"):
        return str(torch_triton._extern_libs_key(torch_triton.triton_backend()))
    return ""
