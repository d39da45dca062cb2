"""Turns the JAX plugin on, and undoes what `run` has set for programs that have no plugin."""

import os
import sys
from importlib.util import find_spec

import jax
from jax._src.config import bool_env

from ..common import compat, connection
from ..protocol import xla_options
from ..protocol.xla_options import JAX_CACHE_VARIABLE, OLDEST_JAX, OTHER_XLA_PACKAGES
from . import compiles, executable_keys, executables, own_cache, ranks


def install() -> None:
    if jax.__version_info__ < OLDEST_JAX:
        raise TypeError(f"JAX {jax.__version__} is older than {'.'.join(map(str, OLDEST_JAX))}")
    for module in (compiles, executable_keys, executables, own_cache, ranks):
        compat.require(module.NEEDS)
    if not any(name in sys.modules or find_spec(name) for name in OTHER_XLA_PACKAGES):
        _restore_environment()
    if connection.config().check_option:
        _set_cache_for_check()
    ranks.install()
    compiles.install()
    executable_keys.install()
    executables.install()


def _restore_environment() -> None:
    """JAX's cache key would include the flags."""
    config = connection.config()
    flags = os.environ.get("XLA_FLAGS", "")
    if config.added_xla_flags and config.added_xla_flags in flags:
        os.environ["XLA_FLAGS"] = flags.replace(config.added_xla_flags, "").strip()
    for variable, (original, value_of_run) in config.replaced_variables.items():
        if os.environ.get(variable) != value_of_run:
            continue  # The script has set it.
        if variable == JAX_CACHE_VARIABLE and config.check_option:
            continue  # A child process may have no plugin.
        del os.environ[variable]
        if original is not None:
            os.environ[variable] = original
        # JAX has read the variable as it was imported.
        if variable == JAX_CACHE_VARIABLE:
            jax.config.update(variable.lower(), bool_env(variable, True))
        else:
            jax.config.update(variable.lower(), os.environ.get(variable, xla_options.DIRECTORY[0]))


def _set_cache_for_check() -> None:
    """`run` has turned JAX's cache off, since an executable hides its lookups. The plugin checks them."""
    config = connection.config()
    original, value_of_run = config.replaced_variables.get(JAX_CACHE_VARIABLE, (None, None))
    if config.locked or config.write_lock:  # The program may have lost the variable.
        jax.config.update(JAX_CACHE_VARIABLE.lower(), False)
    elif value_of_run and os.environ.get(JAX_CACHE_VARIABLE) == value_of_run:
        os.environ[JAX_CACHE_VARIABLE] = original or "true"
        try:
            jax.config.update(JAX_CACHE_VARIABLE.lower(), bool_env(JAX_CACHE_VARIABLE, True))
        finally:
            os.environ[JAX_CACHE_VARIABLE] = value_of_run
