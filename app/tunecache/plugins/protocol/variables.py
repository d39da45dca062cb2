"""Remembers the job's variable, since a program may empty its environment before it imports a framework.

The import hook loads this as Python starts.
"""

import os

AGENT_VARIABLE = "TUNECACHE_AGENT"

_AT_START = {name: os.environ[name] for name in (AGENT_VARIABLE,) if name in os.environ}


def current() -> dict[str, str]:
    """Return the environment, with the job's variable even if the program has removed it."""
    return {**_AT_START, **os.environ}
