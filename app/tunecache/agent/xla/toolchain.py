"""Names the toolchain of a JAX installation, from the names of its packages."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

# The packages that decide which kernels XLA can generate.
_PACKAGE = re.compile(
    r"(?:(jaxlib|jax_(?:cuda|rocm)\d+_pjrt)|nvidia_(cudnn|cublas|cuda_nvcc)(?:_cu\d+)?)-([\w.+]{1,30})\.dist-info"
)


@dataclass(frozen=True, slots=True)
class Toolchain:
    """The versions of the packages that decide which kernels XLA can generate."""

    tag: str  # For example, "cudnn-9.10.0,jax_cuda13_pjrt-0.12.1,jaxlib-0.12.1".
    jax: tuple[int, ...]


def toolchain_of(names: Iterable[str]) -> Toolchain | None:
    """Return the toolchain, given the contents of the folders on Python's import path, in order."""
    versions: dict[str, str] = {}
    for package in filter(None, map(_PACKAGE.fullmatch, names)):
        versions.setdefault(package[1] or package[2], package[3])
    if "jaxlib" not in versions:
        return None
    tag = ",".join(f"{name}-{version}" for name, version in sorted(versions.items()))
    return Toolchain(tag, tuple(map(int, re.findall(r"\d+", versions["jaxlib"])[:3])))
