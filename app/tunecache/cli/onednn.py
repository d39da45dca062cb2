"""Lets `key`, `show` and `explain` take a oneDNN Graph dump."""

from pathlib import Path
from typing import Any

import click

from tunecache.cli import options
from tunecache.client.path_arguments import STDIN, display_name, open_path
from tunecache.core.errors import InvalidInputError, errors_at
from tunecache.core.keys import Key

# These describe how oneDNN is set up.
setup_options = options.combined(
    options.single(
        "--library-version", metavar="V", help="oneDNN's version. The default is taken from the dump."
    ),
    options.single(
        "--runtime",
        metavar="NAME",
        help="oneDNN's runtime. The default is omp on a CPU and ocl on a GPU.",
    ),
    options.single(
        "--threads",
        type=click.IntRange(1),
        metavar="N",
        help="oneDNN's number of threads. The default is this machine's.",
    ),
)


def read_key(path: Path, device: str | None, setup: dict[str, Any], **xla_options: object) -> Key | None:
    """Return the key of the oneDNN dump at `path`, or None if `path` is not such a dump.

    `xla_options` are the command's options that must not be used with a oneDNN dump.
    """
    if not _is_dump(path):
        name = display_name(path)
        _refuse_options(
            setup, f"is only for a oneDNN Graph dump, and {name} is not a file that holds a JSON object."
        )
        return None
    from tunecache.kinds.onednn.key import onednn_key

    _refuse_options(
        xla_options,
        "is only for XLA. A oneDNN dump takes --device, --threads, --runtime and --library-version.",
    )
    return onednn_key(
        open_path(path).read() if path == STDIN or path.is_fifo() else path,
        device=device,
        runtime=setup["runtime"],
        threads=setup["threads"],
        version=setup["library_version"],
    )


def _is_dump(path: Path) -> bool:
    from tunecache.formats.other_files import refuse_other_module_forms
    from tunecache.kinds.onednn.dump_json import START_BYTES, is_json

    try:
        with open_path(path) as file:
            start = file.read(START_BYTES)
    except PermissionError as error:
        raise InvalidInputError(f"{path}: {error.strerror}.") from None
    except (OSError, ValueError):
        return False  # It may be a directory or a digest.
    with errors_at(display_name(path)):
        # This check comes first, since a binary module may start with a brace as JSON does.
        refuse_other_module_forms(start)
    return is_json(start)


def _refuse_options(values: dict[str, Any], reason: str) -> None:
    for name, value in values.items():
        if value:
            raise InvalidInputError(f"--{name.replace('_', '-')} {reason}")
