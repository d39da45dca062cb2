"""Builds the key of a bundle, which is the file in which vLLM saves one rank's compiled model.

vLLM's own hash covers its settings, the model's config and PyTorch's build. It trusts that a folder is used
by one installation on one machine, and it drops all of Dynamo's guards.
"""

import hashlib
import platform
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from vllm.compilation import caching, compiler_interface, decorators

from ..common import artifacts, compat
from ..inductor import graph_keys

NEEDS: compat.Needs = {
    caching: ["compute_env_and_config_hashes(vllm_config)"],
    compiler_interface: ["get_inductor_factors"],
    decorators: ["_model_hash_key(fn)"],
}

_KIND = "vllm-bundle"
_INSTALLED = {"site-packages", "dist-packages"}


def of_machine(model: Any) -> artifacts.Key | None:
    """Return a key of only the devices and toolchains, or None if no key describes them."""
    return _key(model, "")


def of_model(model: Any) -> artifacts.Key | None:
    _, _, variables, settings = caching.compute_env_and_config_hashes(model.vllm_config)
    parallel = model.vllm_config.parallel_config
    classes = {base for module in model.modules() for base in type(module).__mro__}
    parts = [
        _without_folders([variables, settings, compiler_interface.get_inductor_factors()]),
        decorators._model_hash_key(model.forward),
        [parallel.rank, parallel.data_parallel_index],
        list(_structure(model)),
        # A constructor sets what the graph is specialized on, and Dynamo does not trace it.
        hash_sources(base.__module__ for base in classes),
        _installation(),
    ]
    return _key(model, hashlib.sha256(repr(parts).encode()).hexdigest())


def hash_sources(module_names: Iterable[str]) -> dict[str, str]:
    """Return the hash of each module's file. A module that has none, or is not loaded, gets an empty text."""
    files = {name: getattr(sys.modules.get(name), "__file__", None) for name in sorted(set(module_names))}
    return {
        name: _hash_file(Path(file)) if file and file.endswith(".py") else "" for name, file in files.items()
    }


def device_types(model: Any) -> set[str]:
    return {device.type for device in _devices(model)}


def _key(model: Any, own_key: str) -> artifacts.Key | None:
    if not (devices := _devices(model)):
        return None
    name = f"{type(model).__name__}, rank {model.vllm_config.parallel_config.rank}"
    program = graph_keys.Program(name, devices, (), has_custom_code=True, may_depend_on_rank=True)
    return graph_keys.key(_KIND, own_key, program)


def _devices(model: Any) -> list[Any]:
    devices = {tensor.device for tensor in chain(model.parameters(), model.buffers())}
    return sorted((device for device in devices if device.type != "meta"), key=str)


def _without_folders(value: Any) -> Any:
    """Keep only the last part of each absolute path, such as that of the model. Sort each mapping."""
    if isinstance(value, Mapping):
        return [(name, _without_folders(value[name])) for name in sorted(value)]
    if isinstance(value, list | tuple):
        return list(map(_without_folders, value))
    return Path(value).name if isinstance(value, str) and value.startswith("/") else value


def _structure(model: Any) -> Iterator[object]:
    """Yield what a checkpoint can change in the graph while the model's name and config stay the same."""
    for name, module in model.named_modules():
        yield name, type(module).__qualname__
        for attribute, value in sorted(vars(module).items()):
            if isinstance(value, int | float | torch.dtype):
                yield attribute, value
    for name, tensor in chain(model.named_parameters(), model.named_buffers()):
        yield name, tensor.dtype, tensor.shape, tensor.stride(), tensor.device


@cache
def _installation() -> list[object]:
    """Return the releases of Python and of all packages, since vLLM picks kernels by what is installed."""
    # Ray and setuptools add folders of their own to the path, but only in the processes that import them.
    paths = [path for path in map(Path, sys.path) if not _INSTALLED & set(path.parent.parts)]
    packages = {folder.name for path in paths for folder in path.glob("*.dist-info")}
    # Images often patch vLLM without changing its release, and Dynamo does not trace its passes.
    passes = sorted(Path(caching.__file__).parent.rglob("*.py"))
    return [platform.python_version(), sorted(packages), list(map(_hash_file, passes))]


def _hash_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
