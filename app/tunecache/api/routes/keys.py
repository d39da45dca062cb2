"""The route that computes XLA's keys for a module."""

import time
from dataclasses import replace
from itertools import chain

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from tunecache.api import problems, request_body
from tunecache.api.dependencies import LimitsDep
from tunecache.api.schemas import Body
from tunecache.core.errors import InvalidInputError, TooLargeError, errors_at
from tunecache.core.keys import MAX_VERSION, Key
from tunecache.core.limits import MIB, Limits
from tunecache.core.validation import storable_size
from tunecache.hlo.model import Module
from tunecache.hlo.parser import parse_modules
from tunecache.kinds.xla import classic, module_keys, tunables
from tunecache.kinds.xla.devices import device_of_spec
from tunecache.service import threads

router = APIRouter(tags=["hlo"], responses=problems.documented(413))

_MAX_BYTES = 8 * MIB  # A parsed module takes many times the memory of its text.
_MAX_SECONDS = 10  # The limit is on CPU time.


class KeysIn(Body):
    """An HLO module, and the device and version to compute its keys for."""

    module: str = Field(description="The HLO text of the module, as the autotuner sees it.")
    device: str | None = Field(None, description="A classic device string.")
    device_spec: str | None = Field(
        None, description="The text of a GPU spec file, as an alternative to `device`."
    )
    version: int | None = Field(None, ge=1, le=MAX_VERSION, description="The key version of the JAX release.")


class InstructionOut(BaseModel):
    """A tunable instruction and its keys."""

    name: str
    category: str
    op_names: list[str]
    origins: list[str]
    hlo: str | None = Field(description="The `hlo` of the classic key.")
    digest: str | None = Field(
        description="The digest of the classic key. It is null unless the device and the version are given."
    )
    fingerprint: str | None
    uncertain: str | None = Field(description="The reason why `hlo` or `fingerprint` is null.")


class KeysOut(BaseModel):
    """The keys of a module's tunable instructions."""

    device: str | None
    device_fingerprint: str | None
    version: int | None
    instructions: list[InstructionOut] = Field(description="The instructions that XLA tunes.")


@router.post("/keys", response_model=KeysOut, openapi_extra=request_body.documented(KeysIn))
async def compute_keys(request: Request, limits: LimitsDep) -> Response:
    """Compute the key of each tunable instruction in a module.

    A key does not depend on the instruction's name or metadata. Nothing is stored or counted.
    """
    limits = replace(limits, max_body_bytes=min(limits.max_body_bytes, _MAX_BYTES))
    body = await request_body.read_model(request, limits, KeysIn)
    return Response(await threads.run(_compute_response, body, limits), media_type="application/json")


def _compute_response(body: KeysIn, limits: Limits) -> str:
    device = _device(body, limits)
    storable_size("module", body.module)
    with errors_at("module"):
        kernels = _tunable_kernels(parse_modules(body.module, limits), limits, body.version)
    return KeysOut(
        device=device,
        device_fingerprint=device and module_keys.fingerprint_of_device(device),
        version=body.version,
        instructions=[
            InstructionOut(**module_keys.kernel_fields(kernel, device, body.version)) for kernel in kernels
        ],
    ).model_dump_json()


def _tunable_kernels(modules: list[Module], limits: Limits, version: int | None) -> list[module_keys.Kernel]:
    """Compute the keys within a budget of size and time.

    Many fusions may call one long computation, so even a short module can produce any amount of key text.
    """
    kernels = []
    size = 0
    deadline = time.thread_time() + _MAX_SECONDS
    for instruction in chain.from_iterable(map(tunables.kernels, modules)):
        if tunables.is_tunable(instruction, flags={}, version=version):
            kernels.append(module_keys.kernel_of(instruction, limits, version))
            size += len(kernels[-1].hlo or "") + sum(map(len, kernels[-1].op_names))
            if size > 4 * _MAX_BYTES or time.thread_time() > deadline:
                raise TooLargeError(
                    "its keys are too much work for one call. Use `tunecache key`, which runs locally."
                )
            if threads.unwanted.get().is_set():
                break
    return kernels


def _device(body: KeysIn, limits: Limits) -> str | None:
    if body.device is not None and body.device_spec is not None:
        raise InvalidInputError("give either device or device_spec, but not both.")
    with errors_at("device_spec"):
        device = (
            body.device
            if body.device_spec is None
            else device_of_spec(body.device_spec.encode(), limits, body.version)
        )
    if device is not None:
        classic.check_key(Key(device, "hlo", body.version), limits)
    return device
