"""Turns the plugin on in forks whose FlashInfer lacks something, and reports which parts were installed."""

import json
import logging
import os
import sys

from flashinfer.autotuner import AutoTuner
from flashinfer.jit.core import JitSpecNvcc

from tunecache.plugins.bootstrap import hook

LACKS = {
    "a hook for modules": lambda: delattr(JitSpecNvcc, "write_ninja"),
    "a hook for tactics": lambda: delattr(AutoTuner, "_settle_near_ties"),
    "an import of the autotuner": lambda: sys.modules.pop("flashinfer.autotuner"),
}


def turn_on():
    warnings = []
    logging.getLogger("tunecache").addFilter(lambda record: warnings.append(record.getMessage()))
    os.environ["TUNECACHE_PLUGINS"] = "flashinfer"
    hook.watch()
    hooked = {"tactics": AutoTuner.search_cache, "modules": JitSpecNvcc.build}
    return [part for part, method in hooked.items() if hasattr(method, "__wrapped__")], len(warnings)


for name, remove in LACKS.items():
    if (child := os.fork()) == 0:
        remove()
        print(json.dumps([name, *turn_on()]), flush=True)
        os._exit(0)
    os.waitpid(child, 0)
