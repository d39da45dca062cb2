"""The table of JAX releases, and how the XLA in each of them behaves. To add a release, add a row.

A release has two numbers: JAX's version, such as 0.11.2, and the version of XLA's classic keys, such as 52.
In this package, `version` always means the key version.

`tunecache run` imports this module when it starts, so it must not import protobuf or the HLO parser.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from tunecache.core.keys import XLA, XLA_FINGERPRINT

# XLA's flags by name, with their values as a dump writes them.
Flags = Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Release:
    """One release of JAX. The defaults describe current releases, so older rows list how they differ."""

    jax: str
    version: int
    # A dump does not name its release, but it lists all flags. No earlier release lists this flag.
    first_flag: str
    # The commit of Triton that is built in, or None if the release's backend versions are not known.
    triton_commit: str | None = None

    # The kind of key that XLA looks up, unless a flag chooses the other kind.
    default_kind: str = XLA_FINGERPRINT
    # The attribute with which a `compare` asks for a total order, or None if that was not observed.
    total_order_attribute: Literal["type", "order"] | None = "order"
    # Whether the device string takes its DNN version from a GPU spec's `gpu_device_info`.
    dnn_version_in_device_info: bool = True
    # Whether the autotuner has the CUDNN_FISSION backend.
    has_cudnn_fission: bool = True
    # Whether --xla_gpu_experimental_enable_fusion_autotuner=false also removes the two emitter backends.
    emitters_need_fusion_autotuner: bool = False
    # Whether XLA tunes a fusion that has no operands.
    tunes_constant_fusions: bool = False
    # Whether --xla_gpu_fusion_autotune_top_k_configs can make XLA tune the fusions of kind `__triton`.
    can_tune_triton_fusions: bool = True
    # Whether XLA was seen to look keys up even when a flag asks for deterministic operations.
    looks_up_when_deterministic: bool = False
    # Whether the path of XLA's cache directory becomes part of the key of JAX's compilation cache.
    directory_in_jax_cache_key: bool = False


# The newest release comes first.
RELEASES = (
    Release(
        jax="0.12.2",
        version=66,
        first_flag="xla_gpu_graph_max_graph_size",
        triton_commit="c5af85793579a8e26e9224dc9182f56fa309a7ba",
    ),
    Release(
        jax="0.12.1",
        version=60,
        first_flag="xla_autotune_cache_require_strict_codegen_match",
        triton_commit="f8cddb947b471d6902a39f62d0894d1e552e5e75",
        tunes_constant_fusions=True,
    ),
    Release(
        jax="0.12.0",
        version=56,
        first_flag="xla_autotuner_preferred_backend",
        triton_commit="b575c0c38d428a609e25487db64051a5fa7bfab8",
        has_cudnn_fission=False,
        tunes_constant_fusions=True,
        can_tune_triton_fusions=False,
        emitters_need_fusion_autotuner=True,
    ),
    Release(
        jax="0.11.2",
        version=52,
        first_flag="xla_compile_all_supported_configs",
        triton_commit="a77e7c793abc0d0c923a9afb275058e2fe57a198",
        has_cudnn_fission=False,
        tunes_constant_fusions=True,
        can_tune_triton_fusions=False,
        emitters_need_fusion_autotuner=True,
    ),
    Release(
        jax="0.11.1",
        version=50,
        first_flag="xla_gpu_use_new_autotune_cache_format",
        triton_commit="96bc7e783a19958182794f477d5f72f9a77d5924",
        default_kind=XLA,
        total_order_attribute=None,
        has_cudnn_fission=False,
        tunes_constant_fusions=True,
        can_tune_triton_fusions=False,
        emitters_need_fusion_autotuner=True,
    ),
    Release(
        jax="0.11.0",
        version=49,
        first_flag="xla_dump_compact_gte",
        default_kind=XLA,
        total_order_attribute=None,
        dnn_version_in_device_info=False,
        has_cudnn_fission=False,
        tunes_constant_fusions=True,
        can_tune_triton_fusions=False,
    ),
    Release(
        jax="0.10.2",
        version=45,
        first_flag="xla_gpu_deviceless_cub_mode",
        default_kind=XLA,
        total_order_attribute="type",
        dnn_version_in_device_info=False,
        has_cudnn_fission=False,
        tunes_constant_fusions=True,
        can_tune_triton_fusions=False,
        looks_up_when_deterministic=True,
        directory_in_jax_cache_key=True,
    ),
)

# A dump lists flags in the order in which XLA added them, and the newest release's list ends with this one.
# A dump that goes on after it is from a later release, whose key version and backend versions are not known.
NEWEST_FLAG = "xla_gpu_experimental_while_loop_sink_broadcast_constants"
NEWEST_JAX = tuple(map(int, RELEASES[0].jax.split(".")))

# How a dump's file name ends if it holds the module as the autotuner sees it, and the default kind of the
# releases that use that name.
AUTOTUNER_STAGES = {"before_config_assignment.txt": XLA_FINGERPRINT, "before_autotuner.txt": XLA}

# Development builds have key versions between those of two releases. The old behaviour is assumed only up
# to the last release that is known to have it, and the new behaviour only from the first.
LAST_VERSION_WITH_TYPE = max(row.version for row in RELEASES if row.total_order_attribute == "type")
FIRST_VERSION_WITH_ORDER = min(row.version for row in RELEASES if row.total_order_attribute == "order")
_LAST_VERSION_WITH_DETERMINISTIC_LOOKUPS = max(
    row.version for row in RELEASES if row.looks_up_when_deterministic
)

_FLAG = re.compile(r"\b(xla_\w++)\s*+:\s*+(\S++)")


def for_jax(jax: tuple[int, ...]) -> Release:
    """Return the newest release that is not later than this version of JAX, or else the oldest."""
    padded = (*jax, 0, 0)
    for release in RELEASES:
        if tuple(map(int, release.jax.split("."))) <= padded:
            return release
    return RELEASES[-1]


def for_version(version: int) -> Release:
    """Return the newest release whose key version is at most `version`, or else the oldest."""
    for release in RELEASES:
        if release.version <= version:
            return release
    return RELEASES[-1]


def release_of(all_flags: Flags) -> Release | None:
    """Identify a release by its full list of flags, or return None if it is not in the table."""
    release = next((release for release in RELEASES if release.first_flag in all_flags), None)
    is_later = release is RELEASES[0] and list(all_flags)[-1] != NEWEST_FLAG
    return None if is_later else release


def read_flags(text: str) -> dict[str, str]:
    """Read the flags in a dump's `*.config.pbtxt` or `*.debug_options` file."""
    return dict(_FLAG.findall(text))


def kind_of(flags: Flags, version: int | None) -> str | None:
    """Return the kind of key that XLA looks up, or None if neither the flags nor the version tell."""
    if use_new_format := flags.get("xla_gpu_use_new_autotune_cache_format"):
        return XLA_FINGERPRINT if use_new_format == "true" else XLA
    return None if version is None else for_version(version).default_kind


def tunes_plain_fusions(flags: Flags, version: int | None) -> bool:
    """Return whether XLA tunes the fusions that are not `kCustom`."""
    if _looks_up_when_deterministic(version) and flags.get("xla_gpu_exclude_nondeterministic_ops") == "true":
        return False
    return flags.get("xla_gpu_experimental_enable_fusion_autotuner") != "false"


def tunes_constant_fusions(flags: Flags, version: int | None) -> bool:
    """Return whether XLA tunes a plain fusion that has no operands."""
    if version is None:
        # Unless the flags show a later release, it may be any, and a key too many does less harm.
        return RELEASES[0].first_flag not in flags
    return for_version(version).tunes_constant_fusions


def tunes_triton_fusions(flags: Flags, version: int | None) -> bool:
    """Return whether XLA tunes the fusions of kind `__triton`, instead of keeping its cost model's config."""
    release = RELEASES[0] if version is None else for_version(version)
    has_candidates = flags.get("xla_gpu_fusion_autotune_top_k_configs", "1") != "1"
    return release.can_tune_triton_fusions and has_candidates and tunes_plain_fusions(flags, version)


def flag_disabling_lookups(flags: Flags, version: int | None) -> str | None:
    """Return the flag, if any, that makes XLA use default configs in place of some or all of its lookups."""
    disabling = {"xla_gpu_autotune_level": "0"}
    opted_in = flags.get("xla_gpu_experimental_use_autotune_cache_also_for_deterministic_ops") == "true"
    if not (opted_in or _looks_up_when_deterministic(version)):
        disabling |= {"xla_gpu_deterministic_ops": "true", "xla_gpu_exclude_nondeterministic_ops": "true"}
    return next((f"--{name}={value}" for name, value in disabling.items() if flags.get(name) == value), None)


def _looks_up_when_deterministic(version: int | None) -> bool:
    return version is not None and version <= _LAST_VERSION_WITH_DETERMINISTIC_LOOKUPS
