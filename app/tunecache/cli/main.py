"""The `tunecache` command group, which loads each subcommand on demand."""

import os
import sys
from importlib import import_module
from typing import Any, cast

import click

from tunecache.cli.output import printable
from tunecache.core.errors import TunecacheError
from tunecache.core.release import VERSION

# A command's module is imported only when that command runs, since every build waits for `run` to start.
_MODULES = {
    **dict.fromkeys(("serve", "migrate"), "server"),
    **dict.fromkeys(("ls", "show"), "listing"),
    **dict.fromkeys(("bump", "invalidate"), "invalidation"),
    **{name: name for name in ("run", "doctor", "push", "pull", "check", "undo")},
    **{name: name for name in ("artifacts", "jobs", "misses", "conflicts", "audit", "demo")},
    "explain": "explanations",
    "key": "keys",
    "stats": "statistics",
    "token": "tokens",
}


class _LazyGroup(click.Group):
    """A command group that imports its commands on demand, and reports errors without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            # Click suggests a name from among those that are loaded.
            self.commands.update((name, _load(name)) for name in _MODULES)
            return None
        return _load(cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        # Fill the descriptors of closed standard streams, or a socket or a lock file would get one of them.
        while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
            pass
        os.close(spare)
        # httpx would load its own command line, and rich and Pygments with it, wherever those are installed.
        sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # Click exits quietly on a broken pipe.
        except (TunecacheError, OSError) as error:
            if isinstance(error, OSError):
                # If the disk is full, flushing the output would fail again as Python exits, and change the
                # status.
                os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            raise click.ClickException(printable(str(error))) from None


def _load(name: str) -> click.Command:
    return cast(click.Command, getattr(import_module(f"tunecache.cli.{_MODULES[name]}"), name))


@click.group(cls=_LazyGroup, context_settings={"max_content_width": 110})
@click.version_option(VERSION, prog_name="tunecache")
def main() -> None:
    """A fleet-wide cache for GPU autotune results and compiled code.

    Commands connect to the server at TUNECACHE_URL, with the token in TUNECACHE_TOKEN if it needs one.
    """
