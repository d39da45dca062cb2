"""Builds the environment that points XLA at a cache directory, and keeps the user's own flags.

Only the flags' old names are used, since JAX before 0.12.1 crashes on the new ones.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tunecache.agent.xla.search_flags import is_true, weakening_setting, widening_flag
from tunecache.core.errors import InvalidInputError
from tunecache.core.keys import XLA, XLA_FINGERPRINT
from tunecache.kinds.xla import releases
from tunecache.plugins.protocol.xla_options import DIRECTORY, DUMP, FAIL_ON_MISS, LOAD, MODE, READ, SHARDING

# XLA resolves this prefix through the variable, so the flag, which JAX hashes, is the same for every run.
OUTPUTS_VARIABLE = "TEST_UNDECLARED_OUTPUTS_DIR"
DUMP_NAME = "tunecache-dump.pb"

_DETERMINISM = ("xla_gpu_deterministic_ops", "xla_gpu_exclude_nondeterministic_ops")
_CACHE_DESPITE_DETERMINISM = "xla_gpu_experimental_use_autotune_cache_also_for_deterministic_ops"
JAX_XLA_CACHES = "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES"
_KERNEL_CACHE = "xla_gpu_kernel_cache_file"

_FLAG = re.compile(r"""--?(\w+)(?:=("(?:[^"\\]|\\.)*"|'[^']*'|\S*))?""")
_NEEDS_QUOTES = re.compile(r"""[\s"'\\]""")


@dataclass(frozen=True, slots=True)
class FlagConflict:
    """A setting of the user's that interferes with the cache."""

    message: str
    disables_cache: bool = False


class UserFlags:
    """The flags that the user has in XLA_FLAGS. All are kept, and take precedence over tunecache's."""

    def __init__(self, environment: Mapping[str, str], options: Mapping[str, str] = {}) -> None:
        """`options` are those of one compile, which override the flags."""
        self.jax_caches = environment.get(JAX_XLA_CACHES, "")
        self.text = environment.get("XLA_FLAGS", "").strip()
        if self.text and not self.text.startswith("-"):  # XLA then treats it as the name of a file of flags.
            self.text = _read_flags_file(Path(self.text))
        self._values = {
            flag[1]: (flag[2] or "").strip("\"'") if "=" in flag[0] else "true"
            for flag in _FLAG.finditer(self.text)
        } | dict(options)
        setting = weakening_setting(self._values, environment)
        self.weaker_search = setting and f"{setting} makes XLA choose configs without its full search"
        self.wider_search = widening_flag(self._values)

    def find(self, names: tuple[str, ...]) -> str | None:
        """Return one of a flag's `names` under which the user has set it, or None."""
        return next((f"--{name}" for name in reversed(names) if self._values.get(name)), None)

    def boolean(self, name: str) -> bool | None:
        """Return the value of a boolean flag, or None if it is not set."""
        return None if name not in self._values else is_true(self._values[name])

    @property
    def allows_our_directory(self) -> bool:
        return not self.find(DIRECTORY)

    @property
    def allows_our_dump(self) -> bool:
        """Whether tunecache can ask for a dump. Loaded results are dumped too, and would look like hits."""
        return not self.find(DIRECTORY + DUMP + LOAD)

    def own_dump(self, environment: Mapping[str, str]) -> Path | None:
        """Return the dump that the user asked for, if it can be used instead of tunecache's."""
        if not (flag := self.find(DUMP)) or self.find(LOAD):
            return None
        path = self._values[flag.removeprefix("--")]
        if path.startswith(f"{OUTPUTS_VARIABLE}/") and OUTPUTS_VARIABLE in environment:
            path = environment[OUTPUTS_VARIABLE] + path.removeprefix(OUTPUTS_VARIABLE)
        return Path(path).absolute()

    def kind(self, jax: tuple[int, ...]) -> str:
        """Return the kind of key that this JAX looks up under these flags."""
        if (new_format := self.boolean("xla_gpu_use_new_autotune_cache_format")) is None:
            return releases.for_jax(jax).default_kind
        return XLA_FINGERPRINT if new_format else XLA

    @property
    def sharing_obstacle(self) -> str | None:
        """The reason why XLA's results of this job cannot be shared, or None if they can."""
        if self.weaker_search:
            return self.weaker_search
        if flag := self._mode_flag("READ"):
            return f"{flag} in XLA_FLAGS keeps XLA from writing new results to the directory"
        return None

    def _mode_flag(self, mode: str) -> str | None:
        """Return the flag that sets the cache's mode, if it is set to `mode`."""
        flag = self.find(MODE)
        return flag if flag and self._values[flag.removeprefix("--")].upper().endswith(mode) else None

    def conflicts(self, jax: tuple[int, ...] | None, *, frozen: bool) -> list[FlagConflict]:
        conflicts = []

        def add(message: str, *, disables_cache: bool = False) -> None:
            conflicts.append(FlagConflict(message, disables_cache))

        if flag := self.find(DIRECTORY):
            add(f"{flag} in XLA_FLAGS keeps XLA from using tunecache's directory.", disables_cache=True)
        if flag := self.find(LOAD):
            add(f"{flag} in XLA_FLAGS overrides the cached results, and hides what was reused.")
        if flag := self.find(DUMP):
            add(f"{flag} in XLA_FLAGS redirects the dump, so reuse is counted from that file.")
        if flag := self._mode_flag("WRITE_ONLY"):
            add(f"{flag} in XLA_FLAGS keeps XLA from reading the cached results.")
        if self._values.get("xla_force_config") and frozen:
            add("--xla_force_config in XLA_FLAGS makes XLA skip its lookups.", disables_cache=True)
        if re.fullmatch(r"[+-]?0+", self._values.get("xla_gpu_autotune_level", "")):
            add("--xla_gpu_autotune_level=0 in XLA_FLAGS makes XLA skip its lookups.", disables_cache=True)
        looks_up_anyway = jax and releases.for_jax(jax).looks_up_when_deterministic
        if not (looks_up_anyway or self.boolean(_CACHE_DESPITE_DETERMINISM)):
            for name in filter(self.boolean, _DETERMINISM):
                # Strict runs have always accepted the second of these flags.
                add(
                    f"--{name} in XLA_FLAGS makes XLA skip its lookups.",
                    disables_cache=name == _DETERMINISM[0],
                )
        if self.jax_caches == "all" or DIRECTORY[0] in self.jax_caches:
            add(f"{JAX_XLA_CACHES} asks for JAX's own autotune directory, which is overridden.")
        for name in FAIL_ON_MISS:
            if frozen and self.boolean(name) is False:
                add(
                    f"--{name}=false in XLA_FLAGS lets a miss pass, in spite of --frozen.",
                    disables_cache=True,
                )
        if self.sharing_obstacle and not frozen:
            add(f"{self.sharing_obstacle}, so this job shares none of XLA's results.")
        return conflicts


def directory_enters_jax_key(directory: Path, jax: tuple[int, ...] | None) -> bool:
    """Return whether the directory's path is part of the key of JAX's compilation cache.

    Later releases leave the flag out of that key, but only up to the first blank in its value.
    """
    return jax is None or releases.for_jax(jax).directory_in_jax_cache_key or len(str(directory).split()) > 1


def added_flags(
    user: UserFlags, directory: Path, dump: str | None, *, read_only: bool, fail_on_miss: bool
) -> str:
    """Return the flags to append to the user's."""
    flags = [f"--{DIRECTORY[0]}={_quoted(str(directory))}"]
    if dump:
        flags.append(f"--{DUMP[0]}={dump}")
    if read_only and not user.find(MODE):
        flags.append(f"--{MODE[0]}={READ}")
    if fail_on_miss and not user.find(FAIL_ON_MISS[:1]):
        flags.append(f"--{FAIL_ON_MISS[0]}=true")
    if fail_on_miss:
        flags.append(f"--{SHARDING[0]}=false")
    return " ".join(flags)


def jax_xla_caches(user: UserFlags) -> str:
    """Return the value that keeps JAX from replacing the directory with its own, which may be a bucket."""
    return _KERNEL_CACHE if user.jax_caches == "all" or _KERNEL_CACHE in user.jax_caches else "none"


def _quoted(value: str) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", value) + '"' if _NEEDS_QUOTES.search(value) else value


def _read_flags_file(path: Path) -> str:
    from tunecache.core import decoding  # It loads gzip, which most runs do not need.

    try:
        text = decoding.decode(path.read_bytes())
        text.encode()  # This raises UnicodeError if the file has a byte that is not text.
    except (OSError, UnicodeError, InvalidInputError):
        raise InvalidInputError("XLA_FLAGS is neither flags nor a readable file of flags.") from None
    return text.strip()
