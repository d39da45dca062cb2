"""Builds the plugins' keys.

They include the device's model, which the frameworks' own keys do not identify.
"""

import os
import platform
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from ..protocol import cpu_info
from .connection import PluginError

# A repr that contains this has a memory address, so no other process would get the same key.
ADDRESS = " at 0x"
_CPU_MODEL_NUMBERS = ("cpu family", "model", "CPU implementer", "CPU part")  # These are x86's and Arm's.


class Key(NamedTuple):
    """A key as the agent takes it. The agent validates it."""

    kind: str
    device: str
    version: str
    hlo: str


def gpu(index: int | None = None) -> str:
    """Return the model of the GPU with this index, or of the current one."""
    return _device(
        lambda _, gpus: [gpus.get_device_properties(gpus.current_device() if index is None else index)]
    )


def cpu() -> str:
    """Return the CPU's model, with the instruction set and the number of threads that PyTorch uses on it."""
    import torch

    threads = torch.get_num_threads()
    instruction_set = torch.backends.cpu.get_cpu_capability()
    return f"{_cpu_model()}, {instruction_set}, {threads} thread{'' if threads == 1 else 's'}"


@cache
def _cpu_model() -> str:
    """Return the CPU's name and model numbers. Virtual machines give many models the same name."""
    if not (processors := cpu_info.processors()):
        raise PluginError("the CPU's model is detected only on Linux.")
    fields = processors[-1]
    numbers = [f"{name} {fields[name]}" for name in _CPU_MODEL_NUMBERS if name in fields]
    return f"{fields.get('model name') or fields.get('cpu') or platform.machine()} ({', '.join(numbers)})"


def visible_devices() -> str:
    """Return the models of all visible GPUs.

    This is for Inductor, whose workers are forked after CUDA has started and can only read cached properties.
    """
    from torch._dynamo.device_interface import get_interface_for_device

    return _device(
        lambda device_type, gpus: map(
            get_interface_for_device(device_type).Worker.get_device_properties, range(gpus.device_count())
        )
    )


def _device(properties_of: Callable[[str, Any], Iterable[Any]]) -> str:
    if configured := os.environ.get("TUNECACHE_DEVICE", "").strip():
        return configured
    with suppress(ImportError):
        import torch

        for device_type in ("cuda", "xpu"):
            if (gpus := getattr(torch, device_type)).is_available():
                return " + ".join(dict.fromkeys(map(_model, properties_of(device_type, gpus))))
    raise PluginError("PyTorch knows of no GPU here. Name the device's model in TUNECACHE_DEVICE.")


def _model(properties: Any) -> str:
    """Return a GPU's name and its number of multiprocessors.

    The number tells a partition from a whole GPU, and tells apart AMD models that the driver gives one name.
    """
    count = getattr(properties, "multi_processor_count", None)
    return f"{properties.name}, {count} multiprocessors" if count else str(properties.name)
