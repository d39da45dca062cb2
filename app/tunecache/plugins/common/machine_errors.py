"""Tells a config that cannot run on this GPU model from one that failed because of this machine.

The frameworks skip both. In the second case, the winner is only the best of the remaining configs.
"""

import re

# These messages of ptxas mean that no machine could assemble the kernel for this GPU.
_CONFIG_ERROR = re.compile(
    r"insufficient registers|register allocation failed|uses too much|requires \.target|not supported on",
    re.IGNORECASE,
)
_MACHINE_ERRORS = ("PTXASError", "OutOfMemoryError", "CppCompileError", "BrokenProcessPool")
# Inductor passes on the errors of its compile workers as text, inside one of these.
_WRAPPERS = ("SubprocException", "NoTritonConfigsError", "NoTritonLaunchersError")
_WRAPPED_NAME = re.compile(r"\b(PTXASError|OutOfMemoryError|MemoryError|OSError|PermissionError): ")


def describe(error: Exception) -> str | None:
    """Return why the search is incomplete, or None if every machine would get this error."""
    # Errors are matched by name, since Triton and PyTorch may each be installed without the other.
    name, text = type(error).__name__, str(error)
    if name in _WRAPPERS and (wrapped := _WRAPPED_NAME.search(text)):
        name = wrapped[1]
    elif not (name in _MACHINE_ERRORS or isinstance(error, OSError | MemoryError)):
        return None
    if name == "PTXASError":
        return None if _CONFIG_ERROR.search(text) else "ptxas failed on this machine for some of its configs"
    # PyTorch's launcher raises this for a config that needs more shared memory than the GPU's model has.
    if name == "OutOfMemoryError" and "out of resource" in text:
        return None
    return f"some of its configs failed on this machine with {name}"
