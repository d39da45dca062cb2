"""Finds the instructions that XLA's autotuner looks up. The rules are the same in every known release."""

from typing import Any

from tunecache.hlo.backend_config import config_fields
from tunecache.hlo.model import Instruction, Module

# XLA gives no op_name to most of the fusions that it makes itself. They are linked under this one.
NO_OP_NAME = "(none)"

_CONVOLUTIONS = frozenset(
    f"__cudnn$conv{name}"
    for name in ("Forward", "ForwardGraph", "BackwardInput", "BackwardFilter", "BiasActivationForward")
)
# For each fusion kind, this field holds the config once one has been chosen.
_CONFIG_FIELDS = {
    "__triton_gemm": "triton_gemm_config",
    "__cudnn$fusion": "cudnn_fusion_config",
    "__custom_fusion": "custom_fusion_config",
}


def kernels(module: Module) -> list[Instruction]:
    """Return the fusions and custom calls that are not themselves inside a fusion."""
    fused = {caller.callee() for caller in module.instructions() if _opcode(caller) == "fusion"}
    return [
        instruction
        for computation in module.computations
        if computation not in fused
        for instruction in computation.instructions
        if _opcode(instruction) in ("fusion", "custom-call")
    ]


def is_tunable(kernel: Instruction, *, plain_fusions: bool = True) -> bool:
    """Return whether XLA looks the kernel up, which it does if the kernel still needs a config.

    `plain_fusions` says whether XLA's flags let it tune the fusions that are not `kCustom`.
    """
    config = _config(kernel)
    name = category(kernel)
    if _opcode(kernel) == "custom-call":
        if name.startswith("__cublas$lt$"):
            gemm = _subobject(
                _subobject(config, "grouped_gemm_backend_config") or config, "gemm_backend_config"
            )
            return "selected_algorithm" not in gemm
        return name in _CONVOLUTIONS and "algorithm" not in _subobject(config, "cudnn_conv_backend_config")
    if name in _CONFIG_FIELDS:
        return _CONFIG_FIELDS[name] not in _subobject(config, "fusion_backend_config")
    body = kernel.callee()
    scatters = body and any(instruction.opcode == "scatter" for instruction in body.instructions)
    return plain_fusions and kernel.attributes.get("kind") != "kCustom" and not scatters


def category(kernel: Instruction) -> str:
    """Return a kernel's call target or fusion kind, such as `__cublas$lt$matmul` or `kLoop`."""
    if _opcode(kernel) == "custom-call":
        return kernel.attributes.get("custom_call_target", "").strip('"')
    return str(
        _subobject(_config(kernel), "fusion_backend_config").get("kind") or kernel.attributes.get("kind", "")
    )


def _opcode(instruction: Instruction) -> str:
    """Return the opcode, taking `fusion-start`, a dump's name for an asynchronous fusion, as `fusion`."""
    return instruction.opcode.removesuffix("-start")


def _config(kernel: Instruction) -> dict[str, Any]:
    return config_fields(kernel.attributes.get("backend_config", ""))


def _subobject(config: dict[str, Any], name: str) -> dict[str, Any]:
    part = config.get(name)
    return part if isinstance(part, dict) else {}
