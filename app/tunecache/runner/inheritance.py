"""What `run` has inherited from its caller, and hands on to the command."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_STANDARD_ERROR = 2


def environment() -> dict[str, str]:
    """Return the variables with which this process was started.

    Python has since added LC_CTYPE if the locale is C, and the job's `sitecustomize` may have changed more.
    """
    try:
        block = Path("/proc/self/environ").read_bytes()
    except OSError:
        return dict(os.environ)
    variables: dict[str, str] = {}
    for definition in os.fsdecode(block).split("\0"):
        name, has_value, value = definition.partition("=")
        if name and has_value:
            variables.setdefault(name, value)
    return variables


def descriptors(own_outputs: Iterable[str | Path | None]) -> list[int]:
    """Return the open descriptors that only the command needs. An own output may be /dev/stdout."""
    outputs = []
    for path in filter(None, own_outputs):
        with suppress(OSError):
            outputs.append(Path(path).stat())
    found = []
    with suppress(OSError):
        for descriptor in {int(path.name) for path in Path("/dev/fd").iterdir()} - {_STANDARD_ERROR}:
            with suppress(OSError):  # The listing includes its own descriptor.
                status = os.fstat(descriptor)
                is_output = any(os.path.samestat(status, output) for output in outputs)
                if os.get_inheritable(descriptor) and not is_output:
                    found.append(descriptor)
    return found


def release(inherited: Iterable[int]) -> None:
    """Give up these descriptors, so that the other end of a pipe notices when the command closes its own."""
    with suppress(OSError), Path(os.devnull).open("r+b") as nothing:
        for descriptor in inherited:
            os.dup2(nothing.fileno(), descriptor, inheritable=False)
