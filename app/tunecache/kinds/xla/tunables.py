"""Finds the instructions that XLA's autotuner looks up."""

from typing import Any

from tunecache.hlo.backend_config import config_fields
from tunecache.hlo.model import Instruction, Module
from tunecache.kinds.xla import releases
from tunecache.kinds.xla.releases import Flags

# XLA gives no op_name to most of the fusions that it makes itself. They are linked under this one.
NO_OP_NAME = "(none)"

_CONVOLUTIONS = frozenset(
    f"__cudnn$conv{name}"
    for name in ("Forward", "ForwardGraph", "BackwardInput", "BackwardFilter", "BiasActivationForward")
)
# For each fusion kind, this field holds the config once one has been chosen.
_CONFIG_FIELDS = {
    "__triton_gemm": "triton_gemm_config",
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


def is_tunable(kernel: Instruction, flags: Flags, version: int | None) -> bool:
    """Return whether the release with this key version looks the kernel up when it has these flags."""
    config = _config(kernel)
    name = category(kernel)
    if _opcode(kernel) == "custom-call":
        if name.startswith("__cublas$lt$"):
            gemm = _subobject(
                _subobject(config, "grouped_gemm_backend_config") or config, "gemm_backend_config"
            )
            return "selected_algorithm" not in gemm
        return name in _CONVOLUTIONS and "algorithm" not in _subobject(config, "cudnn_conv_backend_config")
    fusion = _subobject(config, "fusion_backend_config")
    if name in _CONFIG_FIELDS:
        return _CONFIG_FIELDS[name] not in fusion
    if name == "__cudnn$fusion":
        # A convolution's config holds its precision even before a plan has been chosen.
        return "plan_id" not in _subobject(fusion, "cudnn_fusion_config")
    if name == "__triton":
        return _contains(kernel, "ragged-dot") or releases.tunes_triton_fusions(flags, version)
    if kernel.attributes.get("kind") == "kCustom" or _contains(kernel, "scatter"):
        return False
    if not kernel.operands and not releases.tunes_constant_fusions(flags, version):
        return False
    return releases.tunes_plain_fusions(flags, version)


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


def _contains(fusion: Instruction, opcode: str) -> bool:
    body = fusion.callee()
    return body is not None and any(instruction.opcode == opcode for instruction in body.instructions)


def _config(kernel: Instruction) -> dict[str, Any]:
    return config_fields(kernel.attributes.get("backend_config", ""))


def _subobject(config: dict[str, Any], name: str) -> dict[str, Any]:
    part = config.get(name)
    return part if isinstance(part, dict) else {}
