"""Describes the command that an agent serves, as far as that can be known before it starts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tunecache.agent.xla.toolchain import Toolchain, toolchain_of
from tunecache.core.validation import shortened
from tunecache.plugins.protocol.job_config import JobConfig
from tunecache.plugins.protocol.xla_options import OTHER_XLA_PACKAGES

JAX = "jax"


@dataclass(frozen=True)
class Command:
    """A command, and what is installed in its Python."""

    program: str
    is_running: bool = False  # A process that has called `enable()` can no longer be given flags.
    packages: Sequence[str] = ()  # These are the names in the folders on the import path, in order.
    frameworks: Sequence[str] = ()  # These are the plugins whose frameworks are installed.
    enabled_plugins: Sequence[str] = ()
    # This is true if the command itself starts that Python, in a way that imports the plugins.
    loads_plugins: bool = False
    launcher: str | None = None  # This program may pass the environment on to another machine.
    # This is why the Python did not answer. If it is set, nothing is known about its packages.
    failure: str | None = None

    @property
    def name(self) -> str:
        return shortened(Path(self.program).name)

    @cached_property
    def toolchain(self) -> Toolchain | None:
        return toolchain_of(self.packages)

    @property
    def toolchain_tag(self) -> str | None:
        return self.toolchain.tag if self.toolchain else None

    @property
    def jax(self) -> tuple[int, ...] | None:
        return self.toolchain.jax if self.toolchain else None

    def lacks_jax(self, config: JobConfig) -> bool:
        """Return whether the command's Python has other frameworks, and is therefore known to have no JAX."""
        return bool(self.frameworks) and not (config.toolchain or self.toolchain)

    @property
    def has_other_xla(self) -> bool:
        """Whether a package without a plugin uses XLA."""
        return any(package in self.packages for package in OTHER_XLA_PACKAGES)

    @property
    def plugin_serves_xla(self) -> bool:
        """Whether JAX is the only package that uses XLA, and its plugin is on."""
        return JAX in self.frameworks and JAX in self.enabled_plugins and not self.has_other_xla
