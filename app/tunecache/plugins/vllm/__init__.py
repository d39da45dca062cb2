"""The entry point that vLLM calls in each of its processes.

Ray gives a worker the driver's variables after its Python has started, which is too late for `tunecache.pth`.
"""

import os

from ..bootstrap import hook
from ..bootstrap.frameworks import PLUGINS_VARIABLE, PluginSelection


def register() -> None:
    if os.environ.get(PLUGINS_VARIABLE) and PluginSelection(os.environ).plugins:
        hook.enable({}, None)
