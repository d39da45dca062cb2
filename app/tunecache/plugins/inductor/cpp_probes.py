"""Shares which vector instruction sets the toolchain can build for.

For each set that the CPU has, Inductor builds a probe and loads it in a subprocess. One artifact lists the
probes that have passed. A failure is not shared, since it may be the machine's own, such as a full disk.
"""

import hashlib
import json
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

from torch._inductor import config, cpu_vec_isa

from ..common import artifacts, c_compiler
from . import cpp_timing, cpp_toolchain

_FILE = "passed.json"
_passed = ContextVar[set[str] | None]("passed", default=None)


def install() -> None:
    cpu_vec_isa.valid_vec_isa_list = _sharing(cpu_vec_isa.valid_vec_isa_list)
    cpu_vec_isa.VecISA.check_build = _unless_passed(cpu_vec_isa.VecISA.check_build)


def _unless_passed(check_build: Callable[[Any, str], bool]) -> Callable[[Any, str], bool]:
    @wraps(check_build)
    def wrapper(isa: Any, code: str) -> bool:
        if (passed := _passed.get()) is None:
            return check_build(isa, code)
        probe = hashlib.sha256(repr((code, isa.build_arch_flags(), isa.build_macro())).encode()).hexdigest()
        if probe in passed or check_build(isa, code):
            passed.add(probe)
        return probe in passed

    return wrapper


def _sharing(list_sets: Callable[[], list[Any]]) -> Callable[[], list[Any]]:
    @cache
    def wrapper() -> list[Any]:
        started = time.monotonic()
        if (key := _key()) is None:
            return list_sets()
        known: set[str] = set()
        for artifact in artifacts.find(key):
            with suppress(OSError, ValueError, TypeError):
                known = set(json.loads((artifact.folder / _FILE).read_bytes()))
                artifacts.count_reuse(artifact, time.monotonic() - started)
        passed = set(known)
        seconds: dict[str, float] = {}
        token = _passed.set(passed)
        try:
            with cpp_timing.record(seconds):
                sets = list_sets()
        finally:
            _passed.reset(token)
        if passed != known:
            artifacts.share(key, {_FILE: json.dumps(sorted(passed)).encode()}, seconds=sum(seconds.values()))
        return sets

    return wrapper


def _key() -> artifacts.Key | None:
    status = artifacts.status()
    if not (status.loads or status.publishes) or config.force_disable_caches:
        return None
    with artifacts.catch_errors():
        toolchain = cpp_toolchain.describe()
        if toolchain["compiler"]:
            c_compiler.check_variables(cpp_toolchain.compiler())
            return artifacts.key("inductor-probes", name="CPU probes", device="cpu", parts=toolchain)
    return None
