"""Makes every Python that a command starts load the plugins."""

import os
from collections.abc import Mapping
from pathlib import Path

from tunecache.plugins import bootstrap
from tunecache.plugins.bootstrap.frameworks import PLUGINS_VARIABLE, PluginSelection


def selection(environment: Mapping[str, str], *, is_offline: bool) -> PluginSelection:
    """Offline, the frameworks other than JAX use their own caches."""
    selected = PluginSelection(environment)
    if not is_offline:
        return selected
    return PluginSelection({PLUGINS_VARIABLE: "jax" if "jax" in selected.plugins else "none"})


def variables(selected: PluginSelection, environment: Mapping[str, str]) -> dict[str, str]:
    """This is not limited to the frameworks that were detected, since the command may start any Python."""
    folders = [str(Path(bootstrap.__file__).with_name("site")), environment.get("PYTHONPATH")]
    return {PLUGINS_VARIABLE: selected.setting, "PYTHONPATH": os.pathsep.join(filter(None, folders))}
